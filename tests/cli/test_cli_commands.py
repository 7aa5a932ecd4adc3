"""The commands as a shell sees them."""

import dataclasses
import hashlib
import inspect
import json
import os
import signal
import subprocess
import sys
import time

import av
import numpy as np
import pytest
from safetensors.torch import save_file

from pinet_model import Interpolator
from pinet_model.cli import demo, main
from pinet_model.cli.demo_scene import DemoScene
from pinet_model.video import Settings

posix_only = pytest.mark.skipif(os.name != "posix", reason="uses signals and resource limits")


def write_clip(file, count, width=96, height=64):
    image = DemoScene().render_frame(0)[-height:]
    with av.open(file, "w") as output:
        stream = output.add_stream(
            "libx264", 10, {"preset": "ultrafast"}, width=width, height=height
        )
        for number in range(count):
            moved = np.roll(image, 3 * number, axis=1)[:, :width].copy()
            output.mux(stream.encode(av.VideoFrame.from_ndarray(moved)))
        output.mux(stream.encode(None))
    return str(file)


def describe_video(file):
    with av.open(file) as container:
        stream = container.streams.video[0]
        return (
            stream.codec_context.name,
            stream.average_rate,
            sum(1 for _ in container.decode(stream)),
        )


def make_command(*arguments, before="pass", after="pass"):
    script = f"{before}; from pinet_model.cli import main; main(); {after}"
    return [sys.executable, "-c", script, *map(str, arguments)]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("cli") / "mon été.mp4", 3)


def test_options_reach_the_job(clip, tmp_path):
    options = [
        "--fps",
        "25",
        "--slow",
        "2",
        "--ending",
        "trim",
        "--codec",
        "vp9",
        "--no-detect-cuts",
    ]
    main(["interpolate", clip, str(tmp_path / "new" / "out.mp4"), *options])
    assert describe_video(tmp_path / "new" / "out.mp4") == ("vp9", 25, 11)
    main(["compare", clip, str(tmp_path / "both.mp4"), "--start", "0.1", "--factor", "3"])
    assert describe_video(tmp_path / "both.mp4") == ("h264", 30, 6)


def test_every_option_of_the_core_is_offered_with_its_default():
    offered = {field.name: field.default for field in dataclasses.fields(Settings)}
    _, *options = inspect.signature(Interpolator).parameters.values()
    assert {option.name: option.default for option in options}.items() <= offered.items()


def test_a_missing_file_gives_a_one_line_error(tmp_path):
    with pytest.raises(SystemExit, match=r"^pinet: cannot read .*gone.mp4: No such file[^\n]*$"):
        main(["interpolate", str(tmp_path / "gone.mp4"), str(tmp_path / "out.mp4")])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("interpolate out.mp4 --slow 1e9 --factor 1", "each frame would last"),
        ("interpolate out.mkv --slow 1e300 --factor 1", "each frame would last"),
        ("interpolate out.mp4 --source-fps 1e-6", "each frame would last"),
        ("interpolate out.mp4 --source-fps 1e308 --factor 100", "frames per second"),
        ("compare out.png --start 1e300", "start must be"),
        ("compare out.png --factor 1e8", "limit is 1,000,000"),
    ],
)
def test_an_extreme_value_gives_a_one_line_error(arguments, cause, clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, *rest = arguments.split()
    with pytest.raises(SystemExit, match=rf"^pinet: [^\n]*{cause}[^\n]*$"):
        main([name, clip, *rest])
    assert not list(tmp_path.iterdir())


def test_a_model_with_malformed_json_gives_a_one_line_error(clip, tmp_path):
    metadata = {"format": '"PINet model"', "version": "2", "config": "{oops"}
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode()).hexdigest()
    save_file({}, tmp_path / "bad.safetensors", metadata | {"sha256": digest})
    with pytest.raises(SystemExit, match=r"^pinet: [^\n]*malformed JSON[^\n]*$"):
        main(["interpolate", clip, str(tmp_path / "out.mp4"), "--model", str(tmp_path)])


@posix_only
@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "%d.png"])
def test_a_disk_that_is_full_gives_a_one_line_error(name, clip, tmp_path):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(SystemExit, match=r"^pinet: cannot write [^\n]*: File too large$"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
        try:
            main(["interpolate", clip, str(tmp_path / name), "--factor", "1"])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


@posix_only
@pytest.mark.parametrize(
    "stop", ["SIGHUP", "SIGTERM", pytest.param("SIGINT", marks=pytest.mark.slow)]
)
def test_an_interrupted_run_leaves_nothing(stop, clip, tmp_path):
    # A shell's background job inherits an ignored SIGINT, and would never stop.
    before = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    arguments = make_command(
        "interpolate", clip, tmp_path / "out.mp4", "--slow", 100000, before=before
    )
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        while not list(tmp_path.glob(".*/out.mp4")) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.Signals[stop])
        assert process.stderr.read() == "pinet: interrupted\n"
    assert process.returncode == 130 and not list(tmp_path.iterdir())


@posix_only
def test_sighup_stays_ignored_under_nohup():
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        main(["--version"])
        assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, previous)


def test_training_and_scoring_start_without_the_video_libraries():
    absent = (
        "import sys; sys.modules.update(av=None, dask=None, distributed=None, vapoursynth=None)"
    )
    after = "main(['eval', '--help']); main(['--help'])"
    text = subprocess.check_output(
        make_command("train", "--help", before=absent, after=after), text=True
    )
    assert all(word in text for word in ("--hold-out", "--per-clip", "interpolate"))


def test_batch_names_its_extra(clip, tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("pinet_model.batch")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(SystemExit, match="`batch` extra"):
        main(["batch", clip, "--into", str(tmp_path)])


@pytest.mark.parametrize("frames", [2, pytest.param(demo._FRAME_COUNT, marks=pytest.mark.slow)])
def test_the_demo_takes_an_unused_name(frames, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "_FRAME_COUNT", frames)
    (tmp_path / "pinet-demo.mp4").write_text("precious")
    main(["demo"])
    assert (tmp_path / "pinet-demo.mp4").read_text() == "precious"
    assert str(tmp_path / "pinet-demo-2.mp4") in capsys.readouterr().out
    assert describe_video("pinet-demo-2.mp4") == ("h264", 60, 24 * (frames - 1) + 1)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("length", "size", "options"),
    [(30, (256, 144), []), (150, (512, 288), ["--factor", 1, "--no-detect-cuts"])],
    ids=["with the network", "reading and writing alone"],
)
def test_memory_does_not_grow_with_length(length, size, options, tmp_path):
    def measure_peak_memory(count):
        source = write_clip(tmp_path / f"{count}.mp4", count, *size)
        # Unlike getrusage, this does not count the parent's memory from before the exec.
        report = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
        arguments = make_command(
            "interpolate", source, tmp_path / f"{count}.mkv", *options, after=report
        )
        return int(subprocess.check_output(arguments))

    short, long = measure_peak_memory(length), measure_peak_memory(10 * length)
    print(f"peak memory: {short // 1024} and {long // 1024} MiB")
    assert long < 1.1 * short
