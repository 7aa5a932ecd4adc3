"""Numbered images: a directory of them, or a pattern such as `frames/%04d.png`."""

import re
from itertools import pairwise
from pathlib import Path

from ..core.errors import PINetError

IMAGE_SUFFIXES = {".bmp", ".dpx", ".exr", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_PATTERN = re.compile(r"(.*)%(0\d{1,2})?d(.*)", re.DOTALL)
_NUMBERED = re.compile(r"(.*?)([0-9]+)([^0-9]*)", re.DOTALL)


def is_pattern(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and bool(_PATTERN.fullmatch(path.name))


def is_numbered_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and bool(_NUMBERED.fullmatch(path.stem))


def _parse_pattern(pattern: Path) -> tuple[str, int, str]:
    before, digits, after = _PATTERN.findall(pattern.name)[0]
    return before, int(digits or 0), after


def format_image_name(pattern: Path, number: int) -> str:
    """The name of one image."""
    before, digits, after = _parse_pattern(pattern)
    return f"{before}{number:0{digits}d}{after}"


def _match_any_padding(pattern: Path) -> list[tuple[int, Path]]:
    before, _, after = _parse_pattern(pattern)
    expression = re.compile(f"{re.escape(before)}([0-9]+)(?i:{re.escape(after)})")
    files = pattern.parent.iterdir() if pattern.parent.is_dir() else ()
    return [(int(match[1]), file) for file in files if (match := expression.fullmatch(file.name))]


def list_matching_images(pattern: Path) -> list[tuple[int, Path]]:
    """The images that exist with exactly the names of `pattern`, with their numbers."""
    found = _match_any_padding(pattern)
    return [
        (number, file) for number, file in found if file.name == format_image_name(pattern, number)
    ]


def _match_source_pattern(pattern: Path) -> list[tuple[int, Path]]:
    """Return the images of `pattern`, with those of another padding that are in their sequence."""
    exact, any_padding = list_matching_images(pattern), _match_any_padding(pattern)
    before, _, after = _parse_pattern(pattern)
    numbers = sorted(number for number, _ in any_padding)
    steps = {second - first for first, second in pairwise(numbers)}
    if len(steps) == 1 and 0 not in steps:
        return any_padding
    # 100.png fits `%d.png`, but beside 099.png it is part of a sequence padded to three digits.
    others = set(any_padding) - set(exact)
    for width in {len(file.name) - len(before + after) for _, file in others}:
        if all(file.name == f"{before}{number:0{width}d}{after}" for number, file in exact):
            return any_padding
    return exact


def find_images(path: Path) -> list[Path] | None:
    """The images that `path` stands for, in order, or None where it is one file."""
    if path.is_dir():
        found = _find_single_sequence(path)
    elif is_pattern(path) and not path.exists():
        found = _match_source_pattern(path)
    else:
        return None
    if not found:
        raise PINetError(f"there are no numbered images at {path}")
    found.sort()
    step = min((b[0] - a[0] for a, b in pairwise(found)), default=1)
    for (first, one), (second, other) in pairwise(found):
        if second - first != step or not step:
            raise PINetError(
                f"{path} is not evenly numbered: {other.name} follows {one.name}; "
                "restore what is missing, or renumber the images"
            )
    return [file for _, file in found]


def _find_single_sequence(directory: Path) -> list[tuple[int, Path]]:
    sequences: dict[tuple[str, ...], list[tuple[int, Path]]] = {}
    for file in sorted(directory.iterdir()):
        suffix, match = file.suffix.lower(), _NUMBERED.fullmatch(file.stem)
        if match and suffix in IMAGE_SUFFIXES and file.name[0] != ".":
            sequences.setdefault((match[1], match[3], suffix), []).append((int(match[2]), file))
    if len(sequences) > 1:
        one, other, *_ = (files[0][1].name for files in sequences.values())
        raise PINetError(
            f"{directory} holds more than one sequence ({one}, {other}): "
            "name one with a pattern, such as frame%04d.png"
        )
    return next(iter(sequences.values()), [])
