"""Duplicates under grain and compression, and faint motion that is no duplicate."""

import numpy as np
import pytest
from stills import SMALL, render_pan, render_view
from vsclips import core, encode_clip, make_clip, read_image, read_props


def add_grain(images, sigma):
    rng = np.random.default_rng(0)
    return [x + rng.normal(0, sigma / 255, (*x.shape[:2], 1)).astype(np.float32) for x in images]


def find_replaced(clip):
    output = core.pinet.Interpolate(clip, factor=1, dedup=True, preset="fast", detect_cuts=False)
    return [
        index for index, route in enumerate(read_props(output, "PINetRoute")) if route != "source"
    ]


@pytest.mark.parametrize(
    ("run_lengths", "grain", "crf"),
    [([1, 1, 1, 2] * 2, 0, 28), ([2] * 3, 4, 28), ([3, 3], 8, 0)],
    ids=["24 in 30 fps", "twos under grain", "threes under heavy grain"],
)
def test_every_duplicate_of_an_encode_is_replaced(run_lengths, grain, crf, tmp_path):
    indices = np.repeat(range(len(run_lengths) + 1), [*run_lengths, 1])
    unique = add_grain(render_pan(3 * np.unique(indices), size=SMALL), 2)
    images = add_grain([unique[index] for index in indices], grain)
    clip = encode_clip(images, tmp_path / "in.mkv", f"-crf {crf}")
    assert find_replaced(clip) == (np.flatnonzero(np.diff(indices) == 0) + 1).tolist()


def test_a_pause_in_an_encode_stays(tmp_path):
    images = add_grain(render_pan([0, 4, *[8] * 5, 12, 16], size=SMALL), 3)
    assert find_replaced(encode_clip(images, tmp_path / "in.mkv", "-crf 28")) == []


@pytest.mark.parametrize(
    ("positions", "expected"), [([0, 1, 2, 3], []), ([0, 0, 1, 1, 2], [1, 3])], ids=["ones", "twos"]
)
def test_a_slow_dark_pan_has_only_its_true_duplicates(positions, expected):
    images = [0.05 * x for x in render_pan(np.multiply(positions, 0.5), size=SMALL)]
    assert find_replaced(make_clip(images)) == expected


@pytest.mark.usefixtures("each_network")
def test_a_slow_dark_pan_is_not_cross_faded():
    images = [0.02 * x for x in render_pan([0, 2, 4, 6], size=SMALL)]
    expected, interior = 0.02 * render_view(3, size=SMALL), np.s_[8:-8, 8:-8]
    output = read_image(core.pinet.Interpolate(make_clip(images)), 3)
    cross_fade_error = np.abs((images[1] + images[2]) / 2 - expected)[interior].mean()
    assert np.abs(output - expected)[interior].mean() < 0.75 * cross_fade_error
