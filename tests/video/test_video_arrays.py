"""`pinet_model.interpolate`: tensors or arrays in, frames out."""

import numpy as np
import pytest
import torch
from video_files import compute_psnr, create_pan

from pinet_model import PINetError, interpolate


def test_arrays_give_the_frames_between():
    source = create_pan([0, 8])
    first, middle, last = interpolate(source, 2, "trim")
    assert np.array_equal([first, last], source) and not np.shares_memory(first, source)
    assert (
        compute_psnr(middle, create_pan([4])[0])
        > compute_psnr(source.mean(0), create_pan([4])[0]) + 5
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda frames: torch.tensor(frames / 255, dtype=torch.float32, requires_grad=True),
        lambda frames: list(torch.tensor(frames / 255, dtype=torch.bfloat16)),
        lambda frames: frames[..., 0] / 256,
        lambda frames: frames[..., :1].astype(np.uint16) * 257,
    ],
)
def test_results_are_like_the_frames_given(convert):
    source = convert(create_pan([0, 4]))
    actual = list(interpolate(source, 2))
    assert [(type(f), f.dtype, f.shape) for f in actual] == 4 * [
        (type(source[0]), source[0].dtype, source[0].shape)
    ]
    assert (actual[2] == source[1]).all()


def test_channels_first_is_refused():
    with pytest.raises(PINetError, match="channels last"):
        interpolate(torch.zeros(2, 3, 64, 96))
