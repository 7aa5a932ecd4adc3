"""The plugin as scripts meet it: its signature, its errors, and vspipe."""

import inspect
import json
import random
import signal
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
import vapoursynth as vs
from safetensors.torch import save_file
from stills import SMALL, render_pan
from vsclips import convert_clip, core, get_frame_bytes, hash_frame, make_clip, read_props

from pinet_model import Interpolator
from pinet_model.checkpoints.weights import BUNDLED_MODELS
from pinet_model.runtime.engine import Engine
from pinet_vs import filters

POSITIONS = [0, 7, 18, 24, 33, 47, 50, 61]
PAIR = ["source", *["pnet_forward"] * 8, *["pnet_inet"] * 7, *["pnet_backward"] * 8]


@pytest.fixture(scope="module")
def clip():
    return convert_clip(make_clip(render_pan(POSITIONS, size=SMALL)), vs.YUV420P8)


@pytest.mark.parametrize("name", ["Interpolate", "Retime"])
def test_the_shims_signature_is_the_python_one(name):
    declared = {
        argument.split(":")[0]
        for argument in getattr(core.pinet, name).signature.split(";")
        if argument
    }
    functions = getattr(filters, name), filters._build_clip, Interpolator
    accepted = {p for function in functions for p in inspect.signature(function).parameters}
    assert declared == accepted - {"options", "timing", "rate", "duration", "prepare"}


def test_factor_24_routes_8_7_8_and_passes_sources_through(clip):
    out = core.pinet.Interpolate(clip[:3], factor=24)
    assert (len(out), out.fps, out.format.id, out.width, out.height) == (
        72,
        240,
        vs.YUV420P8,
        *SMALL,
    )
    assert read_props(out, "PINetRoute") == [*PAIR, *PAIR, "source", *["hold"] * 23]
    assert set(
        zip(read_props(out, "_DurationNum"), read_props(out, "_DurationDen"), strict=True)
    ) == {(1, 240)}
    for output, source in [(0, 0), (24, 1), (48, 2), (71, 2)]:
        assert hash_frame(out.get_frame(output)) == hash_frame(clip.get_frame(source))


def test_the_gap_sets_the_route(clip):
    assert read_props(core.pinet.Interpolate(clip, factor=2)[:2], "PINetRoute") == [
        "source",
        "inet",
    ]
    assert read_props(core.pinet.Interpolate(clip, factor=2, gap=24)[:2], "PINetRoute") == [
        "source",
        "pnet_inet",
    ]
    assert set(read_props(core.pinet.Interpolate(clip, factor=24, gap=8)[1:24], "PINetRoute")) == {
        "inet"
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"factor": 0}, "factor must be greater than 0"),
        ({"factor": float("nan")}, "factor must be a finite number"),
        ({"factor": 1e12}, "output would have"),
        ({"factor": 2, "fps_num": 60}, "not both"),
        ({"fps_den": 2}, "needs fps_num"),
        ({"fps_num": 60, "fps_den": 0}, "rate must be positive"),
        ({"gap": 0}, "gap must be"),
        ({"ending": "fade"}, "hold, trim, loop"),
        ({"cuts": "blend"}, "hold, dissolve"),
        ({"preset": "quick"}, "default, fast"),
        ({"shutter": 400}, "0 to 360"),
        ({"device": "abacus"}, "not a device name"),
        ({"device": "cuda:99"}, "not available; this machine has: cpu"),
        ({"model": "missing.safetensors"}, "missing.safetensors"),
        ({"timecodes": "missing.txt"}, "missing.txt"),
    ],
)
def test_bad_arguments_fail_in_one_line_when_the_filter_is_made(clip, arguments, cause):
    with pytest.raises(vs.Error, match=cause) as refusal:
        core.pinet.Interpolate(clip, **arguments)
    assert str(refusal.value).startswith("pinet.Interpolate: ")
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    "options", [{"factor": 6, "gap": 24}, {"factor": 2.5, "dedup": True, "ending": "loop"}]
)
@pytest.mark.usefixtures("each_network")
def test_any_order_and_any_number_of_threads_give_the_same_bits(clip, options):
    clip = convert_clip(clip, vs.YUV444PS)  # floats show a difference that rounding would hide
    in_order = core.pinet.Interpolate(clip, **options)
    expected = [hash_frame(in_order.get_frame(n)) for n in range(len(in_order))]
    assert len(set(expected)) > len(expected) * 0.8
    for threads in (1, 32):
        out = core.pinet.Interpolate(clip, **options)
        order = random.Random(threads).sample(range(len(out)), len(out))
        with ThreadPoolExecutor(threads) as pool:
            assert list(pool.map(lambda n, out=out: hash_frame(out.get_frame(n)), order)) == [
                expected[n] for n in order
            ]


def test_each_frame_and_pair_is_read_and_analysed_once(clip, monkeypatch):
    calls = Counter()
    for name in ("encode_frame", "estimate_motion", "prepare_pair"):

        def count_call(*arguments, name=name, original=getattr(Engine, name)):  # noqa: B008
            calls[name] += 1
            return original(*arguments)

        monkeypatch.setattr(Engine, name, count_call)

    def read(n, f):
        calls["read"] += n > 0  # frame 0 is also read to check the clip
        return f

    list(core.pinet.Interpolate(clip.std.ModifyFrame(clip, read), factor=6).frames(prefetch=4))
    assert calls == {"read": 7, "encode_frame": 8, "estimate_motion": 7, "prepare_pair": 7}


SCRIPT = """
import vapoursynth as vs
core = vs.core
core.num_threads = int(threads)
clip = core.bs.VideoSource(source, cachemode=0)
core.pinet.Interpolate(clip, factor=24, model=model).set_output()
"""


@pytest.fixture(scope="module")
def vspipe(clip, tmp_path_factory, user_env):
    directory = tmp_path_factory.mktemp("vspipe")
    (directory / "slow.vpy").write_text(SCRIPT)
    with (directory / "in.y4m").open("wb") as file:
        clip[:4].output(file, y4m=True)

    def start(*arguments, threads=4, model="lite", **env):
        command = [
            "vspipe",
            "-a",
            "source=in.y4m",
            "-a",
            f"threads={threads}",
            "-a",
            f"model={model}",
            *arguments,
            "slow.vpy",
            "-",
        ]
        return subprocess.Popen(
            command,
            cwd=directory,
            env=user_env | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # A test run in the background would pass on that it ignores Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    return start


def test_a_run_split_with_vspipe_equals_a_whole_one(clip, vspipe, tmp_path, each_network):
    vspipe = partial(vspipe, model=each_network)
    whole, errors = vspipe("-c", "y4m", "-j", str(tmp_path / "props.json")).communicate()
    header, _, body = whole.partition(b"\n")
    assert b"F240:1" in header, errors
    frames = np.frombuffer(body, np.uint8).reshape(96, -1)[:, len(b"FRAME\n") :].tobytes()
    routes = [props["PINetRoute"] for props in json.loads((tmp_path / "props.json").read_text())]
    assert routes[:72] == 3 * PAIR
    assert frames == b"".join(
        map(get_frame_bytes, core.pinet.Interpolate(clip[:4], factor=24).frames())
    )

    first = vspipe("-e", "36", threads=1, OMP_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")
    second = vspipe("-s", "37", threads=32, OMP_NUM_THREADS="5", OPENCV_FOR_THREADS_NUM="5")
    assert first.communicate()[0] + second.communicate()[0] == frames


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write_bytes(BUNDLED_MODELS["lite"].read_bytes()[:-10]),
        lambda file: save_file({"weight": torch.ones(2)}, file),
        lambda file: torch.save({"weight": torch.ones(2)}, file),
    ],
    ids=["cut off", "another model", "pickle"],
)
def test_wrong_weights_are_refused_by_name_when_the_filter_is_made(clip, tmp_path, write):
    write(file := tmp_path / "suspect.safetensors")
    with pytest.raises(vs.Error, match=r"suspect\.safetensors"):
        core.pinet.Interpolate(clip, model=str(file))


def test_a_closed_pipe_ends_vspipe(vspipe):
    with vspipe() as process:
        assert process.stdout.read(1000)
        process.stdout.close()
        assert process.wait(timeout=120) != 0


def test_ctrl_c_ends_vspipe(vspipe):
    with vspipe() as process:
        assert process.stdout.read(1000)
        process.send_signal(signal.SIGINT)
        assert len(process.communicate(timeout=120)[0]) < 90 * SMALL[0] * SMALL[1] * 3 // 2


def test_an_upstream_error_arrives_with_its_cause(clip):
    def fail_at_frame_6(n, f):
        if n == 6:
            raise RuntimeError("the tape snapped")
        return f

    with pytest.raises(vs.Error, match="the tape snapped"):
        list(core.pinet.Interpolate(clip.std.ModifyFrame(clip, fail_at_frame_6), factor=4).frames())


def test_loading_the_plugin_does_not_import_torch(user_env):
    script = (
        "import sys, vapoursynth as vs; vs.core.pinet.Interpolate; print('torch' in sys.modules)"
    )
    assert (
        subprocess.check_output(["python", "-c", script], env=user_env, text=True).strip()
        == "False"
    )
