"""Chooses the codec and channel layout in which re-encoded audio keeps every channel's signal."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import cast

import av
import numpy as np
from av import AudioFrame, AudioLayout

from .containers import Container
from .filters import AudioFilterChain
from .media import Media, open_media, translate_read_errors
from .time_map import TimeMap

_LAYOUTS = {
    "aac": (
        *("mono", "stereo", "2.1", "3.0", "3.0(back)", "3.1", "4.0", "quad", "4.1", "5.0", "5.1"),
        *("hexagonal", "6.1(back)", "7.0", "7.1", "7.1(wide)", "octagonal"),
    ),
    "libopus": ("mono", "stereo", "3.0", "quad", "5.1", "7.1"),
}
"""The layouts whose channels each encoder keeps in order."""
_EQUIVALENT_LAYOUTS = {
    "5.0(side)": "5.0",
    "5.1(side)": "5.1",
    "quad(side)": "quad",
    "downmix": "stereo",
}
_FLAC_LAYOUTS = ("mono", "stereo", "5.1", "5.1(side)", "6.1", "7.1")
_LOSSY_SAMPLE_RATE = 48_000
_LFE_CUTOFF_HZ, _NEGLIGIBLE_ENERGY_FRACTION = 300, 0.01


@dataclass(frozen=True)
class AudioFormat:
    encoder: str
    layout: str
    options: Mapping[str, str] = field(default_factory=dict)
    lost_layout: str | None = None
    """The source's layout, if the result has its channels but not their speaker positions."""
    sample_rate: int = _LOSSY_SAMPLE_RATE


def has_positions(layout: AudioLayout) -> bool:
    return layout.name != f"{layout.nb_channels} channels"


def _get_nominal_layout(layout: AudioLayout) -> AudioLayout:
    """Return `layout`, or for unlabelled channels the layout that players assume."""
    if has_positions(layout) or layout.nb_channels > 8:
        return AudioLayout(_EQUIVALENT_LAYOUTS.get(layout.name, layout.name))
    return AudioLayout(f"{layout.nb_channels}c")


class _TrackAnalysis:
    """The widest layout of a track, and the spectrum of that layout's LFE channel."""

    def __init__(self, layout: AudioLayout) -> None:
        self.layout = layout
        self._energies = np.zeros(2)
        """Of the LFE channel: in all, and above `_LFE_CUTOFF_HZ`."""
        self._chain = AudioFilterChain(self._get_lfe_steps)

    def add_frame(self, frame: AudioFrame) -> None:
        if frame.layout.nb_channels > self.layout.nb_channels:  # stereo, then surround
            self.layout = frame.layout
        if self._find_lfe_index(frame) is not None:
            for filtered in self._chain.push(frame):
                self._energies += np.square(filtered.to_ndarray()).sum(axis=1)

    def has_full_band_lfe(self) -> bool:
        """AAC would low-pass such a channel, as in six microphones that are tagged as 5.1."""
        return bool(self._energies[1] > _NEGLIGIBLE_ENERGY_FRACTION * self._energies[0])

    @staticmethod
    def _find_lfe_index(frame: AudioFrame) -> int | None:
        names = [channel.name for channel in _get_nominal_layout(frame.layout).channels]
        return names.index("LFE") if "LFE" in names else None

    def _get_lfe_steps(self, frame: AudioFrame) -> list[tuple[str, str]]:
        index, high_pass = self._find_lfe_index(frame), ("highpass", f"f={_LFE_CUTOFF_HZ}:c=FR")
        double = ("aformat", "sample_fmts=dblp")
        return [double, ("pan", f"stereo|c0=c{index}|c1=c{index}"), high_pass, high_pass, double]


def choose_audio_formats(
    media: Media,
    time_map: TimeMap,
    container: Container,
    stream_indices: Collection[int],
    lossless_indices: Collection[int],
) -> dict[int, AudioFormat]:
    """Decode the audio streams at `stream_indices` once, and return a format for each.

    Those at `lossless_indices` get a lossless codec at their own sample rate.
    """
    if not stream_indices:
        return {}
    with open_media(media) as source, translate_read_errors(media):
        streams = [stream for stream in source.streams.audio if stream.index in stream_indices]
        analyses = {s.index: _TrackAnalysis(s.codec_context.layout) for s in streams}
        rates = {s.index: s.codec_context.sample_rate for s in streams}
        for packet in time_map.demux(source, streams):
            with suppress(av.InvalidDataError):
                for frame in packet.decode():
                    analyses[packet.stream_index].add_frame(cast(AudioFrame, frame))
    formats = {}
    for index, analysis in analyses.items():
        if index in lossless_indices or container.muxer == "nut":
            formats[index] = _choose_lossless_format(analysis.layout, container)
            if formats[index].encoder != "libopus":
                formats[index] = replace(formats[index], sample_rate=rates[index])
        else:
            formats[index] = _choose_format(analysis, container)
    return formats


def _choose_format(analysis: _TrackAnalysis, container: Container) -> AudioFormat:
    layout, encoder = analysis.layout, container.audio_encoder
    nominal_name = _get_nominal_layout(layout).name
    if nominal_name in _LAYOUTS[encoder] and not (
        encoder == "aac" and analysis.has_full_band_lfe()
    ):
        return AudioFormat(encoder, nominal_name)
    if nominal_name == "5.0":  # FFmpeg's default mapping for Opus puts these channels out of order
        return AudioFormat(encoder, nominal_name, {"mapping_family": "1"})
    return _choose_lossless_format(layout, container)


def _choose_lossless_format(layout: AudioLayout, container: Container) -> AudioFormat:
    """Where `container` has no lossless codec for `layout`, return Opus with discrete channels."""
    if container.muxer == "mov":
        return AudioFormat("pcm_s24le", layout.name)
    name = layout.name if layout.nb_channels > 2 else _get_nominal_layout(layout).name
    if name in _FLAC_LAYOUTS and container.muxer in ("mp4", "matroska"):
        return AudioFormat("flac", name)
    unlabelled = f"{layout.nb_channels}C"
    lost_layout = name if has_positions(layout) and name not in ("mono", "stereo") else None
    if container.muxer == "matroska":
        return AudioFormat("pcm_s24le", unlabelled, lost_layout=lost_layout)
    if container.muxer == "nut":
        return AudioFormat(container.audio_encoder, unlabelled, lost_layout=lost_layout)
    return AudioFormat("libopus", unlabelled, {"mapping_family": "255"}, lost_layout)
