"""Hands probes, chunks and joins to the workers, and reports each file as it ends."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker, wait

from ..checkpoints.weights import BUNDLED_MODELS, locate
from ..core.errors import PINetError
from ..video.chunks import DEFAULT_CHUNK_SIZE, Chunks, JobSpec, check_joinable
from ..video.codecs import list_codecs
from ..video.containers import find_container
from ..video.output import check_output_path, get_file_ids, resolve_directory
from ..video.probe import Progress
from ..video.provenance import hash_renderer
from ..video.settings import Encoding, Settings
from .cluster import choose_worker_device


@dataclass(frozen=True)
class Outcome:
    source: Path
    result: Path
    error: str | None = None
    """Why there is no result."""
    notes: Sequence[str] = ()
    """What the result could not keep."""


@dataclass(eq=False)
class _FileState:
    source: Path
    result: Path
    chunks: Future[Chunks] | None = None
    """Stays with the workers, as a long video's index is large."""
    spans: set[range] = field(default_factory=set)
    """Still to be encoded."""
    is_finished: bool = False


def _encode(chunks: Chunks, span: range, device: str | None) -> None:
    chunks.encode(span, choose_worker_device(device))


def _describe_error(error: BaseException) -> str:
    if isinstance(error, KilledWorker):
        return "it ended every worker that tried it, perhaps for lack of memory"
    known = isinstance(error, PINetError | OSError)
    return " ".join((str(error) if known else repr(error)).split())


def interpolate_batch(
    client: Client,
    files: Sequence[tuple[Path, Path]],
    settings: Settings | None = None,
    encoding: Encoding | None = None,
    *,
    chunk: int = DEFAULT_CHUNK_SIZE,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Iterator[Outcome]:
    """Make each (source, result) in chunks of `chunk` source frames. Yields each as it ends.

    Chunks that an earlier run finished are used again. The workers must see the same paths.
    """
    settings, encoding = settings or Settings(), encoding or Encoding()
    if chunk < 1:
        raise PINetError(f"chunk must be at least 1, not {chunk}")
    model = settings.load_model()
    replace(settings, device="cpu").check()  # the workers may have GPUs that we lack
    is_bundled = settings.model is None or locate(settings.model) in BUNDLED_MODELS.values()
    if settings.model and not is_bundled and os.path.exists(settings.model):
        settings = replace(settings, model=os.path.abspath(settings.model))
    settings = replace(settings, timecodes=settings.timecodes and settings.timecodes.absolute())
    spec = JobSpec(settings, encoding, chunk, overwrite, hash_renderer(model))
    run = _Scheduler(client, spec, progress)
    source_ids = set().union(*(get_file_ids(source) for source, _ in files if source.is_file()))
    sources_by_result: dict[str, Path] = {}
    for source, result in files:
        try:
            check_joinable(container := find_container(result))
            list_codecs(container, encoding)
            if get_file_ids(resolve_directory(result)) & source_ids:
                raise PINetError(f"{result} is a source: write the results to another directory")
            # Many disks take names that differ in case for the same.
            if (name := str(result.resolve()).casefold()) in sources_by_result:
                raise PINetError(
                    f"{result} is already the result of {sources_by_result[name]}: rename one"
                )
            check_output_path(result, overwrite, source_ids)
        except PINetError as error:
            yield Outcome(source, result, str(error))
        else:
            sources_by_result[name] = source
            run.add(_FileState(source, result))
    yield from run.run_tasks()


_Task = Callable[[], "Future[Any]"]
_Callback = Callable[[Any], Outcome | None]


@contextmanager
def _translate_scheduler_errors() -> Iterator[None]:
    try:
        yield
    except (CancelledError, OSError) as error:
        raise PINetError("the scheduler was lost: run the batch again to go on") from error


class _Scheduler:
    """Keeps one task out per worker.

    Dask blames a worker's death on every task that it held, so a longer queue would let one bad
    file fail others.
    """

    def __init__(self, client: Client, spec: JobSpec, progress: Progress | None) -> None:
        self._client, self._spec, self._progress = client, spec, progress
        self._queue: deque[tuple[_FileState, _Task, _Callback]] = deque()
        self._done = self._total = 0

    def add(self, file: _FileState) -> None:
        def submit_probe() -> Future[Any]:
            paths = file.source.absolute(), resolve_directory(file.result)
            file.chunks = self._submit(Chunks, *paths, self._spec)
            return self._submit(Chunks.list_missing_spans, file.chunks)

        self._queue.append((file, submit_probe, lambda spans: self._on_probed(file, spans)))

    def run_tasks(self) -> Iterator[Outcome]:
        running: dict[Future[Any], tuple[_FileState, _Callback]] = {}
        slot_count = 1
        while self._queue or running:
            with _translate_scheduler_errors():
                slot_count = max(slot_count, sum(self._client.nthreads().values()))
            while self._queue and len(running) < slot_count:
                file, task, callback = self._queue.popleft()
                if not file.is_finished:
                    running[task()] = file, callback
            for future in self._wait_for_any(list(running)):
                file, callback = running.pop(future)
                if file.is_finished:
                    continue
                error = future.exception()
                if error is None:
                    outcome = callback(future.result())
                else:
                    outcome = Outcome(file.source, file.result, _describe_error(error))
                    self._total -= sum(map(len, file.spans))
                if self._progress and self._total:
                    self._progress(self._done, self._total)
                if outcome is not None:
                    file.is_finished, file.chunks = True, None
                    yield outcome

    def _wait_for_any(self, futures: list[Future[Any]]) -> Iterable[Future[Any]]:
        with _translate_scheduler_errors(), self._client.as_current():
            return wait(futures, return_when="FIRST_COMPLETED").done if futures else ()

    def _submit(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        future: Future[Any] = self._client.submit(function, *arguments, pure=False)
        return future

    def _on_probed(self, file: _FileState, spans: list[range]) -> None:
        file.spans = set(spans)
        self._total += sum(map(len, spans))
        self._queue.extend(self._create_chunk_task(file, span) for span in spans)
        self._join_if_ready(file)

    def _create_chunk_task(
        self, file: _FileState, span: range
    ) -> tuple[_FileState, _Task, _Callback]:
        def on_encoded(_: None) -> None:
            file.spans.remove(span)
            self._done += len(span)
            self._join_if_ready(file)

        device = self._spec.settings.device
        return file, lambda: self._submit(_encode, file.chunks, span, device), on_encoded

    def _join_if_ready(self, file: _FileState) -> None:
        def on_joined(notes: list[str]) -> Outcome:
            return Outcome(file.source, file.result, notes=notes)

        if not file.spans:
            self._queue.appendleft(
                (file, lambda: self._submit(Chunks.join, file.chunks), on_joined)
            )
