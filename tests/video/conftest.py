import pytest
from video_files import create_steady_pan, encode_video


@pytest.fixture(scope="session")
def plain_video(tmp_path_factory):
    """Five frames of a pan, at 10 frames per second."""
    file = tmp_path_factory.mktemp("plain") / "plain.mp4"
    return encode_video(file, create_steady_pan(5), "-pix_fmt", "yuv420p", "-crf", 5)
