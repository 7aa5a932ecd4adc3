"""Decoding clips, or evenly spaced excerpts of them, within the frame store's memory budget."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from ..core.errors import PINetError
from . import distributed
from .clips import Clip, ClipInfo
from .device.frame_store import BYTES_PER_PIXEL, DecodedClip, can_sample_windows

MAX_SHORT_SIDE = 720
MIN_SIDE = 8
EXCERPT_FRAMES = 31
"""Four source frames at a gap of 10."""
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class _Source(NamedTuple):
    clip: Clip
    info: ClipInfo
    stored_shape: tuple[int, int]
    """(height, width)."""

    def count_bytes(self, frame_count: int) -> int:
        return frame_count * self.stored_shape[0] * self.stored_shape[1] * BYTES_PER_PIXEL

    def has_windows(self) -> bool:
        return can_sample_windows(self.clip.even, self.info.frame_count, *self.stored_shape)


def load_excerpts(
    clips: Sequence[Clip], budget_bytes: float, worker_count: int = 0
) -> list[DecodedClip]:
    """Decode as much of `clips` as a frame store of `budget_bytes` holds, deterministically."""
    with ThreadPoolExecutor(worker_count + 1) as threads:
        map_clips = threads.map if worker_count else map
        sources = list(map_clips(_probe_source, clips))
        decoded = map_clips(_decode_excerpts, sources, _choose_excerpts(sources, budget_bytes))
        is_hidden = bool(distributed.get_rank()) or None
        progress = tqdm(decoded, "decoding clips", len(clips), leave=False, disable=is_hidden)
        return [excerpt for excerpts in progress for excerpt in excerpts]


def _probe_source(clip: Clip) -> _Source:
    info = clip.probe()
    scale = min(MAX_SHORT_SIDE / min(info.height, info.width), 1)
    if min(info.height, info.width) < MIN_SIDE:
        raise PINetError(
            f"the frames of {clip.path} must be at least {MIN_SIDE}x{MIN_SIDE}, "
            f"not {info.width}x{info.height}"
        )
    return _Source(clip, info, (round(scale * info.height), round(scale * info.width)))


def _choose_excerpts(sources: Sequence[_Source], budget_bytes: float) -> list[list[range]]:
    """Return each source's frame ranges. Over the budget, sources gain excerpts round-robin."""
    totals = [source.info.frame_count for source in sources]
    if sum(map(_Source.count_bytes, sources, totals)) <= budget_bytes:
        return [[range(total)] for total in totals]
    lengths = [min(total, EXCERPT_FRAMES) for total in totals]
    sizes = list(map(_Source.count_bytes, sources, lengths))
    # Any prefix of this low-discrepancy order is spread over the whole list. Textures come last.
    order = sorted(
        range(len(sources)), key=lambda i: (not sources[i].has_windows(), i * _GOLDEN_RATIO % 1)
    )
    if sizes[order[0]] > budget_bytes:
        raise PINetError(
            f"frame_memory is {budget_bytes / 1e9:g} GB, and {lengths[order[0]]} frames of "
            f"{sources[order[0]].clip.path} need {sizes[order[0]] / 1e9:g} GB"
        )
    counts = [0] * len(sources)
    while order:
        index = order.pop(0)
        if sizes[index] <= budget_bytes and (counts[index] + 1) * lengths[index] <= totals[index]:
            counts[index] += 1
            budget_bytes -= sizes[index]
            order.append(index)
    return list(map(_space_excerpts, totals, lengths, counts))


def _space_excerpts(frame_count: int, length: int, count: int) -> list[range]:
    """Return disjoint ranges at the centres of `count` equal parts of a clip."""
    starts = (((2 * i + 1) * frame_count - count * length) // (2 * count) for i in range(count))
    return [range(start, start + length) for start in starts]


def _decode_excerpts(source: _Source, excerpts: Sequence[range]) -> list[DecodedClip]:
    clip, info, shape = source
    frames, results = clip.frames({index for excerpt in excerpts for index in excerpt}), []
    for excerpt in excerpts:
        pixels, count = np.empty((len(excerpt), *shape, 3), np.uint8), 0
        for frame in islice(frames, len(excerpt)):
            if frame.shape[:2] != (info.height, info.width):
                raise PINetError(f"the frames of {clip.path} differ in size")
            pixels[count] = cv2.resize(frame, shape[::-1], interpolation=cv2.INTER_AREA)
            count += 1
        if count:  # a video may decode to fewer frames than it has packets
            results.append(DecodedClip(pixels[:count], info.frame_rate, clip.even))
    return results
