"""PNet as a plug-in: another interpolator fills the middle."""

import numpy as np
import pytest
import vapoursynth as vs
from stills import SMALL, render_pan
from vsclips import core, hash_frame, make_clip, read_image, read_props

from pinet_model import Frame, Interpolator, PINetError, Timing

FRAMES = render_pan([0, 10, 24, 30], size=SMALL)


def make_cross_fade(multiple):
    def interpolate(clip):
        later = clip[1:] + clip[-1]
        return core.std.Interleave(
            [core.std.Merge(clip, later, i / multiple) for i in range(multiple)]
        )

    return interpolate


@pytest.mark.usefixtures("each_network")
def test_the_other_filter_works_between_the_propagated_frames():
    clip = make_clip(FRAMES)
    own, mixed = (
        core.pinet.Interpolate(clip, factor=24, middle=m) for m in (None, make_cross_fade(8))
    )
    assert (len(mixed), mixed.fps) == (len(own), own.fps)
    thirds = core.pinet.Interpolate(clip, factor=3, gap=24)
    for n in (24, 32, 40, 80):
        assert hash_frame(mixed.get_frame(n)) == hash_frame(thirds.get_frame(n // 8))
    for step in range(1, 8):
        expected = read_image(thirds, 4) * (1 - step / 8) + read_image(thirds, 5) * step / 8
        np.testing.assert_allclose(read_image(mixed, 32 + step), expected, atol=1e-6)
    assert dict(mixed.get_frame(36).props) == dict(own.get_frame(36).props)


def test_in_a_short_gap_it_works_between_the_sources():
    out = core.pinet.Interpolate(make_clip(FRAMES), factor=4, middle=make_cross_fade(8))
    assert read_props(out[5], "PINetRoute") == ["inet"]
    np.testing.assert_allclose(read_image(out, 5), 0.75 * FRAMES[1] + 0.25 * FRAMES[2], atol=1e-6)


def test_pinet_itself_can_be_the_other_filter():
    out = core.pinet.Interpolate(
        make_clip(FRAMES),
        factor=24,
        middle=lambda clip: core.pinet.Interpolate(clip, 8, ending="trim"),
    )
    assert np.abs(read_image(out, 36) - render_pan([17], size=SMALL)[0]).mean() < 0.03


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        (make_cross_fade(2), "multiply by 8"),
        (lambda clip: clip, "whole number"),
        (lambda clip: clip.std.Crop(2), "size and format"),
    ],
)
def test_an_unfit_filter_is_refused_when_the_graph_is_made(middle, cause):
    with pytest.raises(vs.Error, match=cause):
        core.pinet.Interpolate(make_clip(FRAMES), factor=24, middle=middle)


def test_what_the_other_filter_cannot_follow_is_refused():
    clip = make_clip(FRAMES)
    with pytest.raises(vs.Error, match="middle and dedup"):
        core.pinet.Interpolate(clip, dedup=True, middle=make_cross_fade(2))
    with pytest.raises(vs.Error, match="cannot move _Alpha"):
        core.pinet.Interpolate(
            clip.std.ClipToProp(clip.std.SplitPlanes()[0]), middle=make_cross_fade(2)
        )


def test_the_core_takes_a_function_of_two_frames_and_a_time(model):
    frames = [Frame.from_array(frame) for frame in FRAMES]
    interpolator, times = Interpolator(Timing.by_factor(4, 24), model), []

    def record_time(first, second, time):
        times.append(time)
        return first

    made = list(interpolator.stream(frames.__getitem__, 24, 48, record_time))
    assert sorted(times) == [i / 8 for i in range(1, 8)]
    assert np.array_equal(made[12].frame.to_array(), made[8].frame.to_array())
    with pytest.raises(PINetError, match="must return the same"):
        interpolator.frame(36, frames.__getitem__, lambda *_: Frame.from_array(FRAMES[0][:9]))
