"""The base of the trainers that read cached footage: those of `paper` and `selflow`."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor

from ..architectures.registry import Network
from ..data import distributed
from ..data.footage import FlowSource, Footage, prepare_footage
from .optimiser import Optimiser
from .trainer import Metrics, Trainer

LossFunction = Callable[[], tuple[Tensor, Metrics]]
"""Returns the loss of a micro-batch, and its metrics."""
StepLosses = Callable[[int], Sequence[LossFunction]]
"""Returns the loss functions of a step, for this process's part of the batch."""


class _Schedule(Protocol):
    def get_learning_rate(self, step: int) -> float: ...


class FootageTrainer[NetworkT: Network, ConfigT: _Schedule](Trainer[NetworkT, ConfigT]):
    """Accumulates the gradients of a step's micro-batches in the parameters."""

    optimiser: Optimiser
    step_losses: StepLosses

    @abstractmethod
    def make_step_losses(self, footage: Sequence[Footage]) -> StepLosses: ...

    def load_flow_source(self) -> FlowSource | None:
        """Return the source of the footage's pseudo ground truth. None selects DIS."""
        return None

    def prepare(self) -> None:
        inputs, cache = self.inputs, self.cache_directory / "clips"
        footage = prepare_footage(inputs.clips, cache, self.load_flow_source(), inputs.worker_count)
        self.step_losses = self.make_step_losses(footage)

    def take_step(self, step: int) -> list[Metrics]:
        loss_functions, results = self.step_losses(step), []
        for compute_loss in loss_functions:
            with torch.autocast(self.inputs.device.type, torch.bfloat16, self.inputs.use_bf16):
                loss, metrics = compute_loss()
            (loss / len(loss_functions)).backward()
            results.append({name: value.detach() for name, value in metrics.items()})
        distributed.average_gradients(list(self.model.parameters()))
        self.optimiser.step(self.config.get_learning_rate(step))
        return results
