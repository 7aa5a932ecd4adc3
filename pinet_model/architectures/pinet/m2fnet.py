"""M2FNet (Eq. 2 to 4): a cubic trajectory for every pixel of both anchor frames.

The paper predicts one transform per whole step. A cubic in t is predicted once per pair, and
serves any time.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import ops
from ..blocks import Conv, Head
from ..global_decoder import GlobalDecoder
from ..window import CENTRE, WindowMotion, get_displacement
from .layers import UNet, concatenate

MOTION_COUNT, BACK_MOTION = 3, 1
"""Of the motions that `project` splats: the mean one, the back one and the front one."""
_BASIS_COUNT = 9
_SALIENCY_GAINS = (2.0, -4.0, 4.0)
"""Of each. One motion must outweigh another many times, or splatting averages them."""
_CONFIDENCE_POWERS = (1, 1, 2)
"""A mismatch is often fast, and must not take the front layer from a matched object."""
_MIN_IMPORTANCE = -18.0
"""Its exponential stays far above the epsilon of `project`'s division."""


def get_error_envelope(time: Tensor) -> Tensor:
    """Return the displacement's expected error at `time`, relative to that at 1/2."""
    return 4 * time * (1 - time)


class Trajectories(NamedTuple):
    """On each anchor's grid at 1/4: [2B, ...], first frames, then second frames."""

    flow: Tensor
    near_acceleration: Tensor
    far_acceleration: Tensor
    confidence: Tensor
    importance: Tensor
    """The logarithm of the splatting weight, for each of `MOTION_COUNT`."""
    log_error: Tensor
    """The logarithm of the displacement's expected error at the time 1/2, in analysis pixels."""

    def get_displacement(self, time: Tensor) -> Tensor:
        """Return each anchor pixel's displacement at `time` [B, 1, 1, 1] of the pair."""
        elapsed = torch.cat([time, 1 - time])
        return get_displacement(self.flow, self.near_acceleration, self.far_acceleration, elapsed)


class _Prior(NamedTuple):
    """The closed-form trajectories, and what the local decoder corrects them with."""

    flow: Tensor
    confidence: Tensor
    near_acceleration: Tensor
    far_acceleration: Tensor
    importance: Tensor
    bases: Tensor
    """[2B, 9, 2, h, w]: the vector fields whose gains the local decoder predicts."""
    cues: Tensor


def _get_at_anchors(per_inner_frame: Tensor) -> Tensor:
    """Select the centre pair's two frames from [B, P - 1, ...], as [2B, ...]."""
    second = per_inner_frame.shape[1] // 2
    return torch.cat([per_inner_frame[:, second - 1], per_inner_frame[:, second]])


def _measure_alternation(fits: Tensor) -> Tensor:
    """Return [B, 1, 1]: 1 if the accelerations alternate exactly, falling to 0 at a tenth apart.

    That is a loop of two frames, which is symmetric in time. The global decoder never learns one.
    """
    residual, total = (x.abs().sum((1, 2, 3)) for x in (fits[:, 1:] + fits[:, :-1], fits))
    return (1 - 10 * (residual + 1e-3) / (total + 1e-3)).relu().view(-1, 1, 1)


class M2FNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.global_decoder = GlobalDecoder(width=192)
        self.local_decoder = UNet(3 * _BASIS_COUNT + 10, (32, 48, 64, 96), (0, 1, 1, 1))
        self.head = Head(32, 2 * _BASIS_COUNT + MOTION_COUNT)
        self.error_head = nn.Sequential(Conv(40 + 32, 16, size=1), Head(16, 1, size=1))

    def _estimate_camera(
        self, pan: Tensor, fits: Tensor, valid: Tensor, grid: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the camera's flow, its near and far acceleration, and the log of their error."""
        batch_size, padding = len(fits), CENTRE - fits.shape[1] // 2
        fits, valid = F.pad(fits, (0, 0, 0, 0, padding, padding)), F.pad(valid, (padding, padding))
        camera = self.global_decoder.estimate_camera(pan[:batch_size], fits, valid, grid.shape[2:])
        flow = ops.evaluate_affine(pan, grid)
        # The second frame evaluates the first one's curve where the camera has come from.
        origin = grid + torch.cat([0 * flow[:batch_size], flow[batch_size:]])
        midpoint_bias = _measure_alternation(fits) * (camera.near + camera.far) / 2
        ends = torch.cat([camera.near - midpoint_bias, camera.far - midpoint_bias])
        near, far = (ops.evaluate_affine(x, origin) for x in (ends, ops.swap_directions(ends)))
        return flow, near, far, camera.log_error.repeat(2).view(-1, 1, 1, 1)

    @torch.no_grad()
    def _compute_prior(self, window: WindowMotion) -> _Prior:
        batch_size, centre = len(window.forward), window.forward.shape[1] // 2
        centre_motion = torch.cat([window.forward[:, centre], window.backward[:, centre]])
        flow, confidence = centre_motion[:, :2], centre_motion[:, 2:]
        acceleration, weight, valid = window.get_accelerations()
        fits = ops.fit_affine(
            torch.cat([flow, acceleration.flatten(0, 1)]),
            torch.cat([confidence, weight.flatten(0, 1)]) + 0.01,
        )
        pan, fits = fits[: 2 * batch_size], fits[2 * batch_size :].view(batch_size, -1, 2, 3)
        grid = ops.get_grid(flow)
        camera_flow, camera_near, camera_far, log_error = self._estimate_camera(
            pan, fits, valid, grid
        )

        # The acceleration that the camera does not explain, at this anchor and at the other.
        own = _get_at_anchors(acceleration) - ops.evaluate_affine(_get_at_anchors(fits), grid)
        own_weight = _get_at_anchors(weight)
        warped = ops.warp(ops.swap_directions(torch.cat([own, own_weight], dim=1)), flow)
        other_weight = warped[:, 2:] * confidence
        both, both_weight = torch.cat([own, warped[:, :2]]), torch.cat([own_weight, other_weight])
        filled = ops.fill_holes(both * both_weight, both_weight, 0.3, levels=3)
        wide = ops.low_pass(both * both_weight, 4) / (ops.low_pass(both_weight, 4) + 0.05)
        near_valid = _get_at_anchors(valid).view(-1, 1, 1, 1)
        far_valid = ops.swap_directions(near_valid)
        near, far = filled.chunk(2)
        near, far = torch.lerp(far, near, near_valid), torch.lerp(near, far, far_valid)

        bases = [near, far, *((both - filled) * both_weight).chunk(2), *(wide - filled).chunk(2)]
        bases += [(flow - camera_flow) / 4, camera_near / 4, camera_far / 4]
        magnitudes = [ops.get_norm(x) for x in (*bases, near - far, camera_flow / 8)]
        coverage = ops.swap_directions(ops.splat(confidence, flow)).clamp(max=2)
        scalars = [near_valid, far_valid, ops.compress_log(64 * log_error.exp())]
        cues = [
            ops.compress_log(4 * torch.cat([*bases, *magnitudes], dim=1)),
            2 * torch.cat([confidence, own_weight, other_weight], dim=1) - 1,
            coverage - 1,
            ops.compress_log(4 * ops.get_norm(ops.high_pass(flow))),
            *scalars,
        ]
        near, far = camera_near + near, camera_far + far
        # Of two cells that both match, the one that moves against the camera is usually in front.
        saliency = ops.get_norm(flow - camera_flow).log1p()
        saliencies = confidence * saliency, saliency, saliency
        log_confidence = (confidence + 0.02).log()
        terms = zip(_CONFIDENCE_POWERS, _SALIENCY_GAINS, saliencies, strict=True)
        importance = torch.cat([power * log_confidence + gain * x for power, gain, x in terms], 1)
        stacked = torch.stack(bases, dim=1)
        return _Prior(flow, confidence, near, far, importance, stacked, concatenate(*cues))

    def forward(self, window: WindowMotion) -> Trajectories:
        """`window` has 3 or 5 pairs."""
        flow, confidence, near, far, importance, bases, cues = self._compute_prior(window)
        hidden = self.local_decoder(cues)
        near_gain, far_gain, depth = self.head(hidden).split(
            [_BASIS_COUNT, _BASIS_COUNT, MOTION_COUNT], dim=1
        )
        near = near + 0.5 * (near_gain[:, :, None] * bases).sum(1)
        far = far + 0.5 * (far_gain[:, :, None] * bases).sum(1)
        importance = (importance + 5 * (0.5 * depth).tanh()).clamp(min=_MIN_IMPORTANCE)
        log_error = self.error_head(concatenate(cues, hidden.detach()))
        return Trajectories(flow, near, far, confidence, importance, log_error)
