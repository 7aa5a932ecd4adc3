"""`pinet demo`."""

import os
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2

from ..video import Settings, interpolate_video
from .demo_scene import DemoScene
from .options import show_progress

_RATE, _FRAME_COUNT, _FACTOR, _SLOW = 10, 11, 24, 4


def demo(*, model: str | None = None, device: str | None = None) -> None:
    """Make a slow-motion video from a generated sample, in the current directory.

    Parameters
    ----------
    model
        `pinet`, `lite`, a file, a directory or a Hub repository. By default `pinet`.
    device
        A torch device. By default the GPU, if there is one.
    """
    names = (Path("pinet-demo.mp4" if n == 1 else f"pinet-demo-{n}.mp4") for n in count(1))
    result = next(name for name in names if not os.path.lexists(name))
    settings = Settings(
        factor=_FACTOR, slow=_SLOW, ending="trim", source_fps=str(_RATE), model=model, device=device
    )
    print(
        f"Drawing {_FRAME_COUNT} frames at {_RATE} fps, and making {_FACTOR - 1} between each two."
    )
    with TemporaryDirectory() as directory, show_progress() as progress:
        scene = DemoScene()
        for number in range(_FRAME_COUNT):
            _, image = cv2.imencode(".png", scene.render_frame(number / _RATE)[..., ::-1])
            Path(directory, f"{number}.png").write_bytes(image.tobytes())
        interpolate_video(directory, result, settings, progress=progress)
    print(f"Wrote {result.resolve()}: {_SLOW} times slower, at {_RATE * _FACTOR // _SLOW} fps.")
