"""The time of each feature through each interface, relative to the plain job.

uv run --group dev scripts/compare_features.py VIDEO
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cyclopts
import peers
import vapoursynth as vs
from interfaces import (
    Work,
    cache_clip,
    load_clip,
    measure_cost,
    prepare_api,
    prepare_command_line,
    prepare_filter,
    prepare_node,
)

from pinet_model.evaluation.report import format_table

FACTOR = 4
INTERFACES: dict[str, Callable[..., Work]] = {
    "filter": prepare_filter,
    "cli": prepare_command_line,
    "api": prepare_api,
    "node": prepare_node,
}


def add_alpha(clip: vs.VideoNode) -> vs.VideoNode:
    """The darkest parts become transparent, and their colour hidden."""
    return clip.std.ClipToProp(clip.std.ShufflePlanes(0, vs.GRAY).std.Expr("x 64 - 4 *"))


class Feature(NamedTuple):
    options: dict[str, Any]
    convert: Callable[[vs.VideoNode], vs.VideoNode] = lambda clip: clip
    is_in_node: bool = True
    """ComfyUI's images are always floats."""


FEATURES = {
    "plain": Feature({}),
    "shutter": Feature({"shutter": 180}),
    "dedup": Feature({"dedup": True}),
    "retiming": Feature({"has_ramp": True}),
    "alpha": Feature({}, add_alpha),
    "10-bit": Feature({}, lambda clip: clip.resize.Point(format=vs.YUV420P10), is_in_node=False),
    "float": Feature({}, lambda clip: peers.in_format(clip, vs.RGBS), is_in_node=False),
}


def main(
    video: Path,
    *,
    heights: str = "256,1080",
    interfaces: str = ",".join(INTERFACES),
    features: str = ",".join(list(FEATURES)[1:]),
    pairs: int = 2,
    model: str | None = None,
    cpu_time: bool = False,
) -> None:
    """Time the first `pairs` pairs of `video` at factor 4, scaled to each height.

    `cpu_time` reports the sum over all threads, which depends less on the machine's load.
    """
    names, rows = features.split(","), []
    options = {"model": model} if model else {}

    def measure_seconds(interface: str, name: str, clip: vs.VideoNode) -> float:
        feature = FEATURES[name]
        source = cache_clip(feature.convert(clip))
        cost = measure_cost(INTERFACES[interface](source, FACTOR, **options, **feature.options))
        return cost.cpu if cpu_time else cost.wall

    for height in map(int, heights.split(",")):
        clip = load_clip(video, height, pairs + 1)
        measure_seconds("filter", "plain", clip)  # the libraries' one-time set-up for this size
        for interface in interfaces.split(","):
            plain = measure_seconds(interface, "plain", clip)
            ratios = [
                f"{measure_seconds(interface, name, clip) / plain:.2f}"
                if interface != "node" or FEATURES[name].is_in_node
                else ""
                for name in names
            ]
            rows.append([f"{clip.width}x{height}", interface, f"{plain:.2f}", *ratios])
    print(format_table(["Size", "Interface", "Plain, s", *names], rows))


if __name__ == "__main__":
    cyclopts.run(main)
