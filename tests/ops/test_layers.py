"""Motion layers: their projection, and compositing from oversampled sources."""

import math

import cv2
import pytest
import torch

from pinet_model import ops
from pinet_model.architectures.pinet.compositing import merge_layers
from pinet_model.architectures.pinet.m2fnet import Trajectories
from pinet_model.architectures.pinet.projection import CORRECTION_CHANNELS, get_velocity, project
from pinet_model.ops.backends import OPENCV, TORCH
from pinet_model.ops.compositing import Blurs, Layer, apply_blurs, composite_planes

TIME = torch.full((1, 1, 1, 1), 0.5)


def make_layer(shift, opacity=None):
    flows = torch.tensor([-shift, 0, shift, 0]).view(1, 4, 1, 1).expand(-1, -1, 8, 64)
    weight = torch.ones(1, 1, 8, 64)
    return Layer(flows, weight / 2, None if opacity is None else opacity * weight)


def composite_layers(sources, layers, backend, is_oversampled=True):
    oversampled = ops.oversample(sources).chunk(2) if is_oversampled else None
    static = torch.zeros_like(sources[:1, :1])
    return composite_planes(
        *sources.chunk(2), TIME, layers, Blurs(static), static, backend, oversampled=oversampled
    )


@pytest.mark.parametrize("size", [(9, 17), (2, 1), (1, 1)])
@pytest.mark.parametrize("backend", [OPENCV, TORCH], ids=["opencv", "torch"])
def test_oversampling_keeps_the_pixels_and_a_plain_colour(backend, size):
    image = torch.rand(2, 3, *size)
    assert backend.oversample(image)[..., ::2, ::2].equal(image)
    assert backend.oversample(image).allclose(ops.oversample(image), atol=1e-6)
    assert (backend.oversample(torch.full_like(image, 0.3)) == 0.3).all()


@pytest.mark.parametrize("backend", [OPENCV, TORCH], ids=["opencv", "torch"])
def test_oversampling_keeps_fine_detail_at_half_a_pixel(backend):
    def render_wave(shift):
        return torch.sin(2.1 * (torch.arange(64) - shift)).expand(1, 1, 8, 64)

    sources, layers = torch.cat([render_wave(0), render_wave(1)]), [make_layer(0.5)]
    direct, oversampled = (
        (composite_layers(sources, layers, backend, x) - render_wave(0.5))[..., 6:-6].abs().max()
        for x in (False, True)
    )
    assert oversampled < 0.06 < 0.15 < direct


@pytest.mark.skipif(cv2.__version__ < "5", reason="OpenCV 4 rounds positions to 1/32 pixel")
@pytest.mark.parametrize("backend", [OPENCV, TORCH], ids=["opencv", "torch"])
def test_layers_mix_colours_and_not_flows(backend):
    sources = torch.rand(2, 3, 16, 128)
    back, front = (composite_layers(sources, [make_layer(x)], TORCH) for x in (0.3, 4.6))
    output = composite_layers(sources, [make_layer(0.3), make_layer(4.6, 0.25)], backend)
    torch.testing.assert_close(output, torch.lerp(back, front, 0.25), atol=1e-3, rtol=0)


def test_merged_layers_give_the_same_image_from_fewer_pixels():
    torch.manual_seed(0)
    sources = ops.gaussian_blur(torch.rand(2, 3, 16, 128), 1.5)
    sources[1] += 0.5  # a seam in the blend weight would show
    back, front = make_layer(0.3), make_layer(0.4, 0.75)
    flows = front.flows.clone()
    flows[..., 2:5, 20:30] *= 9
    front = front._replace(flows=flows, blend=front.blend + 0.4)
    merged = merge_layers(back, front, 0.25)
    assert (merged[1].opacity > 0).sum() == 5 * 12
    expected = composite_layers(sources, [back, front], TORCH)
    torch.testing.assert_close(
        composite_layers(sources, merged, OPENCV), expected, atol=0.012, rtol=0
    )
    assert (composite_layers(sources, [back], TORCH) - expected).abs().max() > 0.03


def test_a_small_object_and_its_background_each_get_a_layer():
    flow = torch.zeros(2, 2, 16, 40)
    flow[0, 0, 8, 5], flow[1, 0, 8, 35] = 30, -30
    importance = ops.get_norm(flow).log1p() * torch.tensor([0.0, -4, 4]).view(1, 3, 1, 1)
    ones = torch.ones(2, 1, 16, 40)
    trajectories = Trajectories(flow, 0 * flow, 0 * flow, ones, importance, log_error=0 * ones)
    correction = torch.zeros(1, CORRECTION_CHANNELS, 16, 40)
    back, front = get_velocity(project(trajectories, TIME).get_layer_flows(correction, TIME))[
        0, :, 0
    ]
    assert back.abs().max() < 0.1
    assert front[7:10, 19:22].min() > 29.5
    assert front[:5].abs().max() < 0.1


@pytest.mark.parametrize(("max_sigma", "expected_width"), [(1.0, 5), (math.inf, 9)])
def test_the_narrow_blur_grows_with_the_planes_up_to_its_limit(max_sigma, expected_width):
    impulse = torch.zeros(1, 1, 32, 32)
    impulse[..., 16, 16] = 1
    blurred = apply_blurs(impulse, Blurs(torch.ones(1, 1, 8, 8), None, max_sigma))
    assert blurred[0, 0, 16].count_nonzero() == expected_width
