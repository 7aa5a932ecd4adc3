"""The filter's wait after a seek, and the process's peak memory, at factor 24. Linux only.

uv run scripts/seek_and_memory.py VIDEO --height 1080
"""

import resource
import time
from collections import deque
from pathlib import Path

import cyclopts
import vapoursynth as vs

FACTOR = 24
_SEEK_DISTANCE = 8
"""Source frames between the positions, so that they share no analysis."""


def format_peak_memory() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB"


def time_request(clip: vs.VideoNode, number: int) -> str:
    """Return the latency of frame `number`, and the CPU time of all threads meanwhile."""
    wall, cpu = time.perf_counter(), time.process_time()
    clip.get_frame(number)
    return f"{time.perf_counter() - wall:.2f} s ({time.process_time() - cpu:.2f} s of CPU)"


def print_flow_latencies(clip: vs.VideoNode) -> None:
    out = vs.core.pinet.Flow(clip)
    latencies = [time_request(out, number) for number in (1, 9, 5)]  # they share no pair
    print(f"flow after a seek: {', '.join(latencies)}; peak memory {format_peak_memory()}")


def main(
    video: Path,
    *,
    height: int = 1080,
    every: int = 1,
    pairs: int = 5,
    model: str | None = None,
    flow: bool = False,
) -> None:
    """Play `pairs` pairs, then seek to three positions. Decoding and scaling to YUV420P8 count.

    With `flow`, only seek, through `core.pinet.Flow`. That needs 11 frames.
    """
    source = vs.core.bs.VideoSource(str(video), cachemode=0)[::every]
    width = 2 * round(height * source.width / source.height / 2)
    clip = source.resize.Spline36(width, height, format=vs.YUV420P8)
    if flow:
        return print_flow_latencies(clip)
    if len(clip) < pairs + 3 * _SEEK_DISTANCE + 4:
        raise SystemExit(f"use at least {pairs + 3 * _SEEK_DISTANCE + 4} frames")
    out, latencies = vs.core.pinet.Interpolate(clip, factor=FACTOR, model=model), []
    deque(out[: pairs * FACTOR].frames(close=True), maxlen=0)
    print(f"{width}x{height}: peak memory {format_peak_memory()} while playing")
    for seek_index, step in ((3, 4), (1, 13), (2, 20)):
        time.sleep(1)  # for any work ahead of the last position
        number = (pairs + seek_index * _SEEK_DISTANCE) * FACTOR + step
        latencies.append(time_request(out, number))
    print(f"first frame after a seek: {', '.join(latencies)}; peak memory {format_peak_memory()}")


if __name__ == "__main__":
    cyclopts.run(main)
