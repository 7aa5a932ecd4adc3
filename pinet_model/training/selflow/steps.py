"""The samples and the loss of a step, in each of SelFlow's stages."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from ...architectures.analysis import AnalysisImage
from ...architectures.selflow.model import SelFlow, compute_occlusion_mask, estimate_initial_flows
from ...data import distributed
from ...data.flow_files import FlowPair
from ...data.footage import Footage
from ...data.triplets import (
    FrameSequence,
    add_noise_occlusion,
    crop_labelled_sequence,
    crop_sequence,
    render_sequence,
)
from ..footage_trainer import StepLosses
from ..trainer import Metrics
from .config import SelFlowTrainingConfig
from .losses import compute_photometric_loss, compute_self_supervision_loss, compute_supervised_loss
from .mirror import Mirror

_USE_COUNT, _POOL_SIZE = 3, 200
"""A sample costs more to render than to train on, so each is used about `_USE_COUNT` times."""


class Sample(NamedTuple):
    images: AnalysisImage
    initial_flows: Tensor
    target: Tensor
    """True flow, or the teacher's flow and occlusion, or nothing: by the stage."""


def make_stage_losses(
    model: SelFlow,
    teacher: SelFlow,
    footage: Sequence[Footage],
    labels: Sequence[FlowPair],
    config: SelFlowTrainingConfig,
) -> StepLosses:
    """A sample depends only on its index and the seed, so a resumed run continues exactly."""
    device, size = next(model.parameters()).device, (config.width, config.height)

    def make_inputs(frames: Tensor) -> tuple[AnalysisImage, Tensor]:
        images = AnalysisImage.from_rgb(frames.to(device))
        return images, estimate_initial_flows(images.luma)

    def sample_unlabelled(size: tuple[int, int], rng: Generator) -> FrameSequence:
        if config.plain:
            return crop_sequence(footage, size, rng)
        return render_sequence(footage, size, rng, labelled=False)

    def sample_with_teacher(rng: Generator) -> Sample:
        frames = sample_unlabelled(
            (size[0] + 2 * config.margin, size[1] + 2 * config.margin), rng
        ).frames
        flows = teacher(*make_inputs(frames))
        frames, target = (
            F.pad(part, (-config.margin,) * 4).clone()
            for part in (frames, torch.cat([flows, compute_occlusion_mask(flows)], dim=1))
        )
        noisy_index = rng.integers(len(frames))
        frames[noisy_index] = add_noise_occlusion(frames[noisy_index], config.noise, rng)
        return Sample(*make_inputs(frames), target)

    @lru_cache(maxsize=2 * _POOL_SIZE)
    @torch.no_grad()
    def get_sample(index: int) -> Sample:
        rng = np.random.default_rng([config.seed, 1, index])
        if config.stage == "occ":
            return sample_with_teacher(rng)
        if config.stage == "noc":
            frames, target_flow = sample_unlabelled(size, rng)
        elif labels:
            frames, target_flow = crop_labelled_sequence(labels, size, rng)
        else:
            frames, target_flow = render_sequence(footage, size, rng, labelled=True)
        return Sample(*make_inputs(frames), target_flow.to(device))

    def compute_loss(step: int, batch_index: int) -> tuple[Tensor, Metrics]:
        rng = np.random.default_rng([config.seed, 0, step, batch_index])
        # Each batch index has its own samples, so no two processes render the same one.
        newest = step // _USE_COUNT + _POOL_SIZE // (8 * config.batch)
        index = int(rng.integers(max(newest - _POOL_SIZE // config.batch, 0), newest + 1))
        images, initial_flows, target = get_sample(index * config.batch + batch_index)
        mirror = Mirror.sample(rng)
        images, target = mirror.apply_to_image(images), mirror.apply_to_flow(target)
        flows = model(images, mirror.apply_to_flow(initial_flows))
        if config.stage == "supervised":
            terms = {"supervised": compute_supervised_loss(flows, target)}
        else:
            occlusion = compute_occlusion_mask(flows.detach())
            terms = {"photometric": compute_photometric_loss(images.luma, flows, occlusion)}
            if config.stage == "occ":
                terms["self-supervision"] = compute_self_supervision_loss(flows, occlusion, target)
        return torch.stack(list(terms.values())).sum(), terms

    batch_indices = range(config.batch)[distributed.get_shard(config.batch)]
    return lambda step: [partial(compute_loss, step, batch_index) for batch_index in batch_indices]
