"""Every example workflow, through the HTTP API of a real server."""

import os
import shutil

import numpy as np
import pytest
from comfy_clips import find_pan_positions, read_video
from comfy_examples import EXAMPLES, RATE, find_node_id, load_prompt, provide_files
from PIL import Image

WORKERS = ("PINetInterpolate", "PINetInterpolateVideo", "PINetRetime", "PINetMotion")
# Frames, their rate, seconds of audio, and where some of the frames are in the pan.
VIDEOS = {
    "PINet images to 60 fps": (12, 60, 0.2, {0: 0, 1: 6, 6: 36, 11: 48}),
    "PINet slow motion": (72, RATE, 4.8, {0: 0, 5: 5, 36: 36, 71: 48}),
    "PINet speed ramp": (4, RATE, 0, {1: 19, 2: 26, 3: 37}),
    "PINet two stills": (48, 24, 0, {}),
    "PINet video to 60 fps": (12, 60, 0.2, {0: 0, 1: 6, 6: 36, 11: 48}),
    "PINet with RIFE or FILM": (49, RATE, 0, {0: 0, 5: 5, 44: 44, 48: 48}),
}


@pytest.fixture(scope="module", autouse=True)
def files(comfy):
    provide_files(comfy)


def test_the_template_browser_lists_the_examples_and_each_is_tested(comfy):
    assert sorted(comfy.get_json("/workflow_templates")["PINet"]) == sorted(EXAMPLES)
    assert set(EXAMPLES) == {*VIDEOS, "PINet motion preview"}


@pytest.mark.parametrize("name", EXAMPLES)
def test_saved_widgets_are_in_the_order_of_the_nodes_inputs(comfy, name):
    """The page fills widgets by position, so a new input in the middle would shift the values."""
    for saved in load_prompt(name).values():
        if (kind := saved["class_type"]).startswith("PINet"):
            inputs = comfy.get_json(f"/object_info/{kind}")[kind]["input"]
            widgets = [
                key
                for key, (_, details) in (inputs["required"] | inputs["optional"]).items()
                if "default" in details
            ]
            assert list(saved["inputs"])[: len(widgets)] == widgets


@pytest.mark.parametrize("name", VIDEOS)
def test_video_examples(comfy, name):
    count, rate, seconds, expected_positions = VIDEOS[name]
    prompt = load_prompt(name)
    run = comfy.run_prompt(prompt)
    assert run.end == "success", run.error
    [file] = comfy.get_saved_paths(run.outputs[find_node_id(prompt, "SaveVideo")])
    frames, found_rate, audio = read_video(file)
    assert (len(frames), found_rate) == (count, rate)
    assert (audio[0] if audio else 0) == pytest.approx(seconds, abs=0.05, rel=0.1)
    if expected_positions:
        assert find_pan_positions(frames[list(expected_positions)]) == pytest.approx(
            list(expected_positions.values()), abs=2
        )
    else:  # the two stills, 64 pixels apart: halfway there, and halfway back
        truth = np.asarray(Image.open(comfy.base / "input" / "example.png"))[80:336, 192:576, :3]
        assert np.abs(frames[[12, 36]] - truth / 255).mean() < 0.03
    steps = [step[1:] for step in run.progress if step[0] == find_node_id(prompt, *WORKERS)]
    assert steps == sorted(steps) and steps[0] == (1, count) and steps[-1] == (count, count)


def test_motion_example(comfy):
    prompt = load_prompt("PINet motion preview")
    run = comfy.run_prompt(prompt)
    assert run.end == "success", run.error
    flows, masks = (
        np.stack(
            [
                Image.open(file)
                for file in comfy.get_saved_paths(run.outputs[find_node_id(prompt, kind)])
            ]
        )
        / 255
        for kind in ("PreviewImage", "MaskPreview")
    )
    assert flows.shape == masks.shape == (2, 64, 96, 3)
    assert np.median(flows, axis=(0, 1, 2)) == pytest.approx([0, 1, 1], abs=0.25), "cyan: leftwards"
    assert masks[:, :, :20].mean() > masks[:, :, 32:].mean() + 0.3
    assert run.progress[-1] == (find_node_id(prompt, "PINetMotion"), 2, 2)


@pytest.mark.slow
def test_an_example_runs_from_the_template_browser(comfy, tmp_path):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert chromium, "install Chromium, or set CHROMIUM to it"
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    offline += ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=offline)
        page = browser.new_page(viewport={"width": 1800, "height": 1100})
        page.set_default_timeout(60_000)
        page.goto(comfy.url)
        # A first visit opens the template browser.
        page.get_by_role("dialog").get_by_text("PINet", exact=True).first.click()
        page.get_by_text("PINet two stills").first.click()
        page.wait_for_function("() => app.graph.findNodesByType('PINetInterpolate').length")
        page.get_by_test_id("queue-button").click()
        video = page.wait_for_function(
            "() => [...document.querySelectorAll('video')].find(video => video.duration)"
        )
        page.screenshot(path=tmp_path / "example.png")
        assert video.evaluate("video => [video.videoWidth, video.duration]") == [384, 2]

        for name, file in EXAMPLES.items():
            queued = page.evaluate(
                """async text => {
                    await app.loadGraphData(JSON.parse(text));
                    return (await app.graphToPrompt()).output;
                }""",
                file.read_text(),
            )
            for key, ours in load_prompt(name).items():
                assert ours["inputs"].items() <= queued[key]["inputs"].items(), name
