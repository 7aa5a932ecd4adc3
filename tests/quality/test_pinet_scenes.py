"""The bundled `pinet` weights on generated scenes whose true in-between frame is known."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from stills import SIZE, compute_psnr, render_disc, render_view

from pinet_model import Frame, Interpolator, Timing, load_model


@pytest.fixture(scope="module")
def make_interpolator():
    model = load_model("pinet")
    return lambda count, factor: Interpolator(Timing.by_factor(count, factor), model, device="cpu")


@pytest.fixture
def render_middle(make_interpolator):
    def render(render_scene, count=4):
        """Return the output and the truth in the middle of `count` frames."""
        frames = [Frame.from_array(render_scene(time)) for time in range(count)]
        output = make_interpolator(count, 2).frame(count - 1, frames.__getitem__)
        return output.frame.to_array(), render_scene((count - 1) / 2)

    return render


def test_flow_is_accurate_to_a_tenth_of_a_pixel(make_interpolator):
    frames = [Frame.from_array(render_view(3.3 * n, -1.6 * n)) for n in range(2)]
    flow = make_interpolator(2, 1).motion(0, frames.__getitem__).flow
    assert np.median(np.linalg.norm(flow - (3.3, -1.6), axis=2)) < 0.1


def test_flow_follows_a_small_fast_ball(make_interpolator):
    balls = [render_disc(70 + 120 * n, 200, 6) for n in range(2)]
    images = [render_view(name="chelsea") * (1 - x) + x * np.float32((0.2, 0.9, 1)) for x in balls]
    frames = [Frame.from_array(image) for image in images]
    flow = make_interpolator(2, 1).motion(0, frames.__getitem__).flow
    assert flow[200, 70] == pytest.approx((120, 0), abs=4)
    assert np.abs(flow[:150]).max() < 1


@pytest.mark.parametrize("jump_index", [0, 4])
def test_a_jump_in_the_window_does_not_bend_a_pan(render_middle, jump_index):
    def render_scene(time):
        return render_view(12 * time - 70 * (time > jump_index), size=(320, 184))

    assert compute_psnr(*render_middle(render_scene, count=6)) > 36


def test_a_grid_takes_the_smallest_motion(render_middle):
    def render_scene(time):
        image, (y, x) = render_view(2 * time), np.mgrid[:160, :300]
        left = round(60 + 2 * time)
        cells = np.where((y % 12 < 7) & (x % 12 < 7), 0.2, 0.75)
        image[50:210, left : left + 300] = cells[..., None]
        return image

    assert compute_psnr(*render_middle(render_scene)) > 32


def test_a_small_fast_ball_appears_once(render_middle):
    scene = render_view(name="chelsea")

    def render_scene(time):
        return scene + (1 - scene) * render_disc(44 + 120 * time, 200, 6)

    output, expected = render_middle(render_scene)
    assert output[197:204, 221:228].mean() > 0.9
    assert (np.abs(output - expected).max(2) > 0.15).sum() < 50  # the ball has 113 pixels


def test_most_of_many_equal_particles_stay_on_their_trajectories(render_middle):
    scene, rng = 0.6 * render_view(name="astronaut"), np.random.default_rng(7)
    centres, angles = rng.uniform(30, (418, 226), (25, 2)), rng.uniform(0, 2 * np.pi, 25)
    velocities = rng.uniform(13, 20, (25, 1)) * np.stack([np.cos(angles), np.sin(angles)], axis=1)

    def render_scene(time):
        discs = [render_disc(x, y, 3.5) for x, y in centres + (time - 1.5) * velocities]
        return scene + (1 - scene) * np.max(discs, axis=0)

    output, expected = render_middle(render_scene)
    is_particle = expected.min(2) > 0.99
    assert (output - scene)[is_particle].mean() > 0.7 * (expected - scene)[is_particle].mean()


def test_a_thin_arm_survives_a_pan(render_middle):
    def render_scene(time):
        image, angle = render_view(-20 * time, name="chelsea"), 0.2 * time
        cv2.circle(image, (180, 130), 30, (0.9, 0.9, 0.9), -1)
        hand = round(200 + 70 * np.cos(angle)), round(120 - 70 * np.sin(angle))
        return cv2.line(image, (200, 120), hand, (0.1, 0.1, 0.8), 7)

    output, expected = render_middle(render_scene)
    is_arm = expected[..., 2] - expected[..., 0] > 0.6
    assert (output[..., 2] - output[..., 0])[is_arm].mean() > 0.8 * 0.7


def test_a_loop_of_two_frames_is_halfway_at_both_midpoints():
    frames = [Frame.from_array(render_view(x)) for x in (-32, 32)]
    interpolator = Interpolator(Timing.by_factor(2, 2, "loop"), "pinet", device="cpu")
    for number in (1, 3):
        output = interpolator.frame(number, frames.__getitem__).frame.to_array()
        assert compute_psnr(output[:, 40:-40], render_view()[:, 40:-40]) > 28


def test_a_subtitle_that_changes_over_a_pan_is_cross_faded(render_middle):
    def draw_subtitle(time, text):
        mask = cv2.putText(np.zeros(SIZE[::-1], np.uint8), text, (15, 230), 0, 0.7, 255, 2)
        return np.where(mask[..., None] > 127, np.float32(1), render_view(10 * time))

    lines = "Hello there, you", "Second subtitle"
    output, _ = render_middle(lambda time: draw_subtitle(time, lines[time > 1]))
    expected = sum(draw_subtitle(1.5, line) for line in lines) / 2
    assert compute_psnr(output[-45:-15], expected[-45:-15]) > 23


def test_an_object_that_is_held_in_the_outer_pairs_is_no_overlay(render_middle):
    def render_scene(time):
        image, left = render_view(4 * time), round(60 + 10 * np.clip(time - 1, 0, 1))
        image[50:110, left : left + 60] = render_view(50)[::-1][40:100, 60:120]
        return image

    assert compute_psnr(*(image[45:115, 55:135] for image in render_middle(render_scene))) > 30


@pytest.mark.parametrize("zoom", [1, 4])
def test_grain_keeps_its_strength(render_middle, zoom):
    rng = np.random.default_rng(0)

    def render_scene(time):
        image = render_view(5 * zoom * time, size=(zoom * SIZE[0], zoom * SIZE[1]), zoom=zoom)
        image[: 100 * zoom] = 0.4
        return image + rng.normal(0, 0.02, (*image.shape[:2], 1)).astype(np.float32)

    wall = np.s_[10 * zoom : 80 * zoom, 20 * zoom : -20 * zoom]
    output, expected = (image[wall].std() for image in render_middle(render_scene))
    assert 0.85 < output / expected < 1.15


def test_an_uncertain_trajectory_is_blurred_more_than_a_certain_one():
    models = load_model("pinet"), load_model("pinet")
    models[1].config = replace(models[1].config, softness=0.0)

    def measure_detail_loss(offsets):
        frames = [Frame.from_array(render_view(x, y, name="astronaut")) for x, y in offsets]
        interpolators = [Interpolator(Timing.by_factor(4, 2), x, device="cpu") for x in models]
        outputs = [x.frame(3, frames.__getitem__).frame.to_array() for x in interpolators]
        soft, sharp = (np.abs(np.diff(output, axis=1)).mean() for output in outputs)
        return 1 - soft / sharp

    pan = measure_detail_loss([(9 * n, 0) for n in range(4)])
    shake = measure_detail_loss([(25, 5), (-10, 10), (16, 21), (-24, 7)])
    assert abs(pan) < 0.02 and shake > 0.04


@pytest.mark.parametrize("speed", [8, 14, 24])
def test_covered_background_makes_no_hole_in_the_object(render_middle, speed):
    """The disc covers a line on one side, and uncovers an equal one on the other."""
    background, colour = render_view(size=(256, 128)), np.float32((0, 0.2, 0.9))
    background[60:68] = 1

    def render_scene(time):
        disc = render_disc(90 + speed * time, 64, 18, (256, 128))
        return background * (1 - disc) + disc * colour

    output, _ = render_middle(render_scene)
    is_inside = render_disc(90 + speed * 1.5, 64, 15, (256, 128))[..., 0] > 0
    assert np.abs(output - colour)[is_inside].max() < 0.2
