import cv2
import pytest
import torch

from pinet_model import ops
from pinet_model.architectures.lite.compositing import composite, compute_static_gain
from pinet_model.architectures.lite.packed_blend import PackedBlend
from pinet_model.architectures.lite.refiner import Fields
from pinet_model.ops.backends import OPENCV, TORCH
from pinet_model.ops.sampling import sample_bicubic_by_taps


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "nearest"])
def test_a_whole_pixel_warp_is_a_shift_with_the_border_repeated(mode):
    image = torch.rand(1, 2, 9, 12)
    flow = torch.tensor([3.0, -2.0]).view(1, 2, 1, 1).expand(1, 2, 9, 12)
    expected = image[:, :, (torch.arange(9) - 2).clamp(min=0)][
        ..., (torch.arange(12) + 3).clamp(max=11)
    ]
    torch.testing.assert_close(ops.warp(image, flow, mode), expected)


@pytest.mark.parametrize("size", [(1, 1), (2, 7), (12, 20), (13, 9)])
@pytest.mark.parametrize(
    "apply_filter",
    [
        lambda x: ops.resize(x, (31, 17)),
        lambda x: ops.resize(x, (3, 4)),
        lambda x: ops.downsample(x, 4),
        lambda x: ops.box_filter(x, 5),
        lambda x: ops.box_filter(x, counts_padding=False),
        lambda x: ops.dilate(x, 5),
        lambda x: ops.gaussian_blur(x, 1.5),
    ],
)
def test_opencv_filters_equal_those_of_torch(apply_filter, size):
    image = torch.randn(2, 3, *size)
    expected = apply_filter(image.clone().requires_grad_())  # autograd selects torch
    torch.testing.assert_close(apply_filter(image), expected)


def test_a_box_filter_keeps_small_values_beside_a_large_one():
    image = torch.full((1, 1, 9, 30), 1e-8)
    image[..., 2] = 1e12
    torch.testing.assert_close(
        ops.box_filter(image)[..., 1:-1, 4:-1], image[..., 1:-1, 4:-1], atol=0, rtol=1e-5
    )


def test_bilinear_taps_equal_the_bicubic_sampler():
    image, position = torch.rand(2, 3, 9, 12), 20 * torch.rand(2, 2, 30, 30) - 4
    expected = ops.sample(image, position, "bicubic")
    torch.testing.assert_close(sample_bicubic_by_taps(image, position), expected)


def test_splatting_is_the_adjoint_of_warping():
    values, image = torch.rand(2, 1, 3, 16, 20)
    flow = torch.randn(1, 2, 16, 20) * 2
    values = values * (ops.get_inside_mask(flow) == 1)
    torch.testing.assert_close(
        (ops.splat(values, flow) * image).sum(), (values * ops.warp(image, flow)).sum()
    )


def test_an_affine_fit_ignores_a_moving_object():
    grid = ops.get_grid(torch.empty(1, 1, 48, 80))
    camera = torch.tensor([[[5.0, 1.0, -0.5], [-2.0, 0.3, 0.8]]])
    flow = ops.evaluate_affine(camera, grid)
    flow[..., 10:35, 20:50] += 6
    torch.testing.assert_close(
        ops.fit_affine(flow, torch.ones(1, 1, 48, 80)), camera, atol=0.05, rtol=0
    )


@pytest.mark.parametrize("hdr", [False, True])
@pytest.mark.parametrize("size", [(64, 96), (270, 384), (135, 243), (9, 17), (1, 1)])
@pytest.mark.skipif(cv2.__version__ < "5", reason="OpenCV 4 rounds positions to 1/32 pixel")
def test_the_opencv_back_end_equals_the_torch_one(size, hdr):
    first, second = torch.rand(2, 1, 1, *size)
    flows = ops.resize(torch.randn(1, 4, 5, 7) * 6, (32, 48))
    fields = Fields(torch.tensor(0.3).view(1, 1, 1, 1), flows, torch.rand(1, 4, 32, 48) * 0.8)
    output = [
        composite(first, second, compute_static_gain(first, second), fields, backend, hdr=hdr)
        for backend in (OPENCV, TORCH)
    ]
    # Where a position lies within rounding of a pixel's edge, the limit may come from either side.
    assert ((output[0] - output[1]).abs() > 1e-3).float().mean() <= (0.002 if hdr else 0)


@pytest.mark.parametrize("kind", ["uint8", "uint16", "float16"])
@pytest.mark.parametrize("size", [(64, 96), (35, 43), (3, 2), (1, 1)])
@pytest.mark.skipif(cv2.__version__ < "5", reason="OpenCV 4 rounds positions to 1/32 pixel")
def test_packed_blend_equals_a_bilinear_blend_under_a_pan(size, kind):
    planes = torch.randint(256, (2, 3, *size)).float()
    flows = torch.tensor([-3.3, 1.2, 7.6, -2.5]).view(1, 4, 1, 1)
    weights = torch.tensor([0.3, 0, 0, 0]).view(1, 4, 1, 1).expand(-1, -1, *size)
    fields = Fields(torch.tensor(0.3), flows.expand(-1, -1, *size), weights)
    first, second = ops.warp(planes, flows.view(2, 2, 1, 1).expand(-1, -1, *size))
    output = PackedBlend(planes, getattr(torch, kind)).blend(fields)[0]
    torch.testing.assert_close(output, first.lerp(second, 0.3), atol=0.51, rtol=0)
