"""Small, fast objects."""

import numpy as np
import pytest
import vapoursynth as vs
from stills import SIZE, compute_psnr, render_disc, render_view
from vsclips import convert_clip, core, make_clip, read_image

CYAN, YELLOW = (0.2, 0.9, 1), (1, 1, 0)

pytestmark = pytest.mark.usefixtures("each_network")


def composite_balls(background, *balls):
    for x, y, colour in balls:
        ball = render_disc(x, y, 6, background.shape[1::-1])
        background = background * (1 - ball) + ball * np.array(colour, np.float32)
    return background


def assert_only_balls(made, background, *centres, min_area=90):
    change = np.abs(made - background).max(2)
    masks = [render_disc(x, y, 9, made.shape[1::-1])[..., 0] > 0 for x, y in centres]
    assert all((change[mask] > 0.2).sum() > min_area for mask in masks)
    assert (change[~np.any(masks, axis=0)] > 0.15).sum() < 12 * len(centres)


@pytest.mark.parametrize(
    ("name", "colour", "size"),
    [("chelsea", CYAN, SIZE), ("astronaut", YELLOW, SIZE), ("coffee", CYAN, (1280, 720))],
)
def test_a_small_fast_ball_appears_once_on_its_trajectory(name, colour, size, each_network):
    # At 720p the ball is 1.5 cells of `pinet`'s flow wide, and loses its edge on the white cup.
    min_area = 70 if each_network == "pinet" and size != SIZE else 90
    scene = render_view(name=name, size=size)
    frames = [composite_balls(scene, (44 + 120 * n, 200, colour)) for n in range(4)]
    out = core.pinet.Interpolate(make_clip(frames), factor=24)
    for n in (12, 25, 30, 36, 42, 60):
        assert_only_balls(read_image(out, n), scene, (44 + 5 * n, 200), min_area=min_area)


def test_thrown_balls_follow_their_curves_over_a_pan_in_yuv():
    def get_centres(t):
        return (40 + 110 * t, 40 + 18 * (t - 1) ** 2), (400 - 90 * t, 220 - 10 * t)

    def render_frame(t):
        return composite_balls(
            render_view(10 * t, name="chelsea"), *((*centre, CYAN) for centre in get_centres(t))
        )

    clip = convert_clip(make_clip([render_frame(n) for n in range(4)]), vs.YUV420P10)
    made = read_image(convert_clip(core.pinet.Interpolate(clip, factor=2), vs.RGBS), 3)
    inner = np.s_[:, :-20]
    assert_only_balls(made[inner], render_view(15, name="chelsea")[inner], *get_centres(1.5))
    assert compute_psnr(made, render_frame(1.5)) > 35


def test_lights_that_blink_in_turn_are_not_tracked():
    scene = render_view(name="chelsea")
    frames = [composite_balls(scene, (100 + 240 * (n % 2), 100, CYAN)) for n in range(4)]
    made = read_image(core.pinet.Interpolate(make_clip(frames)), 3)
    assert np.abs(made - scene)[:, 130:310].max() < 0.15


def test_the_shutter_renders_a_ball_as_a_streak():
    frames = [composite_balls(render_view(), (44 + 120 * n, 100, CYAN)) for n in range(4)]
    made = read_image(core.pinet.Interpolate(make_clip(frames), factor=2, shutter=180), 3)
    streak = np.flatnonzero(np.abs(made - render_view())[100].max(1) > 0.1)
    assert (streak.min(), streak.max()) == pytest.approx((224 - 19, 224 + 19), abs=3)
