"""Score PINet beside RIFE and MVTools by one protocol, and show what each of its parts adds.

uv run --group peers scripts/compare_quality.py CLIPS --manifest CLIPS.csv --plot steps.png
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

import cyclopts
import peers
from tqdm import tqdm

from pinet_model import Model, load_model
from pinet_model.architectures.blocks import Head
from pinet_model.core.routing import LONGEST_GAP, SHORT_GAP
from pinet_model.data.clips import find_clips
from pinet_model.evaluation.lpips import Lpips
from pinet_model.evaluation.metrics import Image
from pinet_model.evaluation.perceptual import format_scores, iterate_samples, score_samples
from pinet_model.evaluation.protocol import Method, Result, model_method, score_clips
from pinet_model.evaluation.report import format_summary_table, format_table
from pinet_model.runtime.devices import choose_device


def zero_heads(model: Model) -> Model:
    """Return a copy without learned corrections: the closed form, with the trained matcher."""
    model = copy.deepcopy(model)
    for head in (module for module in model.modules() if isinstance(module, Head)):
        for parameter in head.parameters():
            parameter.zero_()
    return model


def restrict_to_pairs(method: Method) -> Method:
    """`method`, shown only the two frames of each pair."""

    def interpolate_pairs(
        sources: Sequence[Image], factor: int, numbers: Sequence[int]
    ) -> Iterator[Image]:
        for pair in dict.fromkeys(number // factor for number in numbers):
            steps = [number % factor for number in numbers if number // factor == pair]
            yield from method(sources[pair : pair + 2], factor, steps)

    return interpolate_pairs


METHODS: dict[str, Callable[[Model], Method]] = {
    "pinet": model_method,
    "lite": lambda _: model_method(load_model("lite")),
    "fast": lambda _: model_method(load_model(preset="fast"), preset="fast"),
    "rife": lambda _: peers.as_method(peers.rife),
    "mvtools": lambda _: peers.as_method(peers.mvtools),
    "two-frames": lambda model: restrict_to_pairs(model_method(model)),
    "closed-form": lambda model: model_method(zero_heads(model)),
    "inet-only": lambda model: model_method(model, gap=SHORT_GAP),
}


def plot_steps(scores: dict[str, list[Result]], file: Path) -> None:
    """PSNR and sharpness by time step at the longest gap, like the paper's Fig. 8."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    steps = range(1, LONGEST_GAP)
    for axes, metric, label in zip(
        figure.subplots(1, 2), ("psnr", "sharpness"), ("PSNR (dB)", "Sharpness"), strict=True
    ):
        for name, results in scores.items():
            clips = [result.frames for result in results if result.gap == LONGEST_GAP]
            means = [
                fmean(
                    fmean(getattr(s, metric) for k, s in frames.items() if k % LONGEST_GAP == step)
                    for frames in clips
                )
                for step in steps
            ]
            axes.plot(steps, means, marker=".", label=name)
        axes.axvspan(SHORT_GAP + 0.5, LONGEST_GAP - SHORT_GAP - 0.5, color="0.93")
        axes.set(xlabel="Time step (shaded: INet between propagated frames)", ylabel=label)
    figure.axes[0].legend()
    figure.savefig(file, dpi=100)


def format_worst_clips(ours: list[Result], theirs: list[Result]) -> str:
    """The five clips on which PINet does worst against RIFE, averaged over each clip's gaps."""
    differences: dict[str, list[float]] = {}
    for own, other in zip(ours, theirs, strict=True):
        differences.setdefault(own.clip, []).append(own.score.psnr - other.score.psnr)
    worst = sorted((fmean(values), clip) for clip, values in differences.items())[:5]
    return format_table(
        ["Clip", "dB over RIFE"], [[clip, f"{difference:+.2f}"] for difference, clip in worst]
    )


def main(
    clips: Path,
    *,
    manifest: Path | None = None,
    model: str | None = None,
    methods: str = "pinet,rife,mvtools",
    plot: Path | None = None,
    perceptual: bool = False,
) -> None:
    """Print the scores of `methods`: any of pinet (which is `model`), lite, fast (the preset
    with its default model), rife, mvtools, two-frames, closed-form and inet-only, separated by
    commas.

    With `perceptual`, print LPIPS instead of PSNR."""
    network, all_clips = load_model(model), find_clips(clips, manifest)
    chosen = {name: METHODS[name](network) for name in methods.split(",")}
    if perceptual:
        samples = iterate_samples(tqdm(all_clips, disable=None))
        print(format_scores(score_samples(samples, chosen, Lpips(choose_device())), per_clip=True))
        return
    scores = {
        name: list(score_clips(tqdm(all_clips, desc=name, disable=None), method))
        for name, method in chosen.items()
    }
    print(format_summary_table(scores))
    if {"pinet", "rife"} <= scores.keys():
        print(f"\n{format_worst_clips(scores['pinet'], scores['rife'])}")
    if plot:
        plot_steps(scores, plot)


if __name__ == "__main__":
    cyclopts.run(main)
