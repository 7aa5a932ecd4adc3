"""Motion blur renders each key time step of a pair once, and as few exposures as detail allows."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from stills import SMALL, render_pan, render_view

from pinet_model import Frame, Interpolator, Timing
from pinet_model.architectures.lite.architecture import LiteArchitecture
from pinet_model.ops.frames import FrameMean


def test_each_key_time_step_is_rendered_once(model, monkeypatch):
    times, render_fields = [], LiteArchitecture.render_fields

    def record_time(architecture, pair, time, *arguments):
        times.append(float(time))
        return render_fields(architecture, pair, time, *arguments)

    monkeypatch.setattr(LiteArchitecture, "render_fields", record_time)
    frames = [Frame.from_array(image) for image in render_pan([0, 16], size=SMALL)]
    clip = Interpolator(Timing.by_factor(2, 4, "trim"), model, device="cpu", shutter=360)
    for number in (0, 4, 1, 3, 2):
        clip.frame(number, frames.__getitem__)
    assert sorted(times) == [step / 8 for step in range(1, 8)]


def render_blurred_pan(image, mattes=()):
    """Return the middle frame of a pan by 24 pixels, whose shutter is open for 12 of them."""
    crops = [np.s_[:, x : x + 256] for x in (0, 24)]
    frames = [
        replace(Frame.from_array(image[crop]), extras=tuple(matte[crop] for matte in mattes))
        for crop in crops
    ]
    clip = Interpolator(Timing.by_factor(2, 2, "trim"), "pinet", device="cpu", shutter=360)
    return clip.frame(1, frames.__getitem__).frame.to_array()


def render_soft_view():
    return cv2.GaussianBlur(render_view(size=(280, 128)), None, 2)


def test_soft_detail_takes_one_exposure_per_three_pixels(monkeypatch):
    weights, add = [], FrameMean.add
    monkeypatch.setattr(FrameMean, "add", lambda *x: weights.append(x[2]) or add(*x))
    image = render_soft_view()
    expected = np.mean([image[:, x : x + 256] for x in range(6, 19)], axis=0)
    assert np.abs(render_blurred_pan(image) - expected)[:, 32:-32].mean() < 1 / 255
    assert 4 <= len(weights) <= 5


@pytest.mark.parametrize("channel", [0, 2])
@pytest.mark.parametrize("contrast", [0.5, 0.1])
def test_a_one_pixel_line_is_blurred_without_ripple(channel, contrast):
    image = render_soft_view() / 2
    image[48:80, 100:180] = 0.25
    image[48:80, 140, channel] += contrast
    streak = render_blurred_pan(image)[64, 124:133, channel]
    assert streak == pytest.approx(0.25 + contrast / 12, abs=5 / 255)


def test_a_sharp_matte_does_not_change_the_blurred_colour():
    image, matte = render_soft_view(), np.zeros((128, 280), np.float32)
    matte[48:80, 100:180] = 1
    assert np.array_equal(render_blurred_pan(image, [matte]), render_blurred_pan(image))
