"""The interpolator: any output frame, in any order, from a window of source frames."""

import math
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from threading import Semaphore
from typing import get_args

import torch

from ..architectures.base import Options
from ..architectures.registry import Model, make_architecture
from ..checkpoints.weights import BUNDLED_MODELS, load_model
from ..core.errors import PINetError
from ..core.frames import Frame
from ..core.presets import PRESETS, PresetName
from ..core.routing import Route
from ..core.timing import Number, Timing, check_choice, exact
from .devices import choose_device
from .engine import Engine
from .executor import get_executor
from .held_regions import HeldRegions
from .motion import Motion
from .planner import MAX_SPAN, Cuts, Planner
from .renderer import CACHED_BATCH_COUNT, Middle, Renderer
from .windows import Source, Windows

_PIPELINE_DEPTH = 3
"""On a GPU, the outputs that may be in progress at once. Further callers wait their turn."""


@dataclass(frozen=True)
class Output:
    """An output frame, and what a host needs to describe it."""

    frame: Frame
    """For the routes `source` and `hold`, the very frame that the source gave."""
    route: Route
    source: int
    """The source frame at or before it, whose properties it should inherit."""
    cut_before: bool = False
    cut_after: bool = False


def check_options(*, preset: PresetName, gap: int | None, cuts: Cuts, shutter: Number) -> None:
    """Raise the error that `Interpolator` would for these options."""
    if gap is not None and (not isinstance(gap, int) or gap < 1):
        raise PINetError(f"gap must be a whole number of at least 1, not {gap}")
    check_choice(preset, get_args(PresetName), "preset")
    check_choice(cuts, get_args(Cuts), "cuts")
    if not 0 <= exact(shutter, "shutter") <= 360:
        raise PINetError(f"shutter must be from 0 to 360 degrees, not {shutter}")


class Interpolator:
    """Makes the frames that `timing` asks for, from one clip. Safe to call from many threads.

    Parameters
    ----------
    timing
        The clip's length and the moments to show.
    model
        A loaded model, or anything that `load_model` takes. By default that of `preset`.
    preset
        `fast` gives up some quality for several times the speed. Its default model is `lite`
        instead of `pinet`.
    gap
        Algorithm 1's n for every pair. By default it follows the factor and the motion.
    device
        A torch device. By default the GPU, if there is one.
    fp16
        Use half precision on a GPU. The CPU always uses float32.
    cuts
        Across a cut, hold the earlier frame or dissolve into the later one.
    detect_cuts
        Find cuts, besides obeying the frames' own flags.
    dedup
        Replace runs of up to four equal frames, or of a region in them, with motion.
    shutter
        Motion blur, as a shutter angle from 0 to 360 degrees of each output frame.
    """

    def __init__(
        self,
        timing: Timing,
        model: Model | str | os.PathLike[str] | None = None,
        *,
        preset: PresetName = "default",
        gap: int | None = None,
        device: str | torch.device | None = None,
        fp16: bool = True,
        cuts: Cuts = "hold",
        detect_cuts: bool = True,
        dedup: bool = False,
        shutter: Number = 0,
    ) -> None:
        check_options(preset=preset, gap=gap, cuts=cuts, shutter=shutter)
        self.timing, self._executor = timing, get_executor(choose_device(device))
        network = model if isinstance(model, Model) else load_model(model, preset=preset)
        half = fp16 and self._executor.device.type != "cpu"
        options = Options(self._executor.device, half, PRESETS[preset], timing, gap)
        opening = exact(shutter, "shutter") / 360

        def make_engine() -> Engine:
            architecture = make_architecture(
                network, options, lambda name: load_model(BUNDLED_MODELS[name])
            )
            return Engine(architecture, self._executor, has_shutter=opening > 0)

        engine = self._executor.call(make_engine).result()
        self._architecture = engine.architecture
        self._windows = Windows(engine, timing, dedup=dedup, detect_cuts=detect_cuts)
        gap, motion_per_step = self._architecture.gap, self._architecture.motion_per_step
        held_regions = HeldRegions(self._windows, self._executor) if dedup else None
        self._planner = Planner(
            timing, self._windows, gap, motion_per_step, cuts, opening, held_regions
        )
        self._renderer = Renderer(engine, self._planner)
        self._concurrency = max(self._executor.thread_count + 1, _PIPELINE_DEPTH)
        self._turns = Semaphore(self._concurrency)

    def __len__(self) -> int:
        return self.timing.length

    def needs(self, number: int) -> list[int]:
        """The source frames that `frame(number, ...)` may read, in playing order."""
        windows, here = self._windows, self.timing.position(number)
        opening = self._planner.get_opening(number)
        others = [other for other in self._get_neighbours(number) if other is not None]
        moments = [here - opening / 2, here + opening / 2, *others]
        span = range(
            math.floor(min(moments)) - windows.behind, math.floor(max(moments)) + windows.ahead + 1
        )
        return list(dict.fromkeys(windows.wrap(index) for index in span if windows.exists(index)))

    def frame(self, number: int, source: Source, middle: Middle | None = None) -> Output:
        """Output frame `number`. With `middle`, that interpolator does INet's part."""
        if not 0 <= number < len(self):
            raise PINetError(
                f"there is no output frame {number}: they run from 0 to {len(self) - 1}"
            )
        planner, position = self._planner, self.timing.position(number)
        with self._turns:
            first, second = self._windows.find_pair(math.floor(position), source)
            if second is not None and position != first:  # before any waiting, to fill the cores
                self._windows.start_window(first, second, source)
            plan = planner.plan_output(number, source, has_middle=middle is not None)
            exposures = []
            if planner.shutter and plan.route not in (Route.HOLD, Route.DISSOLVE):
                exposures = planner.plan_exposures(number, source, has_middle=middle is not None)
            if len(exposures) > 1:
                frame, route = self._renderer.render_blurred(exposures, source, middle), Route.BLUR
            else:
                frame = self._renderer.render_output(number, plan, source, middle)
                route = plan.route
            cut_before, cut_after = (
                other is not None
                and planner.cuts == "hold"
                and planner.has_cut_between(position, other, source)
                for other in self._get_neighbours(number)
            )
        return Output(frame, route, plan.source_index, cut_before, cut_after)

    def stream(
        self, source: Source, start: int = 0, stop: int | None = None, middle: Middle | None = None
    ) -> Iterator[Output]:
        """Outputs in order, made a few at a time on all cores.

        `source` is called on the reader's thread. When time runs forwards it is asked for each
        frame once, in order; a loop also asks for each end out of turn.
        """
        window: dict[int, Frame] = {}
        pending: deque[Future[Output]] = deque()
        callers = ThreadPoolExecutor(self._concurrency, "pinet-stream")
        source_index = -1

        def take_output() -> Output:
            nonlocal source_index
            output = pending.popleft().result()
            if output.source == source_index + 1:  # no pending output needs the earlier frame
                self._windows.release_frame(source_index)
            source_index = output.source
            return output

        try:
            for number in range(start, len(self) if stop is None else stop):
                window = {i: window[i] if i in window else source(i) for i in self.needs(number)}
                pending.append(callers.submit(self.frame, number, window.__getitem__, middle))
                if len(pending) > self._concurrency:
                    yield take_output()
            while pending:
                yield take_output()
        finally:
            callers.shutdown(cancel_futures=True)

    def motion(self, index: int, source: Source) -> Motion:
        """What matching finds from source frame `index` to the next."""
        if not (self._windows.exists(index) and self._windows.exists(index + 1)):
            raise PINetError(f"source frame {index} has no next frame to move to")
        size = source(self._windows.wrap(index)).colour[0].shape
        return Motion.enlarged(self._windows.download_motion(index, source), size)

    def working_memory(self, frame: Frame) -> int:
        """About how many bytes `stream` holds at most while it works on frames like this one."""
        as_floats = 4 * sum(plane.size for plane in frame.planes)
        per_pair = 2 * self._architecture.get_source_copy_count(frame)
        held_count = per_pair * (self._windows.cached_pair_count + 1) + 2 * self._concurrency
        frame_count, batch_size = self._windows.cached_frame_count, 1
        if self._executor.is_pipelined:
            batch_size = self._architecture.get_batch_size(frame)
            frame_count += CACHED_BATCH_COUNT * batch_size
        cached = frame_count * sum(plane.nbytes for plane in frame.planes)
        per_thread = self._architecture.estimate_memory(frame, batch_size)
        return held_count * as_floats + cached + self._executor.thread_count * per_thread

    def middle_time(self, number: int) -> Fraction | None:
        """The time that `middle` is asked for at an output, without a duplicate or a cut."""
        if not (time := self.timing.position(number) % 1):
            return None
        return self._planner.choose_step(time, self.timing.stride(number), 0).middle_time(time)

    def _get_neighbours(self, number: int) -> list[Fraction | None]:
        """The positions of the outputs before and after, where they are near."""
        here = self.timing.position(number)
        others = (
            self.timing.position(k) if 0 <= k < len(self) else None
            for k in (number - 1, number + 1)
        )
        return [
            other if other is not None and abs(other - here) <= MAX_SPAN else None
            for other in others
        ]
