"""Decodes the images of a sequence, and the pages of a TIFF stack."""

import mmap
import struct
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np
from av import VideoFrame

from ..core.errors import PINetError
from . import tiff
from .media import Media, get_video_stream, open_media, translate_read_errors
from .sequences import find_images
from .truncation import is_truncated

_ANIMATION_DEMUXERS = ("apng", "gif", "webp_anim")


@dataclass(frozen=True)
class ImageFile:
    path: Path
    page: tiff.Page | None = None
    """None unless the file is a TIFF."""

    def decode(self) -> VideoFrame:
        return _decode_image(self.path) if self.page is None else _decode_page(self.path, self.page)


def list_images(media: Media) -> list[ImageFile] | None:
    """Return the frames of a sequence or of a TIFF file, or None if `media` is a video file."""
    if not isinstance(media, Path):
        media.seek(0)
        if media.read(4) in tiff.SIGNATURES:
            raise PINetError("the source is a TIFF in a file object: give its path instead")
        return None
    files = find_images(media)
    if files is None:
        return _list_pages(media) if media.is_file() else None
    return [image for file in files for image in _list_pages(file) or [ImageFile(file)]]


def _map_file(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


def _list_pages(path: Path) -> list[ImageFile] | None:
    with path.open("rb") as file:
        if file.read(4) not in tiff.SIGNATURES:
            return None
    try:
        return [ImageFile(path, page) for page in tiff.list_pages(_map_file(path))] or None
    except struct.error as error:
        raise PINetError(f"{path} is cut off: copy it again") from error


def _decode_image(path: Path) -> VideoFrame:
    with open_media(path) as container, translate_read_errors(path):
        if is_truncated(path):
            raise PINetError(f"{path} is cut off: copy it again")
        stream = get_video_stream(container, path)
        stream.codec_context.options = {"err_detect": "explode"}  # rather than conceal the damage
        limit = 2 if container.format.name in _ANIMATION_DEMUXERS else 1
        frames = list(islice(container.decode(stream), limit))
    if not frames:
        raise PINetError(f"{path} holds no image")
    if len(frames) > 1:
        raise PINetError(f"{path} is an animation, not one image: give it as a source of its own")
    return frames[0]


def _decode_page(path: Path, page: tiff.Page) -> VideoFrame:
    if page.needs_libtiff:
        _, images = cv2.imreadmulti(str(path), page.index, 1, flags=cv2.IMREAD_UNCHANGED)
        if not images or images[0].dtype != np.uint8:
            raise PINetError(f"cannot decode page {page.index + 1} of {path}: save it as RGB")
        pixel_format = {(): "gray", (3,): "bgr24", (4,): "bgra"}[images[0].shape[2:]]
        return VideoFrame.from_ndarray(np.asarray(images[0], np.uint8), pixel_format)
    data = _map_file(path)  # so that one page of a large stack does not read the whole file
    tiff.select_page(data, page)
    decoder = av.CodecContext.create("tiff", "r")
    with translate_read_errors(path):
        return (decoder.decode(av.Packet(data)) + decoder.decode(None))[0]
