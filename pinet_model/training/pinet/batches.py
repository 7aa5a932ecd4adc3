"""Batches of synthetic pairs, and of windows that are half synthetic and half real."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import ops
from ...data.device.augmentation import augment_frames
from ...data.device.frame_store import FrameStore
from ...data.device.patterns import make_patterns
from ...data.device.random import Sampler
from ...data.device.regions import Compiler
from ...data.device.rendering import RenderedScenes, SceneRenderer
from ...data.device.windows import WindowSampler
from .batch_shapes import BatchShape
from .flow_losses import FlowTarget, make_exact_target

OUTER_FRAMES, ANCHOR_FRAMES, TARGET_FRAMES = (0, 3), (1, 2), (4, 5)
"""Indices into a window. Both target frames lie between the anchors."""
_FLOW_END_FRAMES = ANCHOR_FRAMES + TARGET_FRAMES


def stack_frames(tensor: Tensor, indices: tuple[int, ...]) -> Tensor:
    """[B, F, ...] as [len(indices) * B, ...]."""
    return torch.cat([tensor[:, index] for index in indices])


class WindowBatch(NamedTuple):
    """B windows of six frames. The first B/2 are synthetic."""

    frames: Tensor
    """[B, 6, 3, H, W] RGB at full size."""
    images: Tensor
    """The same as Y'CbCr at the analysis size."""
    times: Tensor
    scenes: RenderedScenes

    def get_exact_target(self, start: int, end: int) -> FlowTarget:
        """Return the synthetic half's flow between two frames, of which `end` is no outer one."""
        _, flows, surface = self.scenes
        flow = flows[:, start, _FLOW_END_FRAMES.index(end)]
        return make_exact_target(flow, surface[:, start], surface[:, end])


class BatchGenerator:
    def __init__(self, store: FrameStore) -> None:
        self.device, self.patterns = store.device, make_patterns().to(store.device)
        self.renderer, self.windows = SceneRenderer(store, self.patterns), WindowSampler(store)

    def compile(self, compiler: Compiler) -> None:
        self.renderer.compile(compiler)
        self.windows.compile(compiler)

    @torch.no_grad()
    def generate_pairs(self, shape: BatchShape) -> tuple[Tensor, FlowTarget]:
        """Return Y'CbCr images [2B, 3, H, W], and the flow from each to its pair's other one."""
        times = torch.arange(2.0, device=self.device).expand(shape.batch_size, 2)
        size = shape.height, shape.width
        frames, flows, surface = self.renderer.render_scenes(times, size, (0, 1), 4)
        frames = augment_frames(frames, times, self.patterns, source_count=2)
        flow, surface = torch.cat([flows[:, 0, 1], flows[:, 1, 0]]), stack_frames(surface, (0, 1))
        target = make_exact_target(flow, surface, ops.swap_directions(surface))
        return ops.rgb_to_ycbcr(stack_frames(frames, (0, 1))), target

    @torch.no_grad()
    def generate_windows(self, shape: BatchShape, scale: int) -> WindowBatch:
        """The frames have `scale` times the analysis size."""
        half, size = shape.batch_size // 2, (scale * shape.height, scale * shape.width)
        sampler = Sampler(self.device, half, 1)
        source_times = torch.arange(-1.0, 3, device=self.device).expand(half, 4)
        middle = torch.where(sampler.mask(0.3), 0.5, sampler.uniform(0.3, 0.7))
        times = torch.cat([source_times, middle, sampler.uniform(0.04, 0.96)], dim=1)
        scenes = self.renderer.render_scenes(times, size, _FLOW_END_FRAMES, 4 * scale)
        real_frames, real_times = self.windows.sample_windows(half, size)
        frames, times = torch.cat([scenes.frames, real_frames]), torch.cat([times, real_times])
        frames = augment_frames(frames, times, self.patterns, source_count=4)
        images = frames.flatten(0, 1)
        if scale > 1:
            analysis_size = shape.height, shape.width
            images = F.interpolate(images, analysis_size, mode="bicubic", antialias=True)
        images = torch.unflatten(ops.rgb_to_ycbcr(images.clamp(0, 1)), 0, frames.shape[:2])
        return WindowBatch(frames, images, times, scenes)
