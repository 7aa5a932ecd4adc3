"""The rule for duplicates, on sequences of changes."""

from itertools import groupby

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stills import render_pan

from pinet_model import Frame, Interpolator, Route, Timing
from pinet_model.runtime.duplicates import MAX_DUPLICATE_RUN, Change, is_duplicate


def find_duplicates(levels):
    """`levels[i]` is the change from frame i to frame i + 1, in 8-bit codes."""
    changes = {i: Change(*[level / 255] * 3) for i, level in enumerate(levels, 1)}
    return [index for index in changes if is_duplicate(index, changes.get)]


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([50, 6, 1, 0, 50], [2, 3, 4]),
        ([50, 0, 6, 0, 0, 50], []),
        ([50, 20, 50], []),
        ([1, 1, 1, 1, 1, 90, 1], [7]),
        ([0, 0], []),
    ],
    ids=["uneven noise", "spike in a pause", "uneven motion", "slow pan and a jump", "still"],
)
def test_a_duplicate_is_judged_against_its_neighbours(levels, expected):
    assert find_duplicates(levels) == expected


@pytest.mark.parametrize(
    ("positions", "expected"),
    [([0, 0, 1, 1, 2, 2, 3], [1, 3, 5]), ([0, 1, 2, 3, 4], []), ([0] * 5, [])],
    ids=["twos", "ones", "still"],
)
def test_coarse_grain_does_not_hide_duplicates_in_a_slow_pan(positions, expected, model):
    rng, frames = np.random.default_rng(0), []
    for image in render_pan(np.multiply(positions, 0.2)):
        grain = cv2.GaussianBlur(rng.standard_normal(image.shape[:2], np.float32), (0, 0), 1.2)
        frames.append(Frame.from_array(image + grain[..., None] * (4 / 255 / grain.std())))
    timing = Timing.by_factor(len(frames), 1)
    interpolator = Interpolator(timing, model, preset="fast", detect_cuts=False, dedup=True)
    routes = [output.route for output in interpolator.stream(frames.__getitem__)]
    assert [index for index, route in enumerate(routes) if route != Route.SOURCE] == expected


@given(st.lists(st.sampled_from([0, 0.1, 0.3, 1, 3, 10, 50]), max_size=20))
def test_runs_are_no_longer_than_the_window_assumes(levels):
    duplicates = find_duplicates(levels)
    runs = groupby(index - offset for offset, index in enumerate(duplicates))
    assert all(len(list(run)) < MAX_DUPLICATE_RUN for _, run in runs)


@pytest.mark.parametrize("number", [20, 23])
def test_needs_covers_the_window_of_the_longest_runs(model, number):
    frames = [Frame.from_array(image) for image in render_pan(range(0, 24, 2), size=(64, 64))]
    interpolator = Interpolator(Timing.by_factor(48, 1), model, dedup=True)
    window = {index: frames[index // MAX_DUPLICATE_RUN] for index in interpolator.needs(number)}
    assert len(window) < 48
    route = interpolator.frame(number, window.__getitem__).route
    assert (route == Route.SOURCE) == (number % MAX_DUPLICATE_RUN == 0)
