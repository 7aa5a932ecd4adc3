"""Makes progressive frames of a section's stored ones, with bwdif, fieldmatch and decimate.

A frame is the same wherever reading starts, which a batch's chunks rely on.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, starmap

from av import VideoFrame

from .cadence import CYCLE
from .filters import FilterChain
from .pixels import get_8_bit_luma, get_planes
from .scan import Section

ReadStored = Callable[[int], Iterator[VideoFrame]]
"""Yields the planar stored frames from an index on."""


def read_section(section: Section, index: int, read_stored: ReadStored) -> Iterator[VideoFrame]:
    """Yield the progressive frames of `section`, from its frame `index` on."""
    start = _find_start(section, index)
    frames: Iterator[VideoFrame] = islice(read_stored(start), section.stop - start)
    if section.scan_type == "interlaced":
        frames = _filter(
            frames, FilterChain(("bwdif", f"mode=send_field:parity={section.field_order}"))
        )
    elif section.scan_type == "telecined":
        frames = _inverse_telecine(frames, start, section)
    return islice(frames, index - section.count_frames(start), None)


def _find_start(section: Section, index: int) -> int:
    """Return the stored frame to read from, early enough for the filters to have neighbours."""
    if section.scan_type == "progressive":
        return section.start + index
    if section.scan_type == "interlaced":
        return section.start + max(index // 2 - 1, 0)
    cycle_index = (index - section.count_frames(section.first_duplicate)) // (CYCLE - 1) - 1
    return section.start if cycle_index < 0 else section.first_duplicate + 1 + cycle_index * CYCLE


def _filter(frames: Iterable[VideoFrame], filters: FilterChain) -> Iterator[VideoFrame]:
    for frame in chain(frames, [None]):
        yield from filters.push(frame)


def _inverse_telecine(
    frames: Iterator[VideoFrame], start: int, section: Section
) -> Iterator[VideoFrame]:
    """fieldmatch takes only 8-bit YUV, so it and decimate choose the fields of proxy frames.

    A proxy has the luma of its frame, and as chroma that frame's slot in `recent_frames`.
    """
    recent_frames: dict[int, VideoFrame] = {}

    def create_proxy(index: int, frame: VideoFrame) -> VideoFrame:
        recent_frames[slot := index % (2 * CYCLE)] = frame
        proxy = VideoFrame(frame.width, frame.height, "yuv444p")
        luma, *chroma = get_planes(proxy)
        luma[:], chroma[0][:], chroma[1][:], proxy.pts = get_8_bit_luma(frame), slot, 0, index
        return proxy

    order = section.field_order
    matcher = FilterChain(("fieldmatch", f"order={order}:combmatch=full:mchroma=0"))
    matched = _filter(starmap(create_proxy, enumerate(frames)), matcher)
    for proxy in _decimate(matched, start, section):
        frame = _weave(*(recent_frames[int(slot)] for slot in get_planes(proxy)[1][:2, 0]))
        if proxy.interlaced_frame:  # at an edit, a field may have no match
            [frame] = _filter([frame], FilterChain(("bwdif", f"mode=send_frame:parity={order}")))
        yield frame


def _weave(top: VideoFrame, bottom: VideoFrame) -> VideoFrame:
    result = VideoFrame(top.width, top.height, top.format.name)
    for target, even, odd in zip(*map(get_planes, (result, top, bottom)), strict=False):
        target[0::2], target[1::2] = even[0::2], odd[1::2]
    return result


def _decimate(frames: Iterator[VideoFrame], start: int, section: Section) -> Iterator[VideoFrame]:
    """Drop one frame of each cycle. Cycles end on a duplicate, so the rest at the end has none."""
    first, decimator = section.first_duplicate, FilterChain(("decimate", f"cycle={CYCLE}:chroma=0"))
    cycles_stop = section.stop - (section.stop - first - 1) % CYCLE
    for index, frame in enumerate(frames, start):
        if index < first or index >= cycles_stop:
            yield frame
        elif index > first:
            yield from decimator.push(frame)
