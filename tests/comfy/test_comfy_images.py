"""PINet Interpolate, Retime and Motion Preview, in a real server."""

import cv2
import numpy as np
import pytest
import skimage.data
from comfy_clips import find_pan_positions, render_pan
from comfy_server import make_node

INTERPOLATE, RETIME, MOTION = "PINetInterpolate", "PINetRetime", "PINetMotion"


def test_images_and_factor_are_enough(comfy):
    clip = render_pan([0, 24, 48])
    out = comfy.call_node(INTERPOLATE, clip, factor=24)
    assert out.shape == (49, 64, 96, 3) and out.dtype == np.float32
    assert np.array_equal(out[::24], clip)
    assert find_pan_positions(out) == pytest.approx(range(49), abs=1)


@pytest.mark.parametrize(
    ("count", "inputs", "length"),
    [
        (3, {"factor": 24, "ending": "hold"}, 72),
        (8, {"factor": 24, "ending": "loop"}, 192),
        (1, {"factor": 24}, 1),
        (1, {"factor": 24, "ending": "hold"}, 24),
        (5, {"factor": 2.5}, 11),
        (2, {"factor": 100}, 101),
    ],
)
def test_lengths(comfy, count, inputs, length):
    static_clip = render_pan([0] * count, height=9, width=17)
    assert np.array_equal(
        comfy.call_node(INTERPOLATE, static_clip, **inputs), static_clip[[0] * length]
    )


def test_target_rate(comfy):
    out, fps = comfy.call_node(
        INTERPOLATE, render_pan([0, 15, 30]), factor=2, source_fps=16, target_fps=60, slots=(0, 2)
    )
    assert fps == 60
    assert find_pan_positions(out) == pytest.approx(range(0, 30, 4), abs=1)


def test_fps_output_follows_the_factor(comfy):
    assert (
        comfy.call_node(INTERPOLATE, render_pan([0]), factor=24, source_fps=25, slots=(2,)) == 600
    )


def test_loop_moves_back_to_the_first_frame(comfy):
    out = comfy.call_node(INTERPOLATE, render_pan([0, 8]), factor=2, ending="loop")
    assert find_pan_positions(out) == pytest.approx([0, 4, 8, 4], abs=1)


def test_cuts(comfy):
    photos = skimage.data.astronaut(), skimage.data.coffee()
    clip = np.stack([cv2.resize(photo, (96, 64), interpolation=cv2.INTER_AREA) for photo in photos])
    clip = clip.astype(np.float32) / 255
    held = comfy.call_node(INTERPOLATE, clip, factor=2)
    dissolved = comfy.call_node(INTERPOLATE, clip, factor=2, cuts="dissolve")
    morphed = comfy.call_node(INTERPOLATE, clip, factor=2, detect_cuts=False)
    assert np.array_equal(held[1], clip[0])
    assert np.allclose(dissolved[1], clip.mean(0), atol=1e-6)
    # Where nothing matches, `pinet` mostly cross-fades too.
    assert min(np.abs(morphed[1] - other[1]).max() for other in (held, dissolved)) > 0.05


def test_duplicates(comfy):
    out = comfy.call_node(INTERPOLATE, render_pan([0, 10, 10, 10, 40, 50]), factor=1, dedup=True)
    assert find_pan_positions(out) == pytest.approx(range(0, 60, 10), abs=1)


def test_alpha_and_mask_follow_the_motion(comfy):
    rgb = render_pan([0, 8])
    clip = np.concatenate([rgb, 0.5 + rgb[..., 1:2] / 2], axis=3)
    out, mask = comfy.call_node(INTERPOLATE, clip, mask=clip[..., 0], factor=4, slots=(0, 1))
    assert find_pan_positions(out[..., :3]) == pytest.approx([0, 2, 4, 6, 8], abs=1)
    assert np.allclose(out[..., 3], 0.5 + out[..., 1] / 2, atol=1e-4)
    assert np.array_equal(mask, out[..., 0])


def test_the_placeholder_mask_of_load_image_is_carried_at_its_own_size(comfy):
    empty = np.zeros((2, 64, 64), np.float32)
    mask = comfy.call_node(
        INTERPOLATE, render_pan([0, 4], height=40), mask=empty, factor=2, slots=(1,)
    )
    assert mask.shape == (3, 64, 64) and not mask.any()


def test_half_precision_images_and_high_range(comfy):
    clip = (4.1 * render_pan([0, 8]) - 0.1).astype(np.float16)
    out = comfy.call_node(INTERPOLATE, clip, factor=2)
    assert np.array_equal(out[::2], clip) and out[1].max() > 3


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({"times": "0, 0.1, 0.9, 100%"}, [0, 2, 18, 20]),
        ({"times": "1\n0.5\n0"}, [20, 10, 0]),
        ({"ramp": "0: 1/4, 100%: 0.25"}, [0, 5, 10, 15, 20]),
        ({"ramp": "1: 0.4, 0: 0.1"}, [20, 12.75, 7, 2.75, 0]),
    ],
)
def test_retime(comfy, inputs, expected):
    out = comfy.call_node(RETIME, render_pan([0, 20]), **{"ramp": ""} | inputs)
    assert find_pan_positions(out) == pytest.approx(expected, abs=1)


def test_shutter_blurs_along_the_motion(comfy):
    out = comfy.call_node(RETIME, render_pan([0, 16, 32]), ramp="0: 1, 2: 1", shutter=180)
    blurred, sharp = (
        np.abs(out[1] - truth)[:, 16:-16].mean()
        for truth in (render_pan(range(12, 21)).mean(0), render_pan([16]))
    )
    assert blurred < sharp / 3


def test_motion_preview(comfy):
    flow, occlusion = comfy.call_node(MOTION, render_pan([0, 12, 0]), slots=(0, 1))
    assert flow.shape == (2, 64, 96, 3) and occlusion.shape == (2, 64, 96)
    left, right = np.median(flow, axis=(1, 2))
    assert left == pytest.approx([0, 1, 1], abs=0.25) and right == pytest.approx(
        [1, 0, 0], abs=0.25
    )
    assert occlusion[0, :, :8].mean() > 0.5 > occlusion[0, :, 24:].mean()


@pytest.mark.parametrize(
    ("class_type", "inputs", "message"),
    [
        (INTERPOLATE, {"factor": 2, "target_fps": 60}, "target_fps needs source_fps"),
        (INTERPOLATE, {"factor": 2, "mask": np.zeros((3, 64, 96))}, "each of the 2 images, not 3"),
        (INTERPOLATE, {"factor": 2, "images": np.zeros((0, 8, 8, 3))}, "one or more frames"),
        (INTERPOLATE, {"factor": 2, "images": np.zeros((2, 3, 8, 8))}, "channels last"),
        (RETIME, {"ramp": "0, 1"}, "ramp must be like"),
        (RETIME, {"ramp": "0: 1, end: 1"}, "not 'end'"),
        (RETIME, {"ramp": "0: 1, 1: 0"}, "a speed must be greater than 0"),
        (RETIME, {"ramp": "", "times": "0, inf"}, "not 'inf'"),
        (RETIME, {"ramp": "", "times": "0, 5"}, "time 5 is outside the clip"),
        (MOTION, {"images": render_pan([0])}, "two or more images"),
    ],
)
def test_bad_input_is_refused(comfy, class_type, inputs, message):
    assert message in comfy.get_validation_error(
        class_type, **{"images": render_pan([0, 4])} | inputs
    )


@pytest.mark.parametrize(("slot", "message"), [(1, "needs a mask input"), (2, "source_fps")])
def test_an_output_without_its_input_says_so(comfy, slot, message):
    run = comfy.run_prompt(comfy.make_prompt(INTERPOLATE, render_pan([0]), factor=2, slots=(slot,)))
    assert run.end == "error" and message in run.error


def make_interp_model_loader(comfy, kind):
    name = comfy.run_probe("ProbeWeights", kind=kind)
    return {"other": make_node("FrameInterpolationModelLoader", model_name=name)}


@pytest.mark.parametrize("kind", ["rife", pytest.param("film", marks=pytest.mark.slow)])
def test_interp_model_fills_a_short_gap_as_comfyui_would(comfy, kind):
    clip, common = render_pan([0, 8], width=128), {"interp_model": ["other", 0]}
    common["others"] = make_interp_model_loader(comfy, kind)
    ours = comfy.call_node(INTERPOLATE, clip, factor=4, **common)
    assert np.allclose(
        ours, comfy.call_node("FrameInterpolate", clip, multiplier=4, **common), atol=1e-4
    )
    tiny = comfy.call_node(INTERPOLATE, clip[:, :9, :17], factor=2, detect_cuts=False, **common)
    assert tiny.shape == (3, 9, 17, 3)


def test_interp_model_fills_only_the_middle_of_a_long_gap(comfy):
    clip, common = render_pan([0, 24], height=50), {"interp_model": ["other", 0]}
    lite = {
        "others": {"lite": make_node("PINetModelLoader", model_name="lite")},
        "model": ["lite", 0],
    }
    common |= lite | {"others": make_interp_model_loader(comfy, "rife") | lite["others"]}
    alone = comfy.call_node(INTERPOLATE, clip, factor=24, **lite)
    helped = comfy.call_node(INTERPOLATE, clip, factor=24, **common)
    # Alone, the network runs at every third step and the others are carried from those.
    assert [k for k in range(0, 25, 3) if not np.array_equal(alone[k], helped[k])] == [9, 12, 15]
    assert np.array_equal(helped[::8], comfy.call_node(INTERPOLATE, clip, factor=3, gap=24, **lite))
    assert "plain RGB" in comfy.get_validation_error(
        INTERPOLATE, clip, mask=clip[..., 0], factor=2, **common
    )


def test_the_node_and_vapoursynth_make_the_same_frames(comfy):
    import vapoursynth as vs

    clip = render_pan([0, 10, 30])
    blank = vs.core.std.BlankClip(width=96, height=64, length=3, format=vs.RGBS)

    def fill(n, f):
        frame = f.copy()
        for plane in range(3):
            np.asarray(frame[plane])[:] = clip[n, ..., plane]
        return frame

    filtered = vs.core.pinet.Interpolate(
        blank.std.ModifyFrame(blank, fill), factor=12, ending="trim", device="cpu"
    )
    theirs = np.stack([np.dstack(list(frame)) for frame in filtered.frames()])
    assert np.array_equal(comfy.call_node(INTERPOLATE, clip, factor=12), theirs)
