"""`stream` frees what playback has passed, and nothing that it needs again."""

import weakref
from fractions import Fraction

import pytest
from stills import SMALL, render_pan

from pinet_model import Frame, Interpolator, Timing
from pinet_model.runtime.engine import Engine

FRAME_COUNT = 5
TIMES = [Fraction(index, 8) for index in range(8 * (FRAME_COUNT - 1) + 1)]


@pytest.mark.parametrize("direction", [1, -1], ids=["forward", "reverse"])
def test_each_pair_is_prepared_once_and_freed_after_forward_playback(monkeypatch, direction):
    references, prepare_pair = [], Engine.prepare_pair

    def record_pair(*arguments):
        pair = prepare_pair(*arguments)
        references.append(weakref.ref(pair))
        return pair

    monkeypatch.setattr(Engine, "prepare_pair", record_pair)
    frames = [Frame.from_array(x) for x in render_pan(range(0, 4 * FRAME_COUNT, 4), size=SMALL)]
    interpolator = Interpolator(Timing.at(FRAME_COUNT, TIMES[::direction]), device="cpu")
    list(interpolator.stream(frames.__getitem__))
    assert len(references) == FRAME_COUNT - 1
    if direction == 1:  # a worker thread may still hold the last pair
        assert not any(reference() for reference in references[:-1])
