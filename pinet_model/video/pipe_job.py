"""A job whose source is a pipe: Y4M is interpolated as it arrives, and the rest is spooled."""

import io
import math
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import av

from ..architectures.registry import Model
from ..core.errors import PINetError
from ..core.frames import Frame
from ..core.timing import LONGEST_OUTPUT, Clock
from ..runtime.renderer import Middle
from .containers import Container
from .filters import Unpacker
from .job import Job, check_first_frame
from .media import Media, translate_read_errors
from .pipes import spool_pipe
from .pixels import to_core
from .probe import Progress, Video, probe_video
from .settings import Encoding, Settings

_HEAD_SIZE = 128 << 20
"""The bytes that are probed before streaming: 43 frames of 1080p."""
_UNLIMITED_SECONDS = Fraction(10**9)


class _EndOfStreamError(Exception):
    pass


class _RejoinedPipe:
    """Reads `head`, then the rest of `pipe`, and counts the bytes."""

    def __init__(self, head: bytes, pipe: BinaryIO) -> None:
        self._head, self._pipe, self.byte_count = io.BytesIO(head), pipe, 0

    def read(self, size: int) -> bytes:
        data = self._head.read(size) or self._pipe.read(size)
        self.byte_count += len(data)
        return data


class StreamingJob(Job):
    """`video` describes the head of `pipe`. The clock has the largest length until EOF."""

    def __init__(
        self,
        video: Video,
        pipe: _RejoinedPipe,
        container: Container,
        settings: Settings,
        encoding: Encoding,
    ) -> None:
        outputs_per_frame = math.ceil(1 / settings.create_timing(video.clock).stride(0))
        clock = Clock(LONGEST_OUTPUT // outputs_per_frame, video.clock.rate)
        super().__init__(replace(video, clock=clock), container, settings, encoding)
        self._pipe = pipe

    def get_total(self) -> int | None:
        return None

    def _decode(self) -> Generator[Frame]:
        properties, unpacker, end = self.video.properties, Unpacker(), 0
        file: Any = self._pipe
        with translate_read_errors(self.video.media), av.open(file, "r", "yuv4mpegpipe") as source:
            for packet in source.demux(video=0):
                end = max(end, (packet.pos or 0) + packet.size)
                for frame in packet.decode():
                    planar = unpacker.unpack(frame, properties.pixels)
                    yield to_core(planar, properties.pixels, properties.tags)
        if end < self._pipe.byte_count:
            raise PINetError("the piped source is cut off inside a frame")

    def _interpolate(
        self,
        span: range,
        settings: Settings,
        model: Model,
        middle: Middle | None,
        damaged_indices: set[int],
    ) -> Generator[Frame]:
        decoded, window, count = self._decode(), dict[int, Frame](), 0
        interpolator, done = settings.create_interpolator(self.edit.timing, model), 0

        def read_frame(index: int) -> Frame:
            nonlocal count
            while count <= index:
                if (frame := next(decoded, None)) is None:
                    raise _EndOfStreamError
                window[count], count = frame, count + 1
            return window[index]

        try:
            for done, output in enumerate(interpolator.stream(read_frame, middle=middle), 1):
                yield output.frame
                for index in range(min(window), interpolator.needs(done - 1)[0]):
                    del window[index]
        except _EndOfStreamError:  # the outputs so far did not depend on the length
            timing = settings.create_timing(Clock(count, self.video.clock.rate))
            interpolator = settings.create_interpolator(timing, model)
            for output in interpolator.stream(read_frame, done, middle=middle):
                yield output.frame
        finally:
            decoded.close()


def _probe_streamable(head: bytes, settings: Settings) -> Video | None:
    """Return the probe of a pipe's `head`, unless the job needs its length or a second pass."""
    needs_length = settings.has_range or settings.ramp or settings.timecodes
    if needs_length or settings.ending == "loop":
        return None
    if len(head) < _HEAD_SIZE or not head.startswith(b"YUV4MPEG2"):
        return None
    video = probe_video(io.BytesIO(head), settings, seconds=_UNLIMITED_SECONDS)
    return video if all(section.scan_type == "progressive" for section in video.sections) else None


@contextmanager
def open_pipe_job(
    media: Media,
    container: Container,
    settings: Settings,
    encoding: Encoding,
    progress: Progress | None,
) -> Iterator[Job]:
    with media.open("rb") if isinstance(media, Path) else nullcontext(media) as pipe:
        if not (head := pipe.read(_HEAD_SIZE)):
            raise PINetError("the piped source is empty")
        if head.startswith((b"YUV4MPEG2", b"nut/")):  # other formats may need their end
            check_first_frame(io.BytesIO(head), container, encoding)
        if video := _probe_streamable(head, settings):
            yield StreamingJob(video, _RejoinedPipe(head, pipe), container, settings, encoding)
        else:
            with spool_pipe(head, pipe) as spool:
                yield Job.from_media(spool, container, settings, encoding, progress)
