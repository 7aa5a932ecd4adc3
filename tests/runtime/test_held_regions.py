"""With `dedup`, a figure on twos or threes over a pan on ones moves evenly."""

import numpy as np
import pytest
from stills import compute_psnr, render_disc, render_view

from pinet_model import Frame, Interpolator, Route, Timing

SIZE, RADIUS, PAN_STEP, FIGURE_STEP = (192, 96), 14, -3, 4


def render_scene(time, figure_time):
    """A green figure with a dark outline and an eye, over a photograph without green."""
    x, image = 50 + FIGURE_STEP * figure_time, render_view(PAN_STEP * time, size=SIZE)
    shapes = [(0, RADIUS + 2, (0, 0, 0)), (0, RADIUS, (0.1, 0.9, 0.2)), (5, 4, (0, 0.6, 0))]
    for offset, radius, colour in shapes:
        image = image + render_disc(x, 48 - offset, radius, SIZE) * (np.float32(colour) - image)
    return image


def find_figure(image):
    weights = (image[..., 1] - image[..., 0] - 0.2).clip(0, 0.3).sum(0)
    return np.average(np.arange(SIZE[0]), weights=weights)


def interpolate_scene(model, figure_times, factor, numbers):
    frames = [Frame.from_array(render_scene(*times)) for times in enumerate(figure_times)]
    interpolator = Interpolator(Timing.by_factor(len(frames), factor), model, dedup=True)
    return [interpolator.frame(number, frames.__getitem__) for number in numbers]


@pytest.mark.parametrize(
    ("network", "hold", "factor"), [("lite", 3, 2), ("lite", 2, 1), ("pinet", 3, 1)]
)
def test_a_held_figure_moves_evenly(network, hold, factor):
    figure_times = np.arange(2 * hold + 1) // hold * hold
    numbers = range(hold * factor - 1, 2 * hold * factor + 1)
    outputs = interpolate_scene(network, figure_times, factor, numbers)
    for number, output in zip(numbers, outputs, strict=True):
        actual, expected = output.frame.to_array(), render_scene(number / factor, number / factor)
        assert find_figure(actual) == pytest.approx(find_figure(expected), abs=0.5)
        assert compute_psnr(actual, expected) > 30
        if number % factor == 0:
            assert np.array_equal(actual[:, 130:], expected[:, 130:])


@pytest.mark.parametrize(
    "figure_times", [range(7), [0] * 7, [0, 1, 1, 1, 1, 1, 2]], ids=["ones", "still", "pause"]
)
def test_other_figures_keep_their_source_frames(figure_times, model):
    outputs = interpolate_scene(model, figure_times, 1, range(7))
    assert {output.route for output in outputs} == {Route.SOURCE}
