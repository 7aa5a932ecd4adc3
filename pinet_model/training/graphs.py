"""Capture of training steps as CUDA graphs."""

import gc
from collections.abc import Callable, Sequence
from functools import partial

import torch

_WARM_UP_CALLS = 3
"""Compilation, autotuning and library workspaces must all precede capture."""


def _replay_graph[Result](
    graph: torch.cuda.CUDAGraph, result: Result, function: Callable[[], Result]
) -> Result:
    """`function` keeps alive the tensors whose addresses `graph` reads."""
    graph.replay()
    return result


def capture_graphs[Result](functions: Sequence[Callable[[], Result]]) -> list[Callable[[], Result]]:
    """Return a function that replays each of `functions` as one CUDA graph.

    The graphs share their memory: a result is valid only until the next replay of any of them.
    """
    stream, pool = torch.cuda.current_stream(), torch.cuda.graph_pool_handle()
    if stream == torch.cuda.default_stream():  # which cannot be captured
        stream = torch.cuda.Stream()
    gc.collect()  # autograd nodes of earlier steps would synchronise with their own stream
    torch.cuda.synchronize()
    for function in functions:
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_CALLS):
                function()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    replays: list[Callable[[], Result]] = []
    for function in functions:
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's watchdog, may call CUDA during the capture.
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            result = function()
        replays.append(partial(_replay_graph, graph, result, function))
    return replays
