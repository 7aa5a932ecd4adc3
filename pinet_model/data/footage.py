"""Clips prepared for training: decoded once, with the flow between neighbouring frames."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from ..core.errors import PINetError
from ..ops import downsample, rgb_to_ycbcr, swap_directions, warp
from ..ops.flow import estimate_dis_flow, get_consistency_error, stack_pairs
from . import distributed
from .clips import Clip

_MAX_SHORT_SIDE = 360
_MIN_SHORT_SIDE = 64
_SEGMENT_LENGTH = 300
"""Longer clips are split, so that preparing one takes bounded memory."""
FLOW_STEP = 4
"""Pixels per cell of the stored flow."""
_PAIRS_PER_CHUNK = 10


class FlowSource(NamedTuple):
    """An estimator of pseudo ground truth."""

    fingerprint: str
    """Part of the cache key."""
    estimate: Callable[[Tensor], Tensor]
    """From RGB frames [N, 3, H, W] to half-size flows on the CPU, in the order of `stack_pairs`."""


@dataclass(frozen=True)
class Footage:
    """A segment of a clip, memory-mapped from the cache."""

    file: Path
    even: bool

    @property
    def frames(self) -> NDArray[np.uint8]:
        """[N, H, W, 3] RGB."""
        return _map_array(self.file, "frames")

    @property
    def flows(self) -> NDArray[np.float16]:
        """[N - 1, forward or backward, H/4, W/4, (x, y, reliability)]: pseudo labels in pixels."""
        return _map_array(self.file, "flows")


@lru_cache(maxsize=200)  # each map holds a file open, and a large dataset has thousands
def _map_array(file: Path, part: str) -> NDArray[Any]:
    return np.asarray(np.load(file.with_name(file.name.replace("frames", part)), "r"))


def prepare_footage(
    clips: Sequence[Clip], cache: Path, flow_source: FlowSource | None = None, worker_count: int = 0
) -> list[Footage]:
    """Decode the clips that `cache` lacks. Under torchrun each process decodes a part of them."""
    shard = clips[distributed.get_rank() :: distributed.get_world_size()]
    with ThreadPoolExecutor(worker_count + 1) as threads:
        map_clips = threads.map if worker_count else map
        stored = map_clips(lambda clip: load_clip_footage(clip, cache, flow_source), shard)
        is_hidden = bool(distributed.get_rank()) or None
        list(tqdm(stored, "preparing clips", len(shard), leave=False, disable=is_hidden))
    distributed.synchronize()
    return [segment for clip in clips for segment in load_clip_footage(clip, cache, flow_source)]


def load_clip_footage(
    clip: Clip, cache: Path, flow_source: FlowSource | None = None
) -> list[Footage]:
    """Without a `flow_source` the flow is DIS's, which suffices to find the moving regions."""
    identity = f"{clip.path.name} {clip.path.stat().st_size}"
    identity += f" {flow_source.fingerprint}" if flow_source else ""
    directory = cache / hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:16]
    if not directory.exists():
        _store_clip(clip, directory, flow_source)
    return [Footage(file, clip.even) for file in sorted(directory.glob("*.frames.npy"))]


def _store_clip(clip: Clip, directory: Path, flow_source: FlowSource | None) -> None:
    partial = directory.with_suffix(".partial")
    partial.mkdir(parents=True, exist_ok=True)
    frames = map(_resize_frame, clip.frames())
    count = 0
    while len(segment := list(islice(frames, _SEGMENT_LENGTH))) > 1:
        if len({frame.shape for frame in segment}) > 1:
            raise PINetError(f"the frames of {clip.path} differ in size")
        starts = range(0, len(segment) - 1, _PAIRS_PER_CHUNK)
        flows = np.concatenate(
            [_estimate_flows(segment[i : i + _PAIRS_PER_CHUNK + 1], flow_source) for i in starts]
        )
        np.save(partial / f"{count:05}.frames.npy", np.stack(segment))
        np.save(partial / f"{count:05}.flows.npy", flows)
        count += 1
    if not count:
        raise PINetError(f"{clip.path} has fewer than two frames")
    partial.rename(directory)


def _resize_frame(frame: NDArray[np.uint8]) -> NDArray[np.uint8]:
    side = min(frame.shape[:2])
    scale = min(max(side, _MIN_SHORT_SIDE), _MAX_SHORT_SIDE) / side
    if scale != 1:
        frame = np.asarray(
            cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        )
    return frame[: len(frame) // FLOW_STEP * FLOW_STEP, : frame.shape[1] // FLOW_STEP * FLOW_STEP]


@torch.no_grad()
def _estimate_flows(
    segment: Sequence[NDArray[np.uint8]], flow_source: FlowSource | None
) -> NDArray[np.float16]:
    """Estimate at half size, which is twice the stored resolution."""
    rgb = torch.from_numpy(np.stack(segment)).permute(0, 3, 1, 2) / 255
    luma = stack_pairs(rgb_to_ycbcr(rgb)[:, :1])
    if flow_source is None:
        flow = downsample(estimate_dis_flow(luma, swap_directions(luma))) / 2
    else:
        flow = flow_source.estimate(rgb)
    luma = downsample(luma)
    error = (luma - warp(swap_directions(luma), flow)).abs()
    reliability = torch.exp(
        -get_consistency_error(flow, swap_directions(flow)).square() - (error / 0.08).square()
    )
    cells = torch.stack(downsample(torch.cat([2 * flow, reliability], dim=1)).chunk(2), dim=1)
    return cells.permute(0, 1, 3, 4, 2).half().numpy()
