"""The image file directories (IFDs) of a TIFF: its pages, and the tag for an ICC profile."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from mmap import mmap

_SUBFILE_TYPE, _COMPRESSION, _PHOTOMETRIC, _ICC_PROFILE = 254, 259, 262, 34675
_SHORT, _UNDEFINED = 3, 7
_JPEG_COMPRESSIONS, _YCBCR, _REDUCED_RESOLUTION = (6, 7), 6, 1
_ENTRY_SIZE = 12
SIGNATURES = {b"II*\0": "<", b"MM\0*": ">"}
"""The first four bytes, and the byte order that they declare."""


@dataclass(frozen=True)
class Page:
    offset: int
    """Of its IFD."""
    index: int
    """Among all IFDs, thumbnails included."""
    needs_libtiff: bool
    """Whether it is JPEG-compressed or YCbCr, for which FFmpeg returns wrong colours."""
    icc_profile: bytes | None = None
    """Only where `needs_libtiff`: otherwise FFmpeg returns it with the frame."""


def list_pages(data: bytes | mmap) -> Iterator[Page]:
    """Yield the pages that are not thumbnails. Raises `struct.error` if `data` is truncated."""
    order, visited = SIGNATURES[data[:4]], set[int]()
    (offset,) = struct.unpack_from(f"{order}I", data, 4)
    while offset and offset not in visited:
        (entry_count,) = struct.unpack_from(f"{order}H", data, offset)
        end, tags, counts = offset + 2 + entry_count * _ENTRY_SIZE, {}, {}
        for entry in range(offset + 2, end, _ENTRY_SIZE):
            tag, kind = struct.unpack_from(f"{order}HH", data, entry)
            (counts[tag],) = struct.unpack_from(f"{order}I", data, entry + 4)
            (tags[tag],) = struct.unpack_from(order + "IH"[kind == _SHORT], data, entry + 8)
        if not tags.get(_SUBFILE_TYPE, 0) & _REDUCED_RESOLUTION:
            is_jpeg = tags.get(_COMPRESSION) in _JPEG_COMPRESSIONS
            needs_libtiff, profile = is_jpeg or tags.get(_PHOTOMETRIC) == _YCBCR, None
            if needs_libtiff and (start := tags.get(_ICC_PROFILE)):
                profile = data[start : start + counts[_ICC_PROFILE]]
            yield Page(offset, len(visited), needs_libtiff, profile)
        visited.add(offset)
        (offset,) = struct.unpack_from(f"{order}I", data, end)


def select_page(data: mmap, page: Page) -> None:
    """Make `page` the first IFD of `data`, a copy-on-write mapping."""
    struct.pack_into(f"{SIGNATURES[data[:4]]}I", data, 4, page.offset)


def embed_icc_profile(data: bytes, profile: bytes) -> bytes:
    """Return a single-page TIFF with `profile`, and a new IFD that points to it, appended."""
    order, offset = SIGNATURES[data[:4]], next(list_pages(data)).offset
    (entry_count,) = struct.unpack_from(f"{order}H", data, offset)
    entries = data[offset + 2 : offset + 2 + entry_count * _ENTRY_SIZE]
    data += bytes(len(data) % 2)
    entries += struct.pack(f"{order}HHII", _ICC_PROFILE, _UNDEFINED, len(profile), len(data))
    data += profile + bytes(len(profile) % 2)
    header = data[:4] + struct.pack(f"{order}I", len(data))
    return header + data[8:] + struct.pack(f"{order}H", entry_count + 1) + entries + bytes(4)
