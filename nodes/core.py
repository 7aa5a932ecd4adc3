"""Imports `pinet_model`: from beside these nodes in an uninstalled clone, or from the wheel."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or not __package__.endswith(".nodes"):
    import pinet_model as pinet
    from pinet_model.runtime.devices import choose_device
    from pinet_model.runtime.executor import get_executor
else:
    from .. import pinet_model as pinet
    from ..pinet_model.runtime.devices import choose_device
    from ..pinet_model.runtime.executor import get_executor

__all__ = ["choose_device", "get_executor", "import_video_package", "pinet"]


def import_video_package() -> Any:
    """Return `pinet_model.video`. It needs a newer PyAV than ComfyUI and the other nodes do."""
    return import_module(".video", pinet.__name__)
