"""The SelFlow estimator's trainer."""

import copy
from collections.abc import Sequence
from typing import ClassVar

from ...architectures.selflow.model import SelFlow
from ...checkpoints.weights import fingerprint
from ...data.clips import Clip
from ...data.footage import Footage, load_clip_footage
from ...evaluation.flow import average_errors, estimate_flow, generate_test_scenes, sum_errors
from ..config import Phase
from ..footage_trainer import FootageTrainer, StepLosses
from ..optimiser import MuonAdamW, Optimiser
from ..trainer import Scores
from .config import SelFlowTrainingConfig
from .steps import make_stage_losses


class SelFlowTrainer(FootageTrainer[SelFlow, SelFlowTrainingConfig]):
    VALIDATED_PHASE: ClassVar = Phase.MOTION

    def make_optimiser(self) -> Optimiser:
        return MuonAdamW(self.model)

    def identify_targets(self) -> dict[str, str]:
        labels, start = self.inputs.labels, self.inputs.start
        targets = {"labels": f"{len(labels)} pairs"} if labels else {}
        if start and self.config.stage == "occ":
            targets["start"] = fingerprint(start)
        return targets

    def make_step_losses(self, footage: Sequence[Footage]) -> StepLosses:
        teacher = copy.deepcopy(self.inputs.start or self.model)  # only the OCC stage calls it
        assert isinstance(teacher, SelFlow)
        teacher.to(self.inputs.device).requires_grad_(False)
        return make_stage_losses(self.model, teacher, footage, self.inputs.labels, self.config)

    def compute_scores(self, clips: Sequence[Clip]) -> Scores:
        cache, device = self.cache_directory / "clips", self.inputs.device
        footage = [segment for clip in clips for segment in load_clip_footage(clip, cache)]
        errors = (
            sum_errors(estimate_flow(self.average, frames, device), target)
            for frames, target in generate_test_scenes(footage)
        )
        return "endpoint error", average_errors(errors)
