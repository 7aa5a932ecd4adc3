"""Finds the sources in a batch's directories, and names their results."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from ..core.errors import PINetError
from ..video.images import list_images
from ..video.media import get_video_stream, open_media, translate_read_errors
from ..video.sequences import IMAGE_SUFFIXES, is_numbered_image, is_pattern

_VIDEO_SUFFIXES = {
    *(".3g2", ".3gp", ".asf", ".avi", ".dv", ".flv", ".gif", ".m2t", ".m2ts", ".m2v", ".m4v"),
    *(".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm"),
    *(".wmv", ".y4m"),
}
"""Such a file is a source even if it cannot be read, so that it fails the batch."""
_TEXT_CODECS = ("ansi", "bintext", "idf", "xbin")
"""FFmpeg renders text files as video with these."""


def find_sources(paths: Sequence[Path], into: Path, report: Callable[[str], object]) -> list[Path]:
    """Return the distinct sources that `paths` stand for. `report` is told what is left out."""
    found: dict[Path, Path] = {}
    for path in paths:
        if path.resolve() == into.resolve():  # a second run would take results for sources
            raise PINetError(f"{into} holds the sources: write the results to another directory")
        for source in _expand_directory(path, into, report) if path.is_dir() else [path]:
            found.setdefault(source.resolve(), source)
    return list(found.values())


def _expand_directory(
    directory: Path, into: Path, report: Callable[[str], object]
) -> Iterator[Path]:
    """Yield the videos and directories of images in `directory`, or else `directory` itself."""
    entries = [entry for entry in _list_visible(directory) if entry.resolve() != into.resolve()]
    images = [entry for entry in entries if is_numbered_image(entry) and entry.is_file()]
    source_count = 0
    for entry in sorted(set(entries) - set(images)):
        if _has_images(entry) or _is_video(entry):
            source_count += 1
            yield entry
        else:
            kind = "a directory without images" if entry.is_dir() else "not a video"
            report(f"{entry} is left out, as it is {kind}")
    if not source_count:
        yield directory
    elif images:
        report(
            f"{len(images)} numbered images, such as {images[0]}, are left out: "
            "give them as a pattern, or move them to a directory of their own"
        )


def _list_visible(directory: Path) -> list[Path]:
    return sorted(entry for entry in directory.iterdir() if not entry.name.startswith("."))


def _has_images(path: Path) -> bool:
    return path.is_dir() and any(f.suffix.lower() in IMAGE_SUFFIXES for f in _list_visible(path))


def _is_video(path: Path) -> bool:
    if path.is_dir():
        return False
    if path.suffix.lower() in _VIDEO_SUFFIXES:
        return True
    try:
        if (pages := list_images(path)) is not None:
            return len(pages) > 1
        with open_media(path) as container, translate_read_errors(path):
            stream = get_video_stream(container, path)
            packets = islice((packet for packet in container.demux(stream) if packet.size), 2)
            return stream.codec_context.name not in _TEXT_CODECS and len(list(packets)) == 2
    except (PINetError, OSError):
        return False


def name_results(sources: Sequence[Path], into: Path, suffix: str) -> list[Path]:
    """Return a result for each source. Sources that share a stem get directory and file name."""
    stems = [_get_stem(source) for source in sources]
    counts = Counter(stem.casefold() for stem in stems)
    names = (
        stem if counts[stem.casefold()] == 1 else f"{source.resolve().parent.name}-{source.name}"
        for source, stem in zip(sources, stems, strict=True)
    )
    return [into / f"{name}.{suffix}" for name in names]


def _get_stem(source: Path) -> str:
    if source.is_dir():
        return source.resolve().name
    return source.resolve().parent.name if is_pattern(source) else source.stem
