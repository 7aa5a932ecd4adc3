"""The Windows wheel, cross-built and run under Wine. It needs `wine` and `micromamba`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
# A mock replaces pinet_vs.bridge, so that the test needs no torch for Windows.
SCRIPT = """
import sys, types
import vapoursynth as vs

bridge = sys.modules["pinet_vs.bridge"] = types.ModuleType("bridge")
bridge.bind = lambda name: vs.core.pinet.Bind_(lambda clip, factor: {"clip": clip * int(factor)})
clip = vs.core.pinet.Interpolate(vs.core.std.BlankClip(width=8, height=8, length=3), factor=4)
clip.set_output()
print(*(function.name for function in vs.core.pinet.functions()), len(clip))
"""


def test_the_plugin_registers_and_calls_python_under_wine(tmp_path):
    pip, prefix = [sys.executable, "-m", "pip", "-q"], tmp_path / "python"
    build = [*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT]
    subprocess.run(build, env=os.environ | {"PINET_PLATFORM": "win_amd64"}, check=True)
    [wheel] = tmp_path.glob("pinet-*-py3-none-win_amd64.whl")
    create = ["micromamba", "create", "-q", "-y", "--platform", "win-64", "-c", "conda-forge"]
    subprocess.run([*create, "-p", prefix, "python=3.12"], check=True)
    target = ["--target", prefix / "Lib" / "site-packages", "--no-deps"]
    platform = ["--platform", "win_amd64", "--python-version", "3.12"]
    subprocess.run([*pip, "install", *target, *platform, "vapoursynth", wheel], check=True)
    (tmp_path / "script.vpy").write_text(SCRIPT)

    def run_in_wine(*command):
        environment = os.environ | {"WINEPREFIX": str(tmp_path / "wine"), "WINEDEBUG": "-all"}
        environment["WINEPATH"] = str(prefix)  # as an activated conda environment has it
        environment.pop("PYTHONPATH", None)
        result = subprocess.run(
            ["wine", *command],
            input="",
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    output = run_in_wine(prefix / "python.exe", "script.vpy")
    assert output.split() == ["Bind_", "Flow", "Interpolate", "Retime", "12"]
    vspipe = prefix / "Lib" / "site-packages" / "vapoursynth" / "vspipe.exe"
    assert "Frames: 12" in run_in_wine(vspipe, "--info", "script.vpy")
