"""FFmpeg's filters in chains, and the steps that convert or rotate a frame."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import av
from av import AudioFrame, VideoFrame
from av.filter import Graph
from av.filter.context import FilterContext

from .pixels import (
    BT601,
    BT709,
    FULL,
    LEFT,
    LIMITED,
    UNSPECIFIED,
    ColourTags,
    PixelLayout,
    is_planar,
)

FilterStep = tuple[str, str]
"""A filter's name and its arguments."""
SCALE_FLAGS = "flags=bicubic+accurate_rnd+full_chroma_int+full_chroma_inp+bitexact"


def drain_graph(graph: Graph) -> Iterator[Any]:
    """The frames that a graph has ready."""
    while True:
        try:
            yield graph.pull()
        except (av.BlockingIOError, av.EOFError):
            return


def _link_filters(graph: Graph, source: FilterContext, steps: Sequence[FilterStep]) -> None:
    graph.link_nodes(
        source, *(graph.add(name, arguments or None) for name, arguments in steps)
    ).configure()


def _add_buffer(graph: Graph, frame: VideoFrame) -> FilterContext:
    return graph.add(
        "buffer",
        f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
        f":frame_rate=1:colorspace={frame.colorspace}:range={frame.color_range}",
    )


class FilterChain:
    """Filters in a row, set up for the first frame that is pushed."""

    def __init__(self, *steps: FilterStep) -> None:
        self._steps = steps
        self._graph: Graph | None = None

    def push(self, frame: VideoFrame | None) -> list[VideoFrame]:
        """The frames that come out. None ends the stream."""
        if self._graph is None:
            if frame is None:
                return []
            self._graph = Graph()
            source = _add_buffer(self._graph, frame)
            _link_filters(self._graph, source, [*self._steps, ("buffersink", "")])
        self._graph.push(frame)
        return list(drain_graph(self._graph))


class AudioFilterChain:
    """Audio filters in a row, set up again whenever the format of the frames changes."""

    def __init__(self, get_steps: Callable[[AudioFrame], Sequence[FilterStep]]) -> None:
        self._get_steps = get_steps
        self._graph: Graph | None = None
        self._format: tuple[int, str, str] | None = None

    def push(self, frame: AudioFrame | None) -> Iterator[AudioFrame]:
        """Yield the frames that come out. None ends the stream."""
        frame_format = frame and (frame.sample_rate, frame.format.name, frame.layout.name)
        if self._graph is not None and frame_format != self._format:
            self._graph.push(None)
            yield from drain_graph(self._graph)
            self._graph = None
        if frame is None:
            return
        if self._graph is None:
            self._graph, self._format = Graph(), frame_format
            source = self._graph.add_abuffer(frame, time_base=frame.time_base)
            _link_filters(self._graph, source, [*self._get_steps(frame), ("abuffersink", "")])
        self._graph.push(frame)
        yield from drain_graph(self._graph)


def get_conversion_steps(
    frame: VideoFrame, name: str, tags: ColourTags | None = None
) -> list[FilterStep]:
    """Return the steps to the pixel format `name`, with the range and chroma location of `tags`.

    Without `tags`, YUV keeps them. YUV always keeps its matrix; RGB becomes limited BT.709.
    """
    source, target = PixelLayout.from_name(frame.format.name), PixelLayout.from_name(name)
    source_range = frame.color_range or (FULL if source.family == "grey" else LIMITED)
    source_location = frame.chroma_location or LEFT
    target_range = (tags and tags.range) or source_range
    target_location = (tags and tags.chroma_location) or source_location
    is_retagged = (source_range, source_location) != (target_range, target_location)
    if name == frame.format.name and not (is_retagged and source.family == "yuv"):
        return []
    scale = f"{SCALE_FLAGS}:in_chroma_loc={source_location}:out_chroma_loc={target_location}"
    if source.family == target.family != "rgb":
        scale += f":in_range={source_range}:out_range={target_range}"
    elif target.family == "yuv":
        scale += f":out_color_matrix=bt709:out_range={(tags and tags.range) or LIMITED}"
    elif source.family == "yuv" and frame.colorspace == UNSPECIFIED:
        high_definition = frame.width > 1024 or frame.height > 576  # as players guess
        scale += f":in_color_matrix={BT709 if high_definition else BT601}"
    return [("scale", scale), ("format", name)]


def quantize_to_palette(frame: VideoFrame) -> VideoFrame:
    """Return `frame` dithered to the 255 colours that suit it best, and transparency."""
    graph = Graph()
    source, split = _add_buffer(graph, frame), graph.add("split")
    generator = graph.add("palettegen")
    quantizer = graph.add("paletteuse", "dither=bayer:bayer_scale=4")
    source.link_to(split)
    split.link_to(quantizer, 0, 0)
    split.link_to(generator, 1, 0)
    generator.link_to(quantizer, 0, 1)
    _link_filters(graph, quantizer, [("buffersink", "")])
    frame.pts = 0
    graph.push(frame)
    graph.push(None)
    result: VideoFrame = next(drain_graph(graph))
    return result


class Unpacker:
    """Converts frames of any format to one plane for each component."""

    def __init__(self) -> None:
        self._chains: dict[tuple[str, PixelLayout], FilterChain] = {}

    def unpack(self, frame: VideoFrame, pixels: PixelLayout) -> VideoFrame:
        if is_planar(frame, pixels):
            return frame
        if (key := (frame.format.name, pixels)) not in self._chains:
            self._chains[key] = FilterChain(*get_conversion_steps(frame, pixels.planar))
        return self._chains[key].push(frame)[0]


def get_rotation_steps(matrix: Sequence[int] | None) -> tuple[list[FilterStep], bool]:
    """The steps that do what a display matrix asks of a player, and whether they swap the sides."""
    a, b, _, c, d, *_ = matrix or (1, 0, 0, 0, 1)
    is_transposed = abs(b) > abs(a)
    x_sign, y_sign = (c, b) if is_transposed else (a, d)
    steps = [("transpose", "cclock_flip")] * is_transposed
    steps += [("hflip", "")] * (x_sign < 0) + [("vflip", "")] * (y_sign < 0)
    return steps, is_transposed


def get_square_pixel_size(width: int, height: int, aspect: Fraction) -> tuple[int, int]:
    """The size with square pixels. One side grows, so that no detail is lost."""
    if aspect < 1:
        return width, 2 * round(height / aspect / 2)
    return width if aspect == 1 else 2 * round(width * aspect / 2), height
