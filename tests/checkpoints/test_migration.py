"""Files of formats 1 and 2, which do not name their network.

In format 1, `lite` had no rematcher and a narrower refiner. `format_1/` and `format_2/` were
written by `pinet train` at commits 65c2908 and ece6869: 5 steps of a network with 2 channels per
layer, on a clip named `coffee`.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from clip_files import write_pan
from safetensors.torch import load_file
from stills import compute_psnr, render_pan, render_view

from pinet_model import interpolate, load_model
from pinet_model.architectures.blocks import Conv
from pinet_model.checkpoints.weights import FORMAT_VERSION, build_model, read_tensors
from pinet_model.cli import main
from pinet_model.training.run import CHECKPOINT

INLET = "refiner.unet.inlet.0.weight"
KEPT = [*range(52), *range(56, 60), *range(64, 68), *range(72, 97)]


def assert_preserved(new, old, version):
    for name, tensor in old.items():
        is_widened = version == 1 and name.endswith(INLET)
        assert (new[name][:, KEPT] if is_widened else new[name]).equal(tensor.float()), name
        assert new[name].count_nonzero() == tensor.count_nonzero(), name


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_model_keeps_every_weight_and_interpolates(version):
    directory = Path(__file__).with_name(f"format_{version}")
    stored, model = load_file(directory / "model.safetensors"), load_model(directory)
    assert_preserved(model.state_dict(), stored, version)
    frames = render_pan([0, 4], size=(64, 64))
    output = list(interpolate(frames, 2, model=model))[1]
    expected = render_view(2, size=(64, 64))
    assert compute_psnr(output, expected) > compute_psnr(np.mean(frames, axis=0), expected) + 3


def select_tensors(tensors, prefix):
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def get_stored_moments(tensors, model, version):
    """Return the first moments by parameter name. The file keys them by position."""
    kernels = {f"{name}.weight" for name, x in model.named_modules() if isinstance(x, Conv)}
    names = [x for x, _ in model.named_parameters() if version > 1 or "rematcher" not in x]
    keys = {}
    for is_kernel, pattern in ((True, "muon.{}.momentum"), (False, "adamw.{}.exp_avg")):
        group = [name for name in names if (name in kernels) == is_kernel]
        keys |= {f"optimiser.{pattern.format(index)}": name for index, name in enumerate(group)}
    return {keys[k]: v for k, v in tensors.items() if k.endswith((".momentum", ".exp_avg"))}


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_checkpoint_opens_whole(version):
    file = Path(__file__).with_name(f"format_{version}") / CHECKPOINT
    stored, (tensors, header) = load_file(file), read_tensors(file, "PINet checkpoint")
    assert (header["training"]["steps"], header["config"]["network"]) == (5, "lite")
    for prefix in ("model.", "average."):
        model = build_model(header["config"], select_tensors(tensors, prefix), file)
        assert_preserved(model.state_dict(), select_tensors(stored, prefix), version)
    assert len(select_tensors(tensors, "optimiser.")) == len(select_tensors(stored, "optimiser."))
    moments = get_stored_moments(tensors, model, FORMAT_VERSION)
    expected = get_stored_moments(stored, model, version)
    assert INLET in expected and moments.keys() == expected.keys()
    assert_preserved(moments, expected, version)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "arguments",
    ["run", "run --network=pinet", "run --start=pinet", "run --pool=4", "new --start=run"],
)
def test_training_an_earlier_run_is_refused_and_changes_no_file(
    version, arguments, tmp_path, monkeypatch
):
    def read_files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    monkeypatch.chdir(tmp_path)
    write_pan(tmp_path / "clips" / "coffee", 4, (64, 64))
    shutil.copytree(Path(__file__).with_name(f"format_{version}"), "run")
    expected = read_files()
    with pytest.raises(SystemExit, match=r"lite network, which cannot be trained.*--start pinet"):
        main(["train", "clips", *arguments.split()])
    assert read_files() == expected
