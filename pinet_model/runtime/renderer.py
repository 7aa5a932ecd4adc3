"""From plans to frames: rendering in batches, cross-fades, motion blur, and the download."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from threading import Lock
from typing import Any

from torch import Tensor

from ..core.errors import PINetError
from ..core.frames import Frame
from ..core.routing import Route, Step
from ..ops.frames import FrameMean, TensorFrame, blend_frames
from .cache import TaskCache
from .engine import Engine, Pair
from .executor import Task
from .planner import Plan, Planner
from .windows import Source

Middle = Callable[[Frame, Frame, float], Frame]
"""Another interpolator: the frame at a time from 0 to 1 between two frames."""

_PREFETCHED_BATCH_COUNT = 3
"""Batches may be of one frame. The device must have work while the host reads a full one."""
CACHED_BATCH_COUNT = 5 + _PREFETCHED_BATCH_COUNT


class Renderer:
    """Its methods run on the host's threads, which only submit work and wait.

    A result is of the kind that `source` gives: NumPy arrays, or tensors on the source's device.
    """

    def __init__(self, engine: Engine, planner: Planner) -> None:
        self._engine, self._executor = engine, engine.executor
        self._planner, self._windows = planner, planner.windows
        self._batches: TaskCache[list[Frame]] = TaskCache(CACHED_BATCH_COUNT)
        self._batch_plans: list[dict[int, Plan]] = []
        self._batch_plans_lock = Lock()

    def render_output(
        self, number: int, plan: Plan, source: Source, middle: Middle | None
    ) -> Frame:
        """Return the sharp frame of output `number`."""
        if plan.ends is None and not plan.layers:
            return source(plan.source_index)
        if middle is not None and (frame := self._call_middle(plan, source, middle)):
            return frame
        if plan.step is None or middle is not None or not self._executor.is_pipelined:
            return self._deliver(self._start([plan], source), plan, source).result()[0]
        is_seek = self._find_batch(number) is None
        plans, task = self._start_batch(number, plan, source)
        self._prefetch(max(plans) + 1, 1 if is_seek else _PREFETCHED_BATCH_COUNT, plan, source)
        return task.result()[number - min(plans)]

    def render_blurred(self, plans: Sequence[Plan], source: Source, middle: Middle | None) -> Frame:
        """Return the mean of exposures. It holds one batch of them at a time."""
        mean, batches = FrameMean(), [[plans[0]]]
        size = 1 if middle else self._engine.get_batch_size(source(plans[0].source_index))
        for plan in plans[1:]:
            if len(batches[-1]) < size and plan.shares_batch_with(batches[-1][0]):
                batches[-1].append(plan)
            else:
                batches.append([plan])

        async def accumulate(frames: Awaitable[list[TensorFrame]]) -> None:
            for frame in await frames:
                mean.add(frame, 1)

        for batch in batches:
            if middle is not None and (frame := self._call_middle(batch[0], source, middle)):
                task = self._executor.call(lambda x: [self._engine.upload(x)], frame)
            else:
                task = self._start(batch, source)
            self._executor.submit(accumulate(task)).result()
        task = self._executor.call(lambda: [mean.to_frame()])
        return self._deliver(task, plans[0], source).result()[0]

    def _start_batch(
        self, number: int, plan: Plan, source: Source
    ) -> tuple[dict[int, Plan], Task[list[Frame]]]:
        if (plans := self._find_batch(number)) is None:
            size = self._engine.get_batch_size(source(plan.source_index))
            plans = self._planner.plan_batch(number, plan, size, source)
            with self._batch_plans_lock:
                self._batch_plans = [plans, *self._batch_plans[: CACHED_BATCH_COUNT - 1]]

        def start() -> Task[list[Frame]]:
            return self._deliver(self._start(list(plans.values()), source), plan, source)

        return plans, self._batches.get(min(plans), start)

    def _prefetch(self, number: int, batch_count: int, current: Plan, source: Source) -> None:
        """Start `batch_count` batches from output `number` on, if `source` has their windows."""
        assert current.ends is not None
        timing, (first, second) = self._planner.timing, current.ends
        for _ in range(batch_count):
            for other in range(number, min(number + 2, timing.length)):  # one may be a source frame
                if plans := self._find_batch(other):
                    break
                if not first <= math.floor(timing.position(other)) <= second:
                    return
                if (plan := self._planner.plan_output(other, source)).step is not None:
                    plans = self._start_batch(other, plan, source)[0]
                    break
            else:
                return
            number = max(plans) + 1

    def _find_batch(self, number: int) -> dict[int, Plan] | None:
        """Return the plans of a recent batch that has output `number`."""
        return next((plans for plans in self._batch_plans if number in plans), None)

    def _start(self, plans: Sequence[Plan], source: Source) -> Task[list[TensorFrame]]:
        """Start on one plan, or on several that share a batch."""
        plan = plans[0]
        if plan.layers:
            return self._start_layers(plan, source)
        if plan.ends is not None and plan.step is not None:
            pair = self._windows.get_pair(*plan.ends, source, is_linear=plan.is_linear)
            return self._executor.submit(self._render(pair, plans, plan.step))
        frames = [self._windows.get_frame(i, source) for i in plan.ends or (plan.source_index,)]

        async def cross_fade() -> list[TensorFrame]:
            mean = FrameMean()
            for frame, weight in zip(frames, (1 - plan.time, plan.time), strict=False):
                mean.add(await frame, float(weight))
            return [mean.to_frame()]

        return self._executor.submit(cross_fade())

    def _start_layers(self, plan: Plan, source: Source) -> Task[list[TensorFrame]]:
        base = self._start([replace(plan, layers=())], source)
        layers = [(self._start([layer], source), mask) for layer, mask in plan.layers]

        async def composite() -> list[TensorFrame]:
            [frame] = await base
            for task, mask in layers:
                [layer] = await task
                [weights] = self._engine.upload(Frame.from_array(mask)).planes
                frame = blend_frames(frame, layer, weights)
            return [frame]

        return self._executor.submit(composite())

    async def _render(
        self, task: Task[Pair | None], plans: Sequence[Plan], step: Step
    ) -> list[TensorFrame]:
        pair = await task
        assert pair is not None
        times = [plan.time for plan in plans]
        return await self._engine.render_frames(pair, times, step, plans[0].spacing)

    def _deliver(
        self, task: Task[list[TensorFrame]], plan: Plan, source: Source
    ) -> Task[list[Frame]]:
        """Download the frames of `task`, or move them to the device that `source`'s are on."""
        like_plane: Any = source(plan.source_index).colour[0]
        device = like_plane.device if isinstance(like_plane, Tensor) else None

        async def deliver() -> list[Any]:
            frames = await task
            if device is not None:
                return [x.with_planes([plane.to(device) for plane in x.planes]) for x in frames]
            planes = [plane for frame in frames for plane in frame.planes]
            arrays = iter(await self._executor.download(planes))
            return [Frame.from_planes([next(arrays) for _ in x.planes], x) for x in frames]

        return self._executor.submit(deliver())

    def _call_middle(self, plan: Plan, source: Source, middle: Middle) -> Frame | None:
        """Return `middle`'s frame, or None where INet has no part in the route."""
        if plan.ends is None or plan.step is None:
            return None
        if (time := plan.step.middle_time(plan.time)) is None:
            return None
        if plan.route is Route.PNET_INET:
            first, second = self._get_end_frames(plan, source)
        else:
            first, second = (source(self._windows.wrap(index)) for index in plan.ends)
        frame = middle(first, second, float(time))
        if frame.layout() != first.layout():
            raise PINetError(
                f"middle was given {first.layout()} and must return the same, not {frame.layout()}"
            )
        return frame

    def _get_end_frames(self, plan: Plan, source: Source) -> list[Frame]:
        """Return PNet's furthest frame from each source, for another interpolator."""
        assert plan.ends is not None and plan.step is not None
        pair, reach = self._windows.get_pair(*plan.ends, source).result(), plan.step.reach
        assert pair is not None

        async def render() -> list[TensorFrame]:
            frames = []
            for time in (reach, 1 - reach):
                step = Step.at(time, reach)
                frames += await self._engine.render_frames(pair, [time], step, plan.spacing)
            return frames

        def start() -> Task[list[Frame]]:
            return self._deliver(self._executor.submit(render()), plan, source)

        frames: list[Frame] = pair.end_frames.get(reach, start).result()
        return frames
