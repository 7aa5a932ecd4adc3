"""`pinet setup`."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import vapoursynth as vs

from pinet_model.cli import main, setup


def test_setup_reports_what_it_found_and_vspipe_needs_no_activated_environment(tmp_path):
    environment = {"HOME": str(tmp_path / "配置"), "PYTHONIOENCODING": "cp1252"}
    command = [Path(sys.executable).with_name("pinet"), "setup"]
    report = subprocess.check_output(command, env=environment, text=True)
    assert torch.__version__ in report and vs.core.pinet.plugin_path in report
    assert "\\u914d" in report, "a path outside the console's code page is escaped"
    assert report.endswith("vspipe runs core.pinet.\n")


def test_a_vspipe_that_fails_is_an_error_with_its_cause(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setattr(setup, "_TEST_SCRIPT", "raise ImportError('no torch')")
    with pytest.raises(SystemExit, match=r"(?s)vspipe cannot run core\.pinet:.*no torch"):
        main(["setup"])
