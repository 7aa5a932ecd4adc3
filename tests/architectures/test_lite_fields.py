"""The refiner's fields: overlays, dithering and flow disagreement."""

import cv2
import numpy as np
import pytest
import torch
from lite_inputs import make_fields
from stills import SIZE, render_disc, render_view

from pinet_model import Frame, Interpolator, Timing
from pinet_model.architectures.analysis import AnalysisImage
from pinet_model.architectures.lite.estimate import Estimate, Sources
from pinet_model.architectures.lite.m2fnet import TRAJECTORY_CUE_COUNT
from pinet_model.ops import get_gradient_magnitude

GRID = SIZE[1] // 4, SIZE[0] // 4
TIME = torch.full((1, 1, 1, 1), 0.5)


def test_a_scrolling_title_stays_single_through_a_flash(model):
    def render_text(time):
        mask = np.zeros(SIZE[::-1], np.uint8)
        cv2.putText(mask, "LOGO TV", (round(80 + 8 * time), 130), 0, 1.2, 255, 3, cv2.LINE_AA)
        return mask[..., None] / np.float32(255)

    def render_scene(time):
        return np.maximum(render_view() * (0.9 if time == 2 else 0.5), render_text(time))

    frames = [Frame.from_array(render_scene(time)) for time in range(4)]
    output = Interpolator(Timing.by_factor(4, 2), model).frame(3, frames.__getitem__)
    assert output.frame.to_array()[render_text(1.5)[..., 0] == 1].mean() > 0.93


def test_a_logo_with_only_chroma_edges_is_an_overlay():
    logo = render_disc(200, 128, 20)
    images = [(0.3 + render_view(x, name="gravel")[..., None] / 50) * (1 - logo) for x in (0, 12)]
    images = np.stack(images) + logo * np.float32([0.9, 0.15, 0.15])
    image = AnalysisImage.from_rgb(torch.from_numpy(images).permute(0, 3, 1, 2))
    overlay_mask = Sources.from_pair(image, None, torch.zeros(2, 2, *GRID)).overlay_mask[0, 0]
    assert overlay_mask[64, 110] == 1 and overlay_mask[:, :60].max() == 0


def test_a_solid_static_area_needs_no_detail():
    flows, logits = torch.zeros(2, 1, 4, 64, 64)
    logits[:, 1] = 20
    assert make_fields(flows, logits, confidence=0).weights[0, 1].min() == 1


def make_dithered(channel):
    logits = torch.zeros(1, 4, 64, 64)
    logits[:, channel] = 20 * (-1) ** (torch.arange(64) // (1 + channel))
    return torch.zeros_like(logits), logits


def test_a_dithered_blend_is_smoothed():
    blend = make_fields(*make_dithered(0), confidence=0).weights[0, 0, 8:-8, 8:-8]
    assert blend.sub(0.5).abs().max() < 0.05


@pytest.mark.parametrize(("overlay_mask", "expected"), [(0, 0), (1, 1)])
def test_isolated_static_weights_count_only_under_the_overlay_mask(overlay_mask, expected):
    static = make_fields(*make_dithered(1), confidence=0, overlay=overlay_mask).weights[
        0, 1, 12:-12, 12:-12
    ]
    assert static.max() == pytest.approx(expected, abs=0.02)


@torch.no_grad()
def test_a_large_flow_disagreement_does_not_scatter_the_refined_flow(model):
    image = AnalysisImage.from_rgb(
        torch.from_numpy(render_view()).permute(2, 0, 1).repeat(2, 1, 1, 1)
    )
    zero_flow = torch.zeros(2, 2, *GRID)
    sources = Sources.from_pair(image, None, zero_flow)
    zeros, cues = torch.zeros(1, 4, *GRID), torch.zeros(1, 2 + 2 * TRAJECTORY_CUE_COUNT, *GRID)
    estimate = Estimate(TIME, zeros, zeros, zeros + 99, cues)
    assert get_gradient_magnitude(model.refiner(estimate, sources, zero_flow[:1]).flows).mean() < 1
