"""Run the contract tests on a GPU, compare its frames with the CPU's, and time it beside RIFE.

uv run --group peers scripts/check_gpu.py VIDEO

It needs neither VapourSynth nor PyAV. The status is 1 if a test fails or the devices disagree.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from rife_network import stream_rife

from pinet_model import Frame, Interpolator, Model, Timing, load_model

MIN_PSNR = 45
WARM_UP_PAIRS = 8
"""Pairs at the start of a run that are not timed: graphs are captured during them."""


def run_contract_tests() -> bool:
    tests = Path(__file__).parents[1] / "tests" / "contract"
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", "gpu", str(tests)]
    return subprocess.call(command, env={**os.environ, "PINET_REQUIRE_GPU": "1"}) == 0


def read_frames(video: Path, size: tuple[int, int], count: int = 6, step: int = 3) -> list[Frame]:
    """Return `count` frames that are `step` apart, as 8-bit 4:2:0 of `size`."""
    capture, (width, height), frames = cv2.VideoCapture(str(video)), size, []
    for image in [capture.read()[1] for _ in range((count - 1) * step + 1)][::step]:
        if image is None:
            sys.exit(f"{video} must be a video of over {(count - 1) * step} frames")
        packed = cv2.cvtColor(cv2.resize(image, size), cv2.COLOR_BGR2YUV_I420)
        chroma = packed[height:].reshape(2, height // 2, width // 2)
        frames.append(Frame((packed[:height], *chroma), "yuv", full_range=False))
    return frames


def extend_clip(frames: Sequence[Frame], pair_count: int) -> list[Frame]:
    """Play `frames` forwards and backwards, for the warm-up and `pair_count` pairs more."""
    cycle = [*frames, *frames[-2:0:-1]]
    return [cycle[index % len(cycle)] for index in range(WARM_UP_PAIRS + pair_count + 1)]


def compare_with_cpu(frames: Sequence[Frame], model: Model, device: str) -> list[float]:
    """Return the lowest luma PSNR over one frame of each route, in float32 and in half."""

    def render(**options: Any) -> Any:
        lumas = []
        for factor, numbers in ((2, [5]), (24, [53, 60, 67])):
            timing = Timing.by_factor(len(frames), factor)
            interpolator = Interpolator(timing, model, gap=factor, **options)
            lumas += [interpolator.frame(n, frames.__getitem__).frame.colour[0] for n in numbers]
        return np.stack(lumas) / 255

    expected = render(device="cpu")
    errors = [np.square(render(device=device, fp16=fp16) - expected) for fp16 in (False, True)]
    return [float(-10 * np.log10(error.mean((1, 2)).max() + 1e-12)) for error in errors]


def check_motion(frames: Sequence[Frame], model: Model, device: str) -> None:
    """Exit unless the network renders every pair: a cut or a static pair inflates throughput."""
    interpolator = Interpolator(Timing.by_factor(len(frames), 2), model, device=device)
    for index in range(len(frames) - 1):
        is_cut = interpolator.frame(2 * index + 1, frames.__getitem__).route == "hold"
        if is_cut or not interpolator.motion(index, frames.__getitem__).flow.any():
            sys.exit("the video must start with one moving shot")


def stream_pinet(frames: Sequence[Frame], factor: int, model: Model, device: str) -> Iterable[Any]:
    timing = Timing.by_factor(len(frames), factor, "trim")
    outputs = Interpolator(timing, model, device=device).stream(frames.__getitem__)
    return (output for output in outputs if output.route != "source")


def measure_throughput(stream: Callable[[], Iterable[Any]], factor: int) -> float:
    """Return generated frames per second, from the warm-up's end until the last 4 pairs begin."""
    times = [time.perf_counter() for _ in stream()]
    timed = times[WARM_UP_PAIRS * (factor - 1) - 1 : -4 * (factor - 1)]
    return (len(timed) - 1) / (timed[-1] - timed[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--model", default="pinet")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--frame-count", type=int, default=400, help="generated frames per timing")
    parser.add_argument("--size", type=int, nargs=2, default=(1920, 1080), help="width and height")
    parser.add_argument("--no-tests", action="store_true")
    options = parser.parse_args()
    has_passed = options.no_tests or run_contract_tests()
    model, device = load_model(options.model), options.device
    frames = read_frames(options.video, tuple(options.size))
    check_motion(frames, model, device)
    scores = compare_with_cpu(frames, model, device)
    print(f"PSNR against the CPU: {scores[0]:.1f} dB in float32, {scores[1]:.1f} dB in half")
    for factor in (2, 24):
        clip = extend_clip(frames, 5 + options.frame_count // (factor - 1))
        ours = measure_throughput(partial(stream_pinet, clip, factor, model, device), factor)
        theirs = measure_throughput(partial(stream_rife, clip, factor, device), factor)
        print(f"x{factor}: {ours:.1f} fps, RIFE 4.0 {theirs:.1f} fps: {ours / theirs:.2f} times")
    if device.startswith("cuda"):
        large = extend_clip(read_frames(options.video, (3840, 2160)), 0)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
        sum(1 for _ in stream_pinet(large, 24, model, device))
        name, peak = torch.cuda.get_device_name(device), torch.cuda.max_memory_reserved(device)
        print(f"2160p x24 reserves {peak / 1e9:.1f} GB on {name}, with torch {torch.__version__}")
    sys.exit(not has_passed or min(scores) < MIN_PSNR)


if __name__ == "__main__":
    main()
