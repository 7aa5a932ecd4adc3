"""The example workflows as prompts, and the files that they ask for."""

import json
from fractions import Fraction

from comfy_clips import render_pan, write_video
from comfy_server import ROOT, make_node

EXAMPLES = {file.stem: file for file in sorted((ROOT / "example_workflows").glob("*.json"))}
RATE = Fraction(15)


def provide_files(comfy):
    """Three frames of a pan at 24 pixels a frame, with audio; and random RIFE weights."""
    write_video(comfy.base / "input" / "clip.mp4", render_pan([0, 24, 48]), RATE)
    comfy.run_probe("ProbeWeights", kind="rife")


def load_prompt(name):
    """What the page would queue for a saved workflow."""
    workflow = json.loads(EXAMPLES[name].read_text())
    links = {link[0]: [str(link[1]), link[2]] for link in workflow["links"]}
    prompt = {}
    for saved in workflow["nodes"]:
        widgets = [slot["name"] for slot in saved["inputs"] if "widget" in slot]
        inputs = dict(zip(widgets, saved.get("widgets_values") or (), strict=False))
        inputs |= {slot["name"]: links[slot["link"]] for slot in saved["inputs"] if slot["link"]}
        inputs.pop("upload", None)
        if saved["type"] != "Note":
            prompt[str(saved["id"])] = make_node(saved["type"], **inputs)
    return prompt


def find_node_id(prompt, *class_types):
    [key] = [key for key, value in prompt.items() if value["class_type"] in class_types]
    return key
