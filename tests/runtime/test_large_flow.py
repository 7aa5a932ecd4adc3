"""`FlowEstimator` on frames above the network's size limit."""

import numpy as np
import pytest
from stills import render_pan

from pinet_model import FlowEstimator, Frame
from pinet_model.architectures.selflow import chunks, large_frames
from pinet_model.runtime import flow

SIZE = (203, 131)
FRAMES = [Frame.from_array(x) for x in render_pan([0, 3, 9], size=SIZE, name="astronaut")]


@pytest.fixture(autouse=True)
def lower_limits(monkeypatch):
    for module in (flow, large_frames):
        monkeypatch.setattr(module, "MAX_NETWORK_PIXELS", 128 * 88)
    monkeypatch.setattr(chunks, "_CELLS_PER_CHUNK", 1)


def estimate_motion():
    return FlowEstimator(3, device="cpu").motion(1, FRAMES.__getitem__)


def test_the_flow_is_in_pixels_of_the_full_size():
    motion = estimate_motion()
    assert motion.flow.shape == (131, 203, 2)
    assert np.median(np.linalg.norm(motion.flow - [6, 0], axis=2)) < 0.1
    assert motion.occlusion[5:-5, 10:-10].mean() < 0.02


def test_parallel_chunks_give_the_serial_result(monkeypatch):
    expected = estimate_motion()
    monkeypatch.setattr(flow, "_map_in_parallel", map)
    assert np.array_equal(estimate_motion().flow, expected.flow)
