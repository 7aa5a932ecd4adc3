"""The workers: started on this machine, or reached through a scheduler."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dask.config
import torch
from distributed import Client, LocalCluster, get_worker

from ..core.errors import PINetError
from ..runtime.devices import choose_device
from ..runtime.executor import THREADS

_LOOPBACK = "127.0.0.1"
_IGNORE_SIGINT = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"
"""It reaches every process of a terminal. The command stops its workers itself."""
_LOCAL_CONFIG: dict[str, object] = {
    # Dask's default makes the allocator give back, and fetch again, every tensor's pages.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


@contextmanager
def connect(
    scheduler: str | None = None, workers: int | None = None, device: str | None = None
) -> Iterator[Client]:
    """A client of `scheduler`, or of local workers: by default one per GPU.

    Local workers listen on loopback only, and take work only from holders of a temporary key.
    """
    if scheduler is not None:
        if workers is not None:
            raise PINetError("give scheduler or workers, not both: a cluster has its own workers")
        try:
            client = Client(scheduler, timeout="10s", set_as_default=False)
        except (OSError, ValueError) as error:
            raise PINetError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from error
        with client:
            yield client
        return
    if workers is not None and workers < 1:
        raise PINetError(f"workers must be at least 1, not {workers}")
    resolved_device = choose_device(device)
    if resolved_device.type == "cpu":
        default_count = max(THREADS // 6, 1)  # one process keeps only so many cores busy
    else:
        default_count = torch.accelerator.device_count() if resolved_device.index is None else 1
    with (
        dask.config.set(_LOCAL_CONFIG),
        LocalCluster(
            n_workers=workers or default_count,
            threads_per_worker=1,
            host=_LOOPBACK,
            security=True,
            dashboard_address=f"{_LOOPBACK}:0",  # Dask always listens; it serves nothing here
            scheduler_kwargs={"dashboard": False},
            preload=[_IGNORE_SIGINT],
            memory_limit=None,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def choose_worker_device(requested: str | None) -> str:
    """On a worker. Local workers are numbered, and take the GPUs in turn."""
    device, name = choose_device(requested), get_worker().name
    if device.type == "cpu" or device.index is not None or not isinstance(name, int):
        return str(device)
    return f"{device.type}:{name % torch.accelerator.device_count()}"
