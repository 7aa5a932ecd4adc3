"""Detects truncated files from the sizes and end markers in their own structure.

FFmpeg's demuxers report the end of such a file as an ordinary end of stream.
"""

import io
import re
import struct
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from .media import Media


class _File:
    """Random access to a binary file. Reading past the end raises `EOFError`."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.size = file, file.seek(0, io.SEEK_END)

    def read(self, offset: int, size: int) -> bytes:
        self.check_end(offset + size)
        self._file.seek(offset)
        return self._file.read(size)

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def read_integer(self, offset: int, size: int = 1) -> int:
        return int.from_bytes(self.read(offset, size), "big")

    def check_end(self, offset: int) -> None:
        if offset > self.size:
            raise EOFError


def _walk_mp4(file: _File) -> None:
    offset = 0
    while offset + 8 <= file.size:
        size, name = file.unpack(">I4s", offset)
        if size == 1:
            size = file.read_integer(offset + 8, 8)
        if size < 8:  # 0 extends the box to the end of the file
            return
        offset += size
        if name in (b"mdat", b"moov", b"moof"):  # cameras append data that is not a box
            file.check_end(offset + (8 if name == b"moof" else 0))


def _walk_matroska(file: _File) -> None:
    offset = 0
    while offset < file.size:
        is_segment = file.read_integer(offset) == 0x18
        offset += 9 - file.read_integer(offset).bit_length()
        width = 9 - file.read_integer(offset).bit_length()
        unknown_size = (1 << 7 * width) - 1
        size = file.read_integer(offset, width) & unknown_size
        offset += width
        if size != unknown_size:  # a live recording leaves sizes unknown: walk the children
            offset += size
            file.check_end(offset)
            if is_segment:
                return


def _walk_riff(file: _File) -> None:
    offset = 0
    while offset + 8 <= file.size:
        name, size = file.unpack("<4sI", offset)
        if name != b"RIFF" or size == 0xFFFFFFFF:  # written to a pipe
            return
        file.check_end(offset + 8 + size)
        offset += 8 + size + size % 2


def _walk_asf(file: _File) -> None:
    (header_size,) = file.unpack("<Q", 16)
    (data_size,) = file.unpack("<Q", header_size + 16)
    file.check_end(header_size + data_size)


def _walk_flv(file: _File) -> None:
    offset = file.read_integer(5, 4) + 4
    while offset < file.size and file.read_integer(offset) in (8, 9, 18):
        offset += 11 + file.read_integer(offset + 1, 3)
        file.check_end(offset)
        offset += 4


def _walk_mxf(file: _File) -> None:
    offset = 0
    while offset < file.size and file.read(offset, 4) == b"\x06\x0e\x2b\x34":
        size, width = file.read_integer(offset + 16), 0
        if size >= 0x80:
            width = size - 0x80
            size = file.read_integer(offset + 17, width)
        if offset == 0:  # the header partition has the offset of the footer, or 0
            file.check_end(file.read_integer(17 + width + 24, 8) + 1)
        offset += 17 + width + size
        file.check_end(offset)


def _walk_ogg(file: _File) -> None:
    offset, flags, end_of_stream = 0, 0, 4
    while not flags & end_of_stream or offset < file.size:
        if file.read(offset, 4) != b"OggS":
            return
        flags, segment_count = file.read_integer(offset + 5), file.read_integer(offset + 26)
        offset += 27 + segment_count + sum(file.read(offset + 27, segment_count))
        file.check_end(offset)


def _walk_program_stream(file: _File) -> None:
    offset = 0
    while offset < file.size and file.read(offset, 3) == b"\0\0\1":
        code = file.read_integer(offset + 3)
        if code == 0xB9:  # the end code
            offset += 4
        elif code == 0xBA:  # a pack header, of MPEG-2 or MPEG-1
            is_mpeg2 = file.read_integer(offset + 4) >> 6 == 1
            offset += 14 + (file.read_integer(offset + 13) & 7) if is_mpeg2 else 12
        else:
            offset += 6 + file.read_integer(offset + 4, 2)
        file.check_end(offset)


def _walk_transport_stream(file: _File) -> None:
    tail = file.read(file.size - 408, 408)
    sync_offsets = (-188, -376), (-188, -380), (-204, -408)  # plain, M2TS, with error correction
    if any(tail) and not any(
        tail[last] == tail[previous] == 0x47 for last, previous in sync_offsets
    ):
        raise EOFError


def _walk_gif(file: _File) -> None:
    def get_palette_size(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    offset = 13 + get_palette_size(file.read_integer(10))
    while (kind := file.read(offset, 1)) in (b"!", b","):  # an extension, or an image
        offset += 2 if kind == b"!" else 11 + get_palette_size(file.read_integer(offset + 9))
        while size := file.read_integer(offset):
            offset += 1 + size
        offset += 1


def _walk_png(file: _File) -> None:
    offset, name = 8, b""
    while name != b"IEND":
        size, name = file.unpack(">I4s", offset)
        offset += 12 + size


def _walk_jpeg(file: _File) -> None:
    offset, marker = 2, 0
    while marker != 0xDA:  # skips the headers, where a thumbnail has an end marker of its own
        prefix, marker, size = file.unpack(">BBH", offset)
        if prefix != 0xFF:
            return
        offset += 1 if marker == 0xFF else 2 + size
    while b"\xff\xd9" not in file.read(offset, max(min(file.size - offset, 1 << 20), 2)):
        offset += (1 << 20) - 1


def _walk_exr(file: _File) -> None:
    flags = file.read_integer(5)
    if flags & 0x18:  # deep or multi-part files have other chunk headers
        return
    offset = 8
    while file.read_integer(offset):  # an attribute: name, type, size, value
        for _ in range(2):
            while file.read_integer(offset):
                offset += 1
            offset += 1
        offset += 4 + file.unpack("<I", offset)[0]
    offset, first_chunk = offset + 1, file.size
    coordinates_size = 16 if flags & 2 else 4  # tiles or scan lines
    while offset < first_chunk:
        (chunk,) = file.unpack("<Q", offset)
        if not chunk:  # the writer left the table empty
            return
        (size,) = file.unpack("<I", chunk + coordinates_size)
        file.check_end(chunk + coordinates_size + 4 + size)
        offset, first_chunk = offset + 8, min(first_chunk, chunk)


_WALKERS: dict[bytes, Callable[[_File], None]] = {
    rb"....(ftyp|moov|mdat|wide|free)": _walk_mp4,
    rb"\x1a\x45\xdf\xa3": _walk_matroska,
    rb"RIFF": _walk_riff,
    rb"\x30\x26\xb2\x75": _walk_asf,
    rb"FLV": _walk_flv,
    rb"\x06\x0e\x2b\x34": _walk_mxf,
    rb"\x00\x00\x01\xba": _walk_program_stream,
    rb"OggS": _walk_ogg,
    rb"GIF8": _walk_gif,
    rb"\x89PNG": _walk_png,
    rb"\xff\xd8\xff": _walk_jpeg,
    rb"\x76\x2f\x31\x01": _walk_exr,
}
"""By the pattern of a file's first bytes."""


def is_truncated(media: Media, demuxer: str = "") -> bool:
    """Return whether `media` ends before its structure does. False if the format cannot tell.

    `demuxer` identifies a transport stream, which has no signature.
    """
    with media.open("rb") if isinstance(media, Path) else nullcontext(media) as opened:
        file = _File(opened)
        try:
            signature = file.read(0, 8)
            for pattern, walk in _WALKERS.items():
                if re.match(pattern, signature, re.DOTALL):
                    walk(file)
            if demuxer == "mpegts":
                _walk_transport_stream(file)
        except EOFError:
            return True
    return False
