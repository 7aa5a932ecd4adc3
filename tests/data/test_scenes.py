"""The generated scenes that SelFlow trains on."""

import cv2
import numpy as np
import pytest
from clip_files import write_pan
from stills import SMALL, compute_psnr

from pinet_model.data.clips import find_clips
from pinet_model.data.footage import prepare_footage
from pinet_model.data.scenes import sample_scene


@pytest.fixture
def footage(tmp_path):
    for name in ("chelsea", "coffee"):
        write_pan(tmp_path / "clips" / name, 13, SMALL, name, speed=1.5)
    return prepare_footage(find_clips(tmp_path / "clips"), tmp_path / "cache")


def test_a_scenes_flow_aligns_its_images(footage):
    gains = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        scene = sample_scene(rng, footage, SMALL, 2, gaps=(2, 3), speed=1)
        first, second = (scene.render(time, rng) / np.float32(255) for time in (0, 1))
        flow = cv2.resize(scene.compute_flow(0, 1).transpose(1, 2, 0), SMALL)
        grid = np.dstack(np.meshgrid(*map(np.arange, SMALL))).astype(np.float32)
        warped = cv2.remap(second, grid + 4 * flow[..., :2], None, cv2.INTER_LINEAR)
        visible = flow[..., 3] > 0.99
        gains.append(
            compute_psnr(warped[visible], first[visible])
            - compute_psnr(second[visible], first[visible])
        )
    assert np.median(gains) > 6
    assert sorted(gains)[1] > 0, (
        gains
    )  # thin strokes or a glow, which no flow explains, spoil a few
