"""The paper's three 240 fps datasets, in the directories that their archives unpack to."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..core.errors import PINetError
from .clips import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Clip, find_clips, list_files

SIZE = (448, 256)
"""The paper resizes every frame to this."""
FRAME_RATE = 240
_TEST_VIDEO_COUNT = 30
"""Of each whole dataset. The paper does not say which, so ours are spread evenly by name."""


class Split(NamedTuple):
    train: list[Clip]
    test: list[Clip]


def _list_adobe240(directory: Path) -> list[Path]:
    return (
        list_files(directory, VIDEO_SUFFIXES)
        if directory.name == "original_high_fps_videos"
        else []
    )


def _list_gopro(directory: Path) -> list[Path]:
    sequences = [path for part in ("train", "test") for path in directory.glob(f"{part}/GOPR*/")]
    # GOPRO_Large has the same sequences, but at a low rate and in subdirectories.
    return [path for path in sequences if list_files(path, IMAGE_SUFFIXES)]


def _list_nfs(directory: Path) -> list[Path]:
    return [path for path in directory.glob("*/240/*") if path.is_dir()]


_DATASETS: dict[str, tuple[Callable[[Path], list[Path]], int]] = {
    "Adobe240": (_list_adobe240, 133),
    "GOPRO": (_list_gopro, 33),
    "NfS": (_list_nfs, 100),
}
"""How to list each one's videos in its own directory, and how many the paper counts."""


def find_splits(root: Path, manifest: Path | None, *, datasets: bool) -> dict[str, Split]:
    """The datasets in `root`; or its plain clips, all of which serve either purpose."""
    if not datasets:
        clips = find_clips(root, manifest)
        return {root.resolve().name: Split(clips, clips)}
    if manifest:
        raise PINetError("give --datasets or --manifest, not both")
    return find_datasets(root)


def find_datasets(root: Path) -> dict[str, Split]:
    """The datasets in `root`, or up to two directories below it."""
    if not root.is_dir():
        raise PINetError(f"{root} is not a directory")
    nearby = [root.resolve(), *sorted(root.glob("*/")), *sorted(root.glob("*/*/"))]
    directories = [directory for directory in nearby if directory.is_dir()]
    splits = {}
    for name, (list_videos, total_count) in _DATASETS.items():
        paths = {
            path.stem: path
            for directory in directories
            for path in list_videos(directory)
            if "__MACOSX" not in path.parts
        }
        if paths:
            clips = [Clip(n, paths[n], size=SIZE, frame_rate=FRAME_RATE) for n in sorted(paths)]
            splits[name] = _split_clips(clips, total_count)
    if not splits:
        raise PINetError(
            f"{root} holds none of Adobe240 (original_high_fps_videos/), GOPRO_Large_all "
            "(train/GOPR*/*.png) and NfS (NAME/240/NAME/*.jpg)"
        )
    return splits


def _split_clips(clips: list[Clip], total_count: int) -> Split:
    """A part of a dataset is split in the same proportion as the whole."""
    count = max(round(len(clips) * _TEST_VIDEO_COUNT / total_count), 1)
    test_indices = {(2 * i + 1) * len(clips) // (2 * count) for i in range(count)}
    return Split(
        [clip for i, clip in enumerate(clips) if i not in test_indices],
        [clip for i, clip in enumerate(clips) if i in test_indices],
    )
