"""The flow over a window of source frames, and the cubic trajectories that are fitted to it."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

WINDOW_PAIRS = 5
"""A window is six frames: the pair itself, and two more pairs on each side."""
CENTRE = WINDOW_PAIRS // 2


class WindowMotion(NamedTuple):
    """FFNet's results for consecutive pairs. A pair beyond a cut or a clip's end is all zeros."""

    forward: Tensor
    """[B, P, 3, h, w]: flow and confidence from each pair's first frame. P is odd."""
    backward: Tensor
    """The same from each pair's second frame."""
    durations: Tensor
    """[B, P], relative to the centre pair's."""

    def add_time_reversal(self) -> WindowMotion:
        """Return a batch of 2B: these windows, then the same played backwards."""
        return WindowMotion(
            torch.cat([self.forward, self.backward.flip(1)]),
            torch.cat([self.backward, self.forward.flip(1)]),
            torch.cat([self.durations, self.durations.flip(1)]),
        )

    def get_accelerations(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return acceleration, its confidence and its validity at the P - 1 inner frames."""
        durations = self.durations[..., None, None, None]
        before, after = durations[:, :-1], durations[:, 1:]
        valid = ((before > 0) & (after > 0)).float()
        before, after = before.clamp(min=1e-3), after.clamp(min=1e-3)
        backward, forward = self.backward[:, :-1], self.forward[:, 1:]
        change = backward[:, :, :2] / before + forward[:, :, :2] / after
        # Dividing by less than one interval would amplify the noise of short neighbouring pairs.
        acceleration = valid * change * 2 / (before + after).clamp(min=1)
        return acceleration, valid * backward[:, :, 2:] * forward[:, :, 2:], valid.flatten(1)


def get_displacement[Vectors: (Tensor, NDArray[Any])](
    flow: Vectors, near: Vectors, far: Vectors, time: Any
) -> Vectors:
    """Evaluate the cubic trajectory that has the accelerations `near` and `far` at its ends.

    With central differences as accelerations this is a Catmull-Rom spline, whose velocity is
    continuous across source frames.
    """
    displacement: Vectors = time * (flow - (1 - time) / 2 * (near + time * (far - near)))
    return displacement
