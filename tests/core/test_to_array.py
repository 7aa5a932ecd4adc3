"""`Frame.to_array` equals `np.stack`, whichever library interleaves the planes."""

import numpy as np
import pytest

from pinet_model import Frame


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float16, np.float32])
@pytest.mark.parametrize(
    "shape", [(5, 7, 1), (5, 7, 3), (5, 7, 4), (1, 1, 3), (4, 1, 4), (1, 3, 3)]
)
@pytest.mark.parametrize("is_planar", [False, True])
def test_planes_are_interleaved(dtype, shape, is_planar):
    expected = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    frame = Frame.from_array(expected)
    if is_planar:
        frame = frame.with_planes([plane.copy() for plane in frame.planes])
    assert frame.to_array().dtype == dtype and np.array_equal(frame.to_array(), expected)
    for out in (np.zeros(shape, dtype), np.zeros(shape, np.float64)):
        assert frame.to_array(out) is out and np.array_equal(out, expected)


def test_planes_of_different_sizes_are_refused():
    luma, chroma = np.zeros((4, 4), np.uint8), np.zeros((2, 2), np.uint8)
    with pytest.raises(ValueError, match="same shape"):
        Frame((luma, chroma, chroma), "yuv").to_array()
