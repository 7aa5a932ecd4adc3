"""Folders of clips: videos, or folders of numbered frames."""

import codecs
import csv
import io
import logging
import re
from collections.abc import Container, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ..core.errors import PINetError

if TYPE_CHECKING:
    from av.container import InputContainer

VIDEO_SUFFIXES = {".avi", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".ts", ".webm", ".y4m"}
IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_DEFAULT_FRAME_RATE = 30.0


class ClipInfo(NamedTuple):
    frame_count: int
    """Of a video, the number of packets."""
    frame_rate: float
    height: int
    width: int


@dataclass(frozen=True)
class Clip:
    """A clip on disk, with what the manifest says of it."""

    name: str
    path: Path
    even: bool = True
    """Whether frames are evenly spaced in time, so that they can serve as in-between truth."""
    gaps: tuple[int, ...] | None = None
    """The only gaps at which the clip may be scored."""
    size: tuple[int, int] | None = None
    """The (width, height) that frames are resized to."""
    frame_rate: float | None = None
    """The capture rate, if it is known from elsewhere than the file."""

    def frames(self, indices: Container[int] | None = None) -> Generator[NDArray[np.uint8]]:
        """Decode all frames, or those at `indices`, to [H, W, 3] RGB."""
        for frame in self._decode(indices):
            if self.size:
                frame = np.asarray(cv2.resize(frame, self.size, interpolation=cv2.INTER_AREA))
            yield frame

    def probe(self) -> ClipInfo:
        """Count the frames, and decode only the first."""
        with closing(self.frames()) as frames:
            if (first := next(frames, None)) is None:
                raise PINetError(f"{self.path} has no frames")
        if self.path.is_dir():
            frame_count, stored_rate = len(listing(self.path, IMAGE_SUFFIXES)), None
        else:
            with self._open_video() as container:
                stored_rate = container.streams.video[0].average_rate
                frame_count = sum(packet.size > 0 for packet in container.demux(video=0))
        frame_rate = float(self.frame_rate or stored_rate or _DEFAULT_FRAME_RATE)
        return ClipInfo(frame_count, frame_rate, *first.shape[:2])

    def _decode(self, indices: Container[int] | None) -> Iterator[NDArray[np.uint8]]:
        if self.path.is_dir():
            for index, file in enumerate(listing(self.path, IMAGE_SUFFIXES)):
                if indices is None or index in indices:
                    yield _read_image(file)
            return
        with self._open_video() as container:
            for index, frame in enumerate(container.decode(video=0)):
                if indices is None or index in indices:
                    yield np.asarray(frame.to_ndarray(format="rgb24"), np.uint8)

    @contextmanager
    def _open_video(self) -> Iterator["InputContainer"]:
        import av  # here, so that frame folders work where PyAV is missing

        try:
            with av.open(self.path) as container:
                if not container.streams.video:
                    raise PINetError(f"{self.path} has no video")
                yield container
        except av.FFmpegError as error:
            raise PINetError(f"cannot read {self.path}: {error.strerror}") from error


def _read_image(file: Path) -> NDArray[np.uint8]:
    data = np.fromfile(file, np.uint8)
    image = cv2.imdecode(data, cv2.IMREAD_COLOR) if data.size else None
    if image is None:
        raise PINetError(f"{file} is not a readable image")
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), np.uint8)


def listing(folder: Path, suffixes: set[str]) -> list[Path]:
    """Visible files of the given kinds, with frame2 before frame10."""
    files = [f for f in folder.iterdir() if f.suffix.lower() in suffixes and f.name[0] != "."]
    return sorted(files, key=lambda f: re.sub(r"\d+", lambda m: m[0].zfill(20), f.name))


def find_clips(folder: Path, manifest: Path | None = None) -> list[Clip]:
    """The clips in `folder`. The CSV `manifest` may give each `name` its `timing` and `gaps`."""
    if not folder.is_dir():
        raise PINetError(f"{folder} is not a folder")
    subfolders = [f for f in sorted(folder.iterdir()) if f.is_dir() and listing(f, IMAGE_SUFFIXES)]
    paths = listing(folder, VIDEO_SUFFIXES) + subfolders
    if not paths:
        raise PINetError(f"{folder} holds no videos and no folders of frames")
    rows = _read_manifest(manifest) if manifest else {}
    clips = []
    for path in paths:
        name = path.name if path.is_dir() else path.stem
        row = rows.get(name, {})
        gaps = row.get("gaps", "").split()
        if not all(gap.isdecimal() and int(gap) > 1 for gap in gaps):
            raise PINetError(f"{manifest}: the gaps of {name} must be whole numbers above 1")
        if (timing := row.get("timing", "").lower()) not in ("", "even", "uneven"):
            raise PINetError(f"{manifest}: the timing of {name} is {timing!r}, not even or uneven")
        even = timing != "uneven"
        clips.append(Clip(name, path, even, tuple(map(int, gaps)) if "gaps" in row else None))
    if manifest and not any(clip.name in rows for clip in clips):
        raise PINetError(f"{manifest} names none of the clips in {folder}")
    if unknown_names := sorted(rows.keys() - {clip.name for clip in clips}):
        message = "pinet: %s names clips that are not in %s: %s"
        logging.getLogger(__name__).warning(message, manifest, folder, ", ".join(unknown_names))
    return clips


def _read_manifest(manifest: Path) -> dict[str, dict[str, str]]:
    """Read a CSV as spreadsheets save it: with commas, semicolons or tabs, in UTF-8 or UTF-16."""
    data = manifest.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.DictReader(io.StringIO(text, newline=""), restval="", delimiter=delimiter)
    rows = [{k.strip().lower(): v.strip() for k, v in row.items() if k} for row in reader]
    if not rows or "name" not in rows[0]:
        raise PINetError(f"{manifest} must be a CSV file with `name` in its first row")
    return {row["name"]: row for row in rows if row["name"]}
