"""The source's other streams and its metadata: audio, subtitles, cover art, fonts, chapters."""

import io
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import av
from av.container import InputContainer, OutputContainer
from av.stream import Discard, Disposition, Stream

from .audio import AudioTranscoder
from .audio_formats import choose_audio_formats
from .containers import Container
from .edit import Edit
from .media import open_media, to_fraction, translate_read_errors
from .probe import Video
from .subtitles import SubtitleTranscoder
from .time_map import TimeMap

Track = Callable[["av.Packet[Any]"], Iterable["av.Packet[Any]"]]
"""From a source's packet to the result's. An empty packet ends the track."""
_ENCODER_TAGS = (
    *("encoder", "duration", "bps", "number_of_", "_statistics", "alpha_mode", "timecode"),
    *("major_brand", "minor_version", "compatible_brands", "vendor_id", "handler_name"),
)
_MAX_REORDERED_FRAMES = 16
_COVER_TYPES = {"mjpeg": "jpeg", "png": "png", "bmp": "bmp"}


def filter_metadata(metadata: dict[str, str]) -> dict[str, str]:
    """Without the tags that describe how the source was encoded."""
    return {
        key: value for key, value in metadata.items() if not key.lower().startswith(_ENCODER_TAGS)
    }


def list_other_streams(source: InputContainer, video: Video, audio: bool) -> list[Stream]:
    """Return the streams to keep beside the interpolated one, audio and subtitles first."""

    def is_regenerated(stream: Stream) -> bool:
        """The muxer writes timecode and chapter tracks itself, from the metadata."""
        is_chapters = stream.discard == Discard.all
        return is_chapters or ("timecode" in stream.metadata and stream.frames <= 1)

    streams = source.streams
    return [
        *(streams.audio if audio else ()),
        *streams.subtitles,
        *(stream for stream in streams.video if stream.index != video.stream_index),
        *(stream for stream in streams.data if not is_regenerated(stream)),
        *streams.attachments,
    ]


def describe_stream(stream: Stream) -> str:
    if stream.disposition & Disposition.attached_pic:
        return f"cover art (track {stream.index})"
    if stream.type == "attachment":
        return f"attachment {stream.metadata.get('filename', stream.index)}"
    return f"{stream.type} track {stream.index}"


class TrackWriter:
    """Adds the source's other streams to `output`, and interleaves them with the video."""

    def __init__(
        self,
        video: Video,
        source: InputContainer,
        output: OutputContainer,
        container: Container,
        edit: Edit,
        *,
        audio: bool,
    ) -> None:
        self._source, self._output = source, output
        self._video, self._container, self._edit = video, container, edit
        audio_streams = source.streams.audio if audio else ()
        timed_streams = (s for s in audio_streams if s.start_time is not None)
        starts = ((s.start_time or 0) * to_fraction(s.time_base) for s in timed_streams)
        self.time_map = TimeMap(video, edit, min(starts, default=video.start))
        self._notes: list[str] = []
        self._tracks: dict[int, Track] = {}
        self._converters: dict[str, AudioTranscoder | SubtitleTranscoder] = {}
        """By the description of their stream."""
        encoded = [stream for stream in audio_streams if self._needs_encoding(stream)]
        self._audio_formats = choose_audio_formats(
            video.media,
            self.time_map,
            container,
            [stream.index for stream in encoded],
            [stream.index for stream in encoded if self._stays_lossless(stream)],
        )
        streams = list_other_streams(source, video, audio)
        # Matroska's attachments must follow its tracks.
        for stream in sorted(streams, key=lambda s: bool(s.disposition & Disposition.attached_pic)):
            if not self._add_stream(stream):
                reason = f"it cannot be copied to {container.muxer}"
                if stream.type == "video" and edit.is_range:
                    reason += " for a range"
                self._notes.append(f"{describe_stream(stream)} is left out, as {reason}")
        output.metadata.update(filter_metadata(source.metadata))
        chapters = []
        for chapter in source.chapters():
            time_base = to_fraction(chapter["time_base"])
            if interval := self.time_map.map_interval(chapter["start"], chapter["end"], time_base):
                chapter["start"], chapter["end"] = (max(timestamp, 0) for timestamp in interval)
                chapters.append(chapter)
        output.set_chapters(chapters)
        self._packets, self._written_time = self._read(), -math.inf

    def write_until(self, seconds: float) -> None:
        while self._written_time <= seconds and (packet := next(self._packets, None)) is not None:
            self._written_time = (packet.dts or 0) * float(packet.time_base)
            self._output.mux(packet)

    def get_notes(self) -> list[str]:
        """Return what the result lacks. Call it after the last packet."""
        return self._notes + [
            f"{description}: {note}"
            for description, converter in self._converters.items()
            for note in converter.get_notes()
        ]

    def _read(self) -> Iterator[av.Packet[Any]]:
        if self._tracks:
            with translate_read_errors(self._video.media):
                streams = [self._source.streams[index] for index in self._tracks]
                for packet in self.time_map.demux(self._source, streams):
                    yield from self._tracks[packet.stream_index](packet)

    def _is_supported(self, stream: Any) -> bool:
        context = stream.codec_context
        return context is not None and context.codec.name in self._output.supported_codecs

    def _is_audio_copyable(self, stream: Any) -> bool:
        """A range is cut between samples, which takes decoding."""
        return self._is_audio_unchanged(stream) and not self._edit.is_range

    def _stays_lossless(self, stream: Any) -> bool:
        return self._is_audio_unchanged(stream) and not stream.codec_context.codec.lossy

    def _is_audio_unchanged(self, stream: Any) -> bool:
        """Return whether `stream` keeps its speed, and the container plays its codec."""
        audio_codecs = self._container.audio_codecs
        return (
            self.time_map.constant_speed == 1
            and self._is_supported(stream)
            and (audio_codecs is None or stream.codec_context.codec.canonical_name in audio_codecs)
            and bool(stream.codec_context.sample_rate)  # else announced, but never sent
        )

    def _needs_encoding(self, stream: Any) -> bool:
        is_decodable = stream.codec_context is not None and stream.codec_context.sample_rate
        return bool(is_decodable) and not self._is_audio_copyable(stream)

    def _add_stream(self, stream: Any) -> bool:
        """Add the counterpart of `stream` to the output. Return False if it cannot have one."""
        muxer, context = self._container.muxer, stream.codec_context
        text_encoder = self._container.text_encoder
        if stream.type == "attachment":
            return muxer == "matroska" and bool(self._output.add_stream_from_template(stream))
        if stream.disposition & Disposition.attached_pic:
            return self._add_cover_art(stream)
        if stream.index in self._audio_formats:
            audio_format = self._audio_formats[stream.index]
            transcoder = AudioTranscoder(
                self._output, audio_format, self.time_map, self._edit.keep_pitch
            )
            self._converters[describe_stream(stream)] = transcoder
            self._register(stream, transcoder.stream, transcoder.convert)
        elif self._is_copyable(stream):
            copy = self._output.add_stream_from_template(stream, opaque=True)
            self._register(stream, copy, self._create_retimer(stream, copy))
        elif stream.type == "subtitle" and text_encoder and context and context.codec.text_sub:
            output_stream = self._output.add_stream(text_encoder)
            subtitle_transcoder = SubtitleTranscoder(stream, output_stream)
            retime = self._create_retimer(stream, output_stream)
            self._converters[describe_stream(stream)] = subtitle_transcoder
            self._register(
                stream,
                output_stream,
                lambda p: chain.from_iterable(map(retime, subtitle_transcoder.convert(p))),
            )
        else:
            return False
        return True

    def _is_copyable(self, stream: Any) -> bool:
        if stream.type == "audio":
            return self._is_audio_copyable(stream)
        if stream.type == "subtitle":
            return self._is_supported(stream)
        if stream.type == "data":  # GoPro's telemetry is the only data that FFmpeg's muxers label
            is_telemetry = "GoPro MET" in stream.metadata.get("handler_name", "")
            return is_telemetry and self._container.muxer in ("mp4", "mov")
        is_whole = stream.codec_context is not None and not self._edit.is_range
        return is_whole and self._is_header_accepted(stream)

    def _is_header_accepted(self, stream: Stream) -> bool:
        """Muxers refuse some video codecs only when they write the header."""
        try:
            with av.open(io.BytesIO(), "w", self._container.muxer) as trial:
                trial.add_stream_from_template(stream, opaque=True)
                trial.start_encoding()
        except (av.FFmpegError, ValueError):
            return False
        return True

    def _register(self, stream: Stream, output_stream: Stream, track: Track) -> None:
        self._tracks[stream.index] = track
        output_stream.metadata.update(filter_metadata(stream.metadata))
        output_stream.disposition = stream.disposition
        if stream.type == "video":  # players must choose the interpolated track
            output_stream.disposition &= ~Disposition.default

    def _add_cover_art(self, stream: Any) -> bool:
        image_type = stream.codec_context and _COVER_TYPES.get(stream.codec_context.name)
        if not image_type or self._container.muxer not in ("mp4", "matroska"):
            return False
        if self._container.muxer == "mp4":
            copy = self._output.add_stream_from_template(stream, opaque=True)

            def copy_packet(packet: av.Packet[Any]) -> list[av.Packet[Any]]:
                packet.stream, packet.pts, packet.dts = copy, 0, 0
                return [packet] if packet.size else []

            self._register(stream, copy, copy_packet)
            return True
        with open_media(self._video.media) as source, translate_read_errors(self._video.media):
            data = bytes(next(source.demux(stream.index)))
        name = stream.metadata.get("filename", f"cover.{image_type.replace('jpeg', 'jpg')}")
        self._output.add_attachment(name, f"image/{image_type}", data)
        return True

    def _create_retimer(self, stream: Stream, output_stream: Stream) -> Track:
        time_base, last_dts = to_fraction(stream.time_base), -math.inf

        def track(packet: av.Packet[Any]) -> Iterator[av.Packet[Any]]:
            nonlocal last_dts
            pts = packet.dts if packet.pts is None else packet.pts
            if not packet.size or pts is None:
                return
            interval = self.time_map.map_interval(pts, pts + (packet.duration or 0), time_base)
            if interval is None:
                return
            dts = interval[0]
            if stream.type == "video":  # Matroska has no dts for the frames before a reordering
                unknown_dts = pts - _MAX_REORDERED_FRAMES * (packet.duration or 1)
                source_time = (unknown_dts if packet.dts is None else packet.dts) * time_base
                dts = round(self.time_map.get_output_time(source_time) / time_base)
            if stream.type == "subtitle":
                dts = max(dts, 0)
            # Muxers refuse a timestamp that stands still, and recorders do write them.
            packet.dts = last_dts = int(max(dts, last_dts + 1))
            packet.pts, packet.duration = max(interval[0], last_dts), interval[1] - interval[0]
            packet.stream = output_stream
            yield packet

        return track
