"""Build hook: compiles the plugin shim with zig, so that installing needs no C compiler.

To cross-build, set PINET_PLATFORM to a key of `TARGETS`.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

TARGETS = {
    "win_amd64": "x86_64-windows-gnu",
    "macosx_11_0_arm64": "aarch64-macos.11.0",
    "macosx_11_0_x86_64": "x86_64-macos.11.0",
}
"""zig's target for each wheel platform tag."""


class ShimHook(BuildHookInterface):  # type: ignore[type-arg]
    """Puts the shim where the `vapoursynth` package loads plugins from."""

    scratch: Path | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        platform = os.environ.get("PINET_PLATFORM", "")
        if platform and platform not in TARGETS:
            raise ValueError(f"PINET_PLATFORM must be one of {list(TARGETS)}, not {platform!r}")
        target = ["-target", TARGETS[platform]] if platform else []
        platform = platform or sysconfig.get_platform().replace("-", "_").replace(".", "_")
        name = "pinet" + {"win": ".dll", "mac": ".dylib"}.get(platform[:3], ".so")
        self.scratch = Path(tempfile.mkdtemp())
        headers = distribution("vapoursynth").locate_file("vapoursynth/include")
        source = Path(self.root, "pinet_vs", "shim.c")
        flags = ["-shared", "-fPIC", "-O2", "-s", "-mcpu=baseline", f"-I{headers}", *target]
        subprocess.run(
            [sys.executable, "-m", "ziglang", "cc", *flags, source, "-o", self.scratch / name],
            check=True,
        )
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform}"
        included = "force_include_editable" if version == "editable" else "force_include"
        build_data[included][str(self.scratch / name)] = f"vapoursynth/plugins/{name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self.scratch:
            shutil.rmtree(self.scratch)
