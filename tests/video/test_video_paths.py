"""No spelling of a source is written to, and a pattern finds its whole sequence."""

import os
import shutil
import stat
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from video_files import PASSTHROUGH, assert_refused, create_steady_pan, encode_video

from pinet_model import PINetError
from pinet_model.video import compare_video, interpolate_video
from pinet_model.video.sequences import find_images

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses links and modes")
PATH_VARIANTS = [".", "sub/..", "new/..", "new/a/../..", "self", "deep_link/../..", "new/../self"]
"""Relative paths from the directory `root` back to itself."""
DIRECTORIES = st.lists(st.sampled_from(PATH_VARIANTS), max_size=3).map(lambda parts: Path(*parts))
VIDEO_NAMES = ["in.mp4", "symlink.mp4", "hardlink.mp4", "chained.mp4"]


@pytest.fixture(scope="module")
def root(plain_video, tmp_path_factory):
    directory = tmp_path_factory.mktemp("paths")
    shutil.copy(plain_video, directory / "in.mp4")
    encode_video(directory / "%03d.png", create_steady_pan(2))
    (directory / "sub/deep").mkdir(parents=True)
    (directory / "hardlink.mp4").hardlink_to(directory / "in.mp4")
    links = {"self": ".", "deep_link": "sub/deep", "symlink.mp4": "in.mp4"}
    for name, target in (links | {"chained.mp4": "symlink.mp4"}).items():
        (directory / name).symlink_to(target)
    return directory


def take_snapshot(directory):
    return {
        file.name: (file.lstat().st_ino, file.is_file() and file.read_bytes())
        for file in directory.iterdir()
    }


@settings(max_examples=100)
@given(
    directory=DIRECTORIES,
    names=st.tuples(st.sampled_from(VIDEO_NAMES), st.sampled_from(VIDEO_NAMES))
    | st.tuples(
        st.sampled_from([".", "%03d.png", "%d.png", "self/001.png"]),
        st.sampled_from(["%03d.png", "0%02d.png", "00%d.png"]),
    ),
    is_absolute=st.booleans(),
    function=st.sampled_from([interpolate_video, compare_video]),
)
@example(Path("new/.."), ("in.mp4", "in.mp4"), False, interpolate_video)
def test_no_spelling_of_the_source_is_written_to(root, directory, names, is_absolute, function):
    before = take_snapshot(root)
    output_path = (root if is_absolute else Path()) / directory / names[1]
    with pytest.MonkeyPatch.context() as patch, pytest.raises(PINetError, match="is the source"):
        patch.chdir(root)
        function(names[0], output_path, PASSTHROUGH, overwrite=True)
    assert take_snapshot(root) == before


def test_the_file_of_a_file_object_is_not_written_to(root):
    with (root / "in.mp4").open("rb") as source:
        assert_refused(source, root / "in.mp4", "is the source", PASSTHROUGH, overwrite=True)


def test_a_missing_directory_does_not_hide_an_existing_output(plain_video, tmp_path):
    (tmp_path / "out.mp4").write_text("old")
    with pytest.raises(PINetError, match=r"exists.*--overwrite"):
        interpolate_video(plain_video, tmp_path / "new/../out.mp4", PASSTHROUGH)
    assert [file.name for file in tmp_path.iterdir()] == ["out.mp4"]


@pytest.mark.parametrize(("name", "mode"), [("out.mp4", 0o600), ("%d.png", 0o640)])
def test_overwrite_keeps_the_mode(name, mode, plain_video, tmp_path):
    old = tmp_path / name.replace("%d", "2")
    old.touch()
    old.chmod(mode)
    interpolate_video(plain_video, tmp_path / name, PASSTHROUGH, overwrite=True)
    assert old.stat().st_size
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {mode}


def create_images(directory, pattern, numbers):
    files = [directory / (pattern % number) for number in numbers]
    for file in files:
        file.touch()
    return files


@pytest.mark.parametrize("stored", ["%d.png", "%02d.png", "%03d.png", "%04d.PNG"])
@pytest.mark.parametrize("pattern", ["%d.png", "%02d.png", "%03d.png"])
def test_a_pattern_finds_every_image_whatever_its_padding(pattern, stored, tmp_path):
    files = create_images(tmp_path, stored, range(1, 121))
    assert find_images(tmp_path / pattern) == files
    files[4].unlink()
    with pytest.raises(PINetError, match="not evenly numbered"):
        find_images(tmp_path / pattern)


def test_padding_selects_one_of_two_sequences(tmp_path):
    sequences = {
        name: create_images(tmp_path, name, range(1, 13)) for name in ("%d.png", "%04d.png")
    }
    assert {name: find_images(tmp_path / name) for name in sequences} == sequences
