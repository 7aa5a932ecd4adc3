"""What the commands for videos share."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated

from cyclopts import Parameter
from tqdm import tqdm

from ..video import Encoding, Settings
from ..video.probe import Progress

SettingsOptions = Annotated[Settings | None, Parameter(name="*", group="Interpolation")]
EncodingOptions = Annotated[Encoding | None, Parameter(name="*", group="Encoding")]
Flag = Annotated[bool, Parameter(negative=())]


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Counts frames while a source is read, then shows the time left. Only on a terminal."""
    with tqdm(desc="Reading", unit=" frames", leave=False, disable=None, smoothing=0.02) as bar:

        def update_bar(done: int, total: int | None) -> None:
            if total is not None and bar.total is None:
                bar.set_description_str("Interpolating", refresh=False)
                bar.reset(total)
            bar.total = total
            bar.update(done - bar.n)

        yield update_bar


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        tqdm.write(f"pinet: {note}", file=sys.stderr)
