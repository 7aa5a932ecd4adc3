"""The examples of docs/vapoursynth.md run as they are written."""

import re
import subprocess
from pathlib import Path

import av
import pytest
from stills import SMALL, render_pan
from vsclips import convert_clip, core, make_clip, vs

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "vapoursynth.md").read_text("utf-8")
EXAMPLES = PAGE[PAGE.index("## Recipes") : PAGE.index("## Moving over")]
START, *SCRIPTS = re.findall(r"```python\n(.*?)```", EXAMPLES, re.DOTALL)


@pytest.fixture
def video(tmp_path, monkeypatch):
    """Half a second at 10 fps, with audio."""
    monkeypatch.chdir(tmp_path)
    with open("in.y4m", "wb") as file:
        convert_clip(make_clip(render_pan(range(0, 20, 4), size=SMALL)), vs.YUV420P8).output(
            file, y4m=True
        )
    command = "ffmpeg -v error -i in.y4m -f lavfi -i sine=d=0.5 in.mp4"
    subprocess.run(command.split(), check=True)
    return tmp_path / "in.mp4"


@pytest.mark.parametrize(
    ("script", "length", "rate"), list(zip(SCRIPTS, (30, 120, 8, 5), (60, 10, 10, 10), strict=True))
)
def test_an_example_gives_the_documented_length_and_rate(script, length, rate, video):
    exec(START.replace('"in.mp4"', '"in.mp4", cachemode=0') + script, {})
    clip = vs.get_output().clip
    vs.clear_outputs()
    assert (sum(1 for _ in clip.frames()), clip.fps) == (length, rate)


def test_the_batch_example_keeps_the_audio(video, user_env):
    Path("clips").mkdir()
    video.rename("clips/a clip.mp4")
    Path("scripts").symlink_to(ROOT / "scripts")
    [loop] = re.findall(r"```sh\n(.*?)```", EXAMPLES, re.DOTALL)
    subprocess.run(["bash", "-o", "pipefail", "-c", loop], env=user_env, check=True)
    assert len(core.bs.VideoSource("clips/a clip.mkv", cachemode=0)) == 20
    with av.open("clips/a clip.mkv") as result:
        assert len(result.streams.audio) == 1
