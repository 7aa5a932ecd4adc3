"""Standard input and output, and other files that cannot seek, as source and as result."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..core.errors import PINetError
from .media import Media

Location = str | os.PathLike[str] | BinaryIO


def resolve_source(source: Location) -> Media:
    if not isinstance(source, str | os.PathLike):
        return source
    if source != "-":
        return Path(source)
    if sys.stdin.isatty():
        raise PINetError("the source is -, but standard input is a terminal: pipe a video into it")
    return sys.stdin.buffer


def resolve_output(output: Location) -> Path | BinaryIO:
    if not isinstance(output, str | os.PathLike):
        return output
    if output != "-":
        return Path(output)
    if sys.stdout.isatty():
        raise PINetError("the result is -, but standard output is a terminal: pipe it to a command")
    return sys.stdout.buffer


def is_pipe(media: Media) -> bool:
    return media.is_fifo() if isinstance(media, Path) else not media.seekable()


@contextmanager
def spool_pipe(head: bytes, pipe: BinaryIO) -> Iterator[BinaryIO]:
    """Yield a temporary file with `head` and the rest of `pipe`, for a job to read repeatedly."""
    with tempfile.TemporaryFile(prefix="pinet-") as spool:
        try:
            spool.write(head)
            shutil.copyfileobj(pipe, spool)
            spool.flush()
        except OSError as error:
            raise PINetError(
                f"cannot copy the piped source to {tempfile.gettempdir()}: {error.strerror}; "
                "set TMPDIR to a directory with more space"
            ) from error
        yield spool
