"""The batch shapes of the `pinet` network's training steps."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BatchShape:
    """One process's batch, of even size. `width` and `height` are those of the analysis images."""

    batch_size: int
    width: int
    height: int


@dataclass(frozen=True)
class TaskConfig:
    flow: BatchShape
    joint: BatchShape
    hd: BatchShape
    """Its frames have twice this size."""


HD_INTERVAL = 4
"""One in this many steps of the joint phase is an HD step."""
