"""Many videos, or one in chunks, on Dask. This package needs the `batch` extra."""

from .cluster import connect
from .schedule import Outcome, interpolate_batch

__all__ = ["Outcome", "connect", "interpolate_batch"]
