"""The entry point for one video: checks the request, then writes the result."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import get_args

import av

from ..architectures.registry import Model
from ..core.errors import PINetError
from ..core.timing import check_choice
from ..runtime.renderer import Middle
from .chunks import DEFAULT_CHUNK_SIZE, Chunks, JobSpec, check_joinable
from .codecs import list_codecs
from .containers import CONTAINERS, find_container
from .job import Job
from .output import (
    check_output_file,
    check_output_path,
    get_file_ids,
    resolve_directory,
    stage_output,
)
from .pipe_job import open_pipe_job
from .pipes import Location, is_pipe, resolve_output, resolve_source
from .probe import Progress, Video
from .provenance import hash_renderer
from .settings import Encoding, PipeFormat, Settings


def interpolate_video(
    source: Location | Video,
    destination: Location,
    settings: Settings | None = None,
    encoding: Encoding | None = None,
    *,
    model: Model | None = None,
    middle: Middle | None = None,
    overwrite: bool = False,
    resume: bool = False,
    pipe_format: PipeFormat = "nut",
    progress: Progress | None = None,
) -> list[str]:
    """Interpolate a video or an image sequence into another, with flat memory.

    Parameters
    ----------
    source
        A file, a directory of numbered images, a pattern for them, a binary file object, or "-"
        for standard input. A result of `probe_video` with the same `settings` is not probed again.
    destination
        A path, whose suffix chooses the container. It appears only when it is whole. A binary
        file object, or "-" for standard output, is written as the frames are made.
    model
        A loaded model, instead of the one that `settings` names.
    middle
        Another interpolator in INet's place. It gets frames in the source's own format.
    resume
        Keep finished chunks beside `destination`, and use those of an interrupted call.
    pipe_format
        The container, where `destination` is not a path.
    progress
        Called with the frames done and the total, which is None until it is known.
        Whatever it raises cancels the job and is passed on.

    Returns
    -------
    Sentences about anything that the result could not keep.
    """
    settings, encoding = settings or Settings(), encoding or Encoding()
    media = source.media if isinstance(source, Video) else resolve_source(source)
    output = resolve_output(destination)
    check_choice(pipe_format, get_args(PipeFormat), "pipe-format")
    if isinstance(output, Path):
        container = find_container(output)
        check_output_path(output, overwrite, get_file_ids(media))
    else:
        container = CONTAINERS[f".{pipe_format}"]
        check_output_file(output, get_file_ids(media))
    list_codecs(container, encoding)
    encoding.get_user_options()
    model = settings.load_model() if model is None else model
    settings.check()
    if resume:
        if not (isinstance(media, Path) and isinstance(output, Path)) or is_pipe(media):
            raise PINetError("resume needs paths as source and as result, not pipes")
        if middle is not None:
            raise PINetError("resume cannot tell which middle made a chunk: leave out one of them")
        check_joinable(container)
        spec = JobSpec(settings, encoding, DEFAULT_CHUNK_SIZE, overwrite, hash_renderer(model))
        chunks = Chunks(media, resolve_directory(output), spec, progress)
        for span in chunks.list_missing_spans():
            chunks.encode(span, settings.device, model, progress)
        return chunks.join()
    arguments = media, container, settings, encoding, progress
    opened: AbstractContextManager[Job]
    if isinstance(source, Video):
        opened = nullcontext(Job(source, container, settings, encoding))
    else:
        opened = (
            open_pipe_job(*arguments) if is_pipe(media) else nullcontext(Job.from_media(*arguments))
        )
    with opened as job:
        if isinstance(output, Path):
            with stage_output(output, overwrite) as temporary_path:
                return job.write(temporary_path, model, middle, progress)
        try:
            notes = job.write(output, model, middle, progress)
            output.flush()
        except (OSError, av.FFmpegError) as error:
            raise PINetError(f"cannot write to the pipe: {error.strerror or error}") from error
        return notes
