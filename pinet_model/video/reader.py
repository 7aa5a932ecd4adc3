"""Any frame of a probed source, fastest when they are asked for in order."""

from bisect import bisect_right
from collections.abc import Generator, Iterator
from itertools import accumulate, chain, dropwhile
from operator import itemgetter

from av import VideoFrame

from ..core.errors import PINetError
from ..core.frames import Frame
from .damage import is_damaged
from .fields import read_section
from .filters import Unpacker
from .media import decode, get_media_name, get_video_stream, open_media, translate_read_errors
from .pixels import PixelLayout, to_core
from .probe import Video, check_frame_size, decode_from

_MIN_SEEK_DISTANCE = 32
"""Nearer frames are reached by decoding on."""


class Reader:
    """A `source` for the interpolator. Call it from one thread, and close it.

    It adds to `damaged_indices` the damaged frames that it meets and the probe did not report.
    """

    def __init__(self, video: Video, damaged_indices: set[int] | None = None) -> None:
        self._video = video
        self._damaged_indices = set() if damaged_indices is None else damaged_indices
        self._frames: Generator[tuple[int, VideoFrame]] | None = None
        self._next_index = 0
        self._unpacker = Unpacker()
        counts = (section.count_frames() for section in video.sections)
        self._section_starts = list(accumulate(counts, initial=0))[:-1]
        """The index of each section's first progressive frame."""

    def __call__(self, index: int) -> Frame:
        video = self._video
        if self._frames is None or index < self._next_index or self._is_far(index):
            self.close()
            self._frames = self._read_from(index)
        for number, frame in self._frames:
            if number == index:
                self._next_index = index + 1
                return to_core(frame, video.properties.pixels, video.properties.tags)
        raise PINetError(
            f"{get_media_name(video.media)} changed while it was read: frame {index} is gone"
        )

    def close(self) -> None:
        if self._frames is not None:
            self._frames.close()

    def _is_far(self, index: int) -> bool:
        stored = self._estimate_stored_index(index)
        keyframe = stored if self._video.images else self._find_keyframe(stored)[0]
        return keyframe - self._estimate_stored_index(self._next_index) > _MIN_SEEK_DISTANCE

    def _estimate_stored_index(self, index: int) -> int:
        section_index = bisect_right(self._section_starts, index) - 1
        section, offset = (
            self._video.sections[section_index],
            index - self._section_starts[section_index],
        )
        return section.start + offset * (section.stop - section.start) // section.count_frames()

    def _find_keyframe(self, stored: int, back_count: int = 0) -> tuple[int, int]:
        """Return the last keyframe at or before a stored frame, or `back_count` before that one."""
        index = bisect_right(self._video.keyframes, stored, key=itemgetter(0)) - 1 - back_count
        return self._video.keyframes[index] if index >= 0 else (0, 0)

    def _read_from(self, index: int) -> Generator[tuple[int, VideoFrame]]:
        """Numbered progressive frames, from `index` on."""
        first = bisect_right(self._section_starts, index) - 1
        for section, start in zip(
            self._video.sections[first:], self._section_starts[first:], strict=True
        ):
            offset = max(index - start, 0)
            yield from enumerate(read_section(section, offset, self._read_planar), start + offset)

    def _read_planar(self, start: int) -> Iterator[VideoFrame]:
        for number, frame in self._read_stored(start):
            if number >= start:
                yield self._unpacker.unpack(frame, self._video.properties.pixels)

    def _read_stored(self, start: int) -> Iterator[tuple[int, VideoFrame]]:
        video = self._video
        if video.images is not None:
            yield from ((i, video.images[i].decode()) for i in range(start, len(video.images)))
            return
        number, timestamp = self._find_keyframe(start)
        # Some containers land later than they are asked.
        for back_count in (0, 2, 8) if number else ():
            with open_media(video.media) as container, translate_read_errors(video.media):
                stream = get_video_stream(container, video.media, video.stream_index)
                container.seek(self._find_keyframe(start, back_count)[1], stream=stream)
                frames = dropwhile(
                    lambda frame: frame.pts is not None and frame.pts < timestamp,
                    decode(stream, container.demux(stream)),
                )
                first = next(frames, None)
                if first is not None and first.pts == timestamp and first.key_frame:
                    yield from self._number_frames(chain([first], frames), number)
                    return
        with open_media(video.media) as container, translate_read_errors(video.media):
            stream = get_video_stream(container, video.media, video.stream_index)
            yield from self._number_frames(decode_from(container, stream, video.skip), 0)

    def _number_frames(
        self, frames: Iterator[VideoFrame], number: int
    ) -> Iterator[tuple[int, VideoFrame]]:
        """Number `frames` from `number`. A frame stands in for its neighbours that are missing."""
        timestamps, frame = self._video.timestamps, None
        if timestamps is None:
            yield from enumerate(frames, number)
            return
        for frame in frames:
            self._check_format(frame, number)
            stop = number + 1 if frame.pts is None else bisect_right(timestamps, frame.pts)
            for index in range(number, stop):
                if index < stop - 1 or is_damaged(frame):
                    self._damaged_indices.add(index)
                yield index, frame
            number = max(number, stop)
        if frame is not None:
            for index in range(number, len(timestamps)):
                self._damaged_indices.add(index)
                yield index, frame

    def _check_format(self, frame: VideoFrame, number: int) -> None:
        properties, name = self._video.properties, get_media_name(self._video.media)
        check_frame_size(frame, (properties.width, properties.height), name, f"frame {number}")
        if properties.pixels.union(PixelLayout.from_name(frame.format.name)) != properties.pixels:
            raise PINetError(
                f"{name} changes from {properties.pixels.planar} to {frame.format.name} at frame "
                f"{number}: convert it to one pixel format first"
            )
