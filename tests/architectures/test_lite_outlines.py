"""Outlines stay intact: colliding trajectories and the rematcher."""

import cv2
import numpy as np
import pytest
import torch
from lite_inputs import make_fields, stack_colours
from stills import SIZE, compute_psnr, render_disc, render_view

from pinet_model import Frame, Interpolator, Timing
from pinet_model.architectures.lite.estimate import Estimate, Sources, project
from pinet_model.architectures.lite.m2fnet import TRAJECTORY_CUE_COUNT, Trajectories
from pinet_model.architectures.lite.rematch import Rematcher
from pinet_model.ops import downsample

SKY = np.broadcast_to(np.float32([0.8, 0.7, 0.3]), (*SIZE[::-1], 3))
GRID = SIZE[1] // 4, SIZE[0] // 4


def make_trajectories(weight_ratio):
    """A disc moves 10 cells over a static background, with `weight_ratio` times its weight."""
    mask = torch.from_numpy(np.stack([render_disc(x, 32, 10, GRID[::-1]) for x in (50, 60)])) > 0.5
    mask = mask.permute(0, 3, 1, 2).float()
    flow = mask * torch.tensor([[10.0, 0], [-10, 0]])[..., None, None]
    cues = torch.cat([torch.ones_like(mask), 2 * mask, 0 * mask, 0 * mask], dim=1)
    return Trajectories(
        flow, 0 * flow, 0 * flow, 1 + (weight_ratio - 1) * mask, cues, downsample(mask)
    )


def test_colliding_trajectories_select_the_higher_weight():
    flows = project(make_trajectories(4), torch.full((1, 1, 1, 1), 0.5)).flows[0]
    assert (flows[2] - flows[0])[32, 47:64].min() > 9.5  # their weighted mean is 8.9 at the rim


def test_a_fast_background_does_not_leak_into_a_subject():
    trajectories = make_trajectories(4)
    panned = torch.tensor([[-60.0, 0], [60, 0]])[..., None, None] * (
        1 - trajectories.cues[:, 1:2] / 2
    )
    flows = project(
        trajectories._replace(flow=trajectories.flow + panned), torch.full((1, 1, 1, 1), 0.5)
    ).flows
    assert (flows[0, 2] - flows[0, 0])[32, 47:64].min() > 9.5


def test_rematcher_finds_the_residual_flow_at_low_confidence():
    colour = downsample(stack_colours(render_view(-6), render_view(6)))
    fields = torch.zeros(1, 4, *GRID)
    cues = torch.zeros(1, 2 + 2 * TRAJECTORY_CUE_COUNT, *GRID)
    estimate = Estimate(torch.full((1, 1, 1, 1), 0.5), fields, fields, fields, cues)
    velocity = Rematcher()(estimate, Sources(None, colour, *[None] * 5)).detach()
    assert velocity[0].flatten(1).median(1).values.tolist() == pytest.approx([3, 0], abs=0.5)


@pytest.mark.parametrize(("row", "speed"), [(132, 12), (102, 20)])
def test_a_thin_caption_stays_readable_over_a_moving_object(model, row, speed):
    text = np.zeros(SIZE[::-1], np.uint8)
    cv2.putText(text, "Caption 12:45", (154, row), 0, 0.55, 255, 1, cv2.LINE_AA)

    def render_scene(time):
        mask = render_disc(214 + speed * (time - 1.5), 117, 36)
        background = SKY * (1 - mask) + mask * render_view(speed * time) / 4
        return background + (1 - background) * (text[..., None] / np.float32(255))

    frames = [Frame.from_array(render_scene(time)) for time in range(4)]
    output = Interpolator(Timing.by_factor(4, 2), model).frame(3, frames.__getitem__)
    assert output.frame.to_array()[text > 250].mean() > 0.97


@pytest.mark.parametrize(("pitch", "across"), [(16, 4), (24, 0)])
def test_stripes_that_move_by_one_period_are_not_an_overlay(model, pitch, across):
    world = render_view(size=(520, 320))
    stripes = np.arange(4 * pitch) % pitch < pitch / 2
    world[90 : 90 + len(stripes), 120:320] = np.where(stripes, 0.15, 0.75)[:, None, None]
    world = cv2.GaussianBlur(world, (0, 0), 0.7)
    first, middle, last = (
        world[n * pitch // 2 :, n * across // 2 :][:256, :448].copy() for n in range(3)
    )
    frames = [Frame.from_array(first), Frame.from_array(last)]
    output = Interpolator(Timing.by_factor(2, 2), model).frame(1, frames.__getitem__)
    assert compute_psnr(output.frame.to_array()[70:180, 100:340], middle[70:180, 100:340]) > 35


def test_a_limb_is_not_blurred_much_more_than_its_surroundings():
    flows, logits = torch.zeros(2, 1, 4, 192, 192)
    logits[:, 3] = -9
    logits[:, 3, 76:116, 92:100] = 20
    wide = make_fields(flows, logits, 1).weights[0, 3]
    assert wide[96, 96] - wide[96, 104] < 0.3
    assert wide.sum() > 40 * 8


@pytest.mark.parametrize(("confidence", "softened"), [(0, True), (1, False)])
def test_a_small_discontinuity_is_blurred_only_at_low_confidence(confidence, softened):
    flows, zeros = torch.zeros(2, 1, 4, 32, 32)
    flows[:, 1::2, :, 16:] = 8
    wide = make_fields(flows, zeros, confidence).weights[0, 3, 8]
    assert wide[:8].max() == 0
    assert (wide[15] > 0.5) == softened


def test_a_large_discontinuity_is_blurred_at_high_confidence():
    flows, zeros = torch.zeros(2, 1, 4, 96, 32)
    flows[:, 1::2, :, 16:] = 30
    assert make_fields(flows, zeros, 1).weights[0, 3, 8, 15] > 0.5
