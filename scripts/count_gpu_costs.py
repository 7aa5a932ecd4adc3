"""What a generated frame costs on a GPU, beside RIFE 4.0, counted without a GPU.

uv run --group peers scripts/count_gpu_costs.py

The status is 1 if a 4K job does not fit in 8 GB.
"""

import sys
from collections import deque
from typing import Any
from unittest.mock import patch

import cyclopts
import numpy as np
import rife_network
import torch
from counting_executor import CountingExecutor

from pinet_model import Frame, Interpolator, Timing, load_model
from pinet_model.architectures.base import Architecture
from pinet_model.evaluation.report import format_table
from pinet_model.runtime import interpolator

MAX_DEVICE_BYTES = 8 * 10**9
_LOOP_FRAME_COUNT = 2
"""A loop has as many pairs as frames, so its costs per frame are those of a long clip."""
_MEMORY_FRAME_COUNT = 16
"""Enough to fill the caches of frames and pairs."""


def make_frame(width: int, height: int) -> Frame:
    """Return 8-bit 4:2:0."""
    chroma = np.zeros((height // 2, width // 2), np.uint8)
    return Frame((np.zeros((height, width), np.uint8), chroma, chroma), "yuv", full_range=False)


def run_pinet(model: str, frame: Frame, frame_count: int, factor: int) -> CountingExecutor:
    executor, network = CountingExecutor(torch.device("cuda", 0)), load_model(model)

    def create_fake_copy(architecture: object, module: Any) -> Any:
        with torch.device(executor.device):
            return type(module)(module.config).requires_grad_(False)

    with (
        patch.object(interpolator, "get_executor", return_value=executor),
        patch.object(Architecture, "copy_to_device", create_fake_copy),
        patch("torch.cuda.amp.common.amp_definitely_not_available", return_value=False),
    ):
        timing = Timing.by_factor(frame_count, factor, "loop")
        deque(Interpolator(timing, network).stream(lambda _: frame), maxlen=0)
    return executor


def run_rife(frame: Frame, pair_count: int, factor: int) -> CountingExecutor:
    executor = CountingExecutor(torch.device("meta"))
    with patch.object(rife_network, "get_executor", return_value=executor):
        deque(rife_network.stream_rife([frame] * (pair_count + 1), factor, "meta"), maxlen=0)
    executor.uploaded_bytes -= sum(plane.nbytes for plane in frame.planes)  # as in a loop
    return executor


def format_costs(executor: CountingExecutor, factor: int) -> list[str]:
    totals = [executor.flop_count / 1e9, executor.replay_count]
    totals += [executor.uploaded_bytes / 1e6, executor.downloaded_bytes / 1e6]
    return [f"{total / (_LOOP_FRAME_COUNT * (factor - 1)):.3g}" for total in totals]


def main(*, model: str = "pinet") -> None:
    """Print the costs per generated frame of 1080p 4:2:0, and the peak memory at 2160p."""
    frame, rows = make_frame(1920, 1080), []
    for factor in (2, 24):
        ours = run_pinet(model, frame, _LOOP_FRAME_COUNT, factor)
        theirs = run_rife(frame, _LOOP_FRAME_COUNT, factor)
        rows.append([str(factor), f"`{model}`", *format_costs(ours, factor)])
        rows.append([str(factor), "RIFE 4.0", *format_costs(theirs, factor)])
    header = ["Factor", "Network", "GFLOP", "Graph replays", "MB to the device", "MB to the host"]
    print(format_table(header, rows), flush=True)
    frame = make_frame(3840, 2160)
    peak_bytes = run_pinet(model, frame, _MEMORY_FRAME_COUNT, 24).peak_bytes
    rife_bytes = run_rife(frame, _LOOP_FRAME_COUNT, 24).peak_bytes
    print(f"\n2160p x24 takes {peak_bytes / 1e9:.1f} GB, and RIFE 4.0 {rife_bytes / 1e9:.1f} GB.")
    sys.exit(peak_bytes >= MAX_DEVICE_BYTES)


if __name__ == "__main__":
    cyclopts.run(main)
