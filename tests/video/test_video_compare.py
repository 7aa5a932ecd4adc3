"""Source, result and motion side by side."""

import cv2
import numpy as np
import pytest
from video_files import (
    compute_psnr,
    create_pan,
    create_steady_pan,
    decode_frames,
    encode_video,
    read_timestamps,
)

from pinet_model import PINetError
from pinet_model.video import Settings, compare_video

pytestmark = pytest.mark.usefixtures("lite_by_default")

WIDTH, HEIGHT, CAPTION = 256, 64, 24


def split_panels(row):
    return np.split(row[CAPTION:], 3, axis=1)


def find_pan_position(panel):
    return (
        np.argmax(
            [
                compute_psnr(panel, expected_frames)
                for expected_frames in create_pan(range(0, 200, 2), WIDTH)
            ]
        )
        * 2
    )


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    file = tmp_path_factory.mktemp("compare") / "in.mp4"
    return encode_video(file, create_steady_pan(40, width=WIDTH), "-pix_fmt", "yuv420p", "-g", 5)


def test_a_sheet_shows_the_frames_between_and_their_motion(source, tmp_path):
    compare_video(source, tmp_path / "sheet.png", Settings(factor=24), start=3, seconds=0.2)
    sheet = cv2.imread(str(tmp_path / "sheet.png"))[..., ::-1]
    assert sheet.shape == (2 * (HEIGHT + CAPTION), 3 * WIDTH, 3)
    for number, row in enumerate(np.split(sheet, 2), 30):
        before, actual, motion = split_panels(row)
        assert (find_pan_position(before), find_pan_position(actual)) == (
            4 * number,
            4 * number + 2,
        )
        hue = cv2.cvtColor(motion.astype(np.float32), cv2.COLOR_RGB2HSV)[..., 0]
        assert np.median(hue) == pytest.approx(180, abs=15)  # leftwards


def test_a_video_holds_the_source_while_the_result_moves(source, tmp_path):
    compare_video(source, tmp_path / "both.mp4", Settings(slow=2), seconds=0.2)
    rows = map(split_panels, decode_frames(tmp_path / "both.mp4", 3 * WIDTH, HEIGHT + CAPTION))
    found = [(find_pan_position(before), find_pan_position(actual)) for before, actual, _ in rows]
    assert found == [(0, 0), (0, 2), (4, 4), (4, 6), (8, 8), (8, 8)]
    assert read_timestamps(tmp_path / "both.mp4")[-1] == 0.5


def test_a_start_past_the_end_is_refused(source, tmp_path):
    with pytest.raises(PINetError, match="no frames from 60 s on"):
        compare_video(source, tmp_path / "sheet.jpg", start=60)
    assert not list(tmp_path.iterdir())
