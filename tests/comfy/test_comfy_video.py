"""PINet Interpolate Video, in a real server."""

import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest
from comfy_clips import find_pan_positions, read_video, render_pan, write_video
from comfy_server import make_node

NTSC = Fraction(24000, 1001)


@pytest.fixture(scope="module", autouse=True)
def files(comfy):
    write_video(comfy.base / "input" / "pan.mp4", render_pan([0, 8, 16, 24]), NTSC)
    write_video(
        comfy.base / "input" / "static.mp4", render_pan([0] * 24, height=16, width=16), NTSC
    )
    (comfy.base / "input" / "broken.mp4").write_text("not a video")


def make_prompt(source, others=None, **inputs):
    source = make_node("LoadVideo", file=source) if isinstance(source, str) else source
    return (others or {}) | {
        "source": source,
        "it": make_node("PINetInterpolateVideo", video=["source", 0], **inputs),
        "save": make_node(
            "SaveVideo", video=["it", 0], filename_prefix="v", format="auto", codec="auto"
        ),
    }


def run_and_read_video(comfy, graph):
    run = comfy.run_prompt(graph)
    assert run.end == "success", run.error
    return read_video(*comfy.get_saved_paths(run.outputs["save"]))


def test_the_rate_is_exact_and_may_pass_120(comfy):
    frames, rate, (seconds, pitch) = run_and_read_video(comfy, make_prompt("static.mp4", factor=24))
    assert (len(frames), rate) == (576, 24 * NTSC)
    assert seconds == pytest.approx(1, abs=0.05) and pitch == pytest.approx(440, abs=3)


def test_slow_motion_at_a_target_rate_slows_the_audio(comfy):
    graph = make_prompt("static.mp4", factor=4, slow_motion=True, target_fps=30000 / 1001)
    frames, rate, (seconds, pitch) = run_and_read_video(comfy, graph)
    assert (len(frames), rate) == (120, Fraction(30000, 1001))
    assert seconds == pytest.approx(4, abs=0.15) and pitch == pytest.approx(110, abs=3)


def test_a_trim_is_obeyed(comfy):
    trim = make_node(
        "Video Slice", video=["all", 0], start_time=0.04, duration=0.08, strict_duration=False
    )
    graph = make_prompt(
        trim, {"all": make_node("LoadVideo", file="pan.mp4")}, factor=2, audio=False
    )
    frames, _, audio = run_and_read_video(comfy, graph)
    assert find_pan_positions(frames) == pytest.approx([8, 12, 16, 16], abs=1) and audio is None


def test_a_video_made_of_images_is_not_compressed_on_the_way_in(comfy):
    clip = render_pan([0, 8]).mean(3, keepdims=True).repeat(3, 3)
    made = make_node("CreateVideo", images=["images", 0], fps=16)
    graph = make_prompt(
        made, {"images": comfy.make_load_node(clip)}, factor=2, crf=0, ending="trim"
    )
    frames, rate, _ = run_and_read_video(comfy, graph)
    assert (len(frames), rate) == (3, 32) and np.abs(frames[::2] - clip).max() < 4 / 255


def test_a_crop_is_obeyed(comfy):
    crop = make_node("ProbeCrop", video=["all", 0], left=32)
    frames, *_ = run_and_read_video(
        comfy, make_prompt(crop, {"all": make_node("LoadVideo", file="pan.mp4")}, factor=1)
    )
    assert frames.shape == (4, 64, 64, 3) and find_pan_positions(frames) == [32, 40, 48, 56]


def make_rgba(opaque=False):
    """A pan that is transparent left of an edge, which moves with it: columns 48, 40 and 32."""
    alpha = np.stack([np.tile(np.arange(96) >= 48 - x, (64, 1)) for x in (0, 8, 16)]) | opaque
    return np.concatenate([render_pan([0, 8, 16]), alpha[..., None]], axis=3)


def write_rgba(path, frames, options):
    command = f"""ffmpeg -v error -y -f rawvideo -pix_fmt rgba -s 96x64 -r 10 -i -
        -f lavfi -i sine=d=0.3 {options}"""
    pixels = (frames * 255).round().astype(np.uint8).tobytes()
    subprocess.run([*command.split(), path], input=pixels, check=True)


def read_saved(comfy, graph):
    """Return the saved file's codec, the column of each frame's alpha edge, and its audio count."""
    run = comfy.run_prompt(graph)
    assert run.end == "success", run.error
    with av.open(*comfy.get_saved_paths(run.outputs["save"])) as file:
        alphas = [frame.to_ndarray(format="rgba")[..., 3] for frame in file.decode(video=0)]
        edges = [(alpha < 128).sum(1).mean() for alpha in alphas]
        return file.streams.video[0].codec_context.name, edges, len(file.streams.audio)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("alpha.mov", "-c:v prores_ks -c:a pcm_s16le"),
        ("alpha.webm", "-pix_fmt yuva420p -lossless 1"),
    ],
)
def test_alpha_survives_save_video(comfy, name, options):
    write_rgba(comfy.base / "input" / name, make_rgba(), options)
    _, edges, audio_count = read_saved(comfy, make_prompt(name, factor=2, ending="trim"))
    assert edges == pytest.approx([48, 44, 40, 36, 32], abs=1) and audio_count == 1


def test_alpha_survives_a_trim_and_create_video(comfy):
    write_rgba(comfy.base / "input" / "trim.mov", make_rgba(), "-c:v png")
    trim = make_node(
        "Video Slice", video=["all", 0], start_time=0.1, duration=0, strict_duration=False
    )
    graph = make_prompt(
        trim, {"all": make_node("LoadVideo", file="trim.mov")}, factor=2, ending="trim"
    )
    _, edges, audio_count = read_saved(comfy, graph)
    assert edges == pytest.approx([40, 36, 32], abs=1) and audio_count == 1
    made = make_node("CreateVideo", images=["images", 0], fps=10)
    graph = make_prompt(
        made, {"images": comfy.make_load_node(make_rgba()[:2])}, factor=2, ending="trim"
    )
    assert read_saved(comfy, graph)[1] == pytest.approx([48, 44, 40], abs=1)


@pytest.mark.parametrize(("opaque", "alpha"), [(True, True), (False, False)])
def test_without_transparency_the_result_is_h264(comfy, opaque, alpha):
    name = f"opaque_{opaque}.mov"
    write_rgba(comfy.base / "input" / name, make_rgba(opaque), "-c:v png")
    assert read_saved(comfy, make_prompt(name, factor=1, alpha=alpha))[0] == "h264"


def test_interp_model_makes_the_frames_that_it_makes_of_images(comfy):
    weights = comfy.run_probe("ProbeWeights", kind="rife")
    others = {"rife": make_node("FrameInterpolationModelLoader", model_name=weights)}
    inputs = {"factor": 2, "ending": "trim", "interp_model": ["rife", 0]}
    assert len(run_and_read_video(comfy, make_prompt("pan.mp4", others, **inputs))[0]) == 7
    # Without subsampling, so that both nodes show the model the same colours.
    options = "-vf scale=out_color_matrix=bt709 -colorspace bt709 -pix_fmt yuv444p -crf 0"
    write_rgba(comfy.base / "input" / "444.mp4", make_rgba(opaque=True), options)
    frames, *_ = run_and_read_video(comfy, make_prompt("444.mp4", others, crf=0, **inputs))
    expected = comfy.call_node(
        "PINetInterpolate", frames[::2].astype("float32"), others=others, **inputs
    )
    error, plain_error = (np.abs(frames[1] - x).mean() for x in (expected[1], render_pan([4])[0]))
    assert error < 0.01 and plain_error > 2 * error, (error, plain_error)

    write_rgba(comfy.base / "input" / "refused.mov", make_rgba(), "-c:v png")
    assert "turn off alpha" in comfy.run_prompt(make_prompt("refused.mov", others, **inputs)).error


def test_cancelling_leaves_nothing(comfy):
    before = set(comfy.base.glob("temp/*"))
    made = make_node("CreateVideo", images=["images", 0], fps=16)
    graph = make_prompt(
        made, {"images": comfy.make_load_node(render_pan([0, 8]))}, factor=10_000, slow_motion=True
    )
    run = comfy.run_prompt(graph, cancel_at="it")
    assert run.end == "interrupted" and run.progress[-1][1] < 2000
    assert set(comfy.base.glob("temp/*")) == before


def test_a_broken_file_is_refused_by_name(comfy):
    run = comfy.run_prompt(make_prompt("broken.mp4", factor=2))
    assert run.end == "error" and "broken.mp4" in run.error and not run.progress


@pytest.mark.slow
def test_81_frames_of_720p_stream(comfy):
    static_clip = np.zeros((81, 720, 1280, 3), np.float16)
    write_video(comfy.base / "input" / "720p.mp4", static_clip, Fraction(16))
    graph = make_prompt("720p.mp4", factor=24, ending="trim")
    run, growth = comfy.measure_memory(graph)
    assert run.end == "success" and run.progress[-1] == ("it", 1921, 1921)
    assert growth < 1e9, "as floats, the result would take 21 GB"
