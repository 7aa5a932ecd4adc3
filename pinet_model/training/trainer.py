"""The interface through which the one training loop drives every network."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..architectures.registry import Model, Network
from ..architectures.selflow.model import SelFlow
from ..data.clips import Clip
from ..data.flow_files import FlowPair
from ..evaluation.protocol import mean_scores, model_method, score_clips
from .optimiser import OptimiserState
from .recipe import Phase

Metrics = dict[str, Tensor]
"""Detached scalars, which stay on the device until they are logged."""
Scores = tuple[str, dict[Any, float]]
"""The name of a validation metric, and its values."""


@dataclass(frozen=True)
class TrainingInputs:
    """What one invocation gives a run, besides the recipe that the checkpoint stores."""

    clips: Sequence[Clip]
    device: torch.device
    start: Network | None = None
    flow_model: SelFlow | None = None
    """Replaces the bundled estimator as the source of pseudo ground truth."""
    labels: Sequence[FlowPair] = ()
    """For SelFlow's supervised stage."""
    use_bf16: bool = False
    use_compiler: bool = False
    worker_count: int = 0


class Trainer[NetworkT: Network, RecipeT](ABC):
    """One network's data, loss and optimiser."""

    VALIDATED_PHASE: ClassVar = Phase.JOINT
    """Earlier phases leave parts of the network untrained."""
    optimiser: OptimiserState

    def __init__(
        self,
        model: NetworkT,
        average: NetworkT,
        recipe: RecipeT,
        inputs: TrainingInputs,
        cache_directory: Path,
    ) -> None:
        self.model, self.average, self.recipe = model, average, recipe
        self.inputs, self.cache_directory = inputs, cache_directory
        self.optimiser = self.make_optimiser()

    def identify_targets(self) -> dict[str, str]:
        """Return fingerprints, by option name, of inputs that a resumed run must keep."""
        return {}

    @abstractmethod
    def make_optimiser(self) -> OptimiserState: ...

    @abstractmethod
    def prepare(self) -> None:
        """Load the data. All processes call this once, before their first step."""

    @abstractmethod
    def take_step(self, step: int) -> list[Metrics]:
        """Update the weights with the gradient averaged over all processes."""

    @abstractmethod
    def compute_scores(self, clips: Sequence[Clip]) -> Scores:
        """Score the running average of the weights on held-out `clips`."""


def compute_psnr_by_gap(
    model: Model, clips: Sequence[Clip], gaps: Sequence[int], device: torch.device
) -> Scores:
    # A manifest's gaps are for reported scores; here any clip counts that is long enough.
    clips = [dataclasses.replace(clip, gaps=None) for clip in clips]
    means = mean_scores(score_clips(clips, model_method(model, device=device), gaps))
    return "PSNR by gap", {gap: score.psnr for gap, score in means.items()}
