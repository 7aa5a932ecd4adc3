"""`core.pinet.Flow`."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import vapoursynth as vs
from stills import SMALL, render_disc, render_pan, render_view
from vsclips import convert_clip, core, hash_frame, make_clip, read_image

from pinet_model.checkpoints.weights import BUNDLED_MODELS
from pinet_vs import filters


def render_scene(time, size=SMALL):
    """A background that moves by (2, -1), and a ball that moves by (-6, 0)."""
    ball = render_disc(90 - 6 * time, 48, 20, size)
    return render_view(2 * time, -time, size) * (1 - ball) + ball * render_view(
        -6 * time, 0, size, "astronaut"
    )


@pytest.fixture(scope="module")
def clip():
    return make_clip([render_scene(time) for time in range(4)])


def test_the_shims_signature_is_the_python_one():
    declared = [argument.split(":")[0] for argument in core.pinet.Flow.signature.split(";")[:-1]]
    assert declared == list(inspect.signature(filters.Flow).parameters)


@pytest.mark.parametrize("format", [vs.RGBS, vs.YUV420P8, vs.YUV422P10, vs.GRAY16])
@pytest.mark.parametrize("number", [0, 1])
def test_the_planes_are_x_y_and_occlusion(clip, format, number):
    out = core.pinet.Flow(convert_clip(clip, format))
    assert (out.format.id, out.width, out.height, len(out), out.fps) == (vs.RGBS, *SMALL, 4, 10)
    flow, occlusion = np.split(read_image(out, number), [2], axis=2)
    ball, later = (render_disc(90 - 6 * time, 48, 20, SMALL) > 0.5 for time in (number, number + 1))
    assert np.linalg.norm(flow - np.where(ball, [-6, 0], [2, -1]), axis=2).mean() < 0.35
    assert occlusion[later & ~ball].mean() > 0.6
    assert occlusion[:, -1].all() and occlusion[5:-5, 120:-5].mean() < 0.02


@pytest.mark.parametrize("size", [(163, 101), (30, 21), (300, 17), (1, 1)])
def test_any_size_keeps_its_own_pixels(size):
    found = read_image(
        core.pinet.Flow(make_clip(render_pan([0, 2], size=size, name="astronaut"))), 0
    )
    assert found.shape == (size[1], size[0], 3) and np.isfinite(found).all()
    if min(size) > 1:
        assert np.median(found[..., :2], (0, 1)) == pytest.approx([2, 0], abs=0.3)


def test_a_shots_last_frame_is_static_and_its_first_does_not_look_back(clip):
    images = [render_view(size=SMALL, name="chelsea"), render_scene(1), render_scene(2)]
    out = core.pinet.Flow(make_clip(images, props={1: {"_SceneChangePrev": 1}}))
    assert all((read_image(out, number) == [0, 0, 1]).all() for number in (0, 2))
    assert np.array_equal(read_image(out, 1), read_image(core.pinet.Flow(clip[1:3]), 0))
    unflagged = read_image(core.pinet.Flow(make_clip(images)), 1)
    assert np.abs(unflagged - read_image(out, 1))[..., :2].mean() < 0.15
    assert (read_image(core.pinet.Flow(clip[0]), 0) == [0, 0, 1]).all()


def test_times_are_kept_and_colour_tags_dropped(clip):
    source = convert_clip(clip, vs.YUV420P8).std.ClipToProp(convert_clip(clip, vs.GRAY8))
    assert dict(core.pinet.Flow(source).get_frame(1).props) == {
        "_DurationNum": 1,
        "_DurationDen": 10,
    }


def test_the_order_of_requests_changes_nothing(clip):
    in_order = [hash_frame(frame) for frame in core.pinet.Flow(clip).frames()]
    with ThreadPoolExecutor(4) as threads:
        frames = threads.map(core.pinet.Flow(clip).get_frame, [3, 2, 1, 0])
    assert [hash_frame(frame) for frame in frames] == in_order[::-1]


def test_what_cannot_be_done_is_refused_at_once(clip):
    with pytest.raises(vs.Error, match=r"pinet\.Flow: .*no SelFlow estimator"):
        core.pinet.Flow(clip, model=str(BUNDLED_MODELS["lite"]))
    with pytest.raises(vs.Error, match="limited to 4K"):
        core.pinet.Flow(core.std.BlankClip(width=7680, height=4320, format=vs.GRAY8))
    with pytest.raises(vs.Error, match="interlaced"):
        core.pinet.Flow(clip.std.SetFieldBased(2))
