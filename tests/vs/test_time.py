"""Rates, lengths, loops, retiming and motion blur: each output shows the right moment."""

from fractions import Fraction

import numpy as np
import pytest
import vapoursynth as vs
from stills import SMALL, measure_shift, render_disc, render_pan, render_view
from vsclips import core, hash_frame, make_clip, read_image, read_props

from pinet_model.runtime.engine import Engine

pytestmark = pytest.mark.usefixtures("each_network")


def measure_shifts(clip, numbers=None, size=SMALL):
    numbers = range(len(clip)) if numbers is None else numbers
    return [float(measure_shift(read_image(clip, n), render_view(size=size))[0]) for n in numbers]


def read_durations(clip):
    return [
        Fraction(*ratio)
        for ratio in zip(
            read_props(clip, "_DurationNum"), read_props(clip, "_DurationDen"), strict=True
        )
    ]


def test_a_long_rate_conversion_does_not_drift():
    clip = make_clip(render_pan(range(0, 14, 2), size=SMALL)).std.Loop(28572)[:200_000]
    clip = clip.std.AssumeFPS(fpsnum=24000, fpsden=1001)
    out = core.pinet.Interpolate(clip, fps_num=60)
    assert out.fps == 60
    assert abs(len(out) / out.fps - len(clip) / clip.fps) < Fraction(1, 60)
    assert out.get_frame(360_360).props["PINetRoute"] == "source"
    assert hash_frame(out.get_frame(360_360)) == hash_frame(clip.get_frame(144_000))


@pytest.mark.parametrize(("ending", "length"), [("hold", 72), ("trim", 49), ("loop", 72)])
@pytest.mark.parametrize("dedup", [False, True])
def test_cuts_and_duplicates_never_change_the_length(ending, length, dedup):
    clip = make_clip(
        [
            render_view(size=SMALL),
            render_view(size=SMALL),
            render_view(size=SMALL, name="astronaut"),
        ]
    )
    assert (
        len(list(core.pinet.Interpolate(clip, factor=24, ending=ending, dedup=dedup).frames()))
        == length
    )


@pytest.mark.parametrize(
    ("options", "step", "rendered"),
    [({"factor": 2.5}, Fraction(2, 5), 8), ({"fps_num": 60}, Fraction(4, 15), 14)],
)
def test_fractional_factors_show_their_exact_times_and_waste_nothing(
    options, step, rendered, monkeypatch
):
    times, render = [], Engine.render_frames
    monkeypatch.setattr(Engine, "render_frames", lambda *a: times.extend(a[2]) or render(*a))
    out = core.pinet.Interpolate(
        make_clip(render_pan([0, 8, 16, 24, 32], size=SMALL), fps=16), ending="trim", **options
    )
    assert out.fps == 16 / step
    assert measure_shifts(out) == pytest.approx(
        [float(8 * k * step) for k in range(len(out))], abs=0.35
    )
    assert len(times) == rendered


@pytest.fixture
def uneven():
    """Steady motion of 30 pixels a second, sampled at 0, 0.2, 0.9 and 1.0 s."""
    props = {
        n: {"_DurationNum": tenths, "_DurationDen": 10} for n, tenths in enumerate([2, 7, 1, 1])
    }
    return make_clip(render_pan([0, 6, 27, 30], size=SMALL), fps=0, props=props)


@pytest.mark.parametrize("by_file", [False, True])
def test_a_variable_rate_becomes_steady_motion(uneven, by_file, tmp_path):
    options = {}
    if by_file:
        (tmp_path / "times.txt").write_text("# timestamp format v2\n0\n200\n900\n1000\n")
        uneven, options = (
            uneven.std.AssumeFPS(fpsnum=25),
            {"timecodes": str(tmp_path / "times.txt")},
        )
    out = core.pinet.Interpolate(uneven, fps_num=20, **options)
    assert sum(read_durations(out)) == Fraction(11, 10)
    assert measure_shifts(out, range(21)) == pytest.approx([1.5 * k for k in range(21)], abs=0.4)


def test_a_factor_keeps_a_variable_rate_and_its_durations(uneven):
    out = core.pinet.Interpolate(uneven, factor=2)
    assert out.fps == 0
    assert read_durations(out) == [Fraction(tenths, 20) for tenths in (2, 2, 7, 7, 1, 1, 1, 1)]
    assert measure_shifts(out, [1, 3, 5]) == pytest.approx([3, 16.5, 28.5], abs=0.4)


def test_spliced_rates_are_obeyed_even_under_a_nominal_rate(uneven):
    def copy_props(n, f):
        frame = f[0].copy()
        frame.props.update(f[1].props)
        return frame

    nominal = uneven.std.AssumeFPS(fpsnum=10)
    out = core.pinet.Interpolate(nominal.std.ModifyFrame([nominal, uneven], copy_props), factor=2)
    assert sum(read_durations(out)) == Fraction(11, 10)


@pytest.mark.parametrize("count", range(1, 6))
@pytest.mark.parametrize("options", [{}, {"ending": "loop", "dedup": True, "shutter": 90}])
def test_short_clips_work(count, options):
    clip = make_clip(render_pan(range(0, 3 * count, 3), size=SMALL))
    out = core.pinet.Interpolate(clip, factor=4, **options)
    frames = list(map(hash_frame, out.frames()))
    assert len(frames) == 4 * count
    if count == 1 or not options:
        assert frames[-4:] == [hash_frame(clip.get_frame(count - 1))] * 4


def test_a_loop_steps_evenly_across_the_join():
    angles = np.arange(8) * np.pi / 4
    clip = make_clip([render_view(12 * np.cos(a), 12 * np.sin(a), SMALL) for a in angles])
    out = core.pinet.Interpolate(clip, factor=24, ending="loop")
    assert len(out) == 192
    path = np.array(
        [
            measure_shift(read_image(out, n % 192), render_view(size=SMALL))
            for n in range(168, 217, 2)
        ]
    )
    steps = np.linalg.norm(np.diff(path, axis=0), axis=1)
    assert steps == pytest.approx(2 * np.pi * 12 / 96, rel=0.25)
    assert np.linalg.norm(path, axis=1) == pytest.approx(12, abs=0.5)  # a chord would give 11.1


@pytest.mark.parametrize("times", [[0, 0.1, 0.9, 1], [1, 0.9, 0.1, 0]])
def test_retiming_shows_the_listed_times(times):
    clip = make_clip(render_pan([0, 20], size=SMALL))
    out = core.pinet.Retime(clip, times=times)
    assert out.fps == clip.fps
    assert measure_shifts(out) == pytest.approx([20 * t for t in times], abs=0.35)
    assert [hash_frame(out.get_frame(n)) for n in (0, 3)] == [
        hash_frame(clip.get_frame(times[n])) for n in (0, 3)
    ]


def test_a_ramp_slows_down_and_plays_backwards():
    clip = make_clip(render_pan(range(0, 24, 6), size=SMALL))
    out = core.pinet.Retime(clip, frames=[3, 0], speeds=[0.75, 0.25])
    assert measure_shifts(out) == pytest.approx(
        [6 * (3 - 0.75 * k + k * k / 24) for k in range(7)], abs=0.35
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "either times"),
        ({"times": 9}, "outside the clip"),
        ({"frames": [0, 1], "speeds": 1}, "a speed for each"),
    ],
)
def test_retiming_refuses_nonsense(arguments, cause):
    with pytest.raises(vs.Error, match=cause):
        core.pinet.Retime(make_clip(render_pan([0, 5], size=SMALL)), **arguments)


def test_a_half_open_shutter_renders_a_streak_of_the_same_light():
    dots = [render_disc(60 + 80 * n, 128, 5) for n in range(5)]
    made = read_image(core.pinet.Interpolate(make_clip(dots), factor=2, shutter=180), 3)[..., 0]
    assert made.sum() == pytest.approx(dots[0].sum(), rel=0.05)
    columns = np.arange(made.shape[1])

    def measure_spread(light):
        centre = np.average(columns, weights=light)
        return centre, np.average((columns - centre) ** 2, weights=light)

    (centre, variance), (_, own) = (
        measure_spread(made.sum(0)),
        measure_spread(dots[0][..., 0].sum(0)),
    )
    assert centre == pytest.approx(180, abs=1.5)
    assert np.sqrt(12 * (variance - own)) == pytest.approx(20, abs=2.5)  # a box of that variance
