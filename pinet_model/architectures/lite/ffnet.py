"""FFNet (Eq. 5 and 6): fuses the flow hypotheses, refines the flow and estimates confidence."""

import torch
from torch import Tensor, nn

from ...ops import (
    compress_root,
    correlate,
    dilate,
    downsample,
    gaussian_blur,
    get_gradient_magnitude,
    get_inside_mask,
    get_norm,
    normalize,
    ramp,
    resize,
    swap_directions,
    warp,
)
from ...ops.flow import get_consistency_error
from ..blocks import Dense, Head, UNet, join
from .hypotheses import HYPOTHESES

COST_RADIUS = 2
COST_COUNT = (2 * COST_RADIUS + 1) ** 2
_CUE_COUNT = 5
_CAMERA, _BACKGROUND, _ZERO = map(HYPOTHESES.index, ("camera", "from camera", "zero"))
_BEST_PRIOR, _FILLED_PRIOR, _ZERO_PRIOR = 7, 3.5, -10
"""Added to the logits of three hypotheses: the last under `compute_motion_mask` only."""
_SPEED_RANGE, _RELATIVE_ERROR_RANGE = (0.5, 1), (0.35, 0.55)
"""The motion mask rises over this speed, in cells, and falls over this error per gradient."""
_GRADIENT_FLOOR = 0.03
"""Added to that gradient, so that noise in a textureless area does not count as error."""
_CHOICE_GAIN, _CONFIDENCE_GAIN = 3, 2
"""Scale the network's corrections to the hypotheses' logits and to the confidence logit."""
_INSIDE_PRIOR, _MISMATCH_PRIOR = 4, 4
"""The confidence logit gains the first inside the frame, and loses the second per inconsistency."""


class Backbone(nn.Module):
    """The layers of a PWC-Net level that first selects among hypotheses. SelFlow uses them too."""

    def __init__(
        self,
        *,
        inputs: int,
        features: int,
        width: int,
        cues: int,
        choices: int,
        costs: int,
        outputs: int,
    ) -> None:
        super().__init__()
        self.project = nn.Conv2d(inputs, features, 1)
        self.fusion = UNet(cues + features, (width, 3 * width // 2, 2 * width))
        self.choose = Head(width, choices)
        self.decoder = Dense(costs + width, width)
        self.correct = Head(width, outputs)

    def project_features(self, level: Tensor) -> Tensor:
        """Return unit-norm features for cost volumes, from a level of the encoder."""
        return normalize(self.project(level))


class FFNet(Backbone):
    """One PWC-Net level, on the encoder's second. The hypotheses replace the coarser levels."""

    def __init__(self, *, inputs: int, features: int, width: int) -> None:
        super().__init__(
            inputs=inputs,
            features=features,
            width=width,
            cues=len(HYPOTHESES) * _CUE_COUNT,
            choices=len(HYPOTHESES),
            costs=COST_COUNT + _CUE_COUNT - 1,
            outputs=4,
        )

    def forward(self, colour: Tensor, features: Tensor, hypotheses: Tensor) -> Tensor:
        """Return [2B, 3, h, w] on the motion grid, first frames then second: flow and confidence.

        Confidence is the probability that a pixel is visible in the other frame, with correct flow.
        """
        best, camera = hypotheses[:, 0], hypotheses[:, _CAMERA]
        cues = []
        for name, hypothesis in zip(HYPOTHESES, hypotheses.unbind(1), strict=True):
            similarity = (features * warp(swap_directions(features), hypothesis)).sum(
                1, keepdim=True
            )
            # The best hypothesis often misses a small subject, so the subject's is checked against
            # its own reverse.
            reverse = swap_directions(hypothesis if name == "from subject" else best)
            cues += [_compute_flow_cues(colour, hypothesis, reverse, camera), similarity]
        hidden = self.fusion(join(*cues, features))

        # Untrained, it keeps the best hypothesis wherever that stays in the frame.
        prior = torch.zeros_like(hypotheses[:, :, 0])
        prior[:, :1] = _BEST_PRIOR * get_inside_mask(best)
        prior[:, HYPOTHESES.index("filled")] = _FILLED_PRIOR
        prior[:, _ZERO] = (
            _ZERO_PRIOR * compute_motion_mask(colour, hypotheses[:, _BACKGROUND])[:, 0]
        )
        choice = prior + _CHOICE_GAIN * self.choose(hidden)
        fused = (hypotheses * choice.softmax(1)[:, :, None]).sum(1)

        costs = correlate(features, warp(swap_directions(features), fused), COST_RADIUS)
        flow_cues = _compute_flow_cues(colour, fused, swap_directions(fused), camera)
        output = self.correct(self.decoder(join(costs, hidden, flow_cues)))
        error, mismatch, inside, _ = flow_cues.split(1, dim=1)
        confidence_logit = (
            _INSIDE_PRIOR * inside
            - _MISMATCH_PRIOR * mismatch
            - gaussian_blur(error, 1.0)
            + _CONFIDENCE_GAIN * output[:, 3:]
        )
        flow = fused + output[:, :2] * (output[:, 2:3] - 1).sigmoid()
        return torch.cat([flow, confidence_logit.sigmoid()], dim=1)


def _compute_warping_error(colour: Tensor, flow: Tensor) -> Tensor:
    """Return each cell's absolute colour error under `flow`. `colour` has twice the grid's size."""
    warped = warp(swap_directions(colour), resize(2 * flow, colour.shape[2:]))
    return downsample((colour - warped).abs().sum(1, keepdim=True))


def compute_motion_mask(colour: Tensor, flow: Tensor) -> Tensor:
    """Return a mask: 1 where `flow` is non-zero and its warping error is low in a 5x5 window.

    No overlay can be there. A periodic pattern that moves by one period passes every other test for
    an overlay.
    """
    error, static = _compute_warping_error(colour, flow), 1 - ramp(get_norm(flow), *_SPEED_RANGE)
    parts = torch.cat([error, downsample(get_gradient_magnitude(colour)), static], dim=1)
    error, edges, static = dilate(parts, 5).split(1, dim=1)
    return gaussian_blur(
        (1 - static) * (1 - ramp(error / (edges + _GRADIENT_FLOOR), *_RELATIVE_ERROR_RANGE)), 1.0
    )


def _compute_flow_cues(colour: Tensor, flow: Tensor, reverse: Tensor, camera: Tensor) -> Tensor:
    """Return warping error, consistency error, the inside mask and the distance from `camera`."""
    error = _compute_warping_error(colour, flow)
    sizes = compress_root(torch.cat([40 * error, 2 * get_consistency_error(flow, reverse)], dim=1))
    return torch.cat([sizes, get_inside_mask(flow), compress_root(get_norm(flow - camera))], dim=1)
