"""Replay of functions as CUDA graphs, which saves the launch of each of their kernels."""

import gc
from collections import Counter
from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

Capture = Callable[[Callable[[], Any]], tuple[Callable[[], None], Any]]
"""Records a function. Returns its replay, and the result whose tensors each replay overwrites."""


_capture_lock = Lock()
"""Torch allows one capture at a time in a process, whatever the device."""


class CudaGraphPool:
    """Graphs that share their working memory, and so must replay one at a time."""

    def __init__(self) -> None:
        # A stream of its own: in some versions, freeing a graph frees its stream's workspace.
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def capture(self, function: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with _capture_lock, torch.cuda.stream(self._stream):
            function()  # cuBLAS and cuDNN allocate their workspaces at first use on a stream
            # `thread_local` lets the host's threads launch kernels and allocate meanwhile.
            capture = torch.cuda.graph(graph, self._pool, self._stream, "thread_local")
            was_collecting = gc.isenabled()
            gc.disable()  # collecting another clip's graphs would invalidate the capture
            try:
                # A capture allocates random state that the host's own graphs later update in
                # place, so that must not be an inference tensor.
                with torch.inference_mode(False), capture, torch.inference_mode():
                    result = function()
            finally:
                if was_collecting:
                    gc.enable()
        return graph.replay, result


class _Graph(NamedTuple):
    inputs: list[Any]
    replay: Callable[[], None]
    result: Any


def _describe(leaf: Any) -> Hashable:
    return (leaf.shape, leaf.dtype, leaf.stride()) if isinstance(leaf, Tensor) else leaf


class GraphCache:
    """One graph for each function and signature: the tensors' shapes and all other arguments.

    A signature runs eagerly the first time, so that one which never recurs costs no capture.
    """

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._graphs: dict[Hashable, _Graph | None] = {}
        self._input_buffers: dict[Hashable, Tensor] = {}
        self._contents: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
        """The tensor that was last copied into each buffer, by the buffer's `id`."""

    def run[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(*arguments)`, in tensors that no later call overwrites.

        Neither `function` nor the caller may modify an argument in place.
        """
        leaves, structure = tree_flatten(arguments)
        key = (function, structure, *map(_describe, leaves))
        if key not in self._graphs:
            result = function(*arguments)
            self._graphs[key] = None
        else:
            graph = self._graphs[key]
            inputs = graph.inputs if graph else self._get_input_buffers(leaves)
            self._fill_buffers(inputs, leaves)
            if graph is None:
                buffers = tree_unflatten(inputs, structure)
                graph = _Graph(inputs, *self._capture(lambda: function(*buffers)))
                self._graphs[key] = graph
            graph.replay()
            result = graph.result
        # An eager result is cloned too, so that its strides equal those of a replayed one.
        cloned: T = tree_map_only(Tensor, Tensor.clone, result)
        return cloned

    def _fill_buffers(self, inputs: list[Any], leaves: list[Any]) -> None:
        """Most inputs are a pair's, and are still in their buffers from its previous batch."""
        for buffer, leaf in zip(inputs, leaves, strict=True):
            if isinstance(leaf, Tensor) and self._contents.get(id(buffer)) is not leaf:
                buffer.copy_(leaf)
                self._contents[id(buffer)] = leaf

    def _get_input_buffers(self, leaves: list[Any]) -> list[Any]:
        """All graphs share their input buffers, because a pair's planes are large."""
        inputs, counts = [], Counter[Hashable]()
        for leaf in leaves:
            if isinstance(leaf, Tensor):
                description = _describe(leaf)
                counts[description] += 1
                key = description, counts[description]
                if key not in self._input_buffers:
                    self._input_buffers[key] = torch.empty_like(leaf)
                leaf = self._input_buffers[key]
            inputs.append(leaf)
        return inputs
