"""What ComfyUI's users expect of any node: tooltips, cancelling, and care with memory."""

import numpy as np
import pytest
from comfy_clips import make_texture, render_pan
from comfy_server import make_node


def make_blank_node(count, width, height):
    return make_node("EmptyImage", width=width, height=height, batch_size=count, color=0x336699)


def test_every_node_input_and_output_is_described(comfy):
    ours = [
        info for name, info in comfy.get_json("/object_info").items() if name.startswith("PINet")
    ]
    assert len(ours) == 5
    for info in ours:
        inputs = info["input"]["required"] | info["input"]["optional"]
        assert info["description"] and all(info["output_tooltips"])
        assert all(details["tooltip"] for _, details in inputs.values())


@pytest.mark.parametrize(
    ("class_type", "count", "inputs"),
    [
        ("PINetInterpolate", 3, {"factor": 10_000}),
        ("PINetRetime", 3, {"ramp": "0: 0.0001, 2: 0.0001"}),
        ("PINetMotion", 2000, {}),
    ],
)
def test_cancelling(comfy, class_type, count, inputs):
    clip = render_pan([i % 8 for i in range(count)], height=16, width=16)
    run = comfy.run_prompt(comfy.make_prompt(class_type, clip, **inputs), cancel_at="it")
    assert run.end == "interrupted" and not run.outputs
    _, done, total = run.progress[-1]
    assert done < total / 10
    assert len(comfy.call_node("PINetInterpolate", clip[[0, 0]], factor=2)) == 3, (
        "the server goes on"
    )


@pytest.fixture
def inject_fault(comfy):
    yield lambda fault: comfy.run_probe("ProbeFault", fault=fault)
    comfy.run_probe("ProbeFault", fault="none")


def run_both_nodes(comfy):
    """Return the runs of the image node and of the video node."""
    images = comfy.make_prompt(
        "PINetInterpolate", render_pan([0, 2], height=16, width=16), factor=2
    )
    video = {
        "images": images["images"],
        "video": make_node("CreateVideo", images=["images", 0], fps=16),
        "it": make_node("PINetInterpolateVideo", video=["video", 0], factor=2),
        "parts": make_node("GetVideoComponents", video=["it", 0]),
        "shape": make_node("ProbeShape", value=["parts", 0]),
    }
    return comfy.run_prompt(images), comfy.run_prompt(video)


def test_running_out_of_device_memory_ends_as_in_comfyuis_own_nodes(comfy, inject_fault):
    inject_fault("memory")
    before = set(comfy.base.glob("temp/*"))
    for run in run_both_nodes(comfy):
        assert run.end == "error" and "you ran out of memory on your GPU" in run.error
    assert (comfy.base / "server.log").read_text().count("unloading all loaded models") == 2
    assert set(comfy.base.glob("temp/*")) == before
    inject_fault("none")
    assert [run.end for run in run_both_nodes(comfy)] == ["success", "success"]


def test_only_the_nodes_that_need_a_newer_library_say_so(comfy, inject_fault):
    inject_fault("av")
    images, video = run_both_nodes(comfy)
    assert images.end == "success"
    assert "needs PyAV 19.2 or later" in video.error and '-m pip install "av>=' in video.error
    inject_fault("cv2")
    assert all("needs OpenCV 4.10 or later" in run.error for run in run_both_nodes(comfy))


@pytest.fixture
def with_7_gb_free(comfy):
    comfy.clear_cache()
    comfy.run_probe("ProbeMemory", gigabytes=7)
    yield
    comfy.run_probe("ProbeMemory", gigabytes=0)


def test_a_result_too_large_is_refused_with_its_size_and_the_way_out(comfy, with_7_gb_free):
    error = comfy.get_validation_error(
        "PINetInterpolate", make_blank_node(81, 1280, 720), factor=24
    )
    assert error.startswith("1,921 frames of 1280x720 take 21.2 GB")
    assert "PINet Interpolate Video" in error


@pytest.mark.slow
@pytest.mark.parametrize("content", ["blank", "moving"])
def test_a_4_gb_result_costs_little_more_and_displaces_the_one_before(
    comfy, with_7_gb_free, content
):
    def make_prompt(images, **inputs):
        shape = {"shape": make_node("ProbeShape", value=["it", 0])}
        return comfy.make_prompt("PINetInterpolate", images, None, shape, (), **inputs)

    images = blank = make_blank_node(16, 1280, 720)
    if content == "moving":
        texture = make_texture((720, 1280))
        images = np.stack([np.roll(texture, 8 * index, axis=1) for index in range(16)])
    run, growth = comfy.measure_memory(make_prompt(images, factor=24))
    assert run.outputs["shape"]["report"] == ["[361, 720, 1280, 3]"]
    assert 0.9 < growth / (361 * 720 * 1280 * 12) < 1.2
    again = comfy.run_prompt(make_prompt(blank, factor=23))
    assert again.end == "success", again.error


@pytest.mark.slow
def test_nothing_leaks_over_30_runs(comfy):
    def get_state_after_runs(run_count):
        for _ in range(run_count):
            comfy.call_node("PINetInterpolate", render_pan([0, 8]), factor=12)
        comfy.clear_cache()
        return comfy.run_probe("ProbeState")

    before, after = get_state_after_runs(5), get_state_after_runs(30)
    assert after["alive"] == [] and after["threads"] <= before["threads"]
    assert after["resident"] - before["resident"] < 50e6
