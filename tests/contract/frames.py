"""Float RGB images as frames of other formats, and outputs as images."""

import cv2
import numpy as np

from pinet_model import Frame

SIZE = (96, 64)


def to_yuv420(image, bits=8):
    luma, cr, cb = np.moveaxis(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb), 2, 0)
    chroma = [cv2.resize(x, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for x in (cb, cr)]
    planes = [16 + 219 * luma, *(16 + 224 * plane for plane in chroma)]
    dtype = np.uint8 if bits == 8 else np.uint16
    planes = tuple((plane * 2 ** (bits - 8)).round().astype(dtype) for plane in planes)
    return Frame(planes, "yuv", bits, full_range=False)


FORMATS = {
    "yuv420p8": to_yuv420,
    "yuv420p10": lambda image: to_yuv420(image, 10),
    "rgb48": lambda image: Frame.from_array((image * 65535).round().astype(np.uint16)),
    "grey half": lambda image: Frame.from_array(image[..., 1].astype(np.float16)),
    "rgba float": lambda image: Frame.from_array(np.dstack([image, 0.5 + image[..., :1] / 2])),
}


def get_samples(frame):
    """Return all planes as one vector, in which the whole range is 1."""
    return np.concatenate(
        [plane.ravel() / frame.get_peak(index) for index, plane in enumerate(frame.planes)]
    )


def render_image(interpolator, images, number, **options):
    frames = [Frame.from_array(image) for image in images]
    return interpolator.frame(number, frames.__getitem__, **options).frame.to_array()
