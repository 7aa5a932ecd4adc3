"""Formats, sizes and difficult images."""

import cv2
import numpy as np
import pytest
import vapoursynth as vs
from stills import SIZE, SMALL, compute_psnr, measure_detail, render_disc, render_pan, render_view
from vsclips import convert_clip, core, hash_frame, make_clip, read_image

pytestmark = pytest.mark.usefixtures("each_network")

FORMATS = [
    vs.YUV420P8, vs.YUV410P8, vs.YUV411P8, vs.YUV440P8, vs.YUV420P10, vs.YUV422P12, vs.YUV444P16,
    vs.YUV444PH, vs.YUV444PS, vs.RGB24, vs.RGB30, vs.RGB48, vs.RGBH, vs.RGBS,
    vs.GRAY8, vs.GRAY16, vs.GRAYH, vs.GRAYS,
]  # fmt: skip


def interpolate_middle(frames, format=None):
    """Halfway through the clip's centre pair, at factor 24."""
    return read_image(
        core.pinet.Interpolate(make_clip(frames, format), factor=24), 12 * (len(frames) - 1)
    )


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
def test_every_format_moves_correctly_and_keeps_its_properties(format, full):
    clip = convert_clip(
        make_clip(render_pan([0, 16, 8], size=SMALL)), format, range_s="full" if full else "limited"
    )
    clip = clip.std.SetFrameProps(_Transfer=16, _SARNum=4, _SARDen=3, Note="kept")
    out = core.pinet.Interpolate(clip[:2], factor=24)
    assert out.format == clip.format
    made, truth = out.get_frame(12), clip.get_frame(2)
    assert all(
        made.props[key] == value for key, value in truth.props.items() if "Duration" not in key
    )
    peak = 1 if clip.format.sample_type == vs.FLOAT else 2**clip.format.bits_per_sample
    for planes in zip(made, truth, strict=True):
        assert compute_psnr(*(np.asarray(plane, np.float32) / peak for plane in planes)) > 34


@pytest.mark.parametrize("tagged", [False, True])
@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
def test_a_static_image_stays_exactly_as_it_is(format, tagged):
    clip = convert_clip(make_clip([render_view(size=(64, 48))] * 3), format)
    clip = clip if tagged else clip.std.RemoveFrameProps(["_Matrix", "_Range", "_ColorRange"])
    assert set(map(hash_frame, core.pinet.Interpolate(clip, factor=24)[:26].frames())) == {
        hash_frame(clip.get_frame(0))
    }


def test_brightness_and_sharpness_do_not_jump():
    out = core.pinet.Interpolate(make_clip(render_pan(range(0, 120, 24), size=SMALL)), factor=24)
    pairs = [(read_image(out, n), render_view(n, size=SMALL)) for n in range(24, 50)]
    brightness = [made.mean() - truth.mean() for made, truth in pairs]
    sharpness = [measure_detail(made) / measure_detail(truth) for made, truth in pairs]
    assert np.abs(np.diff(brightness)).max() < 0.001
    assert np.abs(np.diff(sharpness)).max() < 0.03
    assert 0.93 < min(sharpness) <= max(sharpness) < 1.07


def test_the_static_part_of_an_image_stays_exactly_as_it_is():
    frames = [
        np.where(render_disc(40 + 14 * n, 60, 20) > 0, np.float32(0.9), render_view())
        for n in range(4)
    ]
    assert np.array_equal(interpolate_middle(frames)[:, 230:], frames[0][:, 230:])


def test_the_letterbox_stays_black_and_does_not_bleed_into_the_image():
    frames = [render_view(6 * n, 14 * n) for n in (0, 1, 2, 3, 1.5)]
    for frame in frames:
        frame[:31] = frame[-31:] = 0
    made = interpolate_middle(frames[:4])
    assert not made[:31].any() and not made[-31:].any()
    assert np.abs(made - frames[4])[[31, 32, 33, -34, -33, -32]].mean() < 0.03


def test_static_text_stays_put_over_a_pan():
    text = np.zeros(SIZE[::-1], np.uint8)
    cv2.putText(text, "Static text 0123", (70, 150), 0, 1.1, 255, 2)
    frames = [
        np.where(text[..., None] > 127, np.float32(1), render_view(x, zoom=1.3))
        for x in (-90, -30, 30, 90, 0)
    ]
    out = core.pinet.Interpolate(make_clip(frames[:4]), factor=24)
    for step in (4, 12, 20):
        assert np.abs(read_image(out, 24 + step) - 1)[text > 127].mean() < 0.02
    assert compute_psnr(read_image(out, 36), frames[4]) > 27


@pytest.mark.parametrize(("format", "scale"), [(vs.GRAY10, 1), (vs.GRAYH, 1 / 1024)])
def test_every_step_of_a_ten_bit_ramp_survives(format, scale):
    """A marker moves above the ramp, so that the network has to run."""
    frames = [np.tile(np.arange(1024), (192, 1))[..., None] for _ in range(2)]
    for n, frame in enumerate(frames):
        frame[render_disc(100 + 12 * n, 24, 16, (1024, 192)) > 0] = 1023
    dtype = np.uint16 if scale == 1 else np.float16
    made = interpolate_middle([(frame * scale).astype(dtype) for frame in frames], format)
    assert np.array_equal(made[-1, :, 0] / scale, np.arange(1024))


def test_floats_are_not_clamped_and_highlights_have_no_halo():
    def render_scene(x):
        frame = np.repeat(0.18 + render_disc(x, 150, 20) * np.float32(49.82), 3, axis=2)
        frame[10:40, 10:40], frame[10:40, 400:430] = -0.1, 4
        return frame

    made = interpolate_middle([render_scene(100 + 30 * n) for n in range(4)])
    assert made[20, [20, 410], 0] == pytest.approx([-0.1, 4])
    assert made[150, 145, 0] == pytest.approx(50, rel=0.01)
    assert made[60:].min() >= 0.18 - 1e-6
    assert made[60:][render_disc(145, 150, 26)[60:, :, 0] == 0].max() < 0.2


@pytest.mark.parametrize(
    "size", [(853, 481), (270, 480), pytest.param((3840, 2076), marks=pytest.mark.slow)]
)
def test_every_quadrant_is_as_good_at_any_size(size):
    zoom = max(size[0] / 560, size[1] / 360)
    step = 2 * round(5 * zoom)
    first, second, truth = (render_view(x * step, x * step, size, zoom=zoom) for x in (0, 1, 0.5))
    error = (interpolate_middle([first, second]) - truth)[step:-step, step:-step]
    quadrants = [q for half in np.array_split(error, 2) for q in np.array_split(half, 2, axis=1)]
    assert min(compute_psnr(quadrant, 0) for quadrant in quadrants) > 35


@pytest.mark.slow
def test_8k_works():
    size = 7680, 4320
    frames = [
        (render_view(x, size=size, zoom=13)[..., :1] * 255).astype(np.uint8) for x in (0, 100, 50)
    ]
    assert compute_psnr(interpolate_middle(frames[:2], vs.GRAY8) / 255, frames[2] / 255) > 35


@pytest.mark.parametrize("size", [(17, 9), (1, 1), (600, 2), (3, 700)])
def test_tiny_sizes_work(size):
    frames = render_pan([0, 1], size=size)
    made = interpolate_middle(frames)
    assert made.shape == frames[0].shape
    assert compute_psnr(made, render_view(0.5, size=size)) > 22


def test_alpha_follows_its_object_and_hidden_colour_stays_hidden():
    alphas = [(render_disc(100 + 40 * n, 128, 30) > 0.5).astype(np.float32) for n in range(4)]
    colours = [np.concatenate([alpha, 1 - alpha, 0 * alpha], axis=2) for alpha in alphas]
    out = core.pinet.Interpolate(make_clip(colours).std.ClipToProp(make_clip(alphas)), factor=24)
    alpha = read_image(out.std.PropToClip(), 36)
    assert np.abs(alpha - render_disc(160, 128, 30)).sum() < 0.08 * alphas[0].sum()
    assert (read_image(out, 36) * alpha)[..., 1].max() < 0.01


@pytest.mark.parametrize("preset", ["default", "fast"])
def test_a_matte_that_equals_red_goes_on_equalling_it(preset):
    frames = [
        render_view(x, x / 2, SMALL) * (1 - render_disc(60 + x, 40, 15, SMALL))
        for x in (0, 9, 21, 30)
    ]
    for frame in frames:
        frame[:12] = frame[-12:] = 0
    clip = make_clip(frames)
    matted = clip.std.ClipToProp(make_clip([frame[..., :1] for frame in frames]), "Matte")
    plain, out = (core.pinet.Interpolate(c, 24, preset=preset)[24:48:5] for c in (clip, matted))
    for frame, expected in zip(out.frames(), plain.frames(), strict=True):
        assert np.array_equal(frame.props["Matte"][0], frame[0])
        assert hash_frame(frame) == hash_frame(expected)


@pytest.mark.parametrize("levels", [(0, 0), (1, 1), (0, 1)])
def test_plain_frames_give_plain_frames(levels):
    made = interpolate_middle([np.full((96, 160, 3), level, np.float32) for level in levels])
    assert min(levels) <= made.min() <= made.max() <= max(levels)
    assert made.std() < 0.02


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_bad_number_does_not_spread(bad):
    frames = render_pan(range(0, 30, 6), size=SMALL)
    frames[1][40, 70, 1] = bad
    out = core.pinet.Interpolate(make_clip(frames), factor=2)
    for n in (1, 3, 5, 7):
        assert compute_psnr(read_image(out, n), render_view(3 * n, size=SMALL)) > 35


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (lambda clip: clip.std.SetFieldBased(2), "deinterlace"),
        (lambda clip: core.std.Splice([clip, clip.std.Crop(2)], mismatch=True), "make it constant"),
        (
            lambda clip: core.std.Splice([clip, convert_clip(clip, vs.RGB24)], mismatch=True),
            "make it constant",
        ),
        (lambda clip: clip.std.BlankClip(format=vs.GRAY32), "8 to 16 bits"),
        (lambda clip: clip.std.BlankClip(width=20000, height=20000), "limit is 8K"),
    ],
)
def test_unusable_clips_are_refused_with_advice(spoil, advice):
    with pytest.raises(vs.Error, match=advice):
        core.pinet.Interpolate(spoil(make_clip(render_pan([0, 1], size=SMALL))))
