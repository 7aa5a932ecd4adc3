"""Timestamp files (Matroska's format v2), as mkvextract, vspipe and source filters write them."""

from pathlib import Path

from .errors import PINetError
from .timing import Clock, exact


def read_timecodes(file: Path, count: int) -> Clock:
    """The clock of `count` frames: one start in milliseconds per line, and optionally the end."""
    lines = [
        line.strip() for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    ]
    if any("\0" in line for line in lines[:2]):
        raise PINetError(f"{file} is not UTF-8 text: save it as UTF-8")
    if any(line.startswith("#") and line.endswith("v1") for line in lines):
        raise PINetError(
            f"{file} is in timestamp format v1: convert it to v2, with one time per line"
        )
    times = [
        exact(line, f"line {number} of {file}") / 1000
        for number, line in enumerate(lines, 1)
        if line and not line.startswith("#")
    ]
    if len(times) not in (count, count + 1):
        raise PINetError(f"{file} has {len(times)} timestamps, but the clip has {count} frames")
    return Clock.from_timestamps(times[:count], end=times[count] if len(times) > count else None)
