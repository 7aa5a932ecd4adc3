"""Re-encodes an audio track: for a container that cannot copy it, a range or another speed."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av import AudioFrame, AudioLayout
from av.container import OutputContainer

from .audio_formats import AudioFormat
from .audio_ramp import AudioRamp, Samples
from .filters import AudioFilterChain, FilterStep
from .media import to_fraction
from .time_map import TimeMap

_BIT_RATE_PER_CHANNEL = 96_000


class AudioTranscoder:
    """Without `keep_pitch` the pitch follows the speed, as on tape."""

    def __init__(
        self,
        output: OutputContainer,
        audio_format: AudioFormat,
        time_map: TimeMap,
        keep_pitch: bool,
    ) -> None:
        self._layout, self._sample_rate = AudioLayout(audio_format.layout), audio_format.sample_rate
        self._time_map = time_map
        self.stream: Any = output.add_stream(
            audio_format.encoder, self._sample_rate, audio_format.options
        )
        context: Any = self.stream.codec_context
        context.layout, context.time_base = self._layout, Fraction(1, self._sample_rate)
        context.bit_rate = _BIT_RATE_PER_CHANNEL * self._layout.nb_channels
        if audio_format.encoder == "flac":
            context.format = "s32"  # 24 bits; the default is 16
        self._lost_layout = audio_format.lost_layout
        self._chain = AudioFilterChain(self._get_steps)
        self._chain_speed, self._ramp = Fraction(1), None
        speed, channel_count = time_map.constant_speed, self._layout.nb_channels
        # FFmpeg's atempo would play about 30 ms of the source early: 1 s of output at 1/32 speed.
        if speed is None or (keep_pitch and speed != 1):
            self._ramp = AudioRamp(self._get_position, self._sample_rate, channel_count, keep_pitch)
        else:
            self._chain_speed = speed
        duration = time_map.output_duration
        self._max_sample_count = None if duration is None else round(duration * self._sample_rate)
        self._filtered_count = self._sample_count = self._damaged_packet_count = 0

    def convert(self, packet: av.Packet[Any]) -> Iterator[av.Packet[Any]]:
        """Yield the packets that `packet` completes. An empty packet ends the track."""
        origin = self._time_map.origin
        try:
            frames = packet.decode()
        except av.InvalidDataError:  # aresample fills the gap with silence
            self._damaged_packet_count += 1
            frames = []
        for frame in frames:
            if frame.pts is not None:
                # In samples, as a time base of milliseconds would round the origin.
                time = frame.pts * to_fraction(frame.time_base) - origin
                frame.time_base = Fraction(1, frame.sample_rate)
                frame.pts = round(time * frame.sample_rate)
            yield from self._filter(frame)
        if not packet.size and packet.pts is None:
            yield from self._filter(None)
            for block in self._ramp.push(None) if self._ramp else ():
                yield from self._encode(block)
            yield from self.stream.encode(None)

    def get_notes(self) -> Iterator[str]:
        if self._lost_layout:
            yield f"every channel is kept, but not the layout {self._lost_layout}: .mov keeps it"
        if self._damaged_packet_count:
            yield f"silence replaces {self._damaged_packet_count} damaged packets"

    def _get_position(self, sample_index: int) -> float:
        source_time = self._time_map.get_source_time(Fraction(sample_index, self._sample_rate))
        return float((source_time - self._time_map.origin) * self._sample_rate)

    def _filter(self, source_frame: AudioFrame | None) -> Iterator[av.Packet[Any]]:
        if self._sample_count == self._max_sample_count:
            return
        for frame in self._chain.push(source_frame):
            samples = _assign_channels(frame, self._layout)
            self._filtered_count += len(samples)
            for block in self._ramp.push(samples) if self._ramp else [samples]:
                yield from self._encode(block)

    def _encode(self, samples: Samples) -> Iterator[av.Packet[Any]]:
        if self._max_sample_count is not None:
            samples = samples[: self._max_sample_count - self._sample_count]
        if len(samples):
            frame = AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", self._layout)
            frame.sample_rate, frame.time_base = self._sample_rate, Fraction(1, self._sample_rate)
            frame.pts = self._sample_count
            self._sample_count += len(samples)
            yield from self.stream.encode(frame)

    def _get_steps(self, frame: AudioFrame) -> list[FilterStep]:
        rate, speed = self._sample_rate, self._chain_speed
        first_pts = round(self._filtered_count / rate * speed * frame.sample_rate)
        synchronise = f"async=1:min_hard_comp=0.01:first_pts={first_pts}"
        time_scale = (1 / speed).limit_denominator(1001) or 1 / speed  # keeps the rates small
        unit = math.ceil(rate / time_scale.numerator)
        return [
            ("aresample", f"{unit * time_scale.numerator}:{synchronise}"),
            ("asetrate", str(unit * time_scale.denominator)),
            ("aformat", f"sample_rates={rate}:sample_fmts=flt"),
        ]


def _assign_channels(frame: AudioFrame, layout: AudioLayout) -> Samples:
    """Return the samples of the packed float `frame` in `layout`, which has no fewer channels.

    FFmpeg's conversion between layouts would mix channels, and drop the LFE.
    """
    source_names = [channel.name for channel in frame.layout.channels]
    names = [channel.name for channel in layout.channels]
    is_subset = set(source_names) < set(names)
    indices = [names.index(name) if is_subset else i for i, name in enumerate(source_names)]
    samples = np.zeros((frame.samples, len(names)), np.float32)
    samples[:, indices] = frame.to_ndarray().reshape(frame.samples, -1)
    return samples
