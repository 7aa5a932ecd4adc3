"""Key time steps and `preset="fast"`: quality must not jump between key time steps."""

import numpy as np
import pytest
import vapoursynth as vs
from stills import compute_psnr, measure_shift, render_disc, render_pan, render_view
from vsclips import convert_clip, core, hash_frame, make_clip, read_image

from pinet_model.architectures.lite.model import LiteNetwork
from pinet_model.core.presets import PRESETS


def render_scene(time):
    ball = render_disc(330 - 40 * time, 90 + 4 * time**2, 40)
    return render_view(18 * time) * (1 - ball) + ball * render_view(-40 * time, name="chelsea")


@pytest.mark.parametrize(
    ("model_name", "preset"),
    [("pinet", "default"), ("pinet", "fast"), ("lite", "default"), ("lite", "fast")],
)
def test_every_step_is_near_the_truth_and_none_jumps(model_name, preset):
    clip = make_clip([render_scene(t) for t in range(4)])
    out = core.pinet.Interpolate(clip, factor=24, model=model_name, preset=preset)
    scores = [compute_psnr(read_image(out, n), render_scene(n / 24)) for n in range(25, 48)]
    assert min(scores) > 28
    # The scene has a jump of its own, where the ball uncovers the cup's white rim.
    apart = [time for n in range(28, 45) for time in (n / 24, 3)]
    direct = core.pinet.Retime(clip, times=apart, gap=24, model=model_name, preset=preset)
    own = np.diff(
        [
            compute_psnr(read_image(direct, 2 * i), render_scene(time))
            for i, time in enumerate(apart[::2])
        ]
    )
    assert (np.abs(np.diff(scores[3:-3])) < np.maximum(2, np.abs(own))).all()


def test_a_pan_moves_evenly():
    out = core.pinet.Interpolate(make_clip(render_pan(range(0, 96, 24))), factor=24, preset="fast")
    shifts = [measure_shift(read_image(out, n), render_view())[0] for n in range(24, 49, 2)]
    assert shifts == pytest.approx(range(24, 49, 2), abs=0.3)


def test_the_static_part_of_an_image_stays_exactly_as_it_is():
    frames = [
        np.where(render_disc(40 + 14 * n, 60, 20) > 0, np.float32(0.9), render_view())
        for n in range(4)
    ]
    clip = convert_clip(make_clip(frames), vs.RGB24)
    out = core.pinet.Interpolate(clip, factor=24, preset="fast")
    assert np.array_equal(read_image(out, 36)[:, 260:], read_image(clip, 0)[:, 260:])


def test_the_heads_run_only_at_key_time_steps_in_any_order(monkeypatch):
    calls, stages = [], LiteNetwork.render
    monkeypatch.setattr(LiteNetwork, "render", lambda *given: calls.append(1) or stages(*given))
    clip = make_clip([render_scene(0), render_scene(1)])
    forwards, backwards = (core.pinet.Interpolate(clip, 24, preset="fast")[:24] for _ in range(2))
    assert (
        list(map(hash_frame, forwards.frames()))
        == list(map(hash_frame, backwards[::-1].frames()))[::-1]
    )
    assert len(calls) == 2 * (PRESETS["fast"].key_steps - 1)
