import os
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

# The Hub client fails on a reused connection if the environment's timeout overflows poll().
os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"

IS_XDIST_WORKER = "PYTEST_XDIST_WORKER" in os.environ
if IS_XDIST_WORKER:  # the workers fill the cores; a test of thread counts sets its own
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group tests for `--dist loadgroup`, so that ComfyUI and each module fixture start once."""
    if IS_XDIST_WORKER:
        for item in items:
            group = "comfy" if "comfy" in item.fixturenames else item.path.stem
            item.add_marker(pytest.mark.xdist_group(group))


@cache
def load_bundled_model(name):
    from pinet_model import BUNDLED_MODELS, load_model

    return load_model(BUNDLED_MODELS[name])


def set_default_model(monkeypatch, name):
    """Make `name` the default of every preset in this process, which reads its file only once."""
    from pinet_model import load_model
    from pinet_model.core.presets import PRESETS

    def load_cached_model(source, **options):
        return load_bundled_model(name) if source is None else load_model(source, **options)

    for preset_name, preset in PRESETS.items():
        monkeypatch.setitem(PRESETS, preset_name, replace(preset, default_model=name))
    monkeypatch.setattr("pinet_model.runtime.interpolator.load_model", load_cached_model)


@pytest.fixture(scope="session")
def model():
    return load_bundled_model("lite")


@pytest.fixture(params=["pinet", "lite"])
def each_network(request, monkeypatch):
    """Makes each bundled network the default in turn."""
    set_default_model(monkeypatch, request.param)
    return request.param


@pytest.fixture
def lite_by_default(monkeypatch):
    """For tests of `lite`, and for those whose subject is no network: `lite` is the cheaper one."""
    set_default_model(monkeypatch, "lite")


@pytest.fixture(scope="session")
def user_env(tmp_path_factory):
    """The environment of a user who has activated this Python's virtual environment."""
    return {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "XDG_CONFIG_HOME": str(tmp_path_factory.mktemp("config")),
    }
