"""The settings of one of SelFlow's three stages."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from ...architectures.selflow.model import SelFlowConfig
from ...core.errors import PINetError
from ...data.triplets import Noise
from ..config import Phase, check_minimums, check_sizes

Stage = Literal["noc", "occ", "supervised"]
_WARM_UP_STEPS = 50


@dataclass(frozen=True)
class SelFlowTrainingConfig:
    """`pinet train --help` describes them."""

    stage: Stage = "noc"
    steps: int = 1000
    batch: int = 2
    width: int = 160
    height: int = 112
    learning_rate: float = 3e-3
    noise: Noise = "superpixels"
    margin: int = 16
    plain: bool = False
    frames: int = SelFlowConfig.frames
    channels: int = SelFlowConfig.channels
    seed: int = 0

    FIXED: ClassVar = ("stage", "frames", "channels", "seed")
    BATCH_MULTIPLES: ClassVar = {"batch": 1}

    def __post_init__(self) -> None:
        check_minimums(self, steps=1, batch=1, margin=0, seed=0)
        if self.margin % 4 or self.margin > 256:
            raise PINetError(f"margin must be a multiple of 4 up to 256, not {self.margin}")
        if self.plain and self.stage == "supervised":
            raise PINetError("plain crops have no true flow: give --labels instead")
        check_sizes(self.width, self.height, self.learning_rate)

    @property
    def model_config(self) -> SelFlowConfig:
        return SelFlowConfig(self.channels, self.frames)

    def get_phase(self, step: int) -> tuple[Phase, int, int]:
        return Phase.MOTION, step, self.steps

    def get_learning_rate(self, step: int) -> float:
        """Warm-up, constant, then linear decay over the last half."""
        factor = min((step + 1) / _WARM_UP_STEPS, 1, 2 * (self.steps - step) / self.steps)
        return self.learning_rate * factor
