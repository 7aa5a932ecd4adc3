"""The source frames around a time, and the analysis that neighbouring outputs share.

Source indices here continue past either end of a loop. Each cached value depends on its key and
the clip alone, so what was requested earlier never changes a result.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..architectures.analysis import AnalysisImage
from ..architectures.base import EncodedFrame
from ..architectures.window import CENTRE
from ..core.frames import Frame, check_alike
from ..core.timing import Timing
from ..ops import resize
from ..ops.differences import WIDE_BLOCK_SIZE, measure_cell_changes, measure_change
from ..ops.frames import TensorFrame
from .cache import TaskCache
from .duplicates import MAX_DUPLICATE_RUN, Change, is_duplicate
from .engine import Engine, Pair, PairMotion
from .executor import Task
from .fades import is_fade

Source = Callable[[int], Frame]
"""Gives a source frame by its number."""


class Windows:
    """Finds a pair's neighbours, and has each frame and pair uploaded and analysed once.

    Its methods run on the host's threads, and call `source` only there.
    """

    def __init__(self, engine: Engine, timing: Timing, *, dedup: bool, detect_cuts: bool) -> None:
        self._engine, self._executor, self._timing = engine, engine.executor, timing
        self._dedup, self._detect_cuts = dedup, detect_cuts
        hop, run = (MAX_DUPLICATE_RUN, MAX_DUPLICATE_RUN) if dedup else (1, 0)
        self.behind, self.ahead = (CENTRE + 1) * hop - 1 + run, (CENTRE + 2) * hop + run
        """How many source frames before and after a position its window may read."""
        thread_count = self._executor.thread_count
        self.cached_pair_count = 4 if self._executor.is_pipelined else 2 + (thread_count + 1) // 4
        self.cached_pair_count += 2 * dedup  # the longer pairs of held regions
        self.cached_frame_count = self.ahead + thread_count + 3
        self._frames: TaskCache[TensorFrame] = TaskCache(self.cached_frame_count)
        self._images: TaskCache[AnalysisImage] = TaskCache(2 + 2 * thread_count + run)
        self._cell_changes: TaskCache[NDArray[np.float32]] = TaskCache(32)
        self._changes: TaskCache[Change] = TaskCache(256)
        self._encoded: TaskCache[EncodedFrame] = TaskCache(2 * CENTRE + 4 + 2 * thread_count)
        self._motions: TaskCache[PairMotion] = TaskCache(64)
        self._pairs: TaskCache[Pair | None] = TaskCache(self.cached_pair_count)

    def exists(self, index: int) -> bool:
        return self._timing.loop or 0 <= index < self._timing.clock.count

    def wrap(self, index: int) -> int:
        return index % self._timing.clock.count

    def find_pair(self, index: int, source: Source) -> tuple[int, int | None]:
        """Return the pair that frame `index` starts or lies in. The last frame has no second."""
        while self._is_dropped(index, source):
            index -= 1
        return index, self._find_neighbour(index, 1, source)

    def is_cut(self, first: int, second: int, source: Source) -> bool:
        if self._is_flagged(first, second, source):
            return True
        if not (self._detect_cuts and self.get_motion(first, second, source).result().is_cut):
            return False
        return not self.ends_fade(first, second, source)

    def ends_fade(self, first: int, second: int, source: Source) -> bool:
        """Whether a pair does not match because one frame has faded to a plain colour."""
        motion = self.get_motion(first, second, source).result()
        if motion.is_static:
            return False
        for direction, index in ((-1, first), (1, second)):
            plain, near = motion.statistics[::direction]
            if not (plain.is_plain and (motion.is_cut or plain.is_blank_beside(near))):
                continue
            for ends in self._list_pairs(index, direction, 1, source):
                beyond = self.get_motion(*ends, source).result()
                # In a slow fade the next pair may have too little detail to match, too.
                if beyond.is_static or (beyond.is_cut and not near.is_plain):
                    continue
                if is_fade(plain, *beyond.statistics[::direction]):
                    return True
        return False

    def get_frame(self, index: int, source: Source) -> Task[TensorFrame]:
        """Return a source frame on the device."""
        index = self.wrap(index)
        return self._frames.get(
            index, lambda: self._executor.call(self._engine.upload, source(index))
        )

    def get_motion(self, first: int, second: int, source: Source) -> Task[PairMotion]:
        def start() -> Task[PairMotion]:
            check_alike(source(self.wrap(first)), source(self.wrap(second)), self.wrap(second))
            frames = [self.get_frame(index, source) for index in (first, second)]
            encoded = [self._get_encoded(index, source) for index in (first, second)]

            async def estimate() -> PairMotion:
                return await self._engine.estimate_motion(
                    [await task for task in frames], [await task for task in encoded]
                )

            return self._executor.submit(estimate())

        return self._motions.get((self.wrap(first), self.wrap(second)), start)

    def get_flow(self, index: int, size: Sequence[int], source: Source) -> NDArray[np.float32]:
        """Return the flow [2, h, w] from frame `index` to the next, resized to `size`."""
        flow = self.download_motion(index, source)[None, :2]
        scales = np.array([size[1] / flow.shape[3], size[0] / flow.shape[2]], np.float32)
        return np.asarray(resize(flow, tuple(size))[0].numpy() * scales[:, None, None], np.float32)

    def download_motion(self, index: int, source: Source) -> Tensor:
        """Return the flow and the confidence [3, h, w] from frame `index` to the next."""
        motion = self.get_motion(index, index + 1, source).result().estimate.motion

        async def download() -> Tensor:
            return torch.from_numpy((await self._executor.download([motion[0]]))[0])

        return self._executor.submit(download()).result()

    def get_cell_changes(self, index: int, source: Source) -> NDArray[np.float32]:
        """Return `measure_cell_changes` from the frame before `index`."""

        async def compare(images: list[Task[AnalysisImage]]) -> NDArray[np.float32]:
            changes = measure_cell_changes(*[await task for task in images])
            return np.array((await self._executor.download([changes]))[0])

        def start() -> Task[NDArray[np.float32]]:
            check_alike(source(self.wrap(index - 1)), source(self.wrap(index)), self.wrap(index))
            images = [self._get_image(other, source) for other in (index - 1, index)]
            return self._executor.submit(compare(images))

        return self._cell_changes.get(self.wrap(index), start).result()

    def get_pair(
        self, first: int, second: int, source: Source, *, is_linear: bool = False
    ) -> Task[Pair | None]:
        """Return a prepared pair. A cut or a duplicate has no motion to render, and gives None.

        With `is_linear`, the pairs around it do not bend its trajectories.
        """

        def start() -> Task[Pair | None]:
            centre = self.get_motion(first, second, source)
            frames = [self.get_frame(index, source) for index in (first, second)]
            encoded = [self._get_encoded(index, source) for index in (first, second)]
            unit = self._timing.duration(first, second)
            sides = {
                direction: [
                    (self.get_motion(*ends, source), float(self._timing.duration(*ends) / unit))
                    for ends in self._list_pairs(index, direction, CENTRE, source)
                ]
                for direction, index in ((-1, first), (1, second))
                if not is_linear
            }

            async def prepare() -> Pair | None:
                motion = await centre
                if motion.is_static or (self._detect_cuts and motion.is_cut):
                    return None
                neighbours = {0: (motion, 1.0)}
                # A faint pair may be a pause, which must not sway with the motion around it.
                for direction, side in () if motion.is_faint else sides.items():
                    for distance, (task, duration) in enumerate(side, 1):
                        if self._detect_cuts and (await task).is_cut:
                            break
                        neighbours[direction * distance] = await task, duration
                return self._engine.prepare_pair(
                    [await task for task in frames], [await task for task in encoded], neighbours
                )

            return self._executor.submit(prepare())

        return self._pairs.get((self.wrap(first), second - first, is_linear), start)

    def start_window(self, first: int, second: int, source: Source) -> None:
        """Start preparing a pair and, unless this is a seek, matching what the next one needs."""
        is_playing = (self.wrap(first), self.wrap(second)) in self._motions
        self.get_pair(first, second, source)
        if is_playing:
            for ends in self._list_pairs(second, 1, CENTRE + 1, source)[CENTRE:]:
                self.get_motion(*ends, source)

    def release_frame(self, index: int) -> None:
        """Free a frame that playback has passed, its pair, and the oldest motion of its window."""
        if not self._dedup:  # whose pairs span several frames
            self._frames.release(index)
            self._encoded.release(index)
            self._pairs.release((index, 1, False))
            if not self._timing.loop:
                self._motions.release((index - CENTRE - 1, index - CENTRE))

    def _get_encoded(self, index: int, source: Source) -> Task[EncodedFrame]:
        async def encode(frame: Task[TensorFrame]) -> EncodedFrame:
            return self._engine.encode_frame(await frame)

        return self._encoded.get(
            self.wrap(index), lambda: self._executor.submit(encode(self.get_frame(index, source)))
        )

    def _get_image(self, index: int, source: Source) -> Task[AnalysisImage]:
        """For finding duplicates, which must not drop more frames when the preset analyses less."""
        architecture = self._engine.architecture

        async def convert(frame: Task[TensorFrame]) -> AnalysisImage:
            return architecture.make_image(await frame, architecture.full_analysis_pixels)

        return self._images.get(
            self.wrap(index), lambda: self._executor.submit(convert(self.get_frame(index, source)))
        )

    def _get_change(self, index: int, source: Source) -> Change | None:
        """Return the change from the frame before `index`, or None if either is missing."""

        async def compare(images: list[Task[AnalysisImage]]) -> Change:
            first, second = [await task for task in images]
            if first.luma.shape != second.luma.shape:
                return Change(1, 1, 1)
            fine = measure_change(first, second)[:2]
            wide = measure_change(first, second, WIDE_BLOCK_SIZE)[:1]
            (values,) = await self._executor.download([torch.cat([fine, wide])])
            return Change(*values.tolist())

        def start() -> Task[Change]:
            images = [self._get_image(other, source) for other in (index - 1, index)]
            return self._executor.submit(compare(images))

        if not (self.exists(index - 1) and self.exists(index)):
            return None
        return self._changes.get(self.wrap(index), start).result()

    def _is_dropped(self, index: int, source: Source) -> bool:
        """Whether `dedup` takes a frame for a duplicate that stands in for a missing one."""
        return self._dedup and is_duplicate(index, lambda other: self._get_change(other, source))

    def _find_neighbour(self, index: int, direction: int, source: Source) -> int | None:
        index += direction
        while self._is_dropped(index, source):
            index += direction
        return index if self.exists(index) else None

    def _list_pairs(
        self, index: int, direction: int, count: int, source: Source
    ) -> list[tuple[int, int]]:
        """Return up to `count` pairs outward from a frame, up to the end or a flagged cut."""
        pairs: list[tuple[int, int]] = []
        while len(pairs) < count:
            if (other := self._find_neighbour(index, direction, source)) is None:
                break
            ends, index = (min(index, other), max(index, other)), other
            if self._is_flagged(*ends, source):
                break
            pairs.append(ends)
        return pairs

    def _is_flagged(self, first: int, second: int, source: Source) -> bool:
        frames = [source(self.wrap(i)) for i in range(first, second + 1)]
        return any(a.cut_after or b.cut_before for a, b in pairwise(frames))
