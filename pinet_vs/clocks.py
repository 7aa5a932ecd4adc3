"""A clip's clock, from a timestamp file or from its frames' properties."""

import os
from fractions import Fraction
from pathlib import Path

import vapoursynth as vs

from pinet_model import Clock, Interpolator, read_timecodes
from pinet_model.core.durations import ConstantRate, Durations, RateVerifier, probe_clock

from .convert import read_duration


class ClipClock:
    """With `assumed_rate`, `clock` rests on a sample, and is verified as frames are requested."""

    def __init__(self, clip: vs.VideoNode, clock: Clock, assumed_rate: ConstantRate | None) -> None:
        self.clock = clock
        self._verifier = assumed_rate and RateVerifier(
            assumed_rate,
            clip.width * clip.height,
            lambda message: vs.core.log_message(vs.MESSAGE_TYPE_WARNING, f"pinet: {message}"),
        )

    def prepare_output(self, clip: vs.VideoNode, interpolator: Interpolator, number: int) -> None:
        """Verify the source frames that a seek to output `number` skips."""
        if self._verifier:
            # `frames()` would wait without releasing this worker thread.
            self._verifier.check_skipped(
                interpolator.needs(number), lambda index: read_duration(clip.get_frame(index))
            )

    def check_durations(self, durations: Durations) -> None:
        """Raise if `durations` contradict the assumed rate."""
        if self._verifier:
            self._verifier.check_durations(durations)


def read_clock(clip: vs.VideoNode, timecodes: str | None) -> ClipClock:
    if timecodes is not None:
        return ClipClock(clip, read_timecodes(Path(os.fsdecode(timecodes)), clip.num_frames), None)

    def read_durations(indices: range) -> list[Fraction | None]:
        frames = clip[indices.start : indices.stop].frames(close=True)
        return [read_duration(frame) for frame in frames]

    frame_pixels = clip.width * clip.height
    return ClipClock(clip, *probe_clock(read_durations, clip.num_frames, frame_pixels, clip.fps))
