"""Scores as Markdown tables."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from .protocol import Result, mean_scores

_METRICS = {"psnr": ("PSNR", 2), "ssim": ("SSIM", 3), "sharpness": ("sharpness", 3)}


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def format_summary_table(methods: Mapping[str, Sequence[Result]]) -> str:
    """Each metric of each method, by gap and averaged over the gaps."""
    means = {name: mean_scores(results) for name, results in methods.items()}
    gaps = list(next(iter(means.values())))
    rows = []
    for metric, (label, digits) in _METRICS.items():
        for name, scores in means.items():
            values = [getattr(scores[gap], metric) for gap in gaps]
            rows.append([label, name, *(f"{v:.{digits}f}" for v in (*values, fmean(values)))])
    return format_table(["Metric", "Method", *(f"x{gap}" for gap in gaps), "Mean"], rows)


def format_clip_table(results: Sequence[Result]) -> str:
    """PSNR by clip and gap."""
    gaps = sorted({result.gap for result in results})
    cells = {(result.clip, result.gap): f"{result.score.psnr:.2f}" for result in results}
    clips = dict.fromkeys(result.clip for result in results)
    return format_table(
        ["Clip", *(f"x{gap}" for gap in gaps)],
        [[c, *(cells.get((c, g), "") for g in gaps)] for c in clips],
    )
