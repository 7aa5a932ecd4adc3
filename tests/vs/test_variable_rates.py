"""A clip's `fps` is nominal: outputs follow the frames' own durations."""

import pytest
import vapoursynth as vs
from stills import SMALL, measure_shift, render_pan
from vsclips import convert_clip, core, encode_clip, read_image

pytestmark = pytest.mark.usefixtures("lite_by_default")

IMAGES = render_pan(range(60), size=SMALL)
"""One pixel per frame at 30 fps."""


def measure_frame_shift(clip, number):
    rgb = convert_clip(clip, vs.RGBS, matrix_in_s="170m")
    return measure_shift(read_image(rgb, number), read_image(rgb, 0))[0]


def test_a_target_rate_and_a_ramp_follow_the_files_timestamps(tmp_path):
    selection = r"lt(n\,15)+not(mod(n\,3))"
    clip = encode_clip(IMAGES, tmp_path / "in.mkv", f"-vf select={selection} -fps_mode vfr -crf 10")
    assert clip.fps > 0
    output = core.pinet.Interpolate(clip, fps_num=60)
    assert len(output) == pytest.approx(120, abs=1)
    assert measure_frame_shift(output, 41) == pytest.approx(20.5, abs=0.3)
    ramp = core.pinet.Retime(clip, frames=[0, len(clip) - 1], speeds=[1, 1])
    number = len(ramp) // 3
    assert measure_frame_shift(ramp, number) == pytest.approx(
        float(30 * number / ramp.fps), abs=0.3
    )


def test_millisecond_timestamps_keep_the_source_frames(tmp_path):
    clip = encode_clip(IMAGES, tmp_path / "constant.mkv", "")
    output = core.pinet.Interpolate(clip, fps_num=30, detect_cuts=False)
    assert [frame.props["PINetRoute"] for frame in output.frames()] == ["source"] * 60


@pytest.fixture
def long_clip():
    return core.std.BlankClip(width=16, height=16, length=200_000, fpsnum=30)


def test_a_long_constant_clip_is_only_sampled(long_clip):
    indices = []
    clip = long_clip.std.ModifyFrame(long_clip, lambda n, f: indices.append(n) or f)
    assert len(core.pinet.Interpolate(clip, fps_num=60)) == 400_000
    assert len(indices) < 200


def test_a_variation_outside_the_sample_names_the_remedy(long_clip):
    slow_frame = long_clip[0].std.SetFrameProps(_DurationNum=1, _DurationDen=15)
    clip = long_clip[:1000] + slow_frame + long_clip[1001:]
    output = core.pinet.Interpolate(clip, fps_num=60)
    assert output.get_frame(1000).props["_DurationDen"] == 60
    with pytest.raises(vs.Error, match=r"frame 1000 lasts 1/15 s.*timecodes"):
        output.get_frame(2002)


def test_a_seek_past_a_variation_outside_the_sample_names_the_remedy(long_clip):
    slow_frame = long_clip[0].std.SetFrameProps(_DurationNum=1, _DurationDen=15)
    output = core.pinet.Interpolate(long_clip[:100] + slow_frame + long_clip[101:], fps_num=60)
    for number in (600, 400):
        with pytest.raises(vs.Error, match=r"frame 100 lasts 1/15 s.*timecodes"):
            output.get_frame(number)
    assert output.get_frame(100).props["PINetRoute"] == "source"


def test_a_seek_too_long_to_verify_is_logged_once(long_clip):
    messages = []
    handle = core.add_log_handler(lambda _, message: messages.append(message))
    try:
        output = core.pinet.Interpolate(long_clip, fps_num=60)
        output.get_frame(40)
        assert not [message for message in messages if "pinet" in message]
        output.get_frame(300_000)
        output.get_frame(350_000)
    finally:
        core.remove_log_handler(handle)
    [message] = [message for message in messages if "pinet" in message]
    assert "assumed to have the constant rate 30" in message and "timecodes" in message
