"""`pinet setup`."""

import platform
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np
import torch
import vapoursynth as vs

from ..core.errors import PINetError
from ..runtime.devices import choose_device

_TEST_SCRIPT = """
import vapoursynth as vs
clip = vs.core.std.BlankClip(width=64, height=64, length=2)
vs.core.pinet.Interpolate(clip, factor=2).set_output()
"""


def setup() -> None:
    """Set up vspipe for this Python, and report the versions, device and plugin."""
    report = {
        "PINet": version("pinet"),
        "Python": f"{platform.python_version()} ({sys.executable})",
        "PyTorch": torch.__version__,
        "NumPy": np.__version__,
        "OpenCV": cv2.__version__,
        "PyAV": av.__version__,
        "VapourSynth": version("vapoursynth"),
        "Device": _describe_device(),
    }
    for name, value in report.items():
        print(f"{name:12} {value}")
    if not hasattr(vs.core, "pinet"):
        raise PINetError(f"VapourSynth found no plugin in {vs.get_plugin_dir()}: reinstall PINet")
    print(f"{'Plugin':12} {vs.core.pinet.plugin_path}")
    _configure_vsscript()
    _check_vspipe()
    print("vspipe runs core.pinet.")


def _describe_device() -> str:
    device = choose_device()
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    if device.type != "cpu":
        return str(device)
    if torch.version.cuda:
        return f"cpu (PyTorch is built for CUDA {torch.version.cuda}, and finds no usable GPU)"
    return "cpu (PyTorch is built without CUDA)"


def _configure_vsscript() -> None:
    """Run `vapoursynth config`, which records this Python's shared library for vspipe."""
    variables = sysconfig.get_config_vars()
    # A static Python, such as conda's, names its archive here, even beside a shared library.
    if ".so" not in variables.get("INSTSONAME", ""):
        variables["INSTSONAME"] = f"libpython{variables.get('LDVERSION')}.so.1.0"
    vs.vapoursynth_config()


def _check_vspipe() -> None:
    with TemporaryDirectory() as directory:
        script = Path(directory, "check.vpy")
        script.write_text(_TEST_SCRIPT, "utf-8")
        command = [str(Path(vs.__file__).with_name("vspipe")), str(script), "--"]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise PINetError(
            f"vspipe cannot run core.pinet:\n{result.stderr.strip()}\n"
            "It needs Python's shared library: on Debian and Ubuntu install "
            f"libpython{sysconfig.get_python_version()}, and with conda install libpython. "
            "conda's PyTorch also needs LD_LIBRARY_PATH=$CONDA_PREFIX/lib"
        )
