"""Bad input gets one clear line, and nothing is lost or left behind."""

import io
import shutil

import cv2
import numpy as np
import pytest
from video_files import (
    BEEP,
    BEEP_AT,
    PASSTHROUGH,
    assert_refused,
    create_steady_pan,
    decode_frames,
    encode_video,
    find_beep_time,
    run_ffmpeg,
)

from pinet_model import PINetError
from pinet_model.video import Encoding, Settings, interpolate_video

pytestmark = pytest.mark.usefixtures("lite_by_default")


@pytest.mark.parametrize(
    "name", ["été à 100%d.mp4", "take:2 'a' $x.mp4", "-夜.mp4", "n" * 245 + ".mp4"]
)
def test_names_stay_text(name, plain_video, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(plain_video, name)
    interpolate_video(name, f"{name[:-4]}2.mkv", PASSTHROUGH)
    assert sorted(file.name for file in tmp_path.iterdir()) == [name, f"{name[:-4]}2.mkv"]
    assert len(decode_frames(f"{name[:-4]}2.mkv")) == 5


def test_a_file_object_gives_video_and_audio(tmp_path):
    source = encode_video(
        tmp_path / "in.mkv", create_steady_pan(25), *BEEP, "-c:v", "ffv1", "-c:a", "flac", rate=25
    )
    interpolate_video(
        io.BytesIO(source.read_bytes()), tmp_path / "out.mkv", PASSTHROUGH, Encoding(codec="ffv1")
    )
    assert np.array_equal(decode_frames(tmp_path / "out.mkv"), create_steady_pan(25))
    assert find_beep_time(tmp_path / "out.mkv") == pytest.approx(BEEP_AT, abs=0.004)


def test_a_title_that_is_not_utf8(tmp_path):
    source = encode_video(tmp_path / "in.avi", create_steady_pan(2), "-metadata", "title=cafe")
    source.write_bytes(source.read_bytes().replace(b"cafe", "café".encode("latin-1")))
    interpolate_video(source, tmp_path / "out.mp4", PASSTHROUGH)
    assert len(decode_frames(tmp_path / "out.mp4")) == 2


def test_files_that_are_not_videos(tmp_path):
    result = tmp_path / "out.mp4"
    assert_refused(tmp_path / "gone.mp4", result, "gone.mp4: No such file")
    (tmp_path / "empty.mp4").touch()
    assert_refused(tmp_path / "empty.mp4", result, "empty.mp4 is empty")
    (tmp_path / "page.mp4").write_text("<html>Not found</html>")
    assert_refused(tmp_path / "page.mp4", result, "not a video")
    encode_video(
        tmp_path / "song.mp3", create_steady_pan(1), *BEEP, "-map", "0", "-map", "1", "-c:v", "png"
    )
    assert_refused(tmp_path / "song.mp3", result, "song.mp3 has no video")


def test_recordings_joined_end_to_end(tmp_path):
    one = encode_video(tmp_path / "one.ts", create_steady_pan(50), rate=25).read_bytes()
    (tmp_path / "twice.ts").write_bytes(one + one)
    assert_refused(
        tmp_path / "twice.ts", tmp_path / "out.mp4", "jumps.*ffmpeg -i IN -c copy", PASSTHROUGH
    )
    run_ffmpeg("-i", tmp_path / "twice.ts", "-c", "copy", tmp_path / "mended.mkv")
    interpolate_video(tmp_path / "mended.mkv", tmp_path / "out.mp4", PASSTHROUGH)
    assert len(decode_frames(tmp_path / "out.mp4")) == 100


def test_a_recording_that_starts_between_key_frames(tmp_path):
    whole = encode_video(
        tmp_path / "whole.ts", create_steady_pan(30), "-c:v", "libx264", "-g", 10, rate=25
    )
    data = whole.read_bytes()
    (tmp_path / "in.ts").write_bytes(data[len(data) // 188 // 4 * 188 :])
    interpolate_video(tmp_path / "in.ts", tmp_path / "out.mkv", PASSTHROUGH, Encoding(codec="ffv1"))
    assert np.array_equal(decode_frames(tmp_path / "out.mkv"), decode_frames(whole)[10:])


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "no numbered images"),
        (["1.png", "2.png", "4.png"], "4.png follows 2.png"),
        (["a1.png", "b1.png"], "more than one sequence"),
        (["1.png", "2.png", "03.png"], "changes from 8x8 to 8x9 at 03.png"),
    ],
)
def test_ambiguous_directories_of_images(names, cause, tmp_path):
    for name in names:
        cv2.imwrite(str(tmp_path / name), np.zeros((8 + name.startswith("0"), 8), np.uint8))
    assert_refused(tmp_path, tmp_path / "out.mp4", cause)


def test_frames_beyond_8k_are_refused(tmp_path):
    cv2.imwrite(str(tmp_path / "1.png"), np.zeros((2, 20000), np.uint8))
    assert_refused(tmp_path, tmp_path / "out.mp4", "limit is 8K")


@pytest.mark.parametrize(
    ("name", "settings", "encoding", "cause"),
    [
        ("out.avi", {}, {}, r"must end in \.mp4"),
        ("out.png", {}, {}, "would be one image"),
        ("out.mp4", {}, {"codec": "ffv1"}, r"not ffv1.*\.mkv"),
        ("out.mp4", {}, {"crf": 60}, "from 0 to 51"),
        ("out.mov", {}, {"codec": "prores", "crf": 3}, "fixed quality"),
        ("out.mp4", {"factor": 2, "fps": "60"}, {}, "not both"),
        ("out.mp4", {"factor": float("nan")}, {}, "finite"),
        ("out.mp4", {"slow": 0}, {}, "slow must be greater than 0"),
        ("out.mp4", {"fps": "59,94"}, {}, "fps must be a finite number"),
        ("out.mp4", {"shutter": 400}, {}, "shutter"),
        ("out.mp4", {"device": "cuda:99"}, {}, "not available"),
        ("out.mp4", {"model": "gone.safetensors"}, {}, "gone.safetensors"),
    ],
)
def test_bad_options_are_refused_before_the_source_is_read(
    name, settings, encoding, cause, tmp_path
):
    assert_refused(
        tmp_path / "gone.mp4", tmp_path / name, cause, Settings(**settings), Encoding(**encoding)
    )


def test_a_result_is_replaced_only_on_request(plain_video, tmp_path):
    result = tmp_path / "out.mp4"
    result.write_text("precious")
    assert_refused(plain_video, result, "exists.*--overwrite", PASSTHROUGH)
    assert result.read_text() == "precious"
    interpolate_video(plain_video, result, PASSTHROUGH, overwrite=True)
    assert len(decode_frames(result)) == 5
    (tmp_path / "link.mp4").symlink_to(result)
    assert_refused(tmp_path / "link.mp4", result, "is the source", PASSTHROUGH, overwrite=True)


def test_a_sequence_is_replaced_whole_and_only_on_request(plain_video, tmp_path):
    for name in ("0009.png", "9.png", "notes.txt"):
        (tmp_path / name).write_text("old")
    assert_refused(plain_video, tmp_path / "%04d.png", "0009.png exists", PASSTHROUGH)
    interpolate_video(plain_video, tmp_path / "%04d.png", PASSTHROUGH, overwrite=True)
    names = sorted(file.name for file in tmp_path.iterdir())
    assert names == [*(f"000{n}.png" for n in range(1, 6)), "9.png", "notes.txt"]
    assert_refused(
        tmp_path / "%04d.png", tmp_path / "%04d.png", "is the source", PASSTHROUGH, overwrite=True
    )
    assert_refused(
        tmp_path / "%04d.png", tmp_path / "000%d.png", "is the source", PASSTHROUGH, overwrite=True
    )


def test_a_file_that_appears_meanwhile_is_kept_and_so_is_the_result(plain_video, tmp_path):
    result = tmp_path / "out.mp4"
    with pytest.raises(PINetError, match="appeared meanwhile"):
        interpolate_video(
            plain_video, result, PASSTHROUGH, progress=lambda *_: result.write_text("new")
        )
    assert result.read_text() == "new"
    assert len(decode_frames(next(tmp_path.glob("pinet-*/out.mp4")))) == 5


@pytest.mark.parametrize("name", ["out.mp4", "%d.png"])
def test_cancelling_leaves_what_was_there(name, plain_video, tmp_path):
    class Cancelled(BaseException):
        pass

    old, calls = tmp_path / name.replace("%d", "1"), []
    old.write_text("old")

    def record_progress(done, total):
        calls.append((done, total))
        if (done, total) == (3, 5):
            raise Cancelled

    with pytest.raises(Cancelled):
        interpolate_video(
            plain_video, tmp_path / name, PASSTHROUGH, overwrite=True, progress=record_progress
        )
    assert calls == [*((n, None) for n in range(1, 6)), (1, 5), (2, 5), (3, 5)]
    assert list(tmp_path.iterdir()) == [old] and old.read_text() == "old"
