"""Cuts, things that only look like cuts, and duplicate frames."""

import cv2
import numpy as np
import pytest
from stills import SIZE, SMALL, compute_psnr, measure_shift, render_disc, render_pan, render_view
from vsclips import core, hash_frame, make_clip, read_image, read_props

from pinet_model.core.presets import PRESETS

pytestmark = pytest.mark.usefixtures("each_network")

FIRST, SECOND = (
    render_pan([0, 4, 12], size=SMALL),
    render_pan([0, -9, -12], size=SMALL, name="astronaut"),
)


def test_nothing_crosses_a_cut():
    out = core.pinet.Interpolate(make_clip(FIRST + SECOND), factor=4)
    apart = [core.pinet.Interpolate(make_clip(shot), factor=4) for shot in (FIRST, SECOND)]
    assert list(map(hash_frame, out.frames())) == list(
        map(hash_frame, (apart[0] + apart[1]).frames())
    )
    assert read_props(out, "PINetRoute")[8:13] == ["source", "hold", "hold", "hold", "source"]
    assert np.flatnonzero(read_props(out, "_SceneChangeNext")).tolist() == [11]
    assert np.flatnonzero(read_props(out, "_SceneChangePrev")).tolist() == [12]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("names", [("coffee", "astronaut"), ("chelsea", "rocket")])
def test_a_cut_is_found_under_a_letterbox_and_a_logo(names, preset):
    frames = [render_view(name=name) for name in names]
    for frame in frames:
        frame[:30] = frame[-30:] = 0
        frame[:] = (
            cv2.putText((frame * 255).astype(np.uint8), "TV 1", (360, 70), 0, 0.8, (255,) * 3, 2)
            / 255
        )
    assert read_props(
        core.pinet.Interpolate(make_clip(frames), preset=preset)[1], "PINetRoute"
    ) == ["hold"]


@pytest.mark.parametrize("level", [0, 1])
def test_a_cut_to_a_plain_card_is_held(level):
    clip = make_clip([FIRST[0], np.full_like(FIRST[0], level)])
    assert read_props(core.pinet.Interpolate(clip)[1], "PINetRoute") == ["hold"]


def test_a_cut_dissolves_on_request():
    out = core.pinet.Interpolate(make_clip(FIRST + SECOND), factor=4, cuts="dissolve")
    assert read_props(out[9], "PINetRoute") == ["dissolve"]
    np.testing.assert_allclose(read_image(out, 9), 0.75 * FIRST[2] + 0.25 * SECOND[0], atol=1e-6)


def test_the_shutter_does_not_reach_across_a_cut():
    blurred = [
        core.pinet.Interpolate(make_clip(frames), factor=1, shutter=360)
        for frames in (FIRST + SECOND, SECOND)
    ]
    assert read_props(blurred[0][3], "PINetRoute") == ["blur"]
    assert hash_frame(blurred[0].get_frame(3)) == hash_frame(blurred[1].get_frame(0))


@pytest.mark.parametrize("props", [{1: {"_SceneChangeNext": 1}}, {2: {"_SceneChangePrev": 1}}])
@pytest.mark.parametrize("detect", [False, True])
def test_the_clips_own_flags_are_obeyed(props, detect):
    clip = make_clip(render_pan([0, 3, 6, 9], size=SMALL), props=props)
    out = core.pinet.Interpolate(clip, detect_cuts=detect, ending="trim")
    assert read_props(out, "PINetRoute") == [
        "source",
        "inet",
        "source",
        "hold",
        "source",
        "inet",
        "source",
    ]
    assert read_props(out, "_SceneChangeNext") == [0, 0, 0, 1, 0, 0, 0]
    assert read_props(out, "_SceneChangePrev") == [0, 0, 0, 0, 1, 0, 0]


def test_detection_can_be_turned_off():
    assert "hold" not in read_props(
        core.pinet.Interpolate(make_clip(FIRST + SECOND), detect_cuts=False)[:10], "PINetRoute"
    )


def test_a_pan_of_a_quarter_of_the_width_is_no_cut():
    step = SIZE[0] // 4
    out = core.pinet.Interpolate(
        make_clip(render_pan(np.arange(-1.5, 2) * step, zoom=1.5)), factor=24
    )
    assert compute_psnr(read_image(out, 36), render_view(0, zoom=1.5)) > 32


def render_crossing(x):
    frame = render_view()
    frame[20:240, x : x + 220] = render_view(size=(220, 220), name="chelsea")
    return frame


@pytest.mark.parametrize(
    "frames",
    [
        [render_view(0), (render_view(10) * 1.8 + 0.35).clip(0, 1), render_view(20)],
        [render_crossing(0), render_crossing(110), render_crossing(220)],
    ],
    ids=["flash", "large object"],
)
@pytest.mark.parametrize("preset", PRESETS)
def test_a_sudden_change_within_a_shot_is_no_cut(frames, preset):
    assert "hold" not in read_props(
        core.pinet.Interpolate(make_clip(frames), ending="trim", preset=preset), "PINetRoute"
    )


@pytest.mark.parametrize("noise", [0, 1 / 255])
@pytest.mark.parametrize("positions", [[0, 10, 10, 10, 40, 50], [0, 0, 20, 20, 40, 50]])
def test_duplicates_are_replaced_with_motion(positions, noise):
    rng = np.random.default_rng(0)
    frames = [
        frame + rng.normal(0, noise, frame.shape).astype(np.float32)
        for frame in render_pan(positions)
    ]
    out = core.pinet.Interpolate(make_clip(frames), factor=1, dedup=True)
    assert [
        measure_shift(read_image(out, n), render_view())[0] for n in range(len(out))
    ] == pytest.approx(range(0, 60, 10), abs=0.5)


@pytest.mark.parametrize(("equal", "moves"), [(4, True), (5, False)])
def test_more_than_four_equal_frames_are_a_pause(equal, moves):
    frames = render_pan([0, *[8] * equal, 24, 30], size=SMALL)
    out = core.pinet.Interpolate(make_clip(frames), factor=2, dedup=True)
    is_static = [np.array_equal(read_image(out, n), frames[1]) for n in range(3, 2 * equal + 1)]
    assert is_static == [not moves] * len(is_static)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_small_slow_motion_is_no_duplicate(preset):
    size = 1280, 720
    frames = [
        np.maximum(render_view(size=size), render_disc(300 + 2 * n, 300, 6, size)) for n in range(4)
    ]
    clip = make_clip([*frames, render_view(20, size=size)])
    out = core.pinet.Interpolate(clip, factor=1, dedup=True, preset=preset, detect_cuts=False)
    assert read_props(out, "PINetRoute") == ["source"] * 5
