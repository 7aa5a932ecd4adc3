"""The shipped script in real mpv. MPV names an mpv that has PINet: see docs/mpv.md."""

import os
import re
import subprocess
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import pytest
from stills import measure_shift, render_pan

pytestmark = [pytest.mark.slow, pytest.mark.skipif("MPV" not in os.environ, reason="MPV is unset")]

SCRIPT = Path(__file__).parents[2] / "scripts" / "mpv.vpy"
SIZE = (128, 72)


@pytest.fixture
def run_mpv(tmp_path):
    def run(frame_count, *options):
        """Play a pan of 5 pixels a frame at 24 fps."""
        source = f"ffmpeg -v error -f rawvideo -pix_fmt rgb24 -s {SIZE[0]}x{SIZE[1]} -r 24 -i -"
        images = np.stack(render_pan(range(0, 5 * frame_count, 5), size=SIZE))
        command = [*f"{source} -pix_fmt yuv420p -crf 5 -g 12".split(), tmp_path / "in.mkv"]
        subprocess.run(command, input=(images * 255).round().astype("u1").tobytes(), check=True)
        command = [os.environ["MPV"], "--no-config", "--quiet"]
        command.append(f"--vf=vapoursynth={SCRIPT}:buffered-frames=8")
        log = subprocess.check_output(
            [*command, *options, "in.mkv"], cwd=tmp_path, stderr=subprocess.STDOUT, text=True
        )
        assert "[vapoursynth]" not in log and "End of file" in log, log
        return log

    return run


def test_playback_at_60_fps_across_a_seek_and_to_the_end(run_mpv):
    seek_back = ["--ab-loop-a=0.25", "--ab-loop-b=0.4", "--ab-loop-count=1"]
    show_frames = ["--vf-append=lavfi=[showinfo]", "--msg-level=ffmpeg=v"]
    log = run_mpv(16, "--vo=null", "--framedrop=no", *seek_back, *show_frames)
    times = np.array(re.findall(r"pts_time:([\d.]+)", log), float)
    [seek_index] = np.flatnonzero(np.abs(np.diff(times) - 1 / 60) > 1e-3)
    assert times[0] == 0 and times[seek_index] > 0.39 and times[seek_index + 1] <= 0.25
    assert times[-1] == pytest.approx(16 / 24 - 1 / 60, abs=0.02)


def test_the_frames_that_mpv_shows_move_evenly(run_mpv, tmp_path):
    run_mpv(8, "--vo=image", "--vo-image-format=png", "--untimed")
    images = [cv2.imread(str(file)) / np.float32(255) for file in sorted(tmp_path.glob("*.png"))]
    assert len(images) == 20
    shifts = [measure_shift(b, a)[0] for a, b in pairwise(images[:18])]
    assert shifts == pytest.approx([2] * 17, abs=0.3)
