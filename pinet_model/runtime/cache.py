"""A cache that starts each piece of work once."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from threading import Lock
from weakref import WeakValueDictionary

from .executor import Task


class TaskCache[T]:
    """The `capacity` most recently used tasks, and any others that are still referenced."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._lock = capacity, Lock()
        self._recent: OrderedDict[Hashable, Task[T]] = OrderedDict()
        self._alive: WeakValueDictionary[Hashable, Task[T]] = WeakValueDictionary()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._alive

    def release(self, key: Hashable) -> None:
        """Keep the task of `key` only while it is referenced elsewhere."""
        with self._lock:
            self._recent.pop(key, None)

    def get(self, key: Hashable, start: Callable[[], Task[T]]) -> Task[T]:
        """Return the task of `key`. If there is none, or it failed, `start` gives a new one."""
        with self._lock:
            task = self._alive.get(key)
            if task is None or (task.done() and task.exception()):
                task = self._alive[key] = start()
            self._recent[key] = task
            self._recent.move_to_end(key)
            if len(self._recent) > self._capacity:
                self._recent.popitem(last=False)
            return task
