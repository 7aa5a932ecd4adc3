"""P-INet: video frame interpolation for long gaps. The names here are the public API."""

from .architectures.registry import Model, PINet
from .checkpoints.weights import BUNDLED_MODELS, load_flow_model, load_model
from .core.errors import PINetError, WeightsError
from .core.frames import Frame, check_size
from .core.presets import PresetName
from .core.routing import Route
from .core.timecodes import read_timecodes
from .core.timing import Clock, Ending, Timing
from .runtime.arrays import interpolate
from .runtime.flow import FlowEstimator
from .runtime.interpolator import Interpolator, Output
from .runtime.motion import Motion
from .runtime.planner import Cuts
from .runtime.renderer import Middle

__all__ = [
    "BUNDLED_MODELS",
    "Clock",
    "Cuts",
    "Ending",
    "FlowEstimator",
    "Frame",
    "Interpolator",
    "Middle",
    "Model",
    "Motion",
    "Output",
    "PINet",
    "PINetError",
    "PresetName",
    "Route",
    "Timing",
    "WeightsError",
    "check_size",
    "interpolate",
    "load_flow_model",
    "load_model",
    "read_timecodes",
]
