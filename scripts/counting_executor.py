"""A GPU's executor on tensors without data, which counts what a job would cost on that GPU."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from pinet_model.core.frames import get_sample_type
from pinet_model.runtime.executor import Executor, Task
from pinet_model.runtime.graphs import GraphCache

_MOVING_PAIR = [1, 1, 5, 0.05]
"""The first of a pair's measurements: block difference, matched fraction, mean and peak speed."""


class MemoryTracker(TorchDispatchMode):
    """Sums the storage of the operators' results, for as long as each is alive."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.live_bytes = self.peak_bytes = 0
        self._storages: weakref.WeakSet[Any] = weakref.WeakSet()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        for leaf in tree_leaves(result):
            if (
                isinstance(leaf, Tensor)
                and (storage := leaf.untyped_storage()) not in self._storages
            ):
                self._storages.add(storage)
                self._add_bytes(storage.nbytes())
                weakref.finalize(storage, self._add_bytes, -storage.nbytes())
        return result

    def _add_bytes(self, byte_count: int) -> None:
        self.live_bytes += byte_count
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)


class CountingExecutor(Executor):
    """`device` is `meta`, or `cuda` for fake tensors, which allow autocast."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device, 1, is_pipelined=True)
        self.replay_count = self.uploaded_bytes = self.downloaded_bytes = 0
        self._memory, self._flop_counter = MemoryTracker(), FlopCounterMode(display=False)
        self._replayed_flops = self._graph_pool_bytes = 0

    @property
    def flop_count(self) -> int:
        return self._flop_counter.get_total_flops() + self._replayed_flops

    @property
    def peak_bytes(self) -> int:
        """The graphs keep their working memory, so it adds to that of any other moment."""
        return self._memory.peak_bytes + self._graph_pool_bytes

    def _initialize_thread(self) -> None:
        if self.device.type == "cuda":
            FakeTensorMode(allow_non_fake_inputs=True).__enter__()
        self._flop_counter.__enter__()
        # Entered last, it sees operators before the counter decomposes them.
        self._memory.__enter__()  # type: ignore[no-untyped-call]

    def _upload_plane(self, plane: NDArray[Any] | Tensor) -> Tensor:
        self.uploaded_bytes += plane.nbytes
        dtype = getattr(torch, get_sample_type(plane))
        return torch.empty(plane.shape, dtype=dtype, device=self.device)

    def download(self, tensors: Sequence[Tensor]) -> Task[list[NDArray[Any]]]:
        arrays = [np.zeros(tensor.shape, get_sample_type(tensor)) for tensor in tensors]
        self.downloaded_bytes += sum(array.nbytes for array in arrays)
        if arrays[0].ndim == 1:
            arrays[0][: len(_MOVING_PAIR)] = _MOVING_PAIR
        task = Task[list[NDArray[Any]]]()
        task.set_result(arrays)
        return task

    def make_graph_cache(self) -> GraphCache:
        executor = self

        class CountingGraphCache(GraphCache):
            def run[T](self, function: Callable[..., T], *arguments: Any) -> T:
                executor.replay_count += 1  # in a long clip, a first eager call is negligible
                return super().run(function, *arguments)

        return CountingGraphCache(self._capture)

    def _capture(self, function: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        memory, flops_before = self._memory, self.flop_count
        earlier_peak, memory.peak_bytes = memory.peak_bytes, memory.live_bytes
        result = function()
        self._graph_pool_bytes = max(self._graph_pool_bytes, memory.peak_bytes - memory.live_bytes)
        memory.peak_bytes = max(earlier_peak, memory.live_bytes)
        flop_count = self.flop_count - flops_before
        self._replayed_flops -= flop_count  # a capture runs nothing

        def replay() -> None:
            self._replayed_flops += flop_count

        return replay, result
