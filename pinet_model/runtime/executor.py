"""The threads that own a device's torch calls, and the transfers to and from that device.

Work is submitted as coroutines. One that awaits a `Task` frees its thread meanwhile, so a single
thread serves a GPU without ever blocking on it.

On a CPU there is one thread per core, and each frame is made on one of them. That is faster than
spreading a small network over all cores, and makes a frame's bits independent of the core count.
"""

import os
from collections.abc import Callable, Coroutine, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from threading import Lock, Thread
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core.errors import PINetError
from ..core.frames import BaseFrame, get_sample_type
from ..ops.frames import TensorFrame, replace_non_finite
from .graphs import CudaGraphPool, GraphCache

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_CPU_THREAD_COUNT = min(_CORES, 12)
"""These threads never wait, and each further one would keep a heap of its largest step's size."""
THREADS = _CPU_THREAD_COUNT + 1
"""Frames that are in progress at once on a CPU. The one more than the cores covers waiting."""


class DeviceMemoryError(PINetError, torch.OutOfMemoryError):
    """The device has too little free memory even for one frame at a time."""


def is_out_of_memory(error: BaseException) -> bool:
    """Pinned allocations and graph launches report it as a plain CUDA error, whose code is 2."""
    return isinstance(error, torch.OutOfMemoryError) or getattr(error, "error_code", None) == 2


class Task[T](Future[T]):
    """A future that the coroutines of an `Executor` can await."""

    def __await__(self) -> Generator[Future[T], None, T]:
        if not self.done():
            yield self
        return self.result()


class _SharedContext:
    """A process-wide setting that holds while any thread is inside this context."""

    def __init__(self, make_context: Callable[[], AbstractContextManager[Any]]) -> None:
        self._make_context, self._stack, self._lock = make_context, ExitStack(), Lock()
        self._user_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._stack.enter_context(self._make_context())
            self._user_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._stack.close()


@contextmanager
def _use_one_opencv_thread() -> Iterator[None]:
    previous_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(previous_count)


@contextmanager
def _use_exact_cudnn() -> Iterator[None]:
    """By default cuDNN convolves float32 in TF32, whose 10 bits would round deep planes' blurs."""
    cudnn: Any = torch.backends.cudnn
    if torch.__version__ < "2.9":  # which added `fp32_precision`
        with cudnn.flags(cudnn.enabled, deterministic=True, allow_tf32=False):
            yield
        return
    # `cudnn.flags` would raise in a host that has set any `fp32_precision`.
    previous = cudnn.conv.fp32_precision, cudnn.benchmark, cudnn.deterministic
    cudnn.conv.fp32_precision, cudnn.benchmark, cudnn.deterministic = "ieee", False, True
    try:
        yield
    finally:
        cudnn.conv.fp32_precision, cudnn.benchmark, cudnn.deterministic = previous


_serial_opencv = _SharedContext(_use_one_opencv_thread)
_exact_cudnn = _SharedContext(_use_exact_cudnn)
_thread_start_lock = Lock()


def _make_finite(plane: Tensor) -> Tensor:
    """On a CPU, where reading a value costs nothing, a plane with a finite sum is skipped."""
    if plane.is_cpu and plane.dtype == torch.float32 and plane.sum().isfinite():
        return plane
    return replace_non_finite(plane)


class Executor:
    """Runs coroutines on `thread_count` threads, without gradients.

    With `is_pipelined`, times are rendered in batches, and the next batch starts ahead of its
    request.
    """

    def __init__(self, device: torch.device, thread_count: int, *, is_pipelined: bool) -> None:
        self.device, self.thread_count, self.is_pipelined = device, thread_count, is_pipelined
        self._settings = _serial_opencv
        self._threads = ThreadPoolExecutor(thread_count, f"pinet-{device}", self._initialize_thread)

    def _initialize_thread(self) -> None:
        with _thread_start_lock:
            previous_count = torch.get_num_threads()
            torch.set_num_threads(1)
            # That also set the default for the host's future threads. Restore it from another one.
            restore = Thread(target=torch.set_num_threads, args=(previous_count,))
            restore.start()
            restore.join()

    def submit[T](self, coroutine: Coroutine[Any, None, T]) -> Task[T]:
        task = Task[T]()
        self._schedule(coroutine, task)
        return task

    def call[T](self, function: Callable[..., T], *arguments: Any) -> Task[T]:
        """Run a plain function on one of the threads."""

        async def run() -> T:
            return function(*arguments)

        return self.submit(run())

    def _schedule[T](self, coroutine: Coroutine[Any, None, T], task: Task[T]) -> None:
        try:
            self._threads.submit(self._resume, coroutine, task)
        except RuntimeError as error:  # the interpreter is exiting: release whoever waits
            coroutine.close()
            task.set_exception(error)

    def _resume[T](self, coroutine: Coroutine[Any, None, T], task: Task[T]) -> None:
        try:
            with self._settings, torch.inference_mode():
                awaited = coroutine.send(None)
        except StopIteration as stop:
            task.set_result(stop.value)
        except BaseException as error:
            message = (
                f"{self.device} is out of memory: close other programs that use it, "
                "scale the clip down, or use device='cpu'"
            )
            task.set_exception(DeviceMemoryError(message) if is_out_of_memory(error) else error)
        else:
            # A future keeps its callbacks, so a cached one would keep every dependent's result.
            waiting = [(coroutine, task)]
            awaited.add_done_callback(lambda _: self._schedule(*waiting.pop()))

    def upload(self, frame: BaseFrame[Any]) -> TensorFrame:
        """Return a copy of `frame` on the device, at its own depth and with finite values."""
        planes = [_make_finite(self._upload_plane(plane)) for plane in frame.planes]
        return TensorFrame.from_planes(planes, frame)

    def _upload_plane(self, plane: NDArray[Any] | Tensor) -> Tensor:
        if isinstance(plane, Tensor):
            return plane.to(self.device, memory_format=torch.contiguous_format, copy=True)
        return self._stage_plane(plane).to(self.device, non_blocking=self.device.type == "cuda")

    def _stage_plane(self, plane: NDArray[Any]) -> Tensor:
        staging = self._allocate_host(plane.shape, getattr(torch, get_sample_type(plane)))
        np.copyto(staging.numpy(), plane)
        return staging

    def _allocate_host(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype)

    def download(self, tensors: Sequence[Tensor]) -> Task[list[NDArray[Any]]]:
        """Start copying `tensors` to the host. Call it on the executor's thread."""
        task = Task[list[NDArray[Any]]]()
        task.set_result([tensor.cpu().numpy() for tensor in tensors])
        return task

    def make_graph_cache(self) -> GraphCache | None:
        return None


class CudaExecutor(Executor):
    """Adds pinned memory, a download stream that overlaps with compute, and CUDA graphs."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device, 1, is_pipelined=True)
        self._settings = _exact_cudnn
        self._event_waiter = ThreadPoolExecutor(1, f"pinet-{device}-download")

    def _initialize_thread(self) -> None:
        super()._initialize_thread()
        torch.cuda.set_device(self.device)
        self._download_stream = torch.cuda.Stream()

    def _allocate_host(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, pin_memory=True)

    def download(self, tensors: Sequence[Tensor]) -> Task[list[NDArray[Any]]]:
        tensors = [tensor.contiguous() for tensor in tensors]
        copies = [self._allocate_host(tensor.shape, tensor.dtype) for tensor in tensors]
        self._download_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._download_stream):
            for copy, tensor in zip(copies, tensors, strict=True):
                copy.copy_(tensor, non_blocking=True)
                tensor.record_stream(self._download_stream)
        event = self._download_stream.record_event(torch.cuda.Event(blocking=True))
        task, arrays = Task[list[NDArray[Any]]](), [copy.numpy() for copy in copies]

        def finish(waited: Future[None]) -> None:
            if error := waited.exception():
                task.set_exception(error)
            else:
                task.set_result(arrays)

        self._event_waiter.submit(event.synchronize).add_done_callback(finish)
        return task

    def make_graph_cache(self) -> GraphCache:
        return GraphCache(CudaGraphPool().capture)


_executors: dict[torch.device, Executor] = {}
_executors_lock = Lock()


def get_executor(device: torch.device) -> Executor:
    """Return the one executor of `device`, which all clips share."""
    with _executors_lock:
        if device not in _executors:
            if device.type == "cuda":
                _executors[device] = CudaExecutor(device)
            elif device.type == "cpu":
                _executors[device] = Executor(device, _CPU_THREAD_COUNT, is_pipelined=False)
            else:
                _executors[device] = Executor(device, 1, is_pipelined=True)
        return _executors[device]
