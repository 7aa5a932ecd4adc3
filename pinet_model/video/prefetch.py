"""Runs a generator ahead of its consumer, on another thread."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from threading import Lock


def prefetch[T](items: Generator[T], depth: int) -> Generator[T]:
    """Yield `items`, none of which is None, with up to `depth` computed in advance."""
    pool = ThreadPoolExecutor(1, "pinet-prefetch")
    # `shutdown` does not join a worker whose `Thread.start` was left by a KeyboardInterrupt.
    items_lock = Lock()

    def advance() -> T | None:
        with items_lock:
            return next(items, None)

    try:
        pending = deque(pool.submit(advance) for _ in range(depth))
        while (item := pending.popleft().result()) is not None:
            pending.append(pool.submit(advance))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
        with items_lock:
            items.close()
