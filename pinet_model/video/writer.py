"""Writes encoded frames at their times, with the source's other tracks."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
from av.container import InputContainer, OutputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from .encoder import Encoder, restore_scheduling_policy
from .formats import OutputFormat
from .losses import list_image_losses, list_side_data_losses
from .media import Media, get_file_url, get_video_stream, open_media
from .probe import FrameProperties, Video
from .sequences import format_image_name
from .side_data import DESCRIPTIONS, attach_side_data, embed_icc_profile, get_icc_profile
from .smpte_timecode import convert_timecode
from .timeline import Timeline
from .tracks import TrackWriter, describe_stream, filter_metadata, list_other_streams

PacketSource = Callable[[Encoder], Iterable["av.Packet[Any]"]]
"""Gives the video packets in decoding order, each with its frame's number as `pts`."""
# FFmpeg counts the boxes for 360° and stereo video as unofficial, and Y4M above 8 bits too.
_MP4_OPTIONS = {"movflags": "+faststart+prefer_icc", "strict": "unofficial"}
_MUXER_OPTIONS = {
    "mp4": _MP4_OPTIONS,
    "mov": _MP4_OPTIONS,
    "yuv4mpegpipe": {"strict": "unofficial"},
    "webp": {"loop": "0"},
}
_BUFFER_SIZE = 1 << 20
"""Bytes per write to a file object. Each write must acquire the GIL."""


@contextmanager
def open_output(target: Media, muxer: str) -> Iterator[OutputContainer]:
    file: Any = get_file_url(target) if isinstance(target, Path) else target
    options = dict(_MUXER_OPTIONS.get(muxer, {}))
    output = av.open(file, "w", muxer, container_options=options, buffer_size=_BUFFER_SIZE)
    try:
        yield output
    except BaseException:
        with suppress(av.FFmpegError):  # the first error is the cause
            output.close()
        raise
    output.close()


@dataclass(frozen=True)
class Writer:
    properties: FrameProperties
    output_format: OutputFormat
    timeline: Timeline
    source_video: Video | None = None
    """The source whose audio and subtitles are kept."""
    audio: bool = True

    def add_video_stream(self, output: OutputContainer) -> tuple[VideoStream, Encoder]:
        name, rate = self.output_format.codec.encoder, self.timeline.rate
        stream = cast(VideoStream, output.add_stream(name, rate.limit_denominator(100_000)))
        attach_side_data(stream, self.properties.side_data, self.output_format.pixels.family)
        return stream, Encoder(stream.codec_context, self.properties, self.output_format, rate)

    def write(
        self, target: Media, packets: PacketSource, handler_name: str | None = None
    ) -> list[str]:
        """Write the result, and return what it could not keep, in words.

        `handler_name` becomes the tag of that name on the video stream.
        """
        video, container = self.source_video, self.output_format.container
        side_data = self.properties.side_data
        notes = [*(video.notes if video else ())]
        notes += list_image_losses(self.properties, self.output_format)
        has_streams = video is not None and video.images is None
        with open_media(video.media) if video and has_streams else nullcontext() as source:
            if not container.is_multitrack:
                notes += self._list_track_losses(source)
                source = None
            if container.muxer is None:
                assert isinstance(target, Path)
                kept = self._write_images(target, packets)
                return [*notes, *list_side_data_losses(side_data, kept)]
            with open_output(target, container.muxer) as output:
                notes += self._write_video(output, packets, source, handler_name)
        kept = {}
        is_readable = isinstance(target, Path) and container.is_multitrack
        if is_readable and side_data.keys() & DESCRIPTIONS.keys():
            with open_media(target) as result:  # only the muxer knows what it keeps
                kept.update(get_video_stream(result, target).codec_context.coded_side_data.items())
        return [*notes, *list_side_data_losses(side_data, kept)]

    def _list_track_losses(self, source: InputContainer | None) -> list[str]:
        """Return the notes for a container that holds nothing but the frames."""
        muxer, lost = self.output_format.container.muxer, []
        if muxer is None and self.timeline.edit.rate is None:
            lost.append("the variable frame rate (--fps evens it out)")
        if source is not None and self.source_video is not None:
            lost += map(describe_stream, list_other_streams(source, self.source_video, self.audio))
            lost += ["the timecode"] * bool(self.source_video.timecode)
        return [f"{name} is left out, as {muxer or 'images'} cannot hold it" for name in lost]

    def _write_images(self, pattern: Path, packets: PacketSource) -> dict[str, bytes]:
        """Return the side data that the images keep."""
        codec = self.output_format.codec
        context: Any = av.CodecContext.create(codec.encoder, "w")
        encoder = Encoder(context, self.properties, self.output_format, Fraction(25))
        profile = get_icc_profile(self.properties.side_data, self.output_format.pixels.family)
        kept = {"icc_profile": profile} if profile and codec.name != "exr" else {}
        for number, packet in enumerate(packets(encoder), 1):
            image = embed_icc_profile(bytes(packet), kept["icc_profile"]) if kept else bytes(packet)
            pattern.with_name(format_image_name(pattern, number)).write_bytes(image)
        return kept

    def _write_video(
        self,
        output: OutputContainer,
        packets: PacketSource,
        source: InputContainer | None,
        handler_name: str | None,
    ) -> list[str]:
        container, video, edit = self.output_format.container, self.source_video, self.timeline.edit
        stream, encoder = self.add_video_stream(output)
        stream.time_base, stream.disposition = self.timeline.time_base, Disposition.default
        is_quicktime = container.muxer in ("mp4", "mov")
        if self.output_format.codec.standard == "hevc" and is_quicktime:
            stream.codec_context.codec_tag = "hvc1"  # Apple's players refuse the default
        if container.rotates and self.properties.display_matrix:
            stream.set_display_matrix(self.properties.display_matrix)
        if handler_name:
            stream.metadata["handler_name"] = handler_name
        tracks, notes = None, []
        if source is not None and video is not None:
            main_stream = get_video_stream(source, video.media, video.stream_index)
            stream.metadata.update(filter_metadata(main_stream.metadata))
            if timecode := video.timecode:
                rates, offset = (video.nominal_rate, self.timeline.rate), edit.get_source_time(0)
                converted = convert_timecode(timecode, *rates, as_track=is_quicktime, offset=offset)
                if converted:
                    stream.metadata["timecode"] = converted
                else:
                    notes.append(f"the timecode {timecode} is left out at this frame rate")
            tracks = TrackWriter(video, source, output, container, edit, audio=self.audio)
        with restore_scheduling_policy():
            output.start_encoding()
        self._mux(output, stream, packets(encoder), tracks)
        return notes + (tracks.get_notes() if tracks else [])

    def _mux(
        self,
        output: OutputContainer,
        stream: VideoStream,
        packets: Iterable[av.Packet[Any]],
        tracks: TrackWriter | None,
    ) -> None:
        get_timestamp, time_base = self.timeline.get_timestamp, self.timeline.time_base
        delay = round(tracks.time_map.video_delay / time_base) if tracks else 0
        for decode_index, packet in enumerate(packets, -self.output_format.codec.reorder_depth):
            number = cast(int, packet.pts)
            packet.stream, packet.time_base = stream, time_base
            packet.pts = delay + get_timestamp(number)
            packet.dts = delay + get_timestamp(decode_index)
            packet.duration = get_timestamp(number + 1) - get_timestamp(number)
            if tracks:
                tracks.write_until(float(packet.dts * time_base))
            output.mux(packet)
        if tracks:
            tracks.write_until(math.inf)
