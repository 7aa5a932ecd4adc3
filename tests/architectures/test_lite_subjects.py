"""Subjects on a textureless background."""

import cv2
import numpy as np
import pytest
from stills import SIZE, compute_psnr, render_disc

from pinet_model import Frame, Interpolator, Timing

SKY = np.broadcast_to(np.float32([0.8, 0.7, 0.3]), (*SIZE[::-1], 3))


def render_subject(time, swing=0.55):
    """[H, W, 1]: a body that crosses the frame, with limbs that swing too far to be matched."""
    centre = np.array([150 + 36 * time, 128])
    limbs = np.zeros(SIZE[::-1], np.uint8)
    for limb, rest_angle in enumerate([0.3, 1.9, 3.2, 4.6]):
        angle = rest_angle + swing * np.cos(np.pi * time + limb)
        ends = [centre, centre + 62 * np.array([np.cos(angle), np.sin(angle)])]
        cv2.line(limbs, *(end.round().astype(int) for end in ends), 255, 7, cv2.LINE_AA)
    return np.maximum(render_disc(*centre, 22), limbs[..., None] / np.float32(255))


def interpolate_steps(model, render_scene, factor, steps):
    frames = [Frame.from_array(render_scene(time)) for time in range(4)]
    interpolator = Interpolator(Timing.by_factor(4, factor), model)
    return [interpolator.frame(factor + k, frames.__getitem__).frame.to_array() for k in steps]


def render_on_sky(time):
    return SKY * (1 - render_subject(time))


def test_body_speed_is_constant(model):
    def find_body_centre(image):
        core = cv2.erode((image[..., 0] < 0.4).astype(np.uint8), np.ones((17, 17), np.uint8))
        return core.nonzero()[1].mean()

    positions = [
        find_body_centre(image) for image in interpolate_steps(model, render_on_sky, 8, range(9))
    ]
    assert positions == pytest.approx(186 + 4.5 * np.arange(9), abs=4)


STARS = sum(render_disc(x, y, 1.5) for x in range(140, 280, 40) for y in (52, 204))
PANELS = 0.06 * (np.indices(SIZE[::-1])[1, ..., None] % 50 < 2).astype(np.float32)


@pytest.mark.parametrize("marks", [STARS, PANELS], ids=["stars", "faint lines"])
def test_static_detail_beside_the_subject_does_not_move(model, marks):
    (output,) = interpolate_steps(model, lambda time: render_on_sky(time) * (1 - marks), 2, [1])
    is_outside = (marks[..., 0] > 0) & (np.abs(np.arange(SIZE[1]) - 128) > 72)[:, None]
    assert np.abs(output - SKY * (1 - marks))[is_outside].max() < 0.3 * marks.max()


def test_a_background_gradient_is_preserved_around_the_subject(model):
    sky = SKY * np.linspace(0.5, 1.2, SIZE[0], dtype=np.float32)[:, None]
    (output,) = interpolate_steps(model, lambda time: sky * (1 - render_subject(time)), 2, [1])
    ring = (render_disc(204, 128, 115) - render_disc(204, 128, 100))[..., 0] > 0
    assert np.abs(output - sky)[ring].mean() < 0.003


def test_a_flat_shape_that_grows_is_no_cut(model):
    def render_scene(time):
        return 1 - np.float32([0.2, 0.9, 0.9]) * render_disc(224, 128, 15 + 22 * time)

    assert compute_psnr(*interpolate_steps(model, render_scene, 2, [1]), render_scene(1.5)) > 30
