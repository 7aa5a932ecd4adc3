"""Generated camera paths without images, from which the global decoder learns.

It needs millions of paths, and a scene yields only a few. Lengths are in cells of the motion grid.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..ops.affine import series_to_affines
from .device.random import Sampler

TIMES = (0.2, 0.5, 0.8)
"""The times within the centre pair at which the true path is given."""
_WAVE_COUNT = 28
_JUMP_FRACTION = 0.08
_ROW_OFFSET = 0.33
"""Two rows, this far above and below the centre, represent a frame that is 2 wide."""


class CameraPaths(NamedTuple):
    """Windows of six frames: the global decoder's inputs, and its target."""

    velocity: Tensor
    accelerations: Tensor
    valid: Tensor
    target: Tensor
    """[B, len(TIMES), 2, 3]: the affine by which the camera is off the straight path."""


def _sample_poses(sampler: Sampler, times: Tensor) -> Tensor:
    """[B, N, 6] at `times` [B, N], in thirtieths of a second: a low and a high band, in bursts."""
    bands = (torch.arange(_WAVE_COUNT) + sampler.uniform(0, 1, _WAVE_COUNT)) / _WAVE_COUNT
    frequency = (0.003 * (0.5 / 0.003) ** bands)[..., None]

    def sample_spectrum(low: float, high: float, rise: float) -> Tensor:
        """Of velocity. It peaks between `low` and `high` cycles per thirtieth."""
        peak = sampler.log_uniform(low, high, 1, 1)
        octaves = (frequency / peak).log() + 0.25 * sampler.normal(1, 6)
        slopes = octaves * sampler.uniform(0, rise, 1, 1), -octaves * sampler.uniform(0.5, 3, 1, 1)
        return (torch.minimum(*slopes) + 0.5 * sampler.normal(1, 6)).exp()

    velocity = sample_spectrum(0.003, 0.06, 1)
    velocity += sampler.log_uniform(0.01, 3, 1, 1) * sample_spectrum(0.04, 0.3, 3)
    amplitude = velocity / velocity.norm(dim=1).mean(1)[:, None, None] / (2 * math.pi * frequency)
    angles = 2 * math.pi * frequency.mT * times[..., None]
    burst = sampler.log_uniform(0.01, 0.3, 1) * times + sampler.uniform(0, 2 * math.pi, 1)
    envelope = (sampler.uniform(0, 1, 1) * burst.sin()).exp()[..., None] ** bands[:, None]
    return (
        sum(
            (wave(angles) * envelope) @ (amplitude * sampler.normal(_WAVE_COUNT, 6))
            for wave in (torch.sin, torch.cos)
        )
        + sampler.log_uniform(0.1, 10, 1, 1) * sampler.normal(1, 6) * times[..., None]
    )


def _sample_jumps(sampler: Sampler, motion: Tensor) -> Tensor:
    """Return [B, 3, 2, 5]: in some windows, a jump cut in one pair other than the centre one."""
    pair = sampler.categorical(torch.tensor([2.0, 1, 0, 1, 2]))
    has_jump = (pair[:, None] == torch.arange(5)) * sampler.bernoulli(_JUMP_FRACTION, 1)
    distance = (motion * sampler.log_uniform(2, 30, 1, 1, 1)).clamp(2, 60)
    gains = sampler.log_uniform(0.003, 0.3, 1, 1).repeat(1, 3, 2)
    gains[:, :2, 0] = sampler.log_uniform(0.2, 1, 2)
    return has_jump[:, None, None] * distance * (gains * sampler.normal(3, 2))[..., None]


def sample_camera_paths(count: int) -> CameraPaths:
    """Return `count` paths from the CPU's default generator."""
    sampler = Sampler(torch.device("cpu"), count)
    gap = (sampler.log_uniform(0.6, 30, 1) * sampler.log_uniform(0.6, 30, 1)).sqrt()
    times = gap * torch.tensor([-2, -1, 0, 1, 2, 3, *TIMES])
    jitter = sampler.bernoulli(0.15, 1) * sampler.log_uniform(0.03, 0.4, 1)
    times = times + jitter * sampler.normal(times.shape[1])
    # Stabilised and rendered footage has no skew, and footage played backwards has the opposite.
    readout = sampler.uniform(0.25, 1, 1) * sampler.bernoulli(0.65, 1)
    readout *= 1 - 2 * sampler.bernoulli(0.1, 1)
    rows = torch.cat([times - 0.29 * readout, times + 0.29 * readout], dim=1)
    upper, lower = _sample_poses(sampler, rows).unflatten(2, (3, 2)).chunk(2, dim=1)

    sizes = torch.ones(count, 1, 3, 2)
    sizes[..., :2, 1] = sampler.log_uniform(0.004, 0.4, 1, 1)
    sizes[..., 2, :] = sampler.log_uniform(0.03, 1, 1, 2)
    sizes *= sampler.log_uniform(0.01, 2.5, 1, 1, 1)
    poses, by_row = sizes * (upper + lower) / 2, sizes * (lower - upper) / (2 * _ROW_OFFSET)
    poses[..., :2, 1] += by_row[..., :2, 0]
    # Parallax and perspective skew and zoom a frame too, but in step with its shift.
    leak = sampler.normal(2, 3, 2) * sampler.log_uniform(0.01, 0.5, 1, 1, 1)
    leak *= torch.tensor([0.2, 1])
    poses = poses + torch.einsum("bnk,bkgs->bngs", poses[..., :2, 0], leak)

    poses = poses.permute(0, 2, 3, 1)
    steps = poses[..., :6].diff(dim=3)
    target = poses[..., 6:] - poses[..., 2:3] - steps[..., 2:3] * torch.tensor(TIMES)
    motion = steps.square().mean((1, 2, 3), keepdim=True).sqrt()
    error = sampler.log_uniform(0.002, 0.03, 1, 1, 1) + motion * sampler.log_uniform(
        0.002, 0.15, 1, 1, 1
    )
    outlier = sampler.bernoulli(0.02, 1, 1, 5) * motion * sampler.log_uniform(0.2, 3, 1, 1, 1)
    steps = steps + (error + outlier) * sampler.normal(3, 2, 5)
    steps = steps + _sample_jumps(sampler, motion)

    inner, outer = sampler.bernoulli(0.95, 2), sampler.bernoulli(0.6, 2)
    valid = torch.cat([inner[:, :1] * outer[:, :1], inner, inner[:, 1:] * outer[:, 1:]], dim=1)
    accelerations = series_to_affines(steps.diff(dim=3)) * valid[..., None, None]
    return CameraPaths(
        series_to_affines(steps)[:, 2], accelerations, valid, series_to_affines(target)
    )
