"""The training steps of the `pinet` network, from data generation to gradients.

A step takes no input and changes no weights, so its gradients can be averaged over processes before
they are applied. Only a camera step copies from the host: the others can be CUDA graphs.
"""

from contextlib import nullcontext
from enum import StrEnum
from typing import NamedTuple

import torch
from torch import Tensor

from ... import ops
from ...architectures.pinet.encoder import Features
from ...architectures.pinet.m2fnet import Trajectories
from ...architectures.pinet.model import PairState, PINetNetwork, repeat_pairs
from ...architectures.pinet.source_cues import compute_source_cues
from ...data.camera_paths import sample_camera_paths
from ...data.device.frame_store import FrameStore
from ...data.device.random import Sampler
from ...data.device.regions import Compiler
from .batch_shapes import TaskConfig
from .batches import (
    ANCHOR_FRAMES,
    TARGET_FRAMES,
    BatchGenerator,
    WindowBatch,
    stack_frames,
)
from .camera import PATHS_PER_SAMPLE, compute_camera_loss
from .flow_losses import compute_census_loss, compute_flow_loss
from .frame_losses import FrameTarget, compute_frame_losses
from .motion import MotionTargets, estimate_side_flows, make_motion_targets, measure_outer_detail
from .optimiser import get_module_groups, list_parameters
from .perceptual import PerceptualDistance
from .synthesis import compute_trajectory_losses, guide_trajectories, render_routes, sample_reach

_CENSUS_WEIGHT = 2.5
"""Its gradient is then about a third of the supervised one."""
_GUIDED_FRACTION = 0.6
_SKIP_DECODER_FRACTION = 0.25


class StepKind(StrEnum):
    CAMERA = "camera"
    """The global decoder learns from camera paths, which are generated on the host."""
    FLOW = "flow"
    """The encoder and FFNet learn from synthetic pairs."""
    JOINT = "joint"
    """All stages learn from windows."""
    HD = "hd"
    """The stages after FFNet learn from windows of twice the analysis size."""


_TRAINED_GROUPS = {
    StepKind.CAMERA: ("camera",),
    StepKind.FLOW: ("flow",),
    StepKind.JOINT: ("flow", "trajectory", "synthesis"),
    StepKind.HD: ("trajectory", "synthesis"),
}


class Losses(NamedTuple):
    terms: dict[str, Tensor]
    """Their sum is the loss."""
    metrics: dict[str, Tensor]


class StepResult(NamedTuple):
    gradients: dict[str, Tensor]
    """One flat tensor for each parameter group that the step trains."""
    metrics: dict[str, Tensor]
    """Scalars on the device, including the loss terms."""


class PINetTask:
    def __init__(
        self,
        model: PINetNetwork,
        store: FrameStore,
        perceptual: PerceptualDistance | None,
        config: TaskConfig,
        *,
        use_bf16: bool,
    ) -> None:
        """Only flow steps run without `perceptual`."""
        self.model, self.perceptual, self.config = model, perceptual, config
        self.device, self.use_bf16, self.batches = store.device, use_bf16, BatchGenerator(store)
        self.parameters = {k: list_parameters(v) for k, v in get_module_groups(model).items()}
        self._compute_flow_loss = compute_flow_loss
        self._compute_frame_losses = compute_frame_losses

    def compile_data(self, compiler: Compiler) -> None:
        self.batches.compile(compiler)

    def compile_network(self, compiler: Compiler) -> None:
        """Compile by region, so that repeated blocks compile once. HD steps stay eager.

        This replaces the `forward` of the model's modules: copy the model before, not after.
        """
        model = self.model
        modules = [model.encoder, *model.ffnet.children(), model.m2fnet.local_decoder]
        for module in [*modules, model.frame_decoder, model.inet]:
            module.forward = compiler(module.forward)
        self._compute_flow_loss = compiler(compute_flow_loss)
        self._compute_frame_losses = compiler(compute_frame_losses)

    def run_step(self, kind: StepKind) -> StepResult:
        """Generate a batch, and run the forward and the backward pass."""
        terms, metrics = self.compute_losses(kind)
        groups = {name: self.parameters[name] for name in _TRAINED_GROUPS[kind]}
        parameters = [parameter for group in groups.values() for parameter in group]
        gradients = iter(torch.autograd.grad(torch.stack(list(terms.values())).sum(), parameters))
        return StepResult(
            {k: torch.cat([next(gradients).flatten() for _ in v]) for k, v in groups.items()},
            {name: value.detach() for name, value in (metrics | terms).items()},
        )

    def compute_losses(self, kind: StepKind) -> Losses:
        if kind is StepKind.CAMERA:
            paths = sample_camera_paths(PATHS_PER_SAMPLE * self.config.flow.batch_size)
            loss, metrics = compute_camera_loss(self.model.m2fnet.global_decoder, paths)
            return Losses({"camera_loss": loss}, metrics)
        if kind is StepKind.FLOW:
            return self._compute_pair_losses()
        is_hd = kind is StepKind.HD
        shape = self.config.hd if is_hd else self.config.joint
        batch = self.batches.generate_windows(shape, scale=2 if is_hd else 1)
        with torch.compiler.set_stance("force_eager") if is_hd else nullcontext():
            return self._compute_window_losses(batch, trains_flow=not is_hd)

    def _autocast(self) -> torch.autocast:
        # A CUDA graph cannot capture autocast's cache of converted weights.
        return torch.autocast(self.device.type, torch.bfloat16, self.use_bf16, cache_enabled=False)

    def _compute_pair_losses(self) -> Losses:
        images, target = self.batches.generate_pairs(self.config.flow)
        with self._autocast():
            estimate = self.model.ffnet(self.model.encoder(images))
        loss, error = self._compute_flow_loss(estimate, target, images.new_ones(1, 1, 1, 1))
        return Losses({"flow": loss}, {"endpoint_error": error})

    def _compute_window_losses(self, batch: WindowBatch, trains_flow: bool) -> Losses:
        images, batch_size = stack_frames(batch.images, ANCHOR_FRAMES), len(batch.images)
        with self._autocast():
            with torch.set_grad_enabled(trains_flow):
                features = self.model.encoder(images)
                estimate = self.model.ffnet(features)
            features = Features(*(x.detach() for x in features))
            sides = estimate_side_flows(self.model, batch, features)
        centre = estimate.pack()
        targets = make_motion_targets(batch, centre, sides)
        index = torch.arange(2 * batch_size, device=self.device).view(-1, 1, 1, 1)
        is_exact = (index % batch_size < batch_size // 2).float()
        terms, metrics = self._compute_synthesis_losses(batch, features, targets, is_exact)
        if trains_flow:
            terms["flow"], metrics["endpoint_error"] = self._compute_flow_loss(
                estimate, targets.centre, is_exact
            )
            luma, flow, confidence = (
                torch.cat(x.chunk(4)[1::2]) for x in (images[:, :1], estimate.flow, centre[:, 2:])
            )
            terms["census"] = _CENSUS_WEIGHT * compute_census_loss(luma, flow, confidence)
        return Losses(terms, metrics)

    def _compute_synthesis_losses(
        self,
        batch: WindowBatch,
        features: Features,
        targets: MotionTargets,
        is_exact: Tensor,
    ) -> Losses:
        assert self.perceptual is not None
        time = stack_frames(batch.times, TARGET_FRAMES).view(-1, 1, 1, 1)
        sources = stack_frames(batch.frames, ANCHOR_FRAMES)
        with self._autocast():
            trajectories: Trajectories = self.model.m2fnet(targets.window)
        outer_detail = measure_outer_detail(batch, targets.window.durations)
        cues = compute_source_cues(ops.rgb_to_ycbcr(sources), trajectories, outer_detail)
        pair = PairState(cues, features, trajectories).repeat(2)
        error = targets.to_targets[:, :2] - pair.trajectories.get_displacement(time)
        weight = targets.to_targets[:, 2:] * pair.trajectories.confidence
        trajectory_terms = compute_trajectory_losses(
            pair.trajectories, error, weight * (1 - 0.6 * is_exact.repeat(2, 1, 1, 1)), time
        )
        sampler = Sampler(self.device, *time.shape)
        is_guided = sampler.bernoulli(_GUIDED_FRACTION)
        guided = guide_trajectories(pair.trajectories, error, weight, time, is_guided)
        target = FrameTarget(
            repeat_pairs(sources, 2),
            repeat_pairs(ops.oversample(sources), 2),
            stack_frames(batch.frames, TARGET_FRAMES),
            targets.from_targets[:, :2].contiguous(),
            targets.from_targets[:, 2:] * is_guided.repeat(2, 1, 1, 1),
            is_guided.flatten(),
        )
        reach, skips_decoder = sample_reach(time.chunk(2)[0]), sampler.mask(_SKIP_DECODER_FRACTION)
        with self._autocast():
            fields = render_routes(
                self.model, pair._replace(trajectories=guided), time, reach, skips_decoder
            )
            terms, psnr = self._compute_frame_losses(fields, target, self.perceptual)
        synthetic_psnr, real_psnr = psnr.view(2, 2, -1).mean((0, 2))
        metrics = {"synthetic_psnr": synthetic_psnr, "real_psnr": real_psnr}
        return Losses(trajectory_terms | terms, metrics)
