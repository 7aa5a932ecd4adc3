"""`pinet batch`."""

from pathlib import Path
from typing import Literal

from tqdm import tqdm

from ..core.errors import PINetError
from ..video import Encoding, Settings
from ..video.chunks import DEFAULT_CHUNK_SIZE
from ..video.provenance import hash_options, is_finished
from .options import EncodingOptions, Flag, SettingsOptions, print_notes, show_progress


def batch(
    *sources: Path,
    into: Path,
    container: Literal["mp4", "mov", "mkv", "webm"] = "mp4",
    workers: int | None = None,
    scheduler: str | None = None,
    chunk: int = DEFAULT_CHUNK_SIZE,
    settings: SettingsOptions = None,
    encoding: EncodingOptions = None,
    overwrite: Flag = False,
) -> None:
    """Interpolate many videos, or a long one in chunks, on several workers.

    After a crash, run the same command again: finished files and chunks are kept.

    Parameters
    ----------
    sources
        Videos, image sequences, or directories of them.
    into
        The directory for the results, which keep the names of their sources.
    container
        The results' file type.
    workers
        How many to start on this machine. By default one per GPU.
    scheduler
        The address of a Dask cluster to use instead. Its workers must see the same paths.
    chunk
        Source frames per chunk.
    overwrite
        Replace results that exist. Without it, a source is skipped if its result was made from
        it with these options, and fails otherwise.
    """
    try:
        from ..batch import connect, interpolate_batch
        from ..batch.sources import find_sources, name_results
    except ModuleNotFoundError as error:
        raise PINetError(f"batch needs {error.name}: install PINet's `batch` extra") from error

    settings, encoding = settings or Settings(), encoding or Encoding()
    found = find_sources(sources, into, lambda message: print_notes([message]))
    if not found:
        raise PINetError("name at least one source")
    files, failure_count, options_digest = [], 0, hash_options(settings, encoding)
    for source, result in zip(found, name_results(found, into, container), strict=True):
        if overwrite or not result.resolve().is_file():
            files.append((source, result))
        elif is_finished(source, result.resolve(), options_digest):
            print_notes([f"{source} is skipped, as {result} was made from it with these options"])
        else:
            failure_count += 1
            cause = f"{result} exists, but is not a complete result of it with these options"
            print_notes([f"{source} failed: {cause}: give another --into, or --overwrite"])
    if files:
        with connect(scheduler, workers, settings.device) as client, show_progress() as bar:
            for outcome in interpolate_batch(
                client, files, settings, encoding, chunk=chunk, overwrite=overwrite, progress=bar
            ):
                if outcome.error is None:
                    tqdm.write(str(outcome.result))
                    print_notes(f"{outcome.result}: {note}" for note in outcome.notes)
                else:
                    print_notes([f"{outcome.source} failed: {outcome.error}"])
                    failure_count += 1
    if failure_count:
        raise PINetError(f"{failure_count} of {len(found)} sources failed")
