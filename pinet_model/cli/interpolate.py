"""`pinet interpolate`."""

from typing import Annotated

from cyclopts import Parameter

from ..video import interpolate_video
from ..video.settings import PipeFormat
from .options import EncodingOptions, Flag, SettingsOptions, print_notes, show_progress

_PathOrPipe = Annotated[str, Parameter(allow_leading_hyphen=True)]


def interpolate(
    source: _PathOrPipe,
    result: _PathOrPipe,
    /,
    *,
    settings: SettingsOptions = None,
    encoding: EncodingOptions = None,
    overwrite: Flag = False,
    resume: Flag = False,
    pipe_format: PipeFormat = "nut",
) -> None:
    """Raise a video's frame rate, or slow it down.

    Parameters
    ----------
    source
        A video, a directory of numbered images, a pattern such as frames/%04d.png, or - for
        standard input.
    result
        An .mp4, .mov, .mkv, .webm, .gif, .webp, .nut or .y4m file, a pattern for .png, .tif or .exr
        images, or - for standard output.
    overwrite
        Replace the result if it exists.
    resume
        Keep finished chunks, so that the same command continues after an interruption.
    pipe_format
        The container on standard output. y4m has no audio.
    """
    with show_progress() as progress:
        notes = interpolate_video(
            source,
            result,
            settings,
            encoding,
            overwrite=overwrite,
            resume=resume,
            pipe_format=pipe_format,
            progress=progress,
        )
    print_notes(notes)
