"""Each network's training config and trainer, by the network's name."""

from typing import Any

from ..core.errors import PINetError
from .paper.config import PaperTrainingConfig
from .paper.trainer import PaperTrainer
from .pinet.config import PINetTrainingConfig
from .pinet.trainer import PINetTrainer
from .selflow.config import SelFlowTrainingConfig
from .selflow.trainer import SelFlowTrainer
from .trainer import Trainer

TrainingConfig = PINetTrainingConfig | PaperTrainingConfig | SelFlowTrainingConfig
TRAINING_CONFIGS: dict[str, type[TrainingConfig]] = {
    "pinet": PINetTrainingConfig,
    "paper": PaperTrainingConfig,
    "selflow": SelFlowTrainingConfig,
}
TRAINERS: dict[str, type[Trainer[Any, Any]]] = {
    "pinet": PINetTrainer,
    "paper": PaperTrainer,
    "selflow": SelFlowTrainer,
}


def check_trainable(network: str, origin: str) -> None:
    """Refuse a `network` that has no trainer. `origin` is the option or file that selected it."""
    if network not in TRAINERS:
        raise PINetError(
            f"{origin} selects the {network} network, which cannot be trained: fine-tune pinet "
            "in a new directory, with `pinet train CLIPS NEW_RUN --start pinet`. "
            f"Existing {network} models still interpolate with --model"
        )
