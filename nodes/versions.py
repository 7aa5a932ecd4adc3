"""The libraries that a ComfyUI may have in a version too old for a node."""

import sys

from packaging.version import Version

from .core import pinet

MIN_OPENCV, MIN_PYAV = "4.10", "19.2"
"""The floors of pyproject.toml. A clone does not make pip enforce them."""


def check_version(feature: str, library: str, found: str, minimum: str, package: str) -> None:
    if Version(found) < Version(minimum):
        raise pinet.PINetError(
            f"{feature} needs {library} {minimum} or later, and this ComfyUI has {found}. "
            f'Close ComfyUI and run: "{sys.executable}" -m pip install "{package}>={minimum}"'
        )
