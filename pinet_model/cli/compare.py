"""`pinet compare`."""

from pathlib import Path

from ..video import compare_video
from .options import Flag, SettingsOptions, show_progress


def compare(
    source: Path,
    result: Path,
    /,
    *,
    seconds: float = 2,
    settings: SettingsOptions = None,
    overwrite: Flag = False,
) -> None:
    """Show source, result and motion side by side, before a long job.

    Parameters
    ----------
    source
        A video, a directory of numbered images, or a pattern such as frames/%04d.png.
    result
        A .png or .jpg file for a contact sheet, or an .mp4, .mov, .mkv or .webm file for a video.
    seconds
        How much of the source to show.
    overwrite
        Replace the result if it exists.
    """
    with show_progress() as progress:
        compare_video(
            source,
            result,
            settings,
            seconds=seconds,
            overwrite=overwrite,
            progress=progress,
        )
