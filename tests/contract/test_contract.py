"""What every architecture gives on every device."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch
from frames import FORMATS, SIZE, get_samples, render_image, to_yuv420
from stills import SMALL, compute_psnr, measure_shift, render_disc, render_pan, render_view

from pinet_model import Clock, Frame, Interpolator, Route, Timing, interpolate


def test_factor_24_routes_8_7_8_and_moves_evenly(make_interpolator):
    frames = [Frame.from_array(image) for image in render_pan([0, 12], size=SIZE)]
    interpolator = make_interpolator(Timing.by_factor(2, 24, "trim"))
    outputs = list(interpolator.stream(frames.__getitem__))
    routes = 8 * ["pnet_forward"] + 7 * ["pnet_inet"] + 8 * ["pnet_backward"]
    assert [output.route for output in outputs] == ["source", *routes, "source"]
    assert outputs[0].frame is frames[0]
    shifts = [
        measure_shift(output.frame.to_array(), render_view(size=SIZE))[0] for output in outputs
    ]
    assert shifts == pytest.approx(np.arange(25) / 2, abs=0.35)


@pytest.mark.parametrize("format", FORMATS)
def test_a_format_is_kept_and_moves_correctly(make_interpolator, format):
    *frames, expected = map(FORMATS[format], render_pan([0, 4, 8, 12, 10], size=SIZE))
    outputs = make_interpolator(Timing.by_factor(4, 2)).stream(frames.__getitem__)
    frame = list(outputs)[5].frame
    assert frame.layout() == expected.layout()
    assert compute_psnr(get_samples(frame), get_samples(expected)) > 33


def test_shuffled_threaded_and_split_runs_equal_a_sequential_one(make_interpolator):
    frames = [to_yuv420(image) for image in render_pan([0, 5, 12, 16], size=SIZE)]
    timing, source = Timing.by_factor(4, Fraction(19, 2), "trim"), frames.__getitem__
    expected = [get_samples(output.frame) for output in make_interpolator(timing).stream(source)]
    assert len({samples.tobytes() for samples in expected}) == timing.length

    shuffled = make_interpolator(timing)
    order = random.Random(0).sample(range(timing.length), timing.length)
    with ThreadPoolExecutor(8) as pool:
        outputs = dict(
            zip(order, pool.map(lambda n: shuffled.frame(n, source), order), strict=True)
        )
    parts = [make_interpolator(timing).stream(source, *span) for span in ((0, 13), (13, None))]
    for number, output in enumerate(output for part in parts for output in part):
        assert np.array_equal(get_samples(output.frame), expected[number])
        assert np.array_equal(get_samples(outputs[number].frame), expected[number])


@pytest.mark.parametrize("edge", [Fraction(1, 3), Fraction(2, 3)])
def test_the_image_is_continuous_where_the_route_changes(make_interpolator, edge):
    ball = [render_disc(40 + 14 * n, 40, 20, SMALL) for n in range(2)]
    images = [render_view(-9 * n, size=SMALL) * (1 - ball[n]) + 0.9 * ball[n] for n in range(2)]
    frames, outputs = [Frame.from_array(image) for image in images], []
    for time in (edge - Fraction(1, 10**5), edge + Fraction(1, 10**5)):
        interpolator = make_interpolator(Timing.at(2, [time]), gap=24, fp16=False)
        outputs.append(interpolator.frame(0, frames.__getitem__))
    assert [output.route for output in outputs].count(Route.PNET_INET) == 1
    assert compute_psnr(*(output.frame.to_array() for output in outputs)) > 60


def test_frames_between_key_time_steps_match_directly_rendered_ones(make_interpolator):
    ball = [render_disc(40 + 20 * n, 40, 20, SMALL) for n in range(2)]
    images = [render_view(-9 * n, size=SMALL) * (1 - ball[n]) + 0.9 * ball[n] for n in range(2)]
    keyed = make_interpolator(Timing.by_factor(2, 24))
    for number in (1, 10, 12, 23):
        direct = make_interpolator(Timing.at(2, [Fraction(number, 24)]), gap=24)
        assert (
            compute_psnr(render_image(keyed, images, number), render_image(direct, images, 0)) > 38
        )


@pytest.mark.parametrize("size", [(64, 96), (17, 9), (1, 1)])
def test_portrait_and_tiny_frames_keep_their_size(make_interpolator, size):
    images = [render_view(0, 2 * n, size) for n in range(4)]
    image = render_image(make_interpolator(Timing.by_factor(4, 2)), images, 3)
    assert image.shape == images[0].shape
    assert compute_psnr(image, render_view(0, 3, size)) > (35 if size[0] > 17 else 20)


def test_real_frame_durations_set_the_positions(make_interpolator):
    images = render_pan([0, 4, 18, 20], size=SMALL)
    interpolator = make_interpolator(Timing.by_rate(Clock.from_timestamps([0, 0.2, 0.9, 1]), 10))
    shifts = [measure_shift(render_image(interpolator, images, n), images[0])[0] for n in (1, 4, 7)]
    assert shifts == pytest.approx([2, 8, 14], abs=0.4)


def test_the_letterbox_stays_exact_and_a_matte_follows_its_plane(make_interpolator):
    images = [render_view(3 * n, 4 * n, SMALL) for n in (0, 1, 2, 3, 2.5)]
    for image in images:
        image[:11] = image[-11:] = 0
    frames = [replace(Frame.from_array(image), extras=(image[..., 0],)) for image in images[:4]]
    frame = list(make_interpolator(Timing.by_factor(4, 2)).stream(frames.__getitem__))[5].frame
    image = frame.to_array()
    assert not image[:11].any() and not image[-11:].any()
    assert compute_psnr(image, images[4]) > 32
    np.testing.assert_allclose(frame.extras[0], frame.colour[0], atol=1e-6)


def test_highlights_are_not_clamped_and_a_nan_does_not_spread(make_interpolator):
    images = [0.18 + 50 * render_disc(40 + 10 * n, 48, 14, SMALL).repeat(3, 2) for n in range(4)]
    images[2][5, 150, 0] = np.nan
    image = render_image(make_interpolator(Timing.by_factor(4, 2)), images, 3)
    assert np.isfinite(image).all()
    assert image[48, 55, 1] == pytest.approx(50.18, rel=0.01)
    assert image[..., 1][render_disc(55, 48, 20, SMALL)[..., 0] == 0] == pytest.approx(
        0.18, abs=0.02
    )


def test_colour_under_zero_alpha_stays_hidden(make_interpolator):
    alphas = [(render_disc(40 + 12 * n, 48, 20, SMALL) > 0.5).astype(np.float32) for n in range(4)]
    images = [np.dstack([alpha, 1 - alpha, 0 * alpha, alpha]) for alpha in alphas]
    image = render_image(make_interpolator(Timing.by_factor(4, 2)), images, 3)
    assert np.abs(image[..., 3:] - render_disc(58, 48, 20, SMALL)).sum() < 0.1 * alphas[0].sum()
    assert (image[..., 1] * image[..., 3]).max() < 0.01


def test_a_cut_holds_and_a_duplicate_is_replaced(make_interpolator):
    images = render_pan([0, 4, 4, 12], size=SMALL) + render_pan(
        [0, 3], size=SMALL, name="astronaut"
    )
    frames = [Frame.from_array(image) for image in images]
    interpolator = make_interpolator(Timing.by_factor(6, 2), dedup=True)
    outputs = list(interpolator.stream(frames.__getitem__))
    assert measure_shift(outputs[4].frame.to_array(), images[0])[0] == pytest.approx(8, abs=0.5)
    assert outputs[7].frame is frames[3] and outputs[7].cut_after


def test_a_pause_is_exact(make_interpolator):
    frame = to_yuv420(render_view(size=SIZE), 10)
    output = make_interpolator(Timing.by_factor(2, 3)).frame(1, lambda _: frame)
    assert np.array_equal(get_samples(output.frame), get_samples(frame))


def test_the_shutter_averages_along_the_motion(make_interpolator):
    images = render_pan([0, 12, 24, 36], size=SMALL)
    image = render_image(make_interpolator(Timing.by_factor(4, 2), shutter=360), images, 3)
    expected = np.mean(render_pan(np.linspace(15.5, 20.5, 6), size=SMALL), axis=0)
    assert compute_psnr(image, expected) > compute_psnr(render_view(18, size=SMALL), expected) + 5


def test_middle_works_between_the_propagated_frames(make_interpolator):
    images, calls = render_pan([0, 12], size=SMALL), []

    def record_call(first, second, time):
        calls.append([time, *(measure_shift(x.to_array(), images[0])[0] for x in (first, second))])
        return first

    render_image(make_interpolator(Timing.by_factor(2, 24)), images, 10, middle=record_call)
    assert calls == [pytest.approx([0.25, 4, 8], abs=0.35)]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32])
def test_tensors_stay_on_their_device(network, device, dtype):
    own_device = "cpu" if device == "cpu" else torch.accelerator.current_accelerator()
    images = torch.from_numpy(np.stack(render_pan([0, 6, 3], size=SIZE)))
    peak = 255 if dtype == torch.uint8 else 1
    frames = (images[:2] * peak).to(own_device, dtype)
    outputs = list(interpolate(frames, 2, "trim", model=network, device=device))
    assert {(x.device, x.dtype, x.shape) for x in outputs} == {
        (frames.device, dtype, frames[0].shape)
    }
    assert outputs[2].equal(frames[1])
    assert compute_psnr(outputs[1].float().cpu().numpy() / peak, images[2].numpy()) > 32


@pytest.mark.skipif(not torch.accelerator.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("fp16", [False, True])
def test_the_gpu_agrees_with_the_cpu(network, fp16):
    images, timing = render_pan([0, 9, 21, 30], size=SMALL), Timing.by_factor(4, 24)
    on_gpu = Interpolator(timing, network, fp16=fp16)
    on_cpu = Interpolator(timing, network, device="cpu")
    for number in (29, 36, 43):
        assert compute_psnr(*(render_image(side, images, number) for side in (on_gpu, on_cpu))) > 45
