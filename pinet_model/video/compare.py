"""Source, result and motion side by side, as a short video or a contact sheet."""

import os
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ..core.errors import PINetError
from ..core.frames import Frame
from ..core.timing import Number, exact, positive
from ..runtime.executor import THREADS
from ..runtime.interpolator import Interpolator, Output
from .containers import find_container
from .edit import create_edit
from .filters import FilterChain, get_conversion_steps, get_rotation_steps, get_square_pixel_size
from .formats import choose_format
from .output import check_output_path, get_file_ids, stage_output
from .pixels import ColourTags, PixelLayout, from_core, get_planes
from .probe import FrameProperties, Progress, Video, probe_video
from .reader import Reader
from .sequences import is_pattern
from .settings import Encoding, Settings
from .time_specs import parse_time
from .timeline import Timeline
from .writer import Writer

_SHEET_SUFFIXES = (".png", ".jpg", ".jpeg")
_MAX_ROW_COUNT = 6
_MAX_FRAME_COUNT, _MAX_SECONDS = 1_000_000, 10**7
_MAX_PANEL_SIDE, _MIN_PANEL_WIDTH, _CAPTION_HEIGHT = 640, 256, 24
_RGB = PixelLayout("rgb", 8)

Image = NDArray[np.uint8]


class _PanelRenderer:
    """Renders frames as a player would show them, with a caption above each."""

    def __init__(self, properties: FrameProperties) -> None:
        self._properties = properties
        self._rotation_steps, is_transposed = get_rotation_steps(properties.display_matrix)
        width, height = get_square_pixel_size(
            properties.width, properties.height, properties.aspect
        )[:: -1 if is_transposed else 1]
        scale = min(_MAX_PANEL_SIDE / max(width, height), max(_MIN_PANEL_WIDTH / width, 1))
        self._size = [max(2 * round(side * scale / 2), 2) for side in (width, height)]
        self._chains: dict[PixelLayout, FilterChain] = {}
        self.properties = FrameProperties(
            3 * self._size[0], self._size[1] + _CAPTION_HEIGHT, _RGB, ColourTags()
        )
        """Of a row of three."""

    def render_frame(self, frame: Frame, caption: str) -> Image:
        pixels, tags = self._properties.pixels, self._properties.tags
        if pixels.bits == 32:  # linear light
            encoded = [(255 * p.clip(0, 1) ** (1 / 2.2)).astype(np.uint8) for p in frame.colour]
            frame, pixels = Frame(tuple(encoded), frame.family), PixelLayout(frame.family, 8)
        return self._render_panel(frame, pixels, tags, caption)

    def render_image(self, pixel_data: NDArray[np.float32], caption: str) -> Image:
        frame = Frame.from_array((255 * pixel_data).astype(np.uint8))
        return self._render_panel(frame, _RGB, ColourTags(), caption)

    def _render_panel(
        self, frame: Frame, pixels: PixelLayout, tags: ColourTags, caption: str
    ) -> Image:
        pixel_data, (width, height) = from_core(frame, pixels, tags), self._size
        name = replace(_RGB, alpha=pixels.alpha).planar
        resize = ("scale", f"{width}:{height}:flags=bicubic"), ("format", name)
        chain = FilterChain(*get_conversion_steps(pixel_data, name), *self._rotation_steps, *resize)
        image = np.dstack(get_planes(self._chains.setdefault(pixels, chain).push(pixel_data)[0]))
        if pixels.alpha:
            checkerboard = (np.indices((height, width)) // 12).sum(axis=0)[..., None] % 2
            alpha = image[..., 3:] / 255
            image = image[..., :3] * alpha + (110 + 40 * checkerboard) * (1 - alpha)
        panel = np.full((_CAPTION_HEIGHT + height, width, 3), 24, np.uint8)
        panel[_CAPTION_HEIGHT:] = image
        cv2.putText(
            panel, caption, (6, 17), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (235,) * 3, 1, cv2.LINE_AA
        )
        return panel


class _RowRenderer:
    """A row of three panels for any output frame."""

    def __init__(
        self, video: Video, reader: Reader, interpolator: Interpolator, skip: Fraction
    ) -> None:
        self.panels = _PanelRenderer(video.properties)
        self._interpolator, self._skip = interpolator, skip
        self._source = lru_cache(2 * len(interpolator.needs(0)) + THREADS)(reader)
        self._side_panels = lru_cache(1)(self._render_source_and_motion)

    def render_rows(self, start: int, stop: int) -> Iterator[Image]:
        outputs = self._interpolator.stream(self._source, start, stop)
        return (self._render_row(number, output) for number, output in enumerate(outputs, start))

    def _render_row(self, number: int, output: Output) -> Image:
        time = self._format_time(self._interpolator.timing.position(number))
        source, motion = self._side_panels(output.source)
        result = self.panels.render_frame(output.frame, f"result {time} ({output.route.value})")
        return np.hstack([source, result, motion])

    def _render_source_and_motion(self, index: int) -> tuple[Image, Image]:
        timing, frame = self._interpolator.timing, self._source(index)
        pixel_data = np.ones((*frame.colour[0].shape, 3), np.float32)
        if timing.loop or index + 1 < timing.clock.count:
            motion = self._interpolator.motion(index, self._source)
            pixel_data = motion.picture() * (1 - 0.7 * motion.occlusion[..., None].clip(0, 1))
        return (
            self.panels.render_frame(frame, f"source {self._format_time(index)}"),
            self.panels.render_image(pixel_data, "motion (dark: unmatched)"),
        )

    def _format_time(self, position: Fraction | int) -> str:
        return f"{float(self._skip + self._interpolator.timing.clock.time(position)):.3f} s"


def _choose_sheet_outputs(interpolator: Interpolator) -> list[int]:
    """In each of a few stretches, the output that is furthest from a source frame."""
    timing, half = interpolator.timing, Fraction(1, 2)
    indices = range(timing.length)
    if not timing.loop:  # the held frames at the end show no motion
        last = Fraction(timing.clock.count - 1)
        indices = indices[: bisect_right(indices, last, key=timing.position)]
    row_count = min(_MAX_ROW_COUNT, max(timing.clock.count - 1, 1), len(indices))

    def find_nearest_to_middle(part: range) -> int:
        # The positions rise, so only the neighbours of each pair's middle are candidates.
        pairs = range(int(timing.position(part[0])), int(timing.position(part[-1])) + 1)
        nexts = (bisect_right(part, pair + half, key=timing.position) for pair in pairs)
        candidates = (index for after in nexts for index in part[max(after - 1, 0) : after + 1])
        return min(candidates, key=lambda index: abs(timing.position(index) % 1 - half))

    bounds = [-(-row * len(indices) // row_count) for row in range(row_count + 1)]
    return [find_nearest_to_middle(indices[a:b]) for a, b in pairwise(bounds)]


def _parse_seconds(value: str | float, name: str) -> Fraction:
    spec = parse_time(value, name)
    if spec.unit != "seconds" or not isinstance(spec.value, Fraction):
        raise PINetError(f"compare takes {name} in seconds, not {value}")
    return spec.value


def compare_video(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    start: Number = 0,
    seconds: Number = 2,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> None:
    """Show `seconds` of the source from `start` on: a sheet in a .png or .jpg, else a video."""
    settings, media, path = settings or Settings(), Path(source), Path(destination)
    is_sheet = path.suffix.lower() in _SHEET_SUFFIXES and not is_pattern(path)
    container = None if is_sheet else find_container(path)
    if settings.ramp is not None:
        raise PINetError("compare shows no ramp: use interpolate with start and end instead")
    if settings.start is not None:
        start = _parse_seconds(settings.start, "start")
    if settings.end is not None:
        seconds = _parse_seconds(settings.end, "end") - exact(start, "start")
        if seconds <= 0:
            raise PINetError(f"end {settings.end} must be later than start {start}")
    settings = replace(settings, start=None, end=None)
    if not 0 <= (skip := exact(start, "start")) <= _MAX_SECONDS:
        raise PINetError(f"start must be from 0 to {_MAX_SECONDS:,} seconds, not {start}")
    if settings.timecodes is not None:
        raise PINetError("timecodes describe a whole file, and compare reads only a part of it")
    check_output_path(path, overwrite, get_file_ids(media))
    model = settings.load_model()
    settings.check()
    video = probe_video(media, settings, progress, skip=skip, seconds=positive(seconds, "seconds"))
    edit = create_edit(video, settings)
    timing = edit.timing
    if timing.length > _MAX_FRAME_COUNT:
        raise PINetError(
            f"the compared part would have {timing.length:,} frames, and the limit is "
            f"{_MAX_FRAME_COUNT:,}: lower --factor, --fps, --slow or --seconds"
        )
    interpolator = settings.create_interpolator(timing, model)

    def report_progress(images: Iterator[Image], total: int) -> Iterator[Image]:
        for done, image in enumerate(images, 1):
            yield image
            if progress:
                progress(done, total)

    with closing(Reader(video)) as reader, stage_output(path, overwrite) as temporary_path:
        rows = _RowRenderer(video, reader, interpolator, skip)
        if container is None:
            numbers = _choose_sheet_outputs(interpolator)
            rendered = (row for number in numbers for row in rows.render_rows(number, number + 1))
            sheet = np.vstack(list(report_progress(rendered, len(numbers))))
            temporary_path.write_bytes(cv2.imencode(path.suffix, sheet[..., ::-1])[1].tobytes())
            return
        properties, length = rows.panels.properties, len(interpolator)
        timeline = Timeline(edit, container)
        writer = Writer(properties, choose_format(properties, container, Encoding()), timeline)
        frames = (
            from_core(Frame.from_array(image), properties.pixels, properties.tags)
            for image in report_progress(rows.render_rows(0, length), length)
        )
        writer.write(temporary_path, lambda encoder: encoder.encode(frames))
