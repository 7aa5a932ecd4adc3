"""The paper's schedule, from its implementation details."""

from dataclasses import dataclass
from typing import ClassVar

from ...architectures.paper.config import SIZE_STEP, Ablation, PaperConfig
from ...core.errors import PINetError
from ...core.routing import LONGEST_GAP, SHORT_GAP
from ..config import Phase, check_minimums, find_phase

_DECAY_EPOCHS = (100, 150, 175)
"""The epochs at which the learning rate is halved."""


@dataclass(frozen=True)
class PaperTrainingConfig:
    """The settings of a run of the `paper` model. `pinet train --help` describes them."""

    epochs: int = 200
    motion_epochs: int = 40
    epoch_steps: int = 2000
    batch: int = 4
    width: int = 256
    height: int = 256
    learning_rate: float = 1e-4
    longest_gap: int = LONGEST_GAP
    channels: int = PaperConfig.channels
    flow_channels: int = PaperConfig.flow_channels
    radius: int = PaperConfig.radius
    without: tuple[Ablation, ...] = ()
    seed: int = 0

    FIXED: ClassVar = ("epoch_steps", "channels", "flow_channels", "radius", "without", "seed")
    """Settings that the model's shape and the step count depend on."""
    BATCH_MULTIPLES: ClassVar = {"batch": 1}

    def __post_init__(self) -> None:
        check_minimums(
            self, epochs=1, motion_epochs=0, epoch_steps=1, batch=1, seed=0,
            longest_gap=SHORT_GAP + 1,
        )  # fmt: skip
        if any(side % SIZE_STEP or side < 2 * SIZE_STEP for side in (self.width, self.height)):
            raise PINetError(
                f"width and height must be multiples of 16 from 32, not {self.width}x{self.height}"
            )
        if not 0 < self.learning_rate < 1:
            raise PINetError(f"learning_rate must be between 0 and 1, not {self.learning_rate}")
        object.__setattr__(self, "without", self.model_config.without)

    @property
    def model_config(self) -> PaperConfig:
        return PaperConfig(self.channels, self.flow_channels, self.radius, self.without)

    @property
    def steps(self) -> int:
        return self.epochs * self.epoch_steps

    def get_phase(self, step: int) -> tuple[Phase, int, int]:
        motion_steps = 0 if "flow-loss" in self.without else self.motion_epochs * self.epoch_steps
        return find_phase(
            step, {Phase.MOTION: motion_steps, Phase.JOINT: self.steps - motion_steps}
        )

    def get_learning_rate(self, step: int) -> float:
        epoch = step // self.epoch_steps
        return self.learning_rate / (1 << sum(epoch >= start for start in _DECAY_EPOCHS))
