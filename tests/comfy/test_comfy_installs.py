"""The two ways in: a clone in `custom_nodes/`, and the wheel."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from comfy_examples import EXAMPLES, load_prompt, provide_files
from comfy_server import ROOT, run_server


def test_a_clone_uses_its_own_core_and_leaves_the_name_nodes_to_comfyui(comfy):
    modules = comfy.run_probe("ProbeState")["modules"]
    assert list(modules) == ["nodes"] and Path(modules["nodes"]).name == "nodes.py"


def test_requirements_make_pip_upgrade_nothing_and_the_nodes_know_the_floors():
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    assert [line for line in lines if line[0] != "#"] == ["opencv-python-headless"]
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    floors = dict(line.split(">=") for line in dependencies)
    source = (ROOT / "nodes" / "versions.py").read_text()
    [(opencv, pyav)] = re.findall(r'MIN_OPENCV, MIN_PYAV = "(.*)", "(.*)"', source)
    assert floors["opencv-python-headless"].startswith(opencv) and floors["av"] == pyav


def test_the_core_imports_without_pyav():
    """The image nodes must load in a ComfyUI whose PyAV is too old for the video package."""
    script = "import sys; sys.modules['av'] = None; import pinet_model"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_the_wheel(tmp_path):
    site, custom_nodes = tmp_path / "site", tmp_path / "custom_nodes"
    custom_nodes.mkdir()
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, ROOT]
    subprocess.run(pip, check=True)
    assert not (site / "nodes").exists()

    def register(directory):
        command = [sys.executable, "-m", "pinet_nodes", directory]
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    assert "not ComfyUI's custom_nodes" in register(tmp_path).stderr
    assert register(custom_nodes).returncode == 0
    assert "exists already" in register(custom_nodes).stderr
    with run_server(tmp_path, PYTHONPATH=str(site)) as comfy:
        assert sorted(comfy.get_json("/workflow_templates")["PINet"]) == sorted(EXAMPLES)
        provide_files(comfy)
        for name in ("PINet images to 60 fps", "PINet video to 60 fps"):
            assert comfy.run_prompt(load_prompt(name)).end == "success"
        modules = comfy.run_probe("ProbeState")["modules"]
        assert all(site in Path(modules[name]).parents for name in ("pinet_model", "pinet_nodes"))
