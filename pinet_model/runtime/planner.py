"""What each output shows: its pair, time and route, its batch, and its shutter's exposures."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import takewhile
from typing import Literal

from ..core.routing import Route, Step, choose_gap, route
from ..core.timing import Timing
from .held_regions import HeldRegions, Map
from .windows import Source, Windows

Cuts = Literal["hold", "dissolve"]

MAX_SPAN = 8
"""Outputs further apart than this many source frames are not searched for a cut between them,
and a shutter stays open for no longer."""
_MAX_EXPOSURES = 64
_BATCH_BLOCK = 48
"""No batch crosses a multiple of this output number, which bounds the search for its start."""


@dataclass(frozen=True)
class Plan:
    """How to make the frame at one source position."""

    route: Route
    source_index: int
    """The source frame at or before the position."""
    ends: tuple[int, int] | None = None
    """The pair's frames. Without them the result is the source frame itself."""
    time: Fraction = Fraction()
    step: Step | None = None
    """Without it the result is a cross-fade."""
    spacing: Fraction = Fraction()
    """The fraction of the pair from this frame to the next one that is rendered."""
    is_linear: bool = False
    """The pair is a region's hold, whose neighbouring pairs say nothing of its motion."""
    layers: tuple[tuple[Plan, Map], ...] = ()
    """The plans that replace this one inside their masks."""

    def shares_batch_with(self, other: Plan) -> bool:
        if self.layers or other.layers:
            return False
        return self.step is not None and (self.ends, self.step) == (other.ends, other.step)


@dataclass(frozen=True)
class Planner:
    """Every result depends on `timing` and the clip alone. Its methods wait for `windows`."""

    timing: Timing
    windows: Windows
    gap: int | None
    motion_per_step: float
    cuts: Cuts
    shutter: Fraction
    """The fraction of an output's duration for which it is open."""
    held_regions: HeldRegions | None = None

    def plan_output(self, number: int, source: Source, *, has_middle: bool = False) -> Plan:
        position, stride = self.timing.position(number), self.timing.stride(number)
        return self._plan(position, stride, source, has_middle)

    def _plan(self, position: Fraction, stride: Fraction, source: Source, has_middle: bool) -> Plan:
        plan, index = self._plan_frame(position, stride, source, has_middle), math.floor(position)
        if self.held_regions is None or has_middle:
            return plan
        layers = []
        for ends, mask in self.held_regions.find_regions(index, position == index, source):
            layer = self._plan_pair(ends, position, stride, source, has_middle)
            if layer.step is not None:
                layers.append((replace(layer, is_linear=True), mask))
        if not layers:
            return plan
        route = layers[0][0].route if plan.ends is None else plan.route
        return replace(plan, route=route, layers=tuple(layers))

    def _plan_frame(
        self, position: Fraction, stride: Fraction, source: Source, has_middle: bool
    ) -> Plan:
        windows, index = self.windows, math.floor(position)
        copy = Plan(Route.SOURCE if position == index else Route.HOLD, windows.wrap(index))
        first, second = windows.find_pair(index, source)
        if position == first or second is None:
            return copy
        if windows.is_cut(first, second, source):
            if self.cuts == "hold" or position == index or second > index + 1:
                return copy
            return replace(copy, route=Route.DISSOLVE, ends=(index, second), time=position - index)
        return self._plan_pair((first, second), position, stride, source, has_middle)

    def _plan_pair(
        self,
        ends: tuple[int, int],
        position: Fraction,
        stride: Fraction,
        source: Source,
        has_middle: bool,
    ) -> Plan:
        windows, index, (first, second) = self.windows, math.floor(position), ends
        time, duration = (position - first) / (second - first), self.timing.duration
        if self.timing.clock.edges and second - first > 1:
            elapsed = duration(first, index) + (position - index) * duration(index, index + 1)
            time = elapsed / duration(first, second)
        motion, spacing = (
            windows.get_motion(first, second, source).result(),
            stride / (second - first),
        )
        # Another interpolator may offer fixed steps only, so its times must not depend on motion.
        step = self.choose_step(time, spacing, 0 if has_middle else motion.mean_speed)
        # A pause must not sway with the motion around it, and a plain frame has no motion.
        if motion.is_static or windows.ends_fade(first, second, source):
            return Plan(step.route, windows.wrap(index), ends, time)
        # Key time steps would bring INet back where `middle` replaces it. Exposures lie close.
        spacing = Fraction(1 if has_middle else 0 if self.shutter else spacing)
        return Plan(step.route, windows.wrap(index), ends, time, step, spacing)

    def choose_step(self, time: Fraction, spacing: Fraction, mean_speed: float) -> Step:
        step_count = 1 / max(spacing, Fraction(1, 1000))
        return route(time, self.gap or choose_gap(step_count, mean_speed, self.motion_per_step))

    def plan_batch(self, number: int, plan: Plan, size: int, source: Source) -> dict[int, Plan]:
        """Return the up to `size` consecutive outputs that are rendered with output `number`."""
        assert plan.ends is not None
        first, second = plan.ends
        block_start, plans = number - number % _BATCH_BLOCK, {number: plan}

        def joins(other: int) -> bool:
            if not first < self.timing.position(other) < second:
                return False
            plans[other] = self.plan_output(other, source)
            return plan.shares_batch_with(plans[other])

        earlier_count = len(list(takewhile(joins, range(number - 1, block_start - 1, -1))))
        start = number - earlier_count % size
        stop = min(start + size, block_start + _BATCH_BLOCK, self.timing.length)
        numbers = [*range(start, number + 1), *takewhile(joins, range(number + 1, stop))]
        return {other: plans[other] for other in numbers}

    def get_opening(self, number: int) -> Fraction:
        """Return the source frames for which the shutter of an output is open."""
        return min(self.shutter * self.timing.stride(number), Fraction(MAX_SPAN))

    def plan_exposures(self, number: int, source: Source, *, has_middle: bool) -> list[Plan]:
        """Return the samples of an output's motion blur: evenly spaced, within one shot."""
        windows, opening = self.windows, self.get_opening(number)
        centre, exposure_rate = self.timing.position(number), 0.0
        for index in range(math.floor(centre - opening / 2), math.floor(centre + opening / 2) + 1):
            if not windows.exists(index):
                continue
            first, second = windows.find_pair(index, source)
            if second is not None and not windows.is_cut(first, second, source):
                motion = windows.get_motion(first, second, source).result()
                exposure_rate = max(exposure_rate, motion.exposure_rate / (second - first))
        width = source(windows.wrap(math.floor(centre))).colour[0].shape[1]
        # The 1/3 gives fine detail two exposures as soon as it moves by more than a pixel.
        count = min(math.ceil(exposure_rate * width * opening + 1 / 3), _MAX_EXPOSURES)
        offsets = (opening * Fraction(2 * i + 1 - count, 2 * count) for i in range(count))
        return [
            self._plan(position, self.timing.stride(number), source, has_middle)
            for position in (centre + offset for offset in offsets)
            if windows.exists(math.floor(position))
            and not self.has_cut_between(centre, position, source)
        ]

    def has_cut_between(self, one: Fraction, other: Fraction, source: Source) -> bool:
        for index in range(math.floor(min(one, other)), math.floor(max(one, other))):
            first, second = self.windows.find_pair(index, source)
            if second == index + 1 and self.windows.is_cut(first, second, source):
                return True
        return False
