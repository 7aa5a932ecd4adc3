"""Chunks equal a single run, and survive crashes."""

import os
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from ipaddress import ip_address
from itertools import starmap
from pathlib import Path

import psutil
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from video_files import (
    BEEP,
    LOSSLESS,
    PASSTHROUGH,
    compute_psnr,
    create_steady_pan,
    decode_frames,
    decode_raw,
    encode_video,
    find_beep_time,
    read_timestamps,
)

import pinet_model
from pinet_model import PINetError
from pinet_model.batch import connect, interpolate_batch
from pinet_model.batch.sources import find_sources
from pinet_model.cli import main
from pinet_model.video import Encoding, Settings, interpolate_video, provenance
from pinet_model.video.chunks import Chunks, JobSpec
from pinet_model.video.provenance import hash_package, hash_renderer


@pytest.fixture(scope="module")
def scheduler():
    """Someone else's cluster. It runs in this process, which is quick to start."""
    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=None,
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def spec(model):
    return JobSpec(PASSTHROUGH, LOSSLESS, 2, False, hash_renderer(model))


def encode_and_join(chunks):
    for span in chunks.list_missing_spans():
        chunks.encode(span, "cpu")
    chunks.join()


def test_a_batch_with_a_killed_worker_equals_a_single_run(tmp_path):
    source = encode_video(
        tmp_path / "in.mp4", create_steady_pan(16), *BEEP, "-g", 5, "-pix_fmt", "yuv420p"
    )
    settings, killed = Settings(factor=2.5, model="lite", device="cpu"), []
    with connect(workers=2, device="cpu") as client:
        workers = client.run(os.getpid)
        for pid in (os.getpid(), *workers.values()):
            sockets = psutil.Process(pid).net_connections()
            assert {ip_address(s.laddr.ip).is_loopback for s in sockets} == {True}

        def kill_one(done, total):
            if not killed and 0 < done < total:
                busy = [address for address, keys in client.processing().items() if keys]
                killed.extend(psutil.Process(workers[address]) for address in busy[:1])
                for process in killed:
                    process.kill()

        files = [(source, tmp_path / "batch.mkv")]
        [outcome] = interpolate_batch(client, files, settings, LOSSLESS, chunk=2, progress=kill_one)
    assert killed and outcome.error is None
    interpolate_video(source, tmp_path / "single.mkv", settings, LOSSLESS)
    assert decode_raw(tmp_path / "batch.mkv", "yuv420p") == decode_raw(
        tmp_path / "single.mkv", "yuv420p"
    )
    assert read_timestamps(tmp_path / "batch.mkv") == read_timestamps(tmp_path / "single.mkv")
    assert find_beep_time(tmp_path / "batch.mkv") == find_beep_time(tmp_path / "single.mkv")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["batch.mkv", "in.mp4", "single.mkv"]


@pytest.mark.parametrize(
    ("codec", "name"),
    [
        ("h264", "a.mp4"),
        ("h264", "a.mkv"),
        ("hevc", "a.mp4"),
        ("av1", "a.mp4"),
        ("vp9", "a.webm"),
        ("prores", "a.mov"),
    ],
)
def test_lossy_chunks_join_into_one_playable_video(codec, name, spec, tmp_path):
    source = encode_video(tmp_path / "in.mp4", create_steady_pan(13), "-pix_fmt", "yuv420p")
    encode_and_join(
        Chunks(source, tmp_path / name, replace(spec, encoding=Encoding(codec=codec), chunk=6))
    )
    assert (
        min(
            starmap(
                compute_psnr,
                zip(decode_frames(tmp_path / name), decode_frames(source), strict=True),
            )
        )
        > 30
    )
    assert read_timestamps(tmp_path / name) == read_timestamps(source)


def test_alpha_survives_chunks(spec, tmp_path):
    source = encode_video(
        tmp_path / "in.mkv", create_steady_pan(4)[..., [0, 1, 2, 0]], "-c:v", "ffv1"
    )
    encode_and_join(Chunks(source, tmp_path / "a.webm", replace(spec, encoding=Encoding())))
    actual = decode_frames(tmp_path / "a.webm", pixel_format="rgba", before=["-c:v", "libvpx-vp9"])
    assert compute_psnr(actual[..., 3], create_steady_pan(4)[..., 0]) > 30


def test_finished_chunks_are_kept_until_something_changes(spec, tmp_path):
    source = encode_video(tmp_path / "in.mp4", create_steady_pan(5))
    again = partial(Chunks, source, tmp_path / "out.mkv")
    again(spec).encode(range(2, 4), "cpu")
    assert again(spec).list_missing_spans() == [range(2), range(4, 5)]
    assert (
        len(again(replace(spec, settings=replace(PASSTHROUGH, dedup=True))).list_missing_spans())
        == 3
    )
    assert len(again(replace(spec, renderer_digest="another model")).list_missing_spans()) == 3
    encode_video(source, create_steady_pan(5)[::-1])
    assert len(again(spec).list_missing_spans()) == 3


def test_a_change_of_code_or_bundled_weights_discards_old_chunks(
    spec, model, plain_video, tmp_path, monkeypatch
):
    Chunks(plain_video, tmp_path / "out.mkv", spec).encode(range(2), "cpu")
    package = shutil.copytree(Path(pinet_model.__file__).parent, tmp_path / "package")

    def count_missing_chunks():
        monkeypatch.setattr(provenance, "_PACKAGE_DIGEST", hash_package(package))
        upgraded = replace(spec, renderer_digest=hash_renderer(model))
        return len(Chunks(plain_video, tmp_path / "out.mkv", upgraded).list_missing_spans())

    assert count_missing_chunks() == 2
    for file in (package / "ops/__init__.py", next(package.glob("bundled/*.safetensors"))):
        original = file.read_bytes()
        file.write_bytes(original + b"\n")
        assert count_missing_chunks() == 3
        file.write_bytes(original)


@pytest.mark.parametrize("container", ["mp4", "webm"])
def test_a_source_is_skipped_only_if_the_result_is_its_own(
    container, scheduler, plain_video, tmp_path, monkeypatch, capsys
):
    def run_batch(directory, *options):
        options += "--container", container, "--scheduler", scheduler, "--no-detect-cuts"
        main(["batch", directory, "--into", "out", "--factor", "1", *options])

    def assert_not_skipped(directory, *options):
        before = result.read_bytes()
        with pytest.raises(SystemExit, match="1 of 1 sources failed"):
            run_batch(directory, *options)
        assert "--overwrite" in capsys.readouterr().err and result.read_bytes() == before

    monkeypatch.chdir(tmp_path)
    for directory in ("card1", "copy", "card2"):
        os.mkdir(directory)
        shutil.copy(plain_video, f"{directory}/C0001.mp4")
    Path("card2/C0001.mp4").write_bytes(plain_video.read_bytes().replace(b"x264", b"y264"))
    shutil.copystat("card1/C0001.mp4", "card2/C0001.mp4")
    result = Path(f"out/C0001.{container}")
    run_batch("card1")
    run_batch("copy", "--device", "cpu")
    assert "is skipped" in capsys.readouterr().err
    assert_not_skipped("card2")
    assert_not_skipped("card1", "--slow", "2")
    assert_not_skipped("card1", "--crf", "30")
    for size in (-100, 0):
        result.write_bytes(result.read_bytes()[:size])
        assert_not_skipped("card1")


def test_every_readable_video_is_a_source_and_the_rest_is_named(tmp_path):
    videos = [tmp_path / name for name in ("a.3g2", "b.m2v", "c.nut", "d.apng", "e.unknown")]
    encode_video(
        videos[-1],
        create_steady_pan(2, width=128, height=96),
        *videos[:-1],
        "-f",
        "matroska",
        rate=25,
    )
    encode_video(tmp_path / "poster.jpg", create_steady_pan(1))
    shutil.copy(tmp_path / "poster.jpg", tmp_path / "IMG_1.jpg")
    (tmp_path / "notes.txt").write_text("A long note.\n" * 200)
    (tmp_path / "nested").mkdir()
    messages = []
    assert find_sources([tmp_path], tmp_path / "out", messages.append) == videos
    for message, name in zip(
        messages, ["nested", "notes.txt", "poster.jpg", "IMG_1.jpg"], strict=True
    ):
        assert name in message


def test_a_damaged_chunk_is_encoded_again(spec, plain_video, tmp_path):
    chunks = Chunks(plain_video, tmp_path / "out.mkv", spec)
    chunks.encode(range(2), "cpu")
    [file] = tmp_path.glob(".*/*/*.chunk")
    file.write_bytes(file.read_bytes()[:-2000])
    with pytest.raises(PINetError, match="damaged chunk"):
        encode_and_join(chunks)
    assert chunks.list_missing_spans() == [range(2)] and not (tmp_path / "out.mkv").exists()
    encode_and_join(chunks)
    assert decode_raw(tmp_path / "out.mkv", "yuv420p") == decode_raw(plain_video, "yuv420p")


def test_a_worker_with_another_model_does_no_work(spec, plain_video, tmp_path):
    with pytest.raises(PINetError, match="another model"):
        encode_and_join(
            Chunks(plain_video, tmp_path / "out.mkv", replace(spec, renderer_digest="other"))
        )


def test_one_bad_file_does_not_stop_the_rest(scheduler, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    os.makedirs("clips/stills")
    for name in ("clips/a.mp4", "clips/a.MOV", "clips/zoë 2.mkv"):
        encode_video(name, create_steady_pan(2))
    encode_video("clips/stills/%d.png", create_steady_pan(3))
    (tmp_path / "clips/broken.mp4").write_text("?")
    (tmp_path / "clips/notes.txt").write_text("?")
    command = ["batch", "clips", "--into", "out", "--scheduler", scheduler, "--factor", "1"]
    with pytest.raises(SystemExit, match="1 of 5 sources failed"):
        main(command)
    assert "broken.mp4 failed: cannot read" in capsys.readouterr().err
    lengths = {file.name: len(read_timestamps(file)) for file in (tmp_path / "out").iterdir()}
    assert lengths == {"clips-a.mp4.mp4": 2, "clips-a.MOV.mp4": 2, "stills.mp4": 3, "zoë 2.mp4": 2}
    os.remove("clips/broken.mp4")
    main(command)
    assert capsys.readouterr().err.count("is skipped") == 4


def test_a_batch_replaces_neither_a_source_nor_its_own_result(scheduler, plain_video, tmp_path):
    other = encode_video(tmp_path / "other.mp4", create_steady_pan(2))
    files = [(plain_video, other), (other, tmp_path / "a.mp4"), (plain_video, tmp_path / "A.mp4")]
    with Client(scheduler) as client:
        errors = [o.error for o in interpolate_batch(client, files, PASSTHROUGH, overwrite=True)]
    assert "is a source" in errors[0] and "already the result" in errors[1] and errors[2] is None
    assert len(read_timestamps(other)) == len(read_timestamps(tmp_path / "a.mp4")) == 2


@pytest.mark.slow
def test_the_command_resumes_after_it_was_killed(tmp_path):
    source = encode_video(tmp_path / "in.mp4", create_steady_pan(60), "-pix_fmt", "yuv420p")
    command = [sys.executable, "-c", "from pinet_model.cli import main; main()", "batch", source]
    command += ["--into", tmp_path / "out", "--workers", "2", "--chunk", "4", "--device", "cpu"]
    command += ["--container", "mkv", "--codec", "ffv1"]
    with subprocess.Popen(command) as first:
        while len(list(tmp_path.glob("out/.*/*/*.chunk"))) < 3 and first.poll() is None:
            time.sleep(0.02)
        for process in [*psutil.Process(first.pid).children(recursive=True), first]:
            process.kill()
    assert not (tmp_path / "out/in.mkv").exists()
    kept = sorted(tmp_path.glob("out/.*/*/*.chunk"))
    for number, file in enumerate(kept):  # a chunk that is made again would replace its link
        os.link(file, tmp_path / f"{number}.link")
    with subprocess.Popen(command) as second:
        links = set()
        while second.poll() is None and len(list(tmp_path.glob("out/.*/*/*.chunk"))) < 14:
            links |= {(tmp_path / f"{n}.link").stat().st_nlink for n in range(len(kept))}
            time.sleep(0.02)
    assert second.returncode == 0 and links == {2}
    interpolate_video(source, tmp_path / "single.mkv", Settings(device="cpu"), LOSSLESS)
    assert decode_raw(tmp_path / "out/in.mkv", "yuv420p") == decode_raw(
        tmp_path / "single.mkv", "yuv420p"
    )


@pytest.mark.slow
def test_a_file_that_crashes_its_workers_fails_alone(tmp_path):
    class Fatal(WorkerPlugin):
        """Stands in for a decoder that crashes on one file."""

        def setup(self, worker):
            import av

            real = av.open
            av.open = lambda file, *a, **k: os._exit(1) if "fatal" in file else real(file, *a, **k)

    sources = [
        encode_video(tmp_path / f"{name}.mp4", create_steady_pan(6)) for name in ("a", "fatal", "b")
    ]
    files = [(source, source.with_suffix(".mkv")) for source in sources]
    with connect(workers=1, device="cpu") as client:
        client.register_plugin(Fatal())
        errors = {
            o.source.stem: o.error for o in interpolate_batch(client, files, PASSTHROUGH, chunk=2)
        }
    assert "ended every worker" in errors.pop("fatal") and errors == {"a": None, "b": None}


@pytest.mark.slow
def test_a_scheduler_that_is_lost_or_absent_gives_a_one_line_error(plain_video, tmp_path):
    files = [(plain_video, tmp_path / "out.mp4")]
    with connect(workers=1, device="cpu") as client, pytest.raises(PINetError, match="was lost"):
        close_scheduler = partial(client.cluster.sync, client.cluster.scheduler.close)
        list(
            interpolate_batch(
                client, files, PASSTHROUGH, chunk=1, progress=lambda *_: close_scheduler()
            )
        )
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(PINetError, match="cannot reach"), connect(address):
            pass
