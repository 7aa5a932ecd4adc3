"""PINet Interpolate Video finds transparency that starts late, within the trimmed range only."""

import pytest
from comfy_server import make_node
from test_comfy_video import make_prompt, make_rgba, read_saved, write_rgba


@pytest.mark.parametrize(
    ("start_time", "duration", "expected_codec"),
    [(0, 0, "ffv1"), (0, 0.15, "h264"), (0.1, 0, "ffv1")],
)
def test_only_the_last_frame_is_transparent(comfy, start_time, duration, expected_codec):
    frames = make_rgba(opaque=True)
    frames[-1] = make_rgba()[-1]
    write_rgba(comfy.base / "input" / "late.mov", frames, "-c:v png")
    trim = make_node(
        "Video Slice",
        video=["all", 0],
        start_time=start_time,
        duration=duration,
        strict_duration=False,
    )
    graph = make_prompt(trim, {"all": make_node("LoadVideo", file="late.mov")}, factor=1)
    assert read_saved(comfy, graph)[0] == expected_codec
