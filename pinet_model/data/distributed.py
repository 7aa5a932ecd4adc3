"""Data-parallel training under torchrun. In a single process, every function is a no-op."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..core.errors import PINetError
from ..runtime.devices import choose_device

_TIMEOUT = timedelta(hours=12)
"""Processes wait for each other while clips are decoded and while the first one validates."""


def _is_initialized() -> bool:
    return dist.is_available() and dist.is_initialized()


def get_rank() -> int:
    return dist.get_rank() if _is_initialized() else 0


def get_world_size() -> int:
    return dist.get_world_size() if _is_initialized() else 1


@contextmanager
def join_process_group(name: str | None) -> Iterator[torch.device]:
    """Join torchrun's other processes, if any, and give this one its device of the kind `name`."""
    device = choose_device(name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield device
        return
    if device.type != "cpu":
        if device.index is not None:
            raise PINetError(f"under torchrun each process has its own GPU: give {device.type}")
        device = choose_device(f"{device.type}:{os.environ['LOCAL_RANK']}")
        torch.accelerator.set_device_index(device)
    dist.init_process_group(dist.get_default_backend_for_device(device), timeout=_TIMEOUT)
    try:
        yield device
    finally:
        dist.destroy_process_group()


def synchronize() -> None:
    if _is_initialized():
        dist.barrier()


def check_shared(directory: Path) -> None:
    """Refuse a `directory` that is not one and the same for all processes."""
    if not _is_initialized():
        return
    directory.mkdir(parents=True, exist_ok=True)
    (directory / str(get_rank())).touch()
    synchronize()
    if not all((directory / str(other)).exists() for other in range(get_world_size())):
        raise PINetError(f"{directory} must be on a file system that all the machines share")


def get_shard(total: int) -> slice:
    """Return the slice of `total` samples that belongs to this process."""
    shard_size = total // get_world_size()
    return slice(get_rank() * shard_size, (get_rank() + 1) * shard_size)


def reduce_mean(value: Tensor) -> Tensor:
    """Return the mean of `value` over all processes, without a gradient between them."""
    if not _is_initialized():
        return value
    total = value.detach().clone()
    dist.all_reduce(total)
    return total / get_world_size()


def average_gradients(parameters: Sequence[nn.Parameter]) -> None:
    """Give each parameter its mean gradient. One that no process has used keeps none.

    DistributedDataParallel hooks into one `forward`. These losses call several of a model's methods
    and leave parameters unused, and `pinet`'s use `torch.autograd.grad`, which it does not support.
    """
    if not _is_initialized():
        return
    used = parameters[0].new_tensor([p.grad is not None for p in parameters])
    local = [p.new_zeros(p.numel()) if p.grad is None else p.grad.flatten() for p in parameters]
    *gradients, used = reduce_mean(torch.cat([*local, used])).split([*map(len, local), len(used)])
    for parameter, gradient, is_used in zip(parameters, gradients, used.tolist(), strict=True):
        parameter.grad = gradient.view_as(parameter) if is_used else None
