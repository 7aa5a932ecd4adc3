"""Video files and image sequences, in and out. Unlike the core, this package needs PyAV."""

from .compare import compare_video
from .interpolate import interpolate_video
from .probe import probe_video
from .settings import Encoding, Settings

__all__ = ["Encoding", "Settings", "compare_video", "interpolate_video", "probe_video"]
