"""A video stream's side data in the result: ICC profile, 360° projection, stereo 3D and more."""

import io
import struct
import zlib
from collections.abc import Mapping

import av
from av.bitstream import BitStreamFilterContext
from av.video.stream import VideoStream

from ..core.errors import PINetError
from ..core.frames import Family
from . import tiff

SideData = Mapping[str, bytes]
"""FFmpeg's structures, by the names of `av.packet.PktSideDataT`."""
DESCRIPTIONS = {
    "icc_profile": "the ICC profile",
    "spherical": "the 360° projection",
    "stereo_3d": "the stereo 3D tag",
    "frame_cropping": "the container's cropping",
    "dovi_conf": "Dolby Vision metadata",
    "dynamic_hdr10_plus": "HDR10+ metadata",
    "a53_cc": "the closed caption data",
}
"""The types whose loss is reported."""
_NAMES_BY_FRAME_TYPE = {
    "ICC_PROFILE": "icc_profile",
    "DOVI_RPU_BUFFER": "dovi_conf",
    "DOVI_METADATA": "dovi_conf",
    "DYNAMIC_HDR_PLUS": "dynamic_hdr10_plus",
    "A53_CC": "a53_cc",
    "STEREO3D": "stereo_3d",
}
_STEREO_MODES = {1: 2, 2: 1}
"""From AVStereo3DType to `st3d`: side by side, and top and bottom."""
_EQUIRECTANGULAR, _CUBEMAP, _EQUIRECTANGULAR_TILE = 0, 1, 2
_PNG_HEADER_SIZE = 33


def collect_side_data(frame: av.VideoFrame, found: dict[str, bytes]) -> None:
    """Add to `found` the side data of `frame` whose type it does not have yet."""
    for kind, data in frame.side_data.items():
        if (name := _NAMES_BY_FRAME_TYPE.get(kind.name)) and name not in found:
            found[name] = bytes(data)


def check_dolby_vision(side_data: SideData, source_name: str) -> None:
    """Refuse Dolby Vision without a compatible base layer, which shows as purple and green."""
    if "dovi_conf" in side_data:  # an AVDOVIDecoderConfigurationRecord
        profile, compatibility_id = side_data["dovi_conf"][2], side_data["dovi_conf"][7]
        if compatibility_id == 0 and profile in (5, 10, 20):
            raise PINetError(
                f"{source_name} is Dolby Vision profile {profile}, whose colours are wrong "
                "without metadata that PINet cannot keep: convert it to HDR10 first"
            )


def get_icc_profile(side_data: SideData, family: Family) -> bytes | None:
    """Return the ICC profile, unless it is for another colour space than `family`, as CMYK is."""
    profile = side_data.get("icc_profile", b"")
    return profile if profile[16:20] == (b"GRAY" if family == "grey" else b"RGB ") else None


def embed_icc_profile(image: bytes, profile: bytes) -> bytes:
    """Return the PNG or TIFF `image` with `profile`."""
    if image[:4] in tiff.SIGNATURES:
        return tiff.embed_icc_profile(image, profile)
    chunk = b"iCCP" + b"ICC profile\0\0" + zlib.compress(profile)
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return image[:_PNG_HEADER_SIZE] + chunk + image[_PNG_HEADER_SIZE:]


def attach_side_data(stream: VideoStream, side_data: SideData, family: Family) -> None:
    """Give the output `stream` the side data for its muxer. Call it before setting up the encoder.

    PyAV cannot set side data, but a bitstream filter copies it from one stream to another. So it
    is written as the header of an empty MP4 track, which FFmpeg then parses.
    """
    boxes = _pack_projection(side_data.get("spherical")) + _pack_stereo(side_data.get("stereo_3d"))
    if profile := get_icc_profile(side_data, family):
        boxes += _pack_box(b"colr", b"prof", profile)
    if not boxes:
        return
    entry = _pack_box(b"zzzz", bytes(78), boxes)  # no known codec, so any encoder fits
    table = _pack_box(b"stbl", _pack_box(b"stsd", struct.pack(">II", 0, 1), entry))
    handler = _pack_box(b"hdlr", bytes(8), b"vide", bytes(13))
    track = _pack_box(b"trak", _pack_box(b"mdia", handler, _pack_box(b"minf", table)))
    with av.open(io.BytesIO(_pack_box(b"moov", track)), "r", "mov") as header:
        BitStreamFilterContext("null", header.streams.video[0], stream)
    stream.codec_context.codec_tag = "\0\0\0\0"  # the muxer's own choice


def _pack_box(name: bytes, *parts: bytes) -> bytes:
    content = b"".join(parts)
    return struct.pack(">I4s", 8 + len(content), name) + content


def _pack_stereo(data: bytes | None) -> bytes:
    """Return the `st3d` box of an AVStereo3D. It has no flag for swapped views."""
    kind, is_swapped = struct.unpack_from("2i", data or bytes(8))
    if is_swapped or kind not in _STEREO_MODES:
        return b""
    return _pack_box(b"st3d", bytes(4), bytes([_STEREO_MODES[kind]]))


def _pack_projection(data: bytes | None) -> bytes:
    """Return the `sv3d` box of an AVSphericalMapping."""
    if data is None:
        return b""
    kind, yaw, pitch, roll, left, top, right, bottom, padding = struct.unpack_from("4i5I", data)
    if kind in (_EQUIRECTANGULAR, _EQUIRECTANGULAR_TILE):
        mapping = _pack_box(b"equi", struct.pack(">5I", 0, top, bottom, left, right))
    elif kind == _CUBEMAP:
        mapping = _pack_box(b"cbmp", struct.pack(">3I", 0, 0, padding))
    else:
        return b""
    pose = _pack_box(b"prhd", struct.pack(">4i", 0, yaw, pitch, roll))
    return _pack_box(b"sv3d", _pack_box(b"svhd", bytes(5)), _pack_box(b"proj", pose, mapping))
