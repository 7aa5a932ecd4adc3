"""Executors that stand in for a GPU's."""

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from pinet_model.runtime.executor import Executor, Task
from pinet_model.runtime.graphs import GraphCache


def list_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class ReplayingExecutor(Executor):
    """As with CUDA graphs, a replay reads and overwrites the tensors of its capture."""

    def __init__(self):
        super().__init__(torch.device("cpu"), 1, is_pipelined=True)
        self.replay_count = 0

    def make_graph_cache(self):
        return GraphCache(self.capture)

    def capture(self, function):
        result = function()

        def replay():
            self.replay_count += 1
            for old, new in zip(list_tensors(result), list_tensors(function()), strict=True):
                old.copy_(new)

        return replay, result


class TransferMonitor(TorchDispatchMode):
    """Records each copy to the device, and fails on any operator that reads from it."""

    def __init__(self):
        super().__init__()
        self.uploads = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        inputs = list_tensors((args, kwargs))
        reads_device = any(tensor.is_cuda for tensor in inputs)
        synchronising = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        if func is not torch.ops.aten.index.Tensor or inputs[1].dtype == torch.bool:
            assert not (reads_device and synchronising & set(func.tags)), f"{func} reads back"
        result = func(*args, **kwargs or {})
        outputs = list_tensors(result)
        assert not (reads_device and any(x.is_cpu for x in outputs)), f"{func} reads back"
        if any(tensor.is_cuda for tensor in outputs):
            self.uploads += [(x.dtype, x.nbytes) for x in inputs if x.is_cpu]
        return result


class FakeCudaExecutor(Executor):
    """Its tensors have shapes and a CUDA device, but no data. Only `download` may read them."""

    def __init__(self, measurements):
        super().__init__(torch.device("cuda", 0), 1, is_pipelined=True)
        self.monitor, self.downloads, self.measurements = TransferMonitor(), [], measurements

    def _initialize_thread(self):
        FakeTensorMode(allow_non_fake_inputs=True).__enter__()
        self.monitor.__enter__()

    def _stage_plane(self, plane):
        with _disable_current_modes():
            staging = super()._stage_plane(plane)
        return torch.empty(staging.shape, dtype=staging.dtype)

    def download(self, tensors):
        self.downloads.append([(tensor.dtype, tensor.ndim, tensor.nbytes) for tensor in tensors])
        arrays = [np.zeros(x.shape, str(x.dtype).removeprefix("torch.")) for x in tensors]
        if arrays[0].ndim == 1:
            arrays[0][: len(self.measurements)] = self.measurements
        task = Task()
        task.set_result(arrays)
        return task
