"""A first pass over a source: its frames, their times and their format.

The times come from the packets where a sample of the frames agrees with them. Otherwise every frame
is decoded, as headers and packets miscount frames in many real files.
"""

import math
import struct
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import pairwise
from typing import Any

import av
from av import VideoFrame
from av.container import InputContainer
from av.video.stream import VideoStream

from ..core.errors import PINetError
from ..core.frames import check_size
from ..core.timecodes import read_timecodes
from ..core.timing import Clock
from .damage import SIZED_DEMUXERS, DamageMonitor, check_structure, describe_damage
from .filters import Unpacker
from .images import ImageFile, list_images
from .media import (
    Media,
    decode,
    find_main_stream_index,
    get_media_name,
    get_video_stream,
    open_media,
    to_fraction,
    translate_read_errors,
)
from .packet_index import MIN_INDEXED_FRAME_COUNT, decode_sample, read_packet_index
from .pixels import ColourTags, PixelLayout, get_planes
from .scan import ScanDetector, Section, get_progressive_clock
from .settings import Settings
from .side_data import SideData, check_dolby_vision, collect_side_data
from .smpte_timecode import find_timecode
from .timestamps import create_clock, remove_soft_pulldown

Progress = Callable[[int, int | None], object]
"""Takes the frames done and the total, which is None while the source is being probed."""
_REMUX_COMMAND = "`ffmpeg -i IN -c copy OUT.mkv`"


@dataclass(frozen=True)
class FrameProperties:
    """How a source's frames are stored and shown."""

    width: int
    height: int
    pixels: PixelLayout
    tags: ColourTags
    aspect: Fraction = Fraction(1)
    """A pixel's width over its height."""
    display_matrix: tuple[int, ...] | None = None
    mastering: tuple[int, ...] | None = None
    """HDR10's mastering display, as the numbers of FFmpeg's AVMasteringDisplayMetadata."""
    light_levels: tuple[int, ...] | None = None
    is_image_sequence: bool = False
    """Whether the frames are image files."""
    side_data: SideData = field(default_factory=dict)


@dataclass(frozen=True)
class Video:
    """All that reading any frame of a source takes."""

    media: Media
    properties: FrameProperties
    clock: Clock
    images: list[ImageFile] | None = None
    sections: tuple[Section, ...] = ()
    """How the stored frames become the progressive ones that `clock` counts."""
    start: Fraction = Fraction(0)
    """The first frame's time on the container's clock."""
    keyframes: tuple[tuple[int, int], ...] = ()
    """The number and timestamp of each stored frame that decoding can start from."""
    skip: Fraction = Fraction(0)
    """The seconds of the file before the part that was probed."""
    stream_index: int = 0
    """Of the video stream that is interpolated."""
    notes: tuple[str, ...] = ()
    """What the user should know about the source."""
    stored_clock: Clock | None = None
    """The clock of the stored frames, before deinterlacing or inverse telecine."""
    nominal_rate: Fraction = Fraction(1)
    """The frame rate that the source states."""
    timecode: str | None = None
    timestamps: Sequence[int] | None = None
    """Each stored frame's, if they come from the packets. The reader then checks the frames."""


def decode_from(
    container: InputContainer,
    stream: VideoStream,
    skip: Fraction,
    packets: Iterator[av.Packet[Any]] | None = None,
) -> Iterator[VideoFrame]:
    """The frames from `skip` seconds on."""
    time_base = to_fraction(stream.time_base)
    first = (stream.start_time or 0) + round(skip / time_base)
    if skip > 2 and stream.start_time is not None:
        container.seek(first - round(2 / time_base), stream=stream)  # transport streams overshoot
    for count, frame in enumerate(decode(stream, packets or container.demux(stream))):
        timestamp = count / (to_fraction(stream.guessed_rate) or 25) / time_base
        if not skip or (timestamp if frame.pts is None else frame.pts) >= first:
            yield frame


def check_frame_size(frame: VideoFrame, size: tuple[int, int], name: str, location: str) -> None:
    if (frame.width, frame.height) != size:
        raise PINetError(
            f"{name} changes from {size[0]}x{size[1]} to {frame.width}x{frame.height} "
            f"at {location}: scale it to one size first"
        )


class _FrameAnalysis:
    """Gathers what the frames of a source have in common."""

    def __init__(self, name: str, progress: Progress | None) -> None:
        self.count = 0
        self.side_data: dict[str, bytes] = {}
        self.scan_detector = ScanDetector()
        self._name, self._progress = name, progress
        self._first: VideoFrame | None = None
        self._pixels: PixelLayout | None = None
        self._unpacker = Unpacker()

    def add(self, frame: VideoFrame, location: str, *, detect_scan: bool = False) -> None:
        first = self._first = self._first or frame
        check_size(frame.width, frame.height)
        check_frame_size(frame, (first.width, first.height), self._name, location)
        pixels = PixelLayout.from_name(frame.format.name)
        is_alpha_unknown = pixels.alpha and not (self._pixels and self._pixels.alpha)
        planar = self._unpacker.unpack(frame, pixels) if is_alpha_unknown or detect_scan else frame
        if detect_scan:
            self.scan_detector.add_frame(planar, frame.interlaced_frame)
        if is_alpha_unknown:
            opaque = 1 if pixels.bits == 32 else 255 << (pixels.bits - 8)
            pixels = replace(pixels, alpha=bool(get_planes(planar)[3].min() < opaque))
        self._pixels = pixels.union(self._pixels or pixels)
        collect_side_data(frame, self.side_data)
        self.count += 1
        if self._progress:
            self._progress(self.count, None)

    def get_properties(self, aspect: Fraction) -> FrameProperties:
        if self._first is None or self._pixels is None:
            raise PINetError(f"{self._name} has no frames that can be decoded")
        side_data = self._first.side_data

        def unpack_integers(kind: str, count: int) -> tuple[int, ...] | None:
            data = side_data.get(kind)
            return None if data is None else struct.unpack_from(f"{count}i", bytes(data))

        return FrameProperties(
            self._first.width,
            self._first.height,
            self._pixels,
            ColourTags.from_frame(self._first, self._pixels),
            aspect or Fraction(1),
            unpack_integers("DISPLAYMATRIX", 9),
            unpack_integers("MASTERING_DISPLAY_METADATA", 22),
            unpack_integers("CONTENT_LIGHT_LEVEL", 2),
            side_data=self.side_data,
        )


def probe_video(
    media: Media,
    settings: Settings,
    progress: Progress | None = None,
    *,
    skip: Fraction = Fraction(0),
    seconds: Fraction | None = None,
) -> Video:
    """Probe all of a source, or `seconds` of it from `skip` on."""
    images = list_images(media)
    if images is not None:
        video = _probe_images(media, images, settings, progress, skip, seconds)
    elif seconds is not None:
        video = _probe_frames(media, settings, progress, skip, seconds)
    else:
        check_structure(media)
        indexed = _probe_packets(media, settings, progress)
        video = indexed or _probe_frames(media, settings, progress, skip, seconds)
    clock = video.clock
    if settings.timecodes is not None:
        clock = read_timecodes(settings.timecodes, clock.count)
    elif settings.source_fps is not None:
        clock = Clock.steady(clock.count, settings.source_fps)
    return replace(video, clock=get_progressive_clock(clock, video.sections), stored_clock=clock)


def _add_sections(video: Video, analysis: _FrameAnalysis, deinterlace: bool | None) -> Video:
    detector, notes = analysis.scan_detector, video.notes
    sections = detector.find_sections(analysis.count, deinterlace)
    is_progressive = all(section.scan_type == "progressive" for section in sections)
    if is_progressive and deinterlace is None and detector.looks_interlaced():
        notes += ("the source looks interlaced, but is not flagged so: try --deinterlace",)
    return replace(video, sections=tuple(sections), notes=notes)


def _check_reached(media: Media, analysis: _FrameAnalysis, skip: Fraction) -> None:
    if skip and not analysis.count:
        raise PINetError(f"{get_media_name(media)} has no frames from {float(skip):g} s on")


def _probe_images(
    media: Media,
    images: list[ImageFile],
    settings: Settings,
    progress: Progress | None,
    skip: Fraction,
    seconds: Fraction | None,
) -> Video:
    if settings.fps and not (settings.source_fps or settings.timecodes):
        raise PINetError(f"{media} has no frame rate of its own: give --source-fps with --fps")
    analysis, rate = _FrameAnalysis(get_media_name(media), progress), settings.image_rate
    first = math.ceil(skip * rate)
    images = images[first:][: None if seconds is None else math.floor(seconds * rate) + 1]
    for image in images:
        analysis.add(image.decode(), image.path.name)
        if image.page and image.page.icc_profile:
            analysis.side_data.setdefault("icc_profile", image.page.icc_profile)
    _check_reached(media, analysis, skip)
    properties = replace(analysis.get_properties(Fraction(1)), is_image_sequence=True)
    video = Video(media, properties, Clock(len(images), rate), images, nominal_rate=rate)
    return _add_sections(video, analysis, settings.deinterlace)


class _StreamProbe:
    """The main video stream of an open file, and what its header states."""

    def __init__(self, media: Media, container: InputContainer, progress: Progress | None) -> None:
        self._media, self._container = media, container
        self.stream = stream = get_video_stream(container, media, find_main_stream_index(media))
        if stream.codec_context.width:
            check_size(stream.codec_context.width, stream.codec_context.height)
        self.analysis = _FrameAnalysis(get_media_name(media), progress)
        self.analysis.side_data.update(stream.codec_context.coded_side_data.items())
        check_dolby_vision(self.analysis.side_data, get_media_name(media))
        self.analysis.scan_detector = ScanDetector(stream.codec_context.field_order)
        self.damage = DamageMonitor(media, container, stream)
        self.time_base = to_fraction(stream.time_base)
        self.rates = [to_fraction(r) for r in (stream.guessed_rate, stream.average_rate) if r]
        self.nominal_rate = self.rates[0] if self.rates else Fraction(25)

    def create_video(self, clock: Clock, deinterlace: bool | None) -> Video:
        """Call it after `analysis` has had its frames."""
        video = Video(
            self._media,
            self.analysis.get_properties(to_fraction(self.stream.sample_aspect_ratio)),
            clock,
            start=(self.stream.start_time or 0) * self.time_base,
            stream_index=self.stream.index,
            notes=tuple(describe_damage(self.damage.damaged_indices)),
            nominal_rate=self.nominal_rate,
            timecode=find_timecode(self._container),
        )
        return _add_sections(video, self.analysis, deinterlace)

    def find_clock_jump(self, timestamps: Sequence[int]) -> int | None:
        """Recordings joined end to end have clocks that restart. Their audio would not follow."""
        may_jump = self._container.format.flags & av.format.Flags.ts_discont.value
        min_step = -int(1 / self.time_base)
        max_step = int(10 / self.time_base) if may_jump else math.inf
        steps = enumerate((b - a for a, b in pairwise(timestamps)), 1)
        return next((index for index, step in steps if not min_step <= step <= max_step), None)


def _probe_packets(media: Media, settings: Settings, progress: Progress | None) -> Video | None:
    """Probe a file from its packets and a sample of frames. Return None if that is not enough."""
    with open_media(media) as container, translate_read_errors(media):
        probe = _StreamProbe(media, container, progress)
        # In other formats only the last frames show truncation, which does not concern a range.
        if not (probe.damage.demuxer in SIZED_DEMUXERS or settings.has_range):
            return None
        index = read_packet_index(probe.damage.demux(), lambda: progress and progress(0, None))
        if index is None or len(index.timestamps) < MIN_INDEXED_FRAME_COUNT:
            return None
        if probe.find_clock_jump(index.timestamps) is not None:
            return None
        probe.damage.check_complete()
        timestamps, analysis, number = sorted(index.timestamps), probe.analysis, 0
        sample = decode_sample(media, probe.stream.index, timestamps, index.keyframe_timestamps)
        first_number, has_alpha_plane = None, False
        for starts_run, frame in sample:
            number = bisect_left(timestamps, frame.pts or 0) if starts_run else number + 1
            if timestamps[number : number + 1] != [frame.pts] or frame.repeat_pict:
                return None
            first_number = number if first_number is None else first_number
            has_alpha_plane |= PixelLayout.from_name(frame.format.name).alpha
            analysis.add(frame, f"frame {number}", detect_scan=True)
        timestamps = timestamps[first_number:]  # a recording may begin between keyframes
        clock = create_clock(timestamps, index.last_duration, probe.time_base, probe.rates)
        video = probe.create_video(clock, settings.deinterlace)
    section, *others = video.sections
    # Where film and video alternate, or transparency comes late, only every frame can tell.
    may_mix = section.scan_type == "progressive" and analysis.scan_detector.is_flagged
    if others or section.scan_type == "telecined" or (may_mix and settings.deinterlace is None):
        return None
    if has_alpha_plane and not video.properties.pixels.alpha:
        return None
    keyframes = (time for time in index.keyframe_timestamps if time >= timestamps[0])
    return replace(
        video,
        sections=(replace(section, stop=len(timestamps)),),
        start=timestamps[0] * probe.time_base,
        keyframes=tuple((bisect_left(timestamps, time), time) for time in keyframes),
        timestamps=timestamps,
    )


def _probe_frames(
    media: Media,
    settings: Settings,
    progress: Progress | None,
    skip: Fraction,
    seconds: Fraction | None,
) -> Video:
    with open_media(media) as container, translate_read_errors(media):
        probe = _StreamProbe(media, container, progress)
        analysis, time_base = probe.analysis, probe.time_base
        timestamps: list[int] = []
        keyframe_indices, field_counts, last_duration, has_timestamps = [], [], 0, True
        for frame in decode_from(container, probe.stream, skip, probe.damage.demux()):
            probe.damage.add_frame(frame)
            has_timestamps = has_timestamps and frame.pts is not None
            keyframe_indices += [analysis.count] * frame.key_frame
            nominal_timestamp = round(analysis.count / probe.nominal_rate / time_base)
            timestamps.append(nominal_timestamp if frame.pts is None else frame.pts)
            last_duration = frame.duration or 0
            analysis.add(frame, f"frame {analysis.count}", detect_scan=True)
            field_counts.append(2 + frame.repeat_pict)
            if seconds is not None and (timestamps[-1] - timestamps[0]) * time_base >= seconds:
                break
        _check_reached(media, analysis, skip)
        # Without frames, `create_video` raises the error that names the source.
        clock = Clock(len(timestamps) or 1, probe.nominal_rate)
        video = replace(probe.create_video(clock, settings.deinterlace), skip=skip)
        if seconds is None:
            probe.damage.check_complete()
        if not has_timestamps:
            if 3 in field_counts and (rate := to_fraction(probe.stream.codec_context.framerate)):
                clock = Clock.from_durations([count / (2 * rate) for count in field_counts])
            return replace(video, clock=remove_soft_pulldown(clock, field_counts))
        if (index := probe.find_clock_jump(timestamps)) is not None:
            raise PINetError(
                f"the clock of {get_media_name(media)} jumps at frame {index}: "
                f"mend it with {_REMUX_COMMAND}"
            )
    clock = create_clock(timestamps, last_duration, time_base, probe.rates)
    is_increasing = all(a < b for a, b in pairwise(timestamps))
    return replace(
        video,
        clock=remove_soft_pulldown(clock, field_counts),
        start=min(timestamps) * time_base,
        keyframes=tuple((key, timestamps[key]) for key in keyframe_indices if is_increasing),
    )
