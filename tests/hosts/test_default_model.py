"""The model that each host runs, by `model` and `preset`. tests/comfy covers the nodes."""

import numpy as np
import pytest
import vapoursynth as vs
from clip_files import write_pan

from pinet_model import PINetError, interpolate, load_model
from pinet_model.architectures.paper.config import PaperConfig
from pinet_model.architectures.paper.model import PaperNet
from pinet_model.checkpoints.weights import save_model
from pinet_model.cli import main
from pinet_model.runtime import interpolator
from pinet_model.video import Encoding, Settings
from pinet_model.video.provenance import hash_options

SELECTIONS = [
    ({}, "pinet"),
    ({"preset": "fast"}, "lite"),
    ({"model": "lite"}, "lite"),
    ({"model": "pinet", "preset": "fast"}, "pinet"),
]


def run_python_api(directory, options):
    interpolate(np.zeros((1, 16, 16, 3), np.uint8), **options)


def run_vapoursynth(directory, options):
    vs.core.pinet.Interpolate(vs.core.std.BlankClip(length=1), **options)


def run_command_line(directory, options):
    write_pan(directory / "in", 1, (64, 64))
    flags = [f"--{name}={value}" for name, value in options.items()]
    main(["interpolate", str(directory / "in"), str(directory / "out.mkv"), *flags])


@pytest.mark.parametrize("run_host", [run_python_api, run_vapoursynth, run_command_line])
@pytest.mark.parametrize(("options", "expected"), SELECTIONS)
def test_the_preset_selects_the_model_unless_one_is_named(
    run_host, options, expected, tmp_path, monkeypatch
):
    networks, make_architecture = set(), interpolator.make_architecture

    def record_network(model, *arguments):
        networks.add(model.config.network)
        return make_architecture(model, *arguments)

    monkeypatch.setattr(interpolator, "make_architecture", record_network)
    run_host(tmp_path, options)
    assert networks == {expected}


@pytest.mark.parametrize(("preset", "name"), [("default", "pinet"), ("fast", "lite")])
def test_a_model_on_disk_does_not_replace_the_default(preset, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(PaperNet(PaperConfig(4, 1, 1)), tmp_path / name, {})
    assert load_model(preset=preset).config.network == name


def test_an_unknown_preset_is_refused():
    with pytest.raises(PINetError, match="preset must be one of default, fast, not 'slow'"):
        load_model(preset="slow")


@pytest.mark.parametrize(("preset", "default"), [("default", "pinet"), ("fast", "lite")])
def test_a_batch_record_identifies_the_model_that_ran(preset, default):
    digests = {
        name: hash_options(Settings(model=name, preset=preset), Encoding())
        for name in (None, "pinet", "lite")
    }
    assert digests[None] == digests[default] and digests["pinet"] != digests["lite"]
