"""What a user may choose about a job: which frames are made, and how they are stored."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Literal

from .. import Cuts
from ..architectures.registry import Model
from ..checkpoints.weights import load_model
from ..core.errors import PINetError
from ..core.presets import PresetName
from ..core.timing import Clock, Ending, Timing, positive
from ..runtime.devices import choose_device
from ..runtime.interpolator import Interpolator, check_options
from .time_specs import parse_ramp, parse_time

PipeFormat = Literal["nut", "y4m"]
_MANAGED_OPTIONS = ("pixel_format", "time_base", "video_size")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Which frames to make. Options that the VapourSynth filter has keep its names.

    Parameters
    ----------
    factor
        Output frames per source frame, such as 24 or 2.5. By default 2, or the value of `slow`.
    fps
        A constant output rate instead of a factor, such as 60 or 60000/1001.
    slow
        Slow motion: make the video this many times as long.
    ramp
        A speed ramp, as TIME=SPEED pairs such as 1=1,2=1/8,3=1. Times are written as for `start`.
    keep_pitch
        Keep the audio's pitch under `slow` or `ramp`.
    start
        Where the result starts in the source: seconds (90.5 or 1:30.5), a timecode (00:01:30:12),
        a frame from 0 (2172f) or a percentage (50%).
    end
        The first moment of the source that is left out, written as `start` is.
    ending
        After the last source frame: hold it for its duration, trim there, or loop to the first.
    model
        `pinet`, `lite`, a file, a directory or a Hub repository. By default that of `preset`.
    preset
        `fast` gives up some quality for several times the speed. Its default model is `lite`
        instead of `pinet`.
    gap
        Algorithm 1's n for every pair. By default it follows the factor and the motion.
    device
        A torch device. By default the GPU, if there is one.
    fp16
        Use half precision on a GPU.
    cuts
        Across a cut, hold the earlier frame or dissolve into the later one.
    detect_cuts
        Find cuts between shots.
    dedup
        Replace runs of up to four equal frames, or of a figure in them, with motion.
    shutter
        Motion blur, as a shutter angle from 0 to 360 degrees.
    timecodes
        A timestamp file (format v2) that replaces the source's own times.
    source_fps
        The source's rate, instead of its own times. An image sequence has 24 by default.
    deinterlace
        Make a source frame of each field. By default, interlaced video is deinterlaced, and
        telecined film is restored.
    """

    factor: float | None = None
    fps: str | None = None
    slow: float = 1
    ramp: str | None = None
    keep_pitch: bool = False
    start: str | float | None = None
    end: str | float | None = None
    ending: Ending = "hold"
    model: str | None = None
    preset: PresetName = "default"
    gap: int | None = None
    device: str | None = None
    fp16: bool = True
    cuts: Cuts = "hold"
    detect_cuts: bool = True
    dedup: bool = False
    shutter: float = 0
    timecodes: Path | None = None
    source_fps: str | None = None
    deinterlace: bool | None = None

    @property
    def time_scale(self) -> Fraction:
        """Output seconds per source second."""
        return positive(self.slow, "slow")

    @property
    def has_range(self) -> bool:
        return self.start is not None or self.end is not None

    @property
    def image_rate(self) -> Fraction:
        """The rate of a source that has none of its own."""
        return positive(24 if self.source_fps is None else self.source_fps, "source-fps")

    def get_factor(self) -> Fraction:
        """Return `factor` or its default. It does not apply if `fps` is given."""
        if self.factor is not None:
            return positive(self.factor, "factor")
        return Fraction(2) if self.time_scale == 1 and self.ramp is None else self.time_scale

    def create_timing(self, clock: Clock) -> Timing:
        """Return the timing without `ramp`, which depends on the source."""
        if self.fps is None:
            return Timing.by_factor(clock, self.get_factor(), self.ending)
        if self.factor is not None:
            raise PINetError("give factor or fps, not both")
        return Timing.by_rate(clock, positive(self.fps, "fps") * self.time_scale, self.ending)

    def load_model(self) -> Model:
        """Load `model`, or else the default model of `preset`."""
        return load_model(self.model, preset=self.preset)

    def create_interpolator(self, timing: Timing, model: Model) -> Interpolator:
        return Interpolator(
            timing,
            model,
            preset=self.preset,
            gap=self.gap,
            device=self.device,
            fp16=self.fp16,
            cuts=self.cuts,
            detect_cuts=self.detect_cuts,
            dedup=self.dedup,
            shutter=self.shutter,
        )

    def check(self) -> None:
        """Refuse a bad option now, rather than after a long file has been read."""
        if self.timecodes is not None and self.source_fps is not None:
            raise PINetError("give timecodes or source-fps, not both")
        if self.timecodes is not None and not self.timecodes.is_file():
            raise PINetError(f"there is no timecodes file {self.timecodes}")
        for name, value in (("start", self.start), ("end", self.end)):
            if value is not None:
                parse_time(value, name)
        if self.ramp is not None:
            parse_ramp(self.ramp)
        if self.has_range and self.ending == "loop":
            raise PINetError("ending loop joins the ends of the whole source: leave out the range")
        self.create_timing(Clock(1, self.image_rate))
        check_options(preset=self.preset, gap=self.gap, cuts=self.cuts, shutter=self.shutter)
        choose_device(self.device)


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """How to store the result.

    Parameters
    ----------
    codec
        h264, hevc, av1, vp9, prores, the lossless ffv1, or any video encoder of PyAV, such as
        h264_nvenc. By default the most widely played one that keeps the source's depth, size and
        alpha.
    crf
        The quality, on the codec's own scale: lower is better and larger. By default 16 for
        h264 and hevc, and 18 for av1 and vp9.
    encoder_preset
        The encoder's own speed preset, such as veryfast for h264 or p4 for h264_nvenc.
    encoder_option
        KEY=VALUE, passed to the encoder, such as cq=19 or b=20M. It may be repeated.
    audio
        Keep the audio.
    alpha
        Keep transparency.
    """

    codec: str | None = None
    crf: int | None = None
    encoder_preset: str | None = None
    encoder_option: tuple[str, ...] = ()
    audio: bool = True
    alpha: bool = True

    @property
    def is_custom(self) -> bool:
        """Whether it asks for anything that an encoder may refuse."""
        return bool(self.codec or self.encoder_preset is not None or self.encoder_option)

    def get_user_options(self) -> dict[str, str]:
        """Return the options for the encoder that the user gave."""
        named = {"crf": self.crf, "preset": self.encoder_preset}
        options = {key: str(value) for key, value in named.items() if value is not None}
        for text in self.encoder_option:
            key, separator, value = text.partition("=")
            if not (key and separator):
                raise PINetError(f"encoder-option must be KEY=VALUE, such as b=20M, not {text!r}")
            if key in _MANAGED_OPTIONS:
                raise PINetError(f"encoder-option cannot set {key}, which follows the source")
            options[key] = value
        return options
