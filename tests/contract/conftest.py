"""The contract suite needs neither VapourSynth nor PyAV, so that it runs on any GPU machine."""

import os
from functools import cache, partial

import pytest
import torch
from executors import ReplayingExecutor

from pinet_model import load_model
from pinet_model.runtime import interpolator

HAS_GPU = torch.accelerator.is_available()
if os.environ.get("PINET_REQUIRE_GPU") and not HAS_GPU:
    pytest.exit("PINET_REQUIRE_GPU is set, and torch finds no GPU", returncode=1)

get_model = cache(load_model)


@pytest.fixture(params=["pinet", "lite"])
def network(request):
    return get_model(request.param)


@pytest.fixture(
    params=[
        "cpu",
        "pipelined",
        pytest.param("gpu", marks=pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")),
    ]
)
def device(request, monkeypatch):
    """`pipelined` is the CPU, driven as a GPU is: one thread, batches, prefetch and replay."""
    if request.param == "pipelined":
        executor = ReplayingExecutor()
        monkeypatch.setattr(interpolator, "get_executor", lambda _: executor)
    return "auto" if request.param == "gpu" else "cpu"


@pytest.fixture
def make_interpolator(network, device):
    return partial(interpolator.Interpolator, model=network, device=device)
