"""The pair that touches a plain colour is no cut in a fade, and a cut otherwise."""

from itertools import pairwise

import numpy as np
import pytest
from stills import SMALL, render_pan
from vsclips import core, make_clip, read_image, read_props

from pinet_model.runtime.fades import LumaStatistics, is_fade

pytestmark = pytest.mark.usefixtures("each_network")

LETTERBOX, LOGO = np.r_[:12, -12:0], np.s_[8:16, 130:142]


def make_fade(opacities, level, overlay=None):
    images = render_pan(range(len(opacities)), size=SMALL)
    images = [level + opacity * (x - level) for opacity, x in zip(opacities, images, strict=True)]
    if overlay is not None:
        for x in images:
            x[overlay] = 1 - level
    return images


@pytest.mark.parametrize(
    ("opacities", "level", "overlay"),
    [([0, 0.5, 1], 0, LOGO), ([1, 0.5, 0], 1, LETTERBOX), ([0.1, 0.05, 0, 0.05, 0.1], 0, None)],
    ids=["from black under a logo", "to white in a letterbox", "slowly through black"],
)
def test_the_end_of_a_fade_has_even_steps(opacities, level, overlay):
    images = make_fade(opacities, level, overlay)
    output = core.pinet.Interpolate(make_clip(images), ending="trim")
    means = np.array([read_image(output, number).mean() for number in range(len(output))])
    fractions = (means[1::2] - means[:-1:2]) / np.diff(means[::2])
    touches_plain = [0 in pair for pair in pairwise(opacities)]
    assert fractions[touches_plain] == pytest.approx(0.5, abs=0.01)
    assert not any(read_props(output, "_SceneChangeNext"))


@pytest.mark.parametrize(
    ("opacities", "level", "overlay", "number"),
    [([1, 1, 0], 0, None, 3), ([0, 1, 1], 1, LETTERBOX, 1)],
)
def test_a_cut_between_a_shot_and_a_card_is_held(opacities, level, overlay, number):
    output = core.pinet.Interpolate(make_clip(make_fade(opacities, level, overlay)))
    assert read_props(output[number], "PINetRoute") == ["hold"]


def test_a_flagged_cut_in_a_fade_is_obeyed():
    clip = make_clip(make_fade([0, 0.5, 1], 0), props={0: {"_SceneChangeNext": 1}})
    assert read_props(core.pinet.Interpolate(clip)[1], "PINetRoute") == ["hold"]


def test_a_cut_between_similar_smooth_shots_is_no_fade():
    assert not is_fade(*(LumaStatistics(mean, 0.15, 0.05) for mean in (0.3, 0.302, 0.305)))
