"""The `paper` network's trainer: one sample per micro-batch, because each has its own gap."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from torch import Tensor

from ...architectures.analysis import AnalysisImage, pad_to_network_size
from ...architectures.paper.model import PaperNet
from ...architectures.selflow.model import SelFlow, estimate_initial_flows
from ...checkpoints.weights import fingerprint, load_flow_model
from ...core.routing import SHORT_GAP
from ...data import distributed
from ...data.clips import Clip
from ...data.crops import CropSampler
from ...data.footage import FlowSource, Footage
from ...ops import downsample
from ..config import Phase
from ..footage_trainer import FootageTrainer, StepLosses
from ..optimiser import Optimiser, PaperAdam
from ..trainer import Metrics, Scores, compute_psnr_by_gap
from .config import PaperTrainingConfig
from .losses import compute_sample_loss


def _estimate_half_size_flows(estimator: SelFlow, rgb: Tensor) -> Tensor:
    small = downsample(rgb).to(next(estimator.parameters()).device)
    height, width = small.shape[2:]
    image = AnalysisImage.from_rgb(pad_to_network_size(small))
    flows: Tensor = estimator(image, estimate_initial_flows(image.luma))
    return flows[..., :height, :width].cpu()


def make_flow_source(estimator: SelFlow) -> FlowSource:
    return FlowSource(fingerprint(estimator), partial(_estimate_half_size_flows, estimator))


class PaperTrainer(FootageTrainer[PaperNet, PaperTrainingConfig]):
    def make_optimiser(self) -> Optimiser:
        return PaperAdam(self.model)

    def load_flow_source(self) -> FlowSource:
        estimator = self.inputs.flow_model or load_flow_model()
        return make_flow_source(estimator.to(self.inputs.device))

    def identify_targets(self) -> dict[str, str]:
        flow_model = self.inputs.flow_model
        return {"flow-model": fingerprint(flow_model)} if flow_model else {}

    def make_step_losses(self, footage: Sequence[Footage]) -> StepLosses:
        config = self.config
        crops = CropSampler(footage, (config.width, config.height), config.longest_gap)

        def compute_loss(step: int, index: int) -> tuple[Tensor, Metrics]:
            phase = config.get_phase(step)[0]
            rng = np.random.default_rng([config.seed, step, index])
            min_gap = SHORT_GAP + (phase is Phase.MOTION)  # a short gap has no flow loss
            gap = int(rng.integers(min_gap, config.longest_gap + 1))
            return compute_sample_loss(self.model, crops.sample(gap, rng), phase, rng)

        indices = range(config.batch)[distributed.get_shard(config.batch)]
        return lambda step: [partial(compute_loss, step, index) for index in indices]

    def compute_scores(self, clips: Sequence[Clip]) -> Scores:
        return compute_psnr_by_gap(self.average, clips, (8, 16, 24), self.inputs.device)
