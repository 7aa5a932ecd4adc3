"""M2FNet (Eq. 2 to 4): the trajectory of every pixel across the pair, from each end.

The anchor is the frame that a trajectory starts from, and the reference is the pair's other frame.
The paper predicts one transform per whole step. We predict the coefficients of a cubic in t, so
that the decoders run once per pair and serve any factor. Both ends go through the same weights:
the second half of each batch is the first half with time reversed.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...ops import (
    compress_root,
    downsample,
    evaluate_affine,
    fill_holes,
    fit_affine,
    get_grid,
    get_norm,
    splat,
    swap_directions,
    warp,
)
from ..blocks import Conv, Dense, Head, join, upsample_to
from ..global_decoder import GlobalDecoder
from ..window import CENTRE, WindowMotion, get_displacement


class Trajectories(NamedTuple):
    """Cubic trajectories on each anchor's motion grid: [2B, ...], first frames then second."""

    flow: Tensor
    """To the reference frame."""
    near: Tensor
    """Acceleration at the anchor."""
    far: Tensor
    """Acceleration at the reference."""
    weight: Tensor
    """The splatting weight, which decides occlusion where trajectories collide."""
    cues: Tensor
    """Confidence, local speed, local acceleration, and the camera trajectory's uncertainty."""
    forecast: Tensor
    """Features that travel along the trajectories, at half the grid's size."""

    def get_displacement(self, time: Tensor) -> Tensor:
        """Return each pixel's displacement at `time` after its anchor."""
        return get_displacement(self.flow, self.near, self.far, time)


TRAJECTORY_CUE_COUNT = 4
_FOREGROUND_GAIN = 5
"""Scales the splatting weight of motion that differs from the camera's, to at most 5 times."""
_MAX_FOREGROUND_EXCESS = 0.8
"""The limit of the term that `_FOREGROUND_GAIN` multiplies."""
_MIN_FIT_WEIGHT, _MIN_SPLAT_WEIGHT = 0.01, 0.02
"""The weights that a cell without confidence keeps, in the camera's fits and in splatting."""
_DEPTH_GAIN = 3
"""The learned depth changes the logarithm of the splatting weight by at most this."""
_HOLE_CONFIDENCE, _FILL_LEVEL_COUNT = 0.5, 3
"""Less confident accelerations are filled from their neighbours, over this many pyramid levels."""


class LocalDecoder(nn.Module):
    """Three dense layers per level, from 1/16 to 1/4 of the image."""

    def __init__(self, *, inputs: int, outputs: int, features: int, width: int) -> None:
        super().__init__()
        self.to_fine = Conv(inputs, width, size=1)
        self.to_middle = Conv(width, 3 * width // 2, stride=2)
        self.to_coarse = Conv(3 * width // 2, 2 * width, stride=2)
        self.coarse = Dense(2 * width, 2 * width)
        self.middle = Dense(3 * width // 2 + 2 * width, width)
        self.fine = Dense(2 * width, width)
        self.forecast = Head(width, features, size=1)
        self.correct = Head(width, outputs, size=1)

    def forward(self, cues: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.to_fine(cues)
        middle = self.to_middle(fine)
        hidden = self.coarse(self.to_coarse(middle))
        hidden = self.middle(torch.cat([middle, upsample_to(hidden, middle)], dim=1))
        output = self.fine(torch.cat([fine, upsample_to(hidden, fine)], dim=1))
        return self.correct(output), self.forecast(hidden)


class M2FNet(nn.Module):
    """The camera's trajectory from the global decoder, plus objects' from the local decoder."""

    def __init__(self, *, features: int, width: int) -> None:
        super().__init__()
        self.global_decoder = GlobalDecoder(width=6 * width)
        self.local_decoder = LocalDecoder(
            inputs=2 * features + 29, outputs=17, features=features, width=width
        )

    def forward(self, window: WindowMotion, colour: Tensor, features: Tensor) -> Trajectories:
        window = window.add_time_reversal()
        flow, confidence = window.forward[:, CENTRE].split([2, 1], dim=1)
        acceleration, acceleration_confidence, valid = window.get_accelerations()
        grid = get_grid(flow)

        camera_affine = fit_affine(flow, confidence + _MIN_FIT_WEIGHT)
        fits = fit_affine(
            acceleration.flatten(0, 1), acceleration_confidence.flatten(0, 1) + _MIN_FIT_WEIGHT
        ).unflatten(0, (-1, 4))
        camera_flow = evaluate_affine(camera_affine, grid)
        pair_count = len(flow) // 2
        camera = self.global_decoder.estimate_camera(
            camera_affine[:pair_count], fits[:pair_count], valid[:pair_count], grid.shape[2:]
        )
        # The second frame evaluates the affines at its pixels' positions in the first.
        origin = grid + torch.cat([0 * camera_flow[:pair_count], camera_flow[pair_count:]])
        ends = torch.cat([camera.near, camera.far])
        camera_near, camera_far = (
            evaluate_affine(ends, origin),
            evaluate_affine(swap_directions(ends), origin),
        )

        # The acceleration relative to the camera's: the anchor's, and the warped reference's.
        anchor_residual, anchor_confidence = (
            acceleration[:, 1] - evaluate_affine(fits[:, 1], grid),
            acceleration_confidence[:, 1],
        )
        reference_residual, reference_confidence = warp(
            swap_directions(torch.cat([anchor_residual, anchor_confidence], dim=1)), flow
        ).split([2, 1], dim=1)
        reference_confidence = reference_confidence * confidence
        near, far = (
            fill_holes(t * a, t, _HOLE_CONFIDENCE, levels=_FILL_LEVEL_COUNT)
            for a, t in (
                (anchor_residual, anchor_confidence),
                (reference_residual, reference_confidence),
            )
        )
        near_valid, far_valid = valid[:, 1:3, None, None].split(1, dim=1)
        near, far = torch.lerp(far, near, near_valid), torch.lerp(near, far, far_valid)

        local = flow - camera_flow
        past_confidence = window.backward[:, CENTRE - 1, 2:]
        coverage = swap_directions(splat(confidence, flow)).clamp(max=2)
        camera_uncertainty = (
            compress_root(64 * camera.log_error.exp())
            .repeat(2)
            .view(-1, 1, 1, 1)
            .expand_as(confidence)
        )
        fine_residuals = anchor_residual - near, reference_residual - far
        vectors = [local, near, far, *fine_residuals, camera_flow / 8]
        magnitudes = torch.cat([get_norm(v) for v in (local, near + far, near - far)], dim=1)
        appearance = downsample(colour)
        output, forecast = self.local_decoder(
            join(
                compress_root(2 * torch.cat(vectors, dim=1)),
                compress_root(2 * magnitudes),
                confidence, past_confidence, anchor_confidence, reference_confidence,
                coverage, camera_uncertainty, near_valid, far_valid,
                3 * appearance - 0.5,
                6 * (appearance - warp(swap_directions(appearance), flow)).abs(),
                2 * features,
                2 * warp(swap_directions(features), flow),
            )
        )  # fmt: skip
        offsets, gains, depth = output.split([6, 10, 1], dim=1)
        gain = gains.split(1, dim=1)
        local_near = (
            near
            + gain[0] * near
            + gain[1] * far
            + gain[2] * fine_residuals[0]
            + gain[3] * local / 4
        )
        local_far = (
            far + gain[4] * far + gain[5] * near + gain[6] * fine_residuals[1] + gain[7] * local / 4
        )
        # An occluded pixel's flow is unreliable: the previous pair or the camera corrects it.
        corrected_flow = flow + (1 - confidence) * (
            gain[8] * anchor_residual + gain[9] * local + offsets[:, 4:]
        )
        local_magnitudes = torch.cat(
            [get_norm(local), get_norm(local_near) + get_norm(local_far)], dim=1
        )
        local_magnitudes = compress_root(2 * local_magnitudes)
        # What moves relative to the camera is usually foreground, even at low confidence.
        foreground_gain = 1 + _FOREGROUND_GAIN * (local_magnitudes[:, :1] - 1).clamp(
            0, _MAX_FOREGROUND_EXCESS
        )
        return Trajectories(
            flow=corrected_flow,
            near=camera_near + local_near + offsets[:, :2],
            far=camera_far + local_far + offsets[:, 2:4],
            weight=(confidence + _MIN_SPLAT_WEIGHT)
            * foreground_gain
            * (_DEPTH_GAIN * depth.tanh()).exp(),
            cues=torch.cat([confidence, local_magnitudes, camera_uncertainty], dim=1),
            forecast=downsample(features) + forecast,
        )
