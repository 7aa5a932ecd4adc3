"""The perceptual protocol.

For a gap g, take a clip's centred run of up to 5g + 1 frames, keep every g-th, interpolate by 2,
and score the new frame of the middle pair.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from statistics import fmean, geometric_mean
from typing import NamedTuple

import numpy as np

from ..core.errors import PINetError
from ..data.clips import Clip
from .lpips import MIN_SIDE, Lpips
from .metrics import Image
from .protocol import Method, as_floats, check_frames
from .report import format_table

GAPS = (2, 4, 8)
_MAX_PAIR_COUNT = 5


class Sample(NamedTuple):
    clip: str
    gap: int
    sources: list[Image]
    output_number: int
    """At factor 2."""
    expected: Image


class PerceptualScore(NamedTuple):
    clip: str
    gap: int
    lpips: float
    worst_region: float
    psnr: float


def iterate_samples(clips: Iterable[Clip], gaps: Sequence[int] | None = None) -> Iterator[Sample]:
    """Yield each evenly timed clip at those of `gaps` that its manifest allows."""
    if any(gap % 2 for gap in gaps or ()):
        raise PINetError(f"the perceptual scores need even gaps, for a middle frame, not {gaps}")
    for clip in clips:
        chosen = [
            gap for gap in gaps or GAPS if clip.even and (clip.gaps is None or gap in clip.gaps)
        ]
        frame_count = sum(1 for _ in clip.frames()) if chosen else 0
        for gap in chosen:
            if (pair_count := min(_MAX_PAIR_COUNT, (frame_count - 1) // gap)) < 1:
                continue
            start = (frame_count - 1 - pair_count * gap) // 2
            frames = list(islice(clip.frames(), start, start + pair_count * gap + 1, gap // 2))
            check_frames(clip, frames, MIN_SIDE)
            number = (pair_count - 1) // 2 * 2 + 1
            sources = [as_floats(frame) for frame in frames[::2]]
            yield Sample(clip.name, gap, sources, number, as_floats(frames[number]))


def score_samples(
    samples: Iterable[Sample], methods: Mapping[str, Method], lpips: Lpips
) -> dict[str, list[PerceptualScore]]:
    scores: dict[str, list[PerceptualScore]] = {name: [] for name in methods}
    for clip, gap, sources, number, expected in samples:
        target_features = lpips.extract_features(expected)
        for name, method in methods.items():
            (image,) = method(sources, 2, [number])
            psnr = float(-10 * np.log10(np.square(image.clip(0, 1) - expected).mean() + 1e-10))
            distances = lpips.measure(image, target_features)
            scores[name].append(PerceptualScore(clip, gap, *distances, psnr))
    return scores


def format_scores(scores: Mapping[str, Sequence[PerceptualScore]], *, per_clip: bool) -> str:
    """Return a table of means. Those of LPIPS are geometric, so that ratios can be read off."""

    def format_row(name: str, label: str, group: Sequence[PerceptualScore]) -> list[str]:
        _, _, *distances, psnr = zip(*group, strict=True)
        means = [geometric_mean(max(value, 1e-9) for value in values) for values in distances]
        return [name, label, *(f"{mean:.4f}" for mean in means), f"{fmean(psnr):.2f}"]

    rows = []
    for name, own in scores.items():
        rows += [format_row(name, f"{x.clip} x{x.gap}", [x]) for x in own if per_clip]
        for gap in sorted({score.gap for score in own}):
            rows.append(format_row(name, f"x{gap}", [x for x in own if x.gap == gap]))
        rows.append(format_row(name, f"all {len(own)}", own))
    return format_table(["Method", "Frames", "LPIPS", "Worst region", "PSNR"], rows)
