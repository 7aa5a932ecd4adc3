"""Converts VapourSynth's frames and properties to those of `pinet_model`, and back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np
import vapoursynth as vs

from pinet_model import Frame, Motion, Output, PINetError, Route, check_size
from pinet_model.core.frames import Plane

_FAMILIES: dict[int, Any] = {vs.RGB: "rgb", vs.YUV: "yuv", vs.GRAY: "grey"}
_STALE_PROPS = ("_AbsoluteTime", "_PictType")
"""Properties that describe a source frame's position in its own stream."""
_MOTION_PROP_PREFIXES = ("_Duration", "_AbsoluteTime", "_SAR", "_SceneChange")
"""Prefixes of the properties that a flow frame inherits from its source frame."""
_MIN_STREAM_LENGTH = 2**25
"""16 days at 24 fps. mpv states 2**27 - 1 frames, of which a script may keep every second."""


def is_stream(clip: vs.VideoNode) -> bool:
    """Whether the length of `clip` is a player's placeholder."""
    return bool(clip.num_frames >= _MIN_STREAM_LENGTH)


def check_clip(clip: vs.VideoNode) -> None:
    """Refuse what cannot be interpolated. This reads the first frame, but not of a stream."""
    if clip.format.color_family == vs.UNDEFINED or not clip.width:
        raise PINetError(
            "the clip's size or format varies: make it constant first, with core.resize"
        )
    if clip.format.sample_type == vs.INTEGER and clip.format.bits_per_sample > 16:
        raise PINetError(
            f"{clip.format.name} is not supported: convert it to 8 to 16 bits, or to float"
        )
    check_size(clip.width, clip.height)
    if not is_stream(clip):
        read_frame(clip.get_frame(0))


def list_attached_frames(frame: vs.VideoFrame) -> list[str]:
    """Return the names of the properties that hold a frame, in plane order: `_Alpha` first."""
    names = [name for name, value in frame.props.items() if isinstance(value, vs.VideoFrame)]
    return sorted(names, key=lambda name: (name != "_Alpha", name))


def read_frame(frame: vs.VideoFrame) -> Frame:
    """A view of the frame's planes, not a copy."""
    props: Any = frame.props
    if props.get("_FieldBased", 0):
        raise PINetError(
            "the clip is interlaced: deinterlace it first, "
            "or use std.SetFieldBased(0) if the flag is wrong"
        )
    family = _FAMILIES[frame.format.color_family]
    return Frame(
        tuple(np.asarray(plane) for plane in frame),
        family,
        bits=frame.format.bits_per_sample,
        full_range=bool(props.get("_Range", family == "rgb")),
        alpha=np.asarray(props["_Alpha"][0]) if "_Alpha" in props else None,
        extras=tuple(
            np.asarray(plane)
            for name in list_attached_frames(frame)
            if name != "_Alpha"
            for plane in props[name]
        ),
        cut_before=bool(props.get("_SceneChangePrev")),
        cut_after=bool(props.get("_SceneChangeNext")),
    )


def read_duration(frame: vs.VideoFrame) -> Fraction | None:
    props: Any = frame.props
    numerator, denominator = props.get("_DurationNum", 0), props.get("_DurationDen", 0)
    return Fraction(numerator, denominator) if numerator > 0 and denominator > 0 else None


@dataclass(frozen=True)
class SourceFrame:
    """A frame, and what outputs read from it."""

    frame: vs.VideoFrame
    pixels: Frame
    duration: Fraction | None
    props: dict[str, Any]
    attached_names: list[str]

    @classmethod
    def from_frame(cls, frame: vs.VideoFrame) -> Self:
        props, names = dict(frame.props), list_attached_frames(frame)
        return cls(frame, read_frame(frame), read_duration(frame), props, names)


def _create_frame(
    format: vs.VideoFormat, like: vs.VideoFrame, planes: Iterator[Plane], props: Mapping[str, Any]
) -> vs.VideoFrame:
    """Return a frame of `like`'s size from the next `planes`.

    Writing to `like.copy()` would first copy its pixels too, while holding the GIL.
    """
    frame = vs.core.create_video_frame(format, like.width, like.height)
    for plane in frame:
        np.copyto(np.asarray(plane), next(planes))
    frame.props.update(props)
    return frame


def write_output(output: Output, source: SourceFrame, duration: Fraction) -> vs.VideoFrame:
    """The finished frame. `source` is the frame that `output.source` names."""
    if output.route in (Route.SOURCE, Route.HOLD):
        out = source.frame.copy()
    else:
        planes = iter(output.frame.planes)
        out = _create_frame(source.frame.format, source.frame, planes, source.props)
        for name in source.attached_names:
            attached = source.props[name]
            out.props[name] = _create_frame(attached.format, attached, planes, attached.props)
    for name in _STALE_PROPS:
        out.props.pop(name, None)
    out.props["_DurationNum"], out.props["_DurationDen"] = duration.as_integer_ratio()
    out.props["_SceneChangePrev"], out.props["_SceneChangeNext"] = (
        int(output.cut_before),
        int(output.cut_after),
    )
    out.props["PINetRoute"] = output.route.value
    return out


def write_motion(motion: Motion, source: vs.VideoFrame) -> vs.VideoFrame:
    """Return an RGBS frame with the timing properties of `source`."""
    planes = iter([*motion.flow.transpose(2, 0, 1), motion.occlusion])
    props = {k: v for k, v in source.props.items() if k.startswith(_MOTION_PROP_PREFIXES)}
    return _create_frame(vs.core.get_video_format(vs.RGBS), source, planes, props)
