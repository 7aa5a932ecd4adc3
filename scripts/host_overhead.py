"""Output frames per second of each host, with the network and compositing replaced by a copy.

uv run --group dev scripts/host_overhead.py VIDEO
"""

import os
import re
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Literal

import av
import cyclopts
import numpy as np
import vapoursynth as vs
from copy_architecture import replace_network
from interfaces import (
    SOURCE_RATE,
    Cost,
    convert_to_images,
    load_clip,
    measure_cost,
    prepare_command_line,
    prepare_node,
    repeat_clip,
    write_uncompressed,
)
from torch import Tensor

from pinet_model.evaluation.report import format_table
from pinet_model.video.pixels import get_planes

Mode = Literal["copy", "default", "pipelined"]
"""A plain copy, or PINet on one of two executors."""
FACTOR = 24
REQUIRED_RATE, REQUIRED_FRACTION = 500, 0.8
_MAX_NODE_PAIR_COUNT = 6
"""The node's result is in memory, and takes 0.6 GB a pair at 1080p."""


def measure_vspipe(video: Path, height: int, pair_count: int, mode: Mode) -> Cost:
    """The time is vspipe's own, which starts once the script is loaded."""
    values = {"video": video.resolve(), "height": height, "pair_count": pair_count}
    values |= {"factor": FACTOR, "mode": mode}
    arguments = [word for key, value in values.items() for word in ("-a", f"{key}={value}")]
    script = str(Path(__file__).with_suffix(".vpy"))
    command = ["vspipe", "-c", "y4m", *arguments, script, os.devnull]
    log = subprocess.run(command, stderr=subprocess.PIPE, text=True).stderr
    if not (match := re.search(r"(?s)CPU seconds: (\S+).*Output (\d+) frames.*\((\S+) fps", log)):
        raise SystemExit(f"vspipe failed; `pinet setup` checks it:\n{log}")
    return Cost(int(match[2]) / float(match[3]), float(match[1]))


def measure_pyav_copy(clip: vs.VideoNode) -> Cost:
    """Decode, copy each frame `FACTOR` times, and write what the command line writes."""

    def copy_video(path: Path) -> None:
        with (
            av.open(path) as source,
            open(os.devnull, "wb") as pipe,
            av.open(pipe, "w", "nut") as output,
        ):
            stream = output.add_stream("rawvideo", FACTOR * SOURCE_RATE)
            stream.codec_context.width, stream.codec_context.height = clip.width, clip.height
            for index, frame in enumerate(source.decode(video=0)):
                for _ in range(FACTOR if index else 1):
                    copy = av.VideoFrame(frame.width, frame.height, frame.format.name)
                    for target, plane in zip(get_planes(copy), get_planes(frame), strict=True):
                        target[:] = plane
                    output.mux(stream.encode(copy))

    with tempfile.TemporaryDirectory() as directory:
        return measure_cost(partial(copy_video, write_uncompressed(clip, Path(directory))))


def copy_images(images: Tensor) -> object:
    """Fill a new batch, as a node that only repeats its images would."""
    return images.numpy()[np.arange(FACTOR * (len(images) - 1) + 1) // FACTOR]


def measure_host(host: str, video: Path, clip: vs.VideoNode, mode: Mode) -> Cost:
    match host, mode:
        case "vspipe", _:
            return measure_vspipe(video, clip.height, len(clip) - 1, mode)
        case "cli", "copy":
            return measure_pyav_copy(clip)
        case "cli", _:
            return measure_cost(prepare_command_line(clip, FACTOR))
        case "node", "copy":
            return measure_cost(partial(copy_images, convert_to_images(clip)))
        case "node", _:
            return measure_cost(prepare_node(clip, FACTOR))
    raise SystemExit(f"a host must be vspipe, cli or node, not {host!r}")


def main(
    video: Path,
    *,
    hosts: str = "vspipe,cli,node",
    height: int = 1080,
    pairs: int = 60,
    repeats: int = 5,
    pipelined: bool = True,
) -> None:
    """Print the best of `repeats` runs on the first five frames of `video`, played in a cycle.

    With `pipelined`, the CPU is driven as a GPU is: by one thread, in batches, ahead of requests.
    Without it, the default device and its own executor are used.
    """
    replace_network(is_pipelined=pipelined)
    modes: list[Mode] = ["pipelined" if pipelined else "default", "copy"]
    source, rows = load_clip(video, height, 5), []
    for host in hosts.split(","):
        pair_count = min(pairs, _MAX_NODE_PAIR_COUNT) if host == "node" else pairs
        clip, frame_count = repeat_clip(source, pair_count), FACTOR * pair_count + 1
        runs = [[measure_host(host, video, clip, mode) for mode in modes] for _ in range(repeats)]
        costs = [min(mode_costs) for mode_costs in zip(*runs, strict=True)]
        rate, copy_rate = (frame_count / cost.wall for cost in costs)
        required_rate = min(REQUIRED_RATE, REQUIRED_FRACTION * copy_rate)
        rates = [f"{value:.0f}" for value in (rate, copy_rate, required_rate)]
        rows.append([host, *rates, *(f"{1000 * cost.cpu / frame_count:.2f}" for cost in costs)])
    header = ["Host", "PINet, fps", "Plain copy, fps", "Required, fps"]
    print(format_table([*header, "PINet, CPU ms", "Plain copy, CPU ms"], rows))


if __name__ == "__main__":
    cyclopts.run(main)
