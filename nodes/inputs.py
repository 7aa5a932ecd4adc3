"""The inputs that several nodes share. Their ids are the core's argument names."""

from typing import get_args

from comfy_api.latest import io

from .core import pinet

CATEGORY = "video/PINet"
Model = io.Custom("PINET_MODEL")


def make_model_input() -> io.Input:
    return Model.Input(
        "model",
        optional=True,
        tooltip="From Load PINet Model. Without it, pinet, or lite for the fast preset.",
    )


def make_interp_model_input() -> io.Input:
    return io.Custom("INTERP_MODEL").Input(
        "interp_model",
        optional=True,
        tooltip="From Load Frame Interpolation Model. It fills the middle of each gap, between "
        "the frames that PINet propagates from both ends.",
    )


def make_factor_input() -> io.Input:
    return io.Float.Input(
        "factor",
        default=2.0,
        min=0.01,
        max=10_000.0,
        step=0.01,
        tooltip="Output frames per source frame. It may be a fraction, such as 2.5.",
    )


def make_rate_input(name: str, tooltip: str) -> io.Input:
    return io.Float.Input(
        name, default=0.0, min=0.0, max=100_000.0, step=0.001, optional=True, tooltip=tooltip
    )


def make_ending_input(default: pinet.Ending) -> io.Input:
    return io.Combo.Input(
        "ending",
        options=list(get_args(pinet.Ending)),
        default=default,
        optional=True,
        tooltip="trim: stop on the last source frame, for (N-1) x factor + 1 frames. "
        "hold: keep the clip's duration, for N x factor frames. "
        "loop: as many as hold, moving on from the last frame to the first.",
    )


def make_option_inputs() -> list[io.Input]:
    """The keyword arguments of `Interpolator`."""
    return [
        io.Combo.Input(
            "cuts",
            options=list(get_args(pinet.Cuts)),
            default="hold",
            optional=True,
            tooltip="Across a cut, hold the earlier shot's last frame or dissolve into the next.",
        ),
        io.Boolean.Input(
            "detect_cuts",
            default=True,
            optional=True,
            tooltip="Find the cuts between shots. Turn it off to morph between any two images.",
        ),
        io.Boolean.Input(
            "dedup",
            default=False,
            optional=True,
            tooltip="Replace runs of up to four equal frames with motion. Longer pauses stay.",
        ),
        io.Float.Input(
            "shutter",
            default=0.0,
            min=0.0,
            max=360.0,
            step=1.0,
            optional=True,
            tooltip="Motion blur, as a shutter angle in degrees: 0 is none, 180 looks like film.",
        ),
        io.Int.Input(
            "gap",
            default=0,
            min=0,
            max=10_000,
            optional=True,
            advanced=True,
            tooltip="How many steps the network takes each gap to be. Above 8, it propagates from "
            "both ends before it fills the middle. 0 follows the factor and the motion.",
        ),
        io.Combo.Input(
            "preset",
            options=list(get_args(pinet.PresetName)),
            default="default",
            optional=True,
            tooltip="fast gives up some quality for several times the speed. Without a model "
            "input it uses lite instead of pinet.",
        ),
        make_model_input(),
    ]
