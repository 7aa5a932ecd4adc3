"""SelFlow's augmentation."""

from itertools import product

import pytest
import torch

from pinet_model.architectures.analysis import AnalysisImage
from pinet_model.ops import warp
from pinet_model.training.selflow.mirror import Mirror


@pytest.mark.parametrize("space", list(product([False, True], repeat=2)))
def test_a_mirrored_flow_aligns_the_mirrored_images(space):
    torch.manual_seed(0)
    luma, chroma, flow = (
        torch.rand(1, 1, 16, 24),
        torch.rand(1, 2, 8, 12),
        torch.randn(1, 2, 16, 24),
    )
    mirror, original_flow = Mirror(space, (True, False)), flow.clone()
    source, expected = (
        mirror.apply_to_image(AnalysisImage(each, chroma)) for each in (luma, warp(luma, flow))
    )
    torch.testing.assert_close(warp(source.luma, mirror.apply_to_flow(flow)), expected.luma)
    torch.testing.assert_close(
        source.chroma.sum((2, 3)), chroma.sum((2, 3)) * torch.tensor([-1, 1])
    )
    assert flow.equal(original_flow)  # samples are cached
