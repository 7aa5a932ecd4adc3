"""Augmentation by random reflections, applied consistently to images and flows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from numpy.random import Generator
from torch import Tensor

from ...architectures.analysis import AnalysisImage


class Mirror(NamedTuple):
    """A reflection of one sample's axes and chroma planes."""

    space: Sequence[bool]
    """Whether x and y are reflected."""
    hue: Sequence[bool]
    """Whether each of the two chroma planes is negated."""

    @classmethod
    def sample(cls, rng: Generator) -> Mirror:
        flips_y, flips_x = (rng.random(2) < 0.5).tolist()
        return cls((flips_x, flips_y), (rng.random(2) < 0.2).tolist())

    def _reflect(self, planes: Tensor, negated: Sequence[bool] = ()) -> Tensor:
        axes = [axis for axis, is_flipped in zip((-1, -2), self.space, strict=True) if is_flipped]
        planes = planes.flip(axes)  # a copy, also without axes
        for plane, is_negated in zip(planes.unbind(-3), negated, strict=False):
            if is_negated:
                plane.neg_()
        return planes

    def apply_to_image(self, image: AnalysisImage) -> AnalysisImage:
        return AnalysisImage(self._reflect(image.luma), self._reflect(image.chroma, self.hue))

    def apply_to_flow(self, flow: Tensor) -> Tensor:
        return self._reflect(flow, self.space).float()
