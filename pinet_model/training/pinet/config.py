"""The settings and the schedule of a run of the `pinet` network."""

import math
from dataclasses import dataclass
from typing import ClassVar

from ...architectures.pinet.model import PINetConfig
from ...core.errors import PINetError
from ..config import Phase, check_minimums, check_sizes, find_phase
from .batch_shapes import HD_INTERVAL, BatchShape, TaskConfig
from .task import StepKind

_WARM_UP_STEPS = 150
_DECAY_FRACTION = 0.6


@dataclass(frozen=True)
class PINetTrainingConfig:
    """`pinet train --help` describes the fields. Batch sizes are totals over all processes."""

    camera_steps: int = 6000
    flow_steps: int = 20000
    joint_steps: int = 30000
    flow_batch: int = 8
    flow_width: int = 320
    flow_height: int = 192
    batch: int = 4
    width: int = 320
    height: int = 192
    hd_batch: int = 4
    hd_width: int = 192
    hd_height: int = 128
    learning_rate: float = 1e-3
    motion_rate_factor: float = 0.5
    frame_memory: float = 2.0
    seed: int = 0

    FIXED: ClassVar = ("camera_steps", "flow_steps", "seed")
    """Settings that the meaning of the step count depends on."""
    BATCH_MULTIPLES: ClassVar = {"flow_batch": 2, "batch": 2, "hd_batch": 2}

    def __post_init__(self) -> None:
        check_minimums(self, camera_steps=0, flow_steps=0, joint_steps=0, seed=0)
        check_minimums(self, steps=1)
        for prefix in ("flow_", "", "hd_"):
            batch_size, width, height = self._get_shape(prefix)
            if batch_size < 2 or batch_size % 2:
                raise PINetError(f"{prefix}batch must be even and at least 2, not {batch_size}")
            check_sizes(width, height, self.learning_rate, prefix)
        if not 0 <= self.motion_rate_factor <= 1:
            raise PINetError(
                f"motion_rate_factor must be from 0 to 1, not {self.motion_rate_factor}"
            )
        if not 0 < self.frame_memory < math.inf:
            raise PINetError(f"frame_memory must be above 0 GB and finite, not {self.frame_memory}")

    @property
    def model_config(self) -> PINetConfig:
        """Of a new network: the HD steps train INet at twice the analysis size."""
        return PINetConfig(fine_scale=2)

    @property
    def steps(self) -> int:
        return self.camera_steps + self.flow_steps + self.joint_steps

    def get_phase(self, step: int) -> tuple[Phase, int, int]:
        """Return the phase of `step`, the step's index in it, and the phase's length."""
        lengths = {
            Phase.CAMERA: self.camera_steps,
            Phase.FLOW: self.flow_steps,
            Phase.JOINT: self.joint_steps,
        }
        return find_phase(step, lengths)

    def get_step_kind(self, step: int) -> StepKind:
        phase, index, _ = self.get_phase(step)
        if phase is not Phase.JOINT:
            return StepKind(phase)
        return StepKind.JOINT if (index + 1) % HD_INTERVAL else StepKind.HD

    def get_learning_rates(self, step: int) -> dict[str, float]:
        """Return the rate of each parameter group that the phase of `step` trains."""
        phase, index, length = self.get_phase(step)
        rate = self.learning_rate * min((index + 1) / _WARM_UP_STEPS, 1)
        if phase is Phase.FLOW:
            return {"flow": rate}
        rate *= min((length - index) / (_DECAY_FRACTION * length), 1)
        if phase is Phase.CAMERA:
            return {"camera": rate}
        motion_rate = self.motion_rate_factor * rate
        return {"flow": motion_rate, "trajectory": motion_rate, "synthesis": rate}

    def get_task_config(self, process_count: int) -> TaskConfig:
        """Return the batch shapes of one of `process_count` processes."""
        shapes = map(self._get_shape, ("flow_", "", "hd_"))
        return TaskConfig(*(BatchShape(total // process_count, *size) for total, *size in shapes))

    def _get_shape(self, prefix: str) -> tuple[int, ...]:
        return tuple(getattr(self, prefix + name) for name in ("batch", "width", "height"))


PINET_FINE_TUNING = PINetTrainingConfig(
    camera_steps=0, flow_steps=0, joint_steps=1500, learning_rate=1e-4
)
"""For a model that already estimates flow."""
