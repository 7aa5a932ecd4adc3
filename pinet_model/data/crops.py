"""The paper's training samples: crops of consecutive frames, with the flow between any two."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from ..core.errors import PINetError
from .footage import Footage
from .layers import Layer, make_translation
from .scenes import Scene


class CropSampler:
    """Samples uniformly over all spans of frames in the evenly timed footage."""

    def __init__(self, footage: Sequence[Footage], size: tuple[int, int], longest_gap: int) -> None:
        self.footage, self.size = [segment for segment in footage if segment.even], size
        shapes = np.array([segment.frames.shape[:3] for segment in self.footage], int).reshape(
            -1, 3
        )
        self.lengths = shapes[:, 0] * (shapes[:, 1:] >= size[::-1]).all(1)
        if not (self.lengths > longest_gap).any():
            raise PINetError(
                f"no clip has {longest_gap + 1} evenly timed frames of at least "
                f"{size[0]}x{size[1]}: lower width and height, or the paper model's longest_gap"
            )

    def sample(self, gap: int, rng: Generator) -> Scene:
        """Return a scene whose frames are at the times 0 to `gap`."""
        starts = (self.lengths - gap).clip(0)
        segment = self.footage[rng.choice(len(starts), p=starts / starts.sum())]
        count, height, width = segment.frames.shape[:3]
        start, x, y = rng.integers(
            [count - gap, width - self.size[0] + 1, height - self.size[1] + 1]
        ).tolist()
        layer = Layer(segment, lambda time: start + round(time), lambda _: make_translation(-x, -y))
        return Scene([layer], self.size, gap, shutter=0, exposure=lambda _: 1, noise=0)
