"""M2FNet's global decoder (Eq. 2 and 3): the camera's trajectory from the window's affine fits.

Most sensors are read row by row, so a frame is skewed by the camera's velocity at that instant.
The skew thus tells what positions alone cannot: shake that is faster than the frame rate.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..ops.affine import affines_to_series, multiply_exact, series_to_affines
from .blocks import Conv, Head

FITS = 5
"""The pair's own motion, then the accelerations at the window's four inner frames."""
_GROUP_COUNT, _TERM_COUNT = 3, 2 * FITS
_NOISE_FLOOR = 0.004
"""In cells: less than any fit can measure."""


class Camera(NamedTuple):
    """The camera's accelerations at a pair's ends, as affines [B, 2, 3]."""

    near: Tensor
    far: Tensor
    log_error: Tensor
    """[B]: the logarithm of the trajectory's expected error, in cells."""


def _rotate(affines: Tensor, quarter_turns: int) -> Tensor:
    """Return `affines` [..., 2, 3] in an image that is rotated by -1, 0 or 1 quarter turns."""
    if not quarter_turns:
        return affines
    x, y = affines.unbind(-2)
    shift, by_x, by_y = (quarter_turns * torch.stack([y, -x], dim=-2)).unbind(-1)
    return torch.stack([shift, quarter_turns * by_y, -quarter_turns * by_x], dim=-1)


class GlobalDecoder(nn.Module):
    """Mixes the fits, with weights that it predicts from their magnitudes and products alone."""

    def __init__(self, *, width: int) -> None:
        super().__init__()
        product_count = _TERM_COUNT * (_TERM_COUNT + 1) // 2
        self.inlet = Conv(_GROUP_COUNT * (product_count + 4) + FITS - 1, width, size=1)
        self.layers = nn.ModuleList(Conv(width, width, size=1) for _ in range(3))
        self.mix = Head(width, _GROUP_COUNT * 4 * _TERM_COUNT + 1, size=1)

    def forward(self, velocity: Tensor, accelerations: Tensor, valid: Tensor) -> Camera:
        """From affines [B, 2, 3] and [B, 4, 2, 3], and which of the latter are `valid`."""
        speed, change = affines_to_series(velocity[:, None]), affines_to_series(accelerations)
        count = valid.sum(1).clamp(min=1).view(-1, 1, 1, 1)
        scale = (change.square().sum(3, keepdim=True) / count + _NOISE_FLOOR**2).sqrt()
        speed_scale = (speed.square() + 9 * scale.square()).sqrt()
        terms = torch.cat([speed / speed_scale, change / scale], dim=3).flatten(2)
        products = [terms[..., i : i + 1] * terms[..., i:] for i in range(_TERM_COUNT)]
        scales = torch.cat([scale.log() + 2, (speed_scale / scale).log() - 1.5], dim=3) / 1.5
        cues = [torch.cat(products, dim=2), scales, 2 * valid - 1]
        with torch.autocast(terms.device.type, enabled=False):
            hidden = self.inlet(torch.cat([cue.flatten(1) for cue in cues], dim=1)[..., None, None])
            for layer in self.layers:
                hidden = hidden + layer(hidden)
            output = self.mix(hidden).flatten(1)
        gains = output[:, :-1].view(-1, _GROUP_COUNT, 2, 2, _TERM_COUNT)
        learned = (gains * terms[:, :, None, None]).sum(4) / 4
        # Untrained, it gives a Catmull-Rom spline, or a parabola where one end is unknown.
        ends = change[..., 1:3]
        spline = torch.lerp(ends.flip(3), ends, valid[:, None, None, 1:3])
        near, far = series_to_affines(spline + scale * learned).unbind(1)
        return Camera(near, far, (scale.square().sum((1, 2, 3)).sqrt() / 8).log() + output[:, -1])

    @torch.no_grad()
    def estimate_camera(
        self, velocity: Tensor, accelerations: Tensor, valid: Tensor, size: tuple[int, ...]
    ) -> Camera:
        """`forward` for fits that were each made on their own frame's grid of `size`.

        It has no gradient: the decoder needs millions of trajectories, and learns without images.
        """
        # Evaluate each fit where the camera has carried the first frame's pixels.
        frame_offsets = torch.arange(-1, 3, device=velocity.device).view(4, 1, 1)
        carried = frame_offsets * 2 / max(size) * velocity[:, None]
        accelerations = accelerations + multiply_exact(accelerations[..., 1:], carried)
        turns = int(size[0] > size[1])  # a sensor's rows run along its longer side
        near, far, log_error = self(_rotate(velocity, turns), _rotate(accelerations, turns), valid)
        return Camera(_rotate(near, -turns), _rotate(far, -turns), log_error)
