"""Optical flow at full size, by SelFlow's estimator, for any frame of a clip in any order."""

import copy
import os
from collections.abc import Awaitable, Callable, Iterable
from functools import cache
from threading import Semaphore

import numpy as np
import torch
from torch import Tensor

from ..architectures.analysis import AnalysisImage, make_padded_image
from ..architectures.selflow.chunks import Map
from ..architectures.selflow.large_frames import MAX_NETWORK_PIXELS, estimate_large_flows
from ..architectures.selflow.model import SelFlow, compute_occlusion_mask, estimate_initial_flows
from ..checkpoints.weights import load_flow_model
from ..core.errors import PINetError
from ..core.frames import Frame, Plane, check_alike
from .cache import TaskCache
from .devices import choose_device
from .executor import THREADS, Executor, Task, get_executor
from .motion import Motion
from .windows import Source

LARGEST_PIXELS = 4096 * 2176
_PIXELS_AT_ONCE = 2 * 1920 * 1088
"""Frames wait their turn beyond this, which bounds their memory."""


@cache
def _get_chunk_executor() -> Executor:
    """Return threads that wait for nothing, so that the CPU executor's own may wait for them."""
    return Executor(torch.device("cpu"), THREADS, is_pipelined=False)


def _map_in_parallel(function: Callable[..., Tensor], *chunks: Iterable[Tensor]) -> list[Tensor]:
    first, *others = zip(*chunks, strict=True)
    tasks = [_get_chunk_executor().call(function, *arguments) for arguments in others]
    return [function(*first), *(task.result() for task in tasks)]


class FlowEstimator:
    """The motion from each of a clip's `count` frames to the next. Safe to call from many threads.

    `model` is a loaded one, or anything that `load_flow_model` takes. `device` is as for
    `Interpolator`.
    """

    def __init__(
        self,
        count: int,
        model: SelFlow | str | os.PathLike[str] | None = None,
        *,
        device: str | torch.device | None = None,
    ) -> None:
        self._count, self._executor = count, get_executor(choose_device(device))
        network = model if isinstance(model, SelFlow) else load_flow_model(model)
        self._model = self._executor.call(copy.deepcopy(network).to, self._executor.device).result()
        self._images: TaskCache[AnalysisImage] = TaskCache(3)
        self._initial_flows: TaskCache[Tensor] = TaskCache(2 * self._executor.thread_count)
        self._map: Map = _map_in_parallel if self._executor.device.type == "cpu" else map
        self._turns: dict[int, Semaphore] = {}

    @staticmethod
    def check_size(width: int, height: int) -> None:
        if width * height > LARGEST_PIXELS:
            raise PINetError(
                f"flow is limited to 4K (4096x2176, or as many pixels), not {width}x{height}: "
                "scale the clip down first"
            )

    def needs(self, index: int) -> range:
        """The frames that `motion(index, ...)` may read."""
        return range(max(index - 1, 0), min(index + 2, self._count))

    def motion(self, index: int, source: Source) -> Motion:
        """The last frame, and one flagged as the last of its shot, is static and all occluded."""
        if not 0 <= index < self._count:
            raise PINetError(f"there is no frame {index}: they run from 0 to {self._count - 1}")
        frames = {number: source(number) for number in self.needs(index)}
        height, width = frames[index].colour[0].shape
        self.check_size(width, height)
        joined = [
            n for n in list(frames)[:-1] if not (frames[n].cut_after or frames[n + 1].cut_before)
        ]
        if index not in joined:
            zeros = np.zeros((height, width, 3), np.float32)
            return Motion(zeros[..., :2], 1 + zeros[..., 2])
        for number in joined:
            check_alike(frames[number], frames[number + 1], number + 1)

        async def download(pair: Awaitable[Tensor]) -> list[Plane]:
            flows = (await pair)[:, :, :height, :width]
            flow = flows[0].permute(1, 2, 0).contiguous()
            return await self._executor.download([flow, compute_occlusion_mask(flows)[0, 0]])

        at_once = max(_PIXELS_AT_ONCE // (height * width), 1)
        with self._turns.setdefault(at_once, Semaphore(at_once)):
            if height * width > MAX_NETWORK_PIXELS:
                images = [self._get_image(n, frames[n]) for n in (index, index + 1)]
                pair = self._estimate_large(images)
            else:
                images = [self._get_image(n, frames[n]) for n in (*joined, index + 1)]
                initial = [
                    self._get_initial_flows(n, images[i : i + 2]) for i, n in enumerate(joined)
                ]
                pair = self._estimate(images, initial)
            return Motion(*self._executor.submit(download(pair)).result())

    async def _estimate(
        self, images: list[Task[AnalysisImage]], initial: list[Task[Tensor]]
    ) -> Tensor:
        """Return both flows between the last two of `images`."""
        window = AnalysisImage.cat([await task for task in images])
        initial_flows = torch.stack([await task for task in initial], dim=1).flatten(0, 1)
        flows: Tensor = self._model(window, initial_flows, self._map)
        return flows[len(initial) - 1 :: len(initial)]

    async def _estimate_large(self, images: list[Task[AnalysisImage]]) -> Tensor:
        pair = AnalysisImage.cat([await task for task in images])
        return estimate_large_flows(self._model, pair, self._map)

    def _get_image(self, index: int, frame: Frame) -> Task[AnalysisImage]:
        def convert() -> AnalysisImage:
            return make_padded_image(self._executor.upload(frame))

        return self._images.get(index, lambda: self._executor.call(convert))

    def _get_initial_flows(self, index: int, images: list[Task[AnalysisImage]]) -> Task[Tensor]:
        async def find() -> Tensor:
            luma = torch.cat([(await task).luma for task in images])
            return estimate_initial_flows(luma, self._map)

        return self._initial_flows.get(index, lambda: self._executor.submit(find()))
