"""Atomic output: a result gets its name when it is complete, and never replaces a source."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import av

from ..core.errors import PINetError
from .media import Media
from .sequences import find_images, is_pattern, list_matching_images

FileId = tuple[int, int]
"""The device and the inode, which every spelling of a path and every link to it share."""


def _get_file_id(file: Path | int) -> FileId:
    status = os.stat(file)
    return status.st_dev, status.st_ino


def get_file_ids(source: Media) -> set[FileId]:
    """Return the IDs of the files that `source` consists of; none if it cannot be read."""
    try:
        if not isinstance(source, Path):
            return {_get_file_id(source.fileno())}
        files = find_images(source) or [source]
        return {_get_file_id(file) for file in files}
    except (OSError, AttributeError):  # a missing file, or a file object without a descriptor
        return set()


def resolve_directory(path: Path) -> Path:
    """Resolve the directory of `path`: `new/../a.mp4` is `a.mp4` even before `new` exists."""
    return Path(os.path.realpath(path.parent), path.name)


def _list_existing(path: Path) -> list[Path]:
    if is_pattern(path):
        return sorted(file for _, file in list_matching_images(path))
    return [path] if os.path.lexists(path) else []


def check_output_path(path: Path, overwrite: bool, source_ids: Collection[FileId]) -> None:
    """Refuse a `path` that exists without `overwrite`, and one in `source_ids` even with it."""
    existing = {path.with_name(file.name): file for file in _list_existing(resolve_directory(path))}
    for name, file in existing.items():
        if not file.is_file():
            raise PINetError(f"{name} exists and is not a file: give the result another name")
        if _get_file_id(file) in source_ids:
            raise PINetError(f"{name} is the source: give the result another name")
    if existing and not overwrite:
        raise PINetError(f"{next(iter(existing))} exists: give another name, or --overwrite")


def check_output_file(file: BinaryIO, source_ids: Collection[FileId]) -> None:
    """Refuse an open `file` that is the source, as in `pinet interpolate a.nut - >> a.nut`."""
    if file.seekable() and get_file_ids(file) & set(source_ids):
        raise PINetError("the result is redirected to the source: give it another name")


@contextmanager
def stage_output(
    path: Path, overwrite: bool, temporary_parent: Path | None = None
) -> Iterator[Path]:
    """Yield a temporary path, whose file or images are moved to `path` on success."""
    try:
        target = resolve_directory(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        parent = temporary_parent or target.parent
        with tempfile.TemporaryDirectory(prefix=".pinet-", dir=parent) as directory:
            temporary_path = Path(directory, target.name)
            yield temporary_path
            _commit_output(_list_existing(temporary_path), target, overwrite)
    except (OSError, av.FFmpegError) as error:
        raise PINetError(f"cannot write {path}: {error.strerror or error}") from error


def _commit_output(files: list[Path], target: Path, overwrite: bool) -> None:
    for file in files:
        with file.open("rb+") as opened:
            os.fsync(opened.fileno())
    old_files = {file.name: file for file in _list_existing(target)}
    first_old = next(iter(old_files.values()), None)
    if first_old and not overwrite:
        directory = tempfile.mkdtemp(prefix="pinet-", dir=target.parent)
        for file in files:
            file.replace(Path(directory, file.name))
        raise PINetError(f"{first_old} appeared meanwhile, so the result is in {directory}")
    if first_old:
        for file in files:
            _copy_permissions(old_files.pop(file.name, first_old), file)
    for file in files:
        file.replace(target.with_name(file.name))
    for file in old_files.values():  # the end of a longer sequence
        file.unlink()


def _copy_permissions(old: Path, new: Path) -> None:
    if os.name == "posix":
        with suppress(OSError):  # only a member of the group may assign it
            os.chown(new, -1, old.stat().st_gid)
    with suppress(OSError):  # FAT and some network file systems have no modes
        shutil.copymode(old, new)
