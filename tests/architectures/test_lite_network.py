"""Every part of the bundled `lite` network is trained, and on the path to the output."""

import copy

import numpy as np
import pytest
import torch
from stills import SMALL, compute_psnr, render_disc, render_view

from pinet_model import Frame, Interpolator, Timing
from pinet_model.architectures.lite.model import LiteConfig, LiteNetwork

FORWARD, MIDDLE, BACKWARD = 5, 12, 19
PARTS = {
    "encoder.blocks.0": MIDDLE,
    "encoder.blocks.4": MIDDLE,
    "matcher": MIDDLE,
    "ffnet.fusion": MIDDLE,
    "ffnet.decoder": MIDDLE,
    "m2fnet.global_decoder": MIDDLE,
    "m2fnet.local_decoder.fine": MIDDLE,
    "m2fnet.local_decoder.coarse": MIDDLE,
    "m2fnet.local_decoder.forecast": FORWARD,
    "frame_decoder.attention": FORWARD,
    "frame_decoder.query": BACKWARD,
    "frame_decoder.coarse": BACKWARD,
    "frame_decoder.fine": MIDDLE,
    "inet": MIDDLE,
    "rematcher": MIDDLE,
    "refiner": FORWARD,
}


def render_scene(time):
    """A swaying camera, and a ball that crosses the other way."""
    ball = render_disc(130 - 22 * time, 30 + 3 * time**2, 14, SMALL)
    return render_view(9 * time + 2 * time**2, 3 * np.sin(time), SMALL) * (
        1 - ball
    ) + ball * render_view(-22 * time, size=SMALL, name="chelsea")


FRAMES = [Frame.from_array(render_scene(time)) for time in range(4)]


def render(model, step, **options):
    return (
        Interpolator(Timing.by_factor(4, 24), model, **options)
        .frame(24 + step, FRAMES.__getitem__)
        .frame.to_array()
    )


def perturb_weights(model, prefix):
    model, generator = copy.deepcopy(model), torch.Generator().manual_seed(0)
    chosen = [p for name, p in model.named_parameters() if name.startswith(prefix)]
    assert chosen
    for parameter in chosen:
        parameter += (
            2 * parameter.square().mean().sqrt() * torch.randn(parameter.shape, generator=generator)
        )
    return model


@pytest.mark.parametrize(("part", "step"), PARTS.items())
def test_each_part_changes_the_output(model, part, step):
    assert np.abs(render(perturb_weights(model, part), step) - render(model, step)).max() > 1e-4


@pytest.mark.parametrize(
    ("part", "step", "gap"),
    [("inet", FORWARD, 24), ("inet", BACKWARD, 24), ("frame_decoder", MIDDLE, 8)],
)
def test_a_route_uses_only_its_own_networks(model, part, step, gap):
    assert np.array_equal(
        render(perturb_weights(model, part), step, gap=gap), render(model, step, gap=gap)
    )


@pytest.mark.parametrize("step", [FORWARD, MIDDLE, BACKWARD])
def test_the_shipped_weights_beat_the_closed_form_which_beats_a_cross_fade(model, step):
    torch.manual_seed(0)
    target_flow, fraction = render_scene(1 + step / 24), step / 24
    cross_fade = compute_psnr(
        (1 - fraction) * render_scene(1) + fraction * render_scene(2), target_flow
    )
    assert (
        cross_fade + 3
        < compute_psnr(render(LiteNetwork(LiteConfig()), step), target_flow)
        < compute_psnr(render(model, step), target_flow)
    )


def test_a_large_pan_through_a_darkening_lens_shows_no_seam(model):
    lens = (1 - 0.3 * np.linspace(-1, 1, 448, dtype=np.float32) ** 2)[:, None]
    frames = [Frame.from_array((0.5 + render_view(x) / 2) * lens) for x in (-50, 50)]
    output = (
        Interpolator(Timing.by_factor(2, 2), model).frame(1, frames.__getitem__).frame.to_array()
    )
    shade = np.median(output / (0.5 + render_view() / 2), (0, 2))
    assert np.abs(shade[4:] - shade[:-4]).max() < 0.025
