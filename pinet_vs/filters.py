"""The filters of `core.pinet`. docs/vapoursynth.md describes their arguments."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import vapoursynth as vs

from pinet_model import Clock, Ending, FlowEstimator, Interpolator, PINetError, Timing
from pinet_model.core.durations import Durations

from .clocks import ClipClock, read_clock
from .convert import check_clip, is_stream, list_attached_frames
from .graph import Duration, Prepare, build_flow, build_interpolation
from .streams import Stream


def Interpolate(
    clip: vs.VideoNode,
    factor: float | None = None,
    fps_num: int | None = None,
    fps_den: int | None = None,
    ending: Ending = "hold",
    *,
    timecodes: str | None = None,
    **options: Any,
) -> vs.VideoNode:
    """`factor` times the frames (2 by default), or the rate `fps_num / fps_den`."""
    check_clip(clip)
    if factor is not None and fps_num is not None:
        raise PINetError("give factor or fps_num, not both")
    factor, rate = 2 if factor is None else factor, _parse_rate(fps_num, fps_den)
    if is_stream(clip):
        if timecodes is not None or "middle" in options:
            raise PINetError("timecodes and middle need a clip of known length, not a player's")
        stream = Stream(clip, factor, rate, ending)
        rate = rate or clip.fps / stream.timing.stride(0)
        return _build_clip(
            clip, stream.timing, rate, stream.get_duration, stream.prepare_output, **options
        )
    if not rate:
        return _multiply_frames(clip, factor, ending, timecodes, **options)
    clip_clock = read_clock(clip, timecodes)
    timing = Timing.by_rate(clip_clock.clock, rate, ending)
    return _build_clip_at_rate(clip, timing, rate, clip_clock, **options)


def Retime(
    clip: vs.VideoNode,
    times: Sequence[float] | float | None = None,
    frames: Sequence[float] | float | None = None,
    speeds: Sequence[float] | float | None = None,
    *,
    timecodes: str | None = None,
    **options: Any,
) -> vs.VideoNode:
    """The source positions `times`, or a ramp with `speeds` at `frames`, at the clip's own rate."""
    check_clip(clip)
    if (times is None) == (frames is None and speeds is None):
        raise PINetError("give either times, or frames and speeds")
    if is_stream(clip):
        raise PINetError("a player's clip has no known length: use Interpolate, or trim it first")
    clip_clock = read_clock(clip, timecodes)
    clock = clip_clock.clock
    timing = (
        Timing.ramp(clock, _to_sequence(frames), _to_sequence(speeds))
        if times is None
        else Timing.at(clock, _to_sequence(times))
    )
    rate = clock.count / clock.time(clock.count)
    return _build_clip_at_rate(clip, timing, rate, clip_clock, **options)


def Flow(clip: vs.VideoNode, model: str | None = None, device: str | None = None) -> vs.VideoNode:
    """RGBS planes of x and y motion to the next frame, in pixels, and of occlusion."""
    check_clip(clip)
    FlowEstimator.check_size(clip.width, clip.height)
    return build_flow(FlowEstimator(clip.num_frames, model, device=device), clip)


def _parse_rate(fps_num: int | None, fps_den: int | None) -> Fraction:
    """Return the target rate, or 0 if none is given."""
    if fps_num is None:
        if fps_den is not None:
            raise PINetError("fps_den needs fps_num")
        return Fraction(0)
    denominator = 1 if fps_den is None else fps_den
    if fps_num < 1 or denominator < 1:
        raise PINetError(f"the rate must be positive, not {fps_num}/{denominator}")
    return Fraction(fps_num, denominator)


def _multiply_frames(
    clip: vs.VideoNode, factor: float, ending: Ending, timecodes: str | None, **options: Any
) -> vs.VideoNode:
    if timecodes is not None or not clip.fps:
        timing = Timing.by_factor(read_clock(clip, timecodes).clock, factor, ending)
        return _build_clip(
            clip, timing, Fraction(0), lambda k, _: timing.output_duration(k), **options
        )
    # Positions count frames, so each duration can be read with its frame.
    timing = Timing.by_factor(Clock.steady(clip.num_frames, clip.fps), factor, ending)
    rate = clip.fps / timing.stride(0)
    return _build_clip(clip, timing, rate, timing.output_duration, **options)


def _build_clip_at_rate(
    clip: vs.VideoNode, timing: Timing, rate: Fraction, clip_clock: ClipClock, **options: Any
) -> vs.VideoNode:
    def get_duration(_: int, durations: Durations) -> Fraction:
        clip_clock.check_durations(durations)
        return 1 / rate

    return _build_clip(clip, timing, rate, get_duration, clip_clock.prepare_output, **options)


def _build_clip(
    clip: vs.VideoNode,
    timing: Timing,
    rate: Fraction,
    duration: Duration,
    prepare: Prepare | None = None,
    middle: vs.Func | None = None,
    **options: Any,
) -> vs.VideoNode:
    if middle is not None:
        for option in ("shutter", "dedup"):
            if options.get(option):
                raise PINetError(f"middle and {option} cannot be used together")
        if names := list_attached_frames(clip.get_frame(0)):
            raise PINetError(
                f"middle cannot move {names[0]}: drop it with std.RemoveFrameProps, or drop middle"
            )
    return build_interpolation(
        Interpolator(timing, **options), clip, rate, duration, prepare, middle
    )


def _to_sequence(values: Sequence[float] | float | None) -> Sequence[float]:
    """VapourSynth passes a list of one as a bare number."""
    return [] if values is None else values if isinstance(values, Sequence) else [values]
