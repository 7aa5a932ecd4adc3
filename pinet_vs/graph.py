"""Wires an interpolator or a flow estimator into VapourSynth's graph of nodes."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import vapoursynth as vs

from pinet_model import FlowEstimator, Frame, Interpolator, Middle, PINetError
from pinet_model.core.durations import Durations

from .convert import write_motion, write_output
from .sources import SourceCache, Window

core = vs.core
Duration = Callable[[int, Durations], Fraction]
"""An output frame's duration, from its number and the durations of its window's frames."""
Prepare = Callable[[vs.VideoNode, Interpolator, int], None]
"""Called with the cached source, one call at a time, before an output requests its window."""

_MIDDLE_TIME = "PINetMiddleTime"
_MIDDLE_TOLERANCE = 1 / 200


def _make_lazy_clip(
    clip: vs.VideoNode, length: int, rate: Fraction, node: Callable[[int], vs.VideoNode]
) -> vs.VideoNode:
    """A clip whose frame n is frame 0 of `node(n)`.

    ModifyFrame runs one callback at a time per node. A node for each frame lets them overlap, and
    lets each ask for just the source frames that it needs.
    """
    blank = core.std.BlankClip(
        clip, length=length, fpsnum=rate.numerator, fpsden=rate.denominator, keep=True
    )
    return core.std.FrameEval(blank, lambda n: node(n))


def _render_output(
    interpolator: Interpolator, number: int, duration: Duration, end: int | None, window: Window
) -> vs.VideoFrame:
    """Return output `number`. With `end`, stop where INet would begin, and return the first (0)
    or second (1) of the two frames that INet would work between."""
    times: list[float] = []

    def select_end(first: Frame, second: Frame, time: float) -> Frame:
        times.append(time)
        return second if end else first

    middle: Middle | None = None if end is None else select_end
    output = interpolator.frame(number, lambda index: window[index].pixels, middle)
    durations = {index: source.duration for index, source in window.items()}
    out = write_output(output, window[output.source], duration(number, durations))
    if times:
        out.props[_MIDDLE_TIME] = times[0]
    return out


def build_flow(estimator: FlowEstimator, clip: vs.VideoNode) -> vs.VideoNode:
    sources = SourceCache(clip, 3)
    blank = core.std.BlankClip(clip, format=vs.RGBS, length=1, keep=True)

    def make_output(number: int) -> vs.VideoNode:
        def render_frame(window: Window) -> vs.VideoFrame:
            motion = estimator.motion(number, lambda index: window[index].pixels)
            return write_motion(motion, window[number].frame)

        return sources.make_output_clip(blank, estimator.needs(number), render_frame)

    return _make_lazy_clip(blank, clip.num_frames, clip.fps, make_output)


def build_interpolation(
    interpolator: Interpolator,
    clip: vs.VideoNode,
    rate: Fraction,
    duration: Duration,
    prepare: Prepare | None,
    middle: vs.Func | None,
) -> vs.VideoNode:
    """The interpolated clip. `rate` is 0 if it varies."""
    window_size = max(len(interpolator.needs(k)) for k in (0, len(interpolator) // 2))
    sources, blank = SourceCache(clip, window_size), core.std.BlankClip(clip, length=1, keep=True)

    def make_output(number: int, end: int | None = None) -> vs.VideoNode:
        if prepare:
            prepare(sources.clip, interpolator, number)
        render_frame = partial(_render_output, interpolator, number, duration, end)
        return sources.make_output_clip(blank, interpolator.needs(number), render_frame)

    if middle is None:
        return _make_lazy_clip(clip, len(interpolator), rate, make_output)
    ends = _make_lazy_clip(
        clip, 2 * len(interpolator), Fraction(1), lambda n: make_output(*divmod(n, 2))
    )
    return _fill_middle(interpolator, ends, rate, middle)


def _fill_middle(
    interpolator: Interpolator, ends: vs.VideoNode, rate: Fraction, middle: vs.Func
) -> vs.VideoNode:
    """`ends` has two frames per output. The user's filter multiplies it, and we pick one frame."""
    flags = ["_SceneChangePrev", "_SceneChangeNext"]
    filled: Any = middle(clip=core.std.RemoveFrameProps(ends, flags))
    if not isinstance(filled, vs.VideoNode) or (filled.format.id, filled.width, filled.height) != (
        ends.format.id,
        ends.width,
        ends.height,
    ):
        raise PINetError(
            "middle must return a clip of its input's size and format, "
            f"{ends.width}x{ends.height} {ends.format.name}"
        )
    # Some filters end on the last source frame, and some hold it.
    multiples = [
        m
        for m in (Fraction(len(filled), len(ends)), Fraction(len(filled) - 1, len(ends) - 1))
        if m.denominator == 1 and m > 1
    ]
    if not multiples:
        raise PINetError(
            "middle must multiply the frames by a whole number above 1, "
            f"but made {len(filled)} of {len(ends)}"
        )
    multiple = int(multiples[0])

    def get_frame_offset(time: float) -> int:
        if abs(round(time * multiple) / multiple - time) > _MIDDLE_TOLERANCE:
            steps = min(Fraction(time).limit_denominator(1000).denominator, 100)
            raise PINetError(
                f"middle multiplies by {multiple}, so it has no frame at time {time:.4g}: "
                f"multiply by {steps}"
            )
        return round(time * multiple)

    times = {
        time for k in range(min(len(interpolator), 2000)) if (time := interpolator.middle_time(k))
    }
    for time in sorted(times, key=lambda time: -time.denominator):
        get_frame_offset(float(time))

    firsts = ends.std.SelectEvery(2, 0, modify_duration=False)

    def select_frame(n: int, f: Any) -> vs.VideoNode:
        if _MIDDLE_TIME not in f.props:
            return firsts
        middle_frame = filled[2 * n * multiple + get_frame_offset(f.props[_MIDDLE_TIME])]
        return core.std.RemoveFrameProps(
            core.std.CopyFrameProps(middle_frame, firsts[n]), _MIDDLE_TIME
        )

    blank = core.std.BlankClip(firsts, fpsnum=rate.numerator, fpsden=rate.denominator, keep=True)
    return core.std.FrameEval(blank, select_frame, prop_src=firsts)
