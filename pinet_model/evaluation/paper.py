"""The paper's protocols. A method sees two frames, and clips are taken to run at 240 fps."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import islice
from typing import Literal, NamedTuple

from ..core.routing import LONGEST_GAP, Route, route
from ..data.clips import Clip
from .metrics import Score
from .protocol import Method, Result, as_floats, check_frames
from .report import format_table

RATE = 240
ProtocolName = Literal["table1", "table2", "figure8"]


class Row(NamedTuple):
    """A line of results: the mean over some steps of pairs that are `gap` frames apart."""

    label: str
    gap: int
    steps: Sequence[int]


def _list_propagated_steps(gap: int) -> list[int]:
    return [i for i in range(1, gap) if route(Fraction(i, gap), gap).route is not Route.PNET_INET]


PROTOCOLS: dict[ProtocolName, list[Row]] = {
    "table1": [Row(f"{RATE // gap} fps", gap, [gap // 2]) for gap in (8, 16, 30)],
    "table2": [Row("propagated", LONGEST_GAP, _list_propagated_steps(LONGEST_GAP))],
    "figure8": [Row(f"step {i}", LONGEST_GAP, [i]) for i in range(1, LONGEST_GAP)],
}


def score_pairs(
    clips: Iterable[Clip], method: Method, rows: Sequence[Row], max_pair_count: int | None = None
) -> Iterator[Result]:
    """Each clip's mean score by step, over up to `max_pair_count` consecutive pairs."""
    for clip in (clip for clip in clips if clip.even):
        for gap in dict.fromkeys(row.gap for row in rows):
            steps = sorted({step for row in rows if row.gap == gap for step in row.steps})
            pairs = list(islice(_score_each_pair(clip, method, gap, steps), max_pair_count))
            if pairs:
                means = map(Score.mean, zip(*pairs, strict=True))
                yield Result(clip.name, gap, dict(zip(steps, means, strict=True)))


def _score_each_pair(
    clip: Clip, method: Method, gap: int, steps: Sequence[int]
) -> Iterator[list[Score]]:
    frames = clip.frames()
    window = list(islice(frames, 1))
    while len(window := window[-1:] + list(islice(frames, gap))) > gap:
        check_frames(clip, window)
        output = method([as_floats(window[0]), as_floats(window[gap])], gap, steps)
        yield [
            Score.measure(image, as_floats(window[i]))
            for i, image in zip(steps, output, strict=True)
        ]


def format_protocol_table(rows: Sequence[Row], datasets: Mapping[str, Sequence[Result]]) -> str:
    """Each row's mean over the clips of each dataset that are long enough for it."""
    lines = []
    for name, results in datasets.items():
        for label, gap, steps in rows:
            clips = [Score.mean([r.frames[i] for i in steps]) for r in results if r.gap == gap]
            if clips:
                psnr, ssim, _ = Score.mean(clips)
                lines.append([name, label, str(len(clips)), f"{psnr:.2f}", f"{ssim:.3f}"])
    return format_table(["Dataset", "Frames", "Clips", "PSNR", "SSIM"], lines)
