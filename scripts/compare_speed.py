"""Generated frames per second of each interface and of the peers, in one run.

uv run --group peers scripts/compare_speed.py VIDEO --heights 720,1080 --factors 2,24
"""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cyclopts
import peers
import vapoursynth as vs
from interfaces import (
    Work,
    cache_clip,
    load_clip,
    measure_cost,
    prepare_command_line,
    prepare_filter,
    prepare_node,
)

from pinet_model.evaluation.report import format_table

_MAX_PIXELS = 192 * 1280 * 720
"""A job has up to eight pairs, and fewer if its outputs would hold more than about this."""
_MAX_OUTPUT_COUNTS = {"rife": 4}
"""Limits for slow filters that do the same work for every frame."""


def count_outputs(name: str, clip: vs.VideoNode, factor: int) -> int:
    return min((len(clip) - 1) * factor, _MAX_OUTPUT_COUNTS.get(name, 10**9))


def prepare_peer(name: str, clip: vs.VideoNode, factor: int) -> Work:
    output = getattr(peers, name)(clip, factor)[: count_outputs(name, clip, factor)]
    return lambda: sum(1 for _ in output.frames(close=True))


RUNNERS: dict[str, Callable[[vs.VideoNode, int], Work]] = {
    "filter": prepare_filter,
    "cli": prepare_command_line,
    "rgb": lambda clip, factor: prepare_filter(cache_clip(peers.in_format(clip, vs.RGBS)), factor),
    "comfyui": prepare_node,
    "fast": partial(prepare_filter, preset="fast"),
    "lite": partial(prepare_filter, model="lite"),
    "rife": partial(prepare_peer, "rife"),
    "mvtools": partial(prepare_peer, "mvtools"),
}


def measure_throughput(name: str, clip: vs.VideoNode, factor: int, seconds: float) -> float:
    """Repeat a whole job, with nothing analysed beforehand, for at least `seconds`."""
    generated_count, elapsed = 0, 0.0
    while elapsed < seconds:
        elapsed += measure_cost(RUNNERS[name](clip, factor)).wall
        generated_count += sum(n % factor > 0 for n in range(count_outputs(name, clip, factor)))
    return generated_count / elapsed


def main(
    video: Path,
    *,
    heights: str = "720",
    factors: str = "2,24",
    runners: str = ",".join(RUNNERS),
    every: int = 1,
    seconds: float = 4,
) -> None:
    """Time `runners` on every `every`-th frame of a video, scaled to YUV420P8 of each height.

    Decoding, scaling, loading the model and encoding are not timed.
    """
    names, rows = runners.split(","), []
    for height in map(int, heights.split(",")):
        clip = load_clip(video, height, 9, every)
        width = clip.width
        for name in names:  # imports, and the libraries' one-time set-up for this size
            RUNNERS[name](clip[:2], 2)()
        for factor in map(int, factors.split(",")):
            part = clip[: 1 + math.ceil(_MAX_PIXELS / (factor * width * height))]
            throughputs = [measure_throughput(name, part, factor, seconds) for name in names]
            rows.append([f"{width}x{height}", str(factor), *(f"{p:.3g}" for p in throughputs)])
    print(format_table(["Size", "Factor", *names], rows))


if __name__ == "__main__":
    cyclopts.run(main)
