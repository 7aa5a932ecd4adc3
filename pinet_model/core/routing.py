"""Algorithm 1: which network makes the frame at time t of a pair that is n steps long."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction

SHORT_GAP = 8
"""The paper's M: INet bridges this many steps alone, and PNet propagates no further."""

LONGEST_GAP = 24
"""The paper's N, its longest training gap. A gap that we choose is never longer."""


class Route(StrEnum):
    """How an output frame came about."""

    SOURCE = "source"
    HOLD = "hold"
    DISSOLVE = "dissolve"
    BLUR = "blur"
    INET = "inet"
    PNET_FORWARD = "pnet_forward"
    PNET_INET = "pnet_inet"
    PNET_BACKWARD = "pnet_backward"


@dataclass(frozen=True)
class Step:
    """A route, and the fraction of the pair that PNet covers from each end."""

    route: Route
    reach: Fraction

    @classmethod
    def at(cls, t: Fraction, covered: Fraction) -> Step:
        """The step at 0 < t < 1 of a pair in which PNet covers `covered` from each end."""
        if not covered:
            return cls(Route.INET, covered)
        if t <= covered:
            return cls(Route.PNET_FORWARD, covered)
        if t >= 1 - covered:
            return cls(Route.PNET_BACKWARD, covered)
        return cls(Route.PNET_INET, covered)

    def middle_time(self, t: Fraction) -> Fraction | None:
        """Where t lies between INet's two ends, or None if INet has no part in this route."""
        if self.route in (Route.INET, Route.PNET_INET):
            return (t - self.reach) / (1 - 2 * self.reach)
        return None


def reach(gap: int) -> Fraction:
    """The paper's reliable time frame of propagation, as a fraction of the pair."""
    steps = min(math.ceil((gap - SHORT_GAP) / 2), SHORT_GAP)
    return Fraction(max(steps, 0), gap)


def route(t: Fraction, gap: int) -> Step:
    """Route the frame at 0 < t < 1."""
    return Step.at(t, reach(gap))


def choose_gap(steps: Fraction, motion: float, motion_per_step: float) -> int:
    """The default n: the pair's output steps, or more where its motion shows a long gap."""
    return min(max(math.ceil(steps), int(motion / motion_per_step), 1), LONGEST_GAP)
