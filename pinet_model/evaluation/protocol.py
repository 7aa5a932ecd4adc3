"""The scoring protocol.

For a gap g, take a clip's centred run of 4g + 1 frames (3g + 1 if it is too short), keep every
g-th, interpolate by g, and score the new frames outside the first and the last pair. Scores are
averaged per clip, then over clips.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..architectures.registry import Model
from ..core.errors import PINetError
from ..core.frames import Frame
from ..core.timing import Timing
from ..data.clips import Clip
from ..runtime.interpolator import Interpolator
from .metrics import Image, Score

DEFAULT_GAPS = (2, 4, 8, 24)

Method = Callable[[Sequence[Image], int, Sequence[int]], Iterable[Image]]
"""Takes source frames, a factor and output numbers, and gives those outputs."""


class Result(NamedTuple):
    """One clip at one gap."""

    clip: str
    gap: int
    frames: dict[int, Score]
    """By output number, so that `number % gap` is the time step."""

    @property
    def score(self) -> Score:
        return Score.mean(list(self.frames.values()))


def model_method(model: Model, **options: Any) -> Method:
    """PINet with its default settings, or with other `Interpolator` options."""

    def method(sources: Sequence[Image], factor: int, numbers: Sequence[int]) -> Iterator[Image]:
        frames = [Frame.from_array(image) for image in sources]
        interpolator = Interpolator(Timing.by_factor(len(frames), factor), model, **options)
        return (interpolator.frame(k, frames.__getitem__).frame.to_array() for k in numbers)

    return method


def score_clips(
    clips: Iterable[Clip], method: Method, gaps: Sequence[int] | None = None
) -> Iterator[Result]:
    """Score each evenly timed clip at those of its gaps that are in `gaps` and fit into it."""
    for clip in clips:
        allowed = (gaps or DEFAULT_GAPS) if clip.gaps is None else clip.gaps
        chosen = [gap for gap in allowed if clip.even and gap in (gaps or allowed)]
        count = sum(1 for _ in clip.frames()) if chosen else 0
        spans = {
            gap: 4 * gap + 1 if count > 4 * gap else 3 * gap + 1
            for gap in chosen
            if count > 3 * gap
        }
        if not spans:
            continue
        skipped = (count - max(spans.values())) // 2
        middle = list(islice(clip.frames(), skipped, skipped + max(spans.values()) + 1))
        check_frames(clip, middle)
        for gap, span in spans.items():
            window = middle[(count - span) // 2 - skipped :][:span]
            numbers = [k for k in range(gap, span - gap) if k % gap]
            output = method([as_floats(frame) for frame in window[::gap]], gap, numbers)
            yield Result(
                clip.name,
                gap,
                {
                    k: Score.measure(image, as_floats(window[k]))
                    for k, image in zip(numbers, output, strict=True)
                },
            )


def check_frames(
    clip: Clip, frames: Sequence[np.typing.NDArray[np.uint8]], min_side: int = 11
) -> None:
    if len({frame.shape for frame in frames}) > 1 or min(frames[0].shape[:2]) < min_side:
        raise PINetError(
            f"the frames of {clip.path} must be of one size, at least {min_side}x{min_side}"
        )


def as_floats(frame: np.typing.NDArray[np.uint8]) -> Image:
    return frame.astype(np.float32) / np.float32(255)


def mean_scores(results: Iterable[Result]) -> dict[int, Score]:
    """The mean over clips, by gap."""
    by_gap: dict[int, list[Score]] = {}
    for result in results:
        by_gap.setdefault(result.gap, []).append(result.score)
    return {gap: Score.mean(by_gap[gap]) for gap in sorted(by_gap)}
