"""One source through the interpolator, as frames and their writer."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from fractions import Fraction

from av import VideoFrame

from ..architectures.registry import Model
from ..core.frames import Frame
from ..runtime.renderer import Middle
from .containers import Container
from .damage import describe_damage
from .edit import create_edit
from .encoder_check import check_encoder
from .formats import choose_format
from .media import Media
from .pixels import from_core
from .prefetch import prefetch
from .probe import Progress, Video, probe_video
from .reader import Reader
from .settings import Encoding, Settings
from .timeline import Timeline
from .writer import Writer

_PREFETCH_DEPTH = 2


def check_first_frame(media: Media, container: Container, encoding: Encoding) -> None:
    """Refuse an encoder that cannot take the first frame, as probing all may take long."""
    if encoding.is_custom:
        properties = probe_video(media, Settings(), seconds=Fraction(0)).properties
        check_encoder(properties, choose_format(properties, container, encoding), Fraction(25))


class Job:
    """The frames of the result are numbered from 0."""

    def __init__(
        self, video: Video, container: Container, settings: Settings, encoding: Encoding
    ) -> None:
        self.video, self.settings = video, settings
        self.edit, properties = create_edit(video, settings), video.properties
        output_format = choose_format(properties, container, encoding)
        timeline = Timeline(self.edit, container)
        if encoding.is_custom:
            check_encoder(properties, output_format, timeline.rate)
        self.writer = Writer(properties, output_format, timeline, self.video, encoding.audio)
        self.frame_count = len(self.edit.outputs)

    @staticmethod
    def from_media(
        media: Media,
        container: Container,
        settings: Settings,
        encoding: Encoding,
        progress: Progress | None = None,
    ) -> "Job":
        check_first_frame(media, container, encoding)
        return Job(probe_video(media, settings, progress), container, settings, encoding)

    def get_total(self) -> int | None:
        """Return the frame count for a progress callback, or None if it is not known."""
        return self.frame_count

    def _interpolate(
        self,
        span: range,
        settings: Settings,
        model: Model,
        middle: Middle | None,
        damaged_indices: set[int],
    ) -> Generator[Frame]:
        interpolator = settings.create_interpolator(self.edit.timing, model)
        numbers = self.edit.outputs[span.start : span.stop]
        with closing(Reader(self.video, damaged_indices)) as reader:
            for output in interpolator.stream(reader, numbers.start, numbers.stop, middle):
                yield output.frame

    def render_frames(
        self,
        span: range,
        model: Model,
        damaged_indices: set[int],
        *,
        device: str | None = None,
        middle: Middle | None = None,
        progress: Progress | None = None,
    ) -> Generator[VideoFrame]:
        """Yield the frames of `span`, and add damaged source frames to `damaged_indices`.

        Decoding and the copy into FFmpeg's frames have a thread of their own, so they overlap with
        interpolation and with the caller.
        """
        settings = replace(self.settings, device=device or self.settings.device)
        interpolated = self._interpolate(span, settings, model, middle, damaged_indices)

        def convert_frames() -> Generator[VideoFrame]:
            with closing(interpolated):  # `prefetch` closes this once its thread is idle
                for frame in interpolated:
                    yield from_core(frame, self.video.properties.pixels, self.video.properties.tags)

        with closing(prefetch(convert_frames(), _PREFETCH_DEPTH)) as frames:
            for number, frame in enumerate(frames, span.start):
                yield frame
                if progress:
                    progress(number + 1, self.get_total())

    def write(
        self, output: Media, model: Model, middle: Middle | None, progress: Progress | None
    ) -> list[str]:
        """Write the whole result, and return what it could not keep, in words."""
        span, damaged_indices = range(self.frame_count), set[int]()
        frames = self.render_frames(span, model, damaged_indices, middle=middle, progress=progress)
        with closing(frames):
            notes = self.writer.write(output, lambda encoder: encoder.encode(frames))
        return [*describe_damage(damaged_indices), *notes]
