"""Load PINet Model, in a real server."""

import pickle

import numpy as np
import pytest
from comfy_clips import render_pan
from comfy_server import make_node

from pinet_model import interpolate, load_model
from pinet_model.checkpoints.weights import BUNDLED_MODELS, save_model

CLIP = render_pan([0, 6], height=32, width=48)


def make_loader_inputs(model_name="bundled", **inputs):
    loader = make_node("PINetModelLoader", model_name=model_name, **inputs)
    return {"factor": 2, "model": ["loader", 0], "others": {"loader": loader}}


@pytest.fixture
def model_directory(comfy):
    (comfy.base / "models" / "pinet").mkdir(parents=True, exist_ok=True)
    return comfy.base / "models" / "pinet"


@pytest.fixture(scope="module")
def altered(tmp_path_factory):
    model, file = load_model(), tmp_path_factory.mktemp("model") / "altered.safetensors"
    for parameter in model.parameters():
        parameter *= 0.9
    save_model(model, file, {})
    return file.read_bytes()


def test_bundled_files_and_the_hub(comfy, comfy_hub, model_directory, altered):
    def interpolate_images(**inputs):
        return comfy.call_node("PINetInterpolate", images, **make_loader_inputs(**inputs))

    images = comfy.make_load_node(CLIP)
    default = comfy.call_node("PINetInterpolate", images, factor=2)
    assert np.array_equal(interpolate_images(), default)

    (model_directory / "mine.safetensors").write_bytes(altered)
    mine = interpolate_images(model_name="mine.safetensors")
    assert not np.array_equal(mine, default)

    comfy_hub.files["/owner/name/resolve/v2/model.safetensors"] = altered
    assert np.array_equal(interpolate_images(repository="owner/name@v2"), mine)

    (model_directory / "mine.safetensors").write_bytes(BUNDLED_MODELS["pinet"].read_bytes())
    assert np.array_equal(interpolate_images(model_name="mine.safetensors"), default), (
        "replaced, so read again"
    )


@pytest.mark.parametrize(
    ("name", "preset", "expected_model"),
    [
        ("bundled", "default", "pinet"),
        ("bundled", "fast", "lite"),
        ("lite", "default", "lite"),
        ("pinet", "fast", "pinet"),
    ],
)
def test_a_bundled_network_is_chosen_by_name_or_by_preset(comfy, name, preset, expected_model):
    images = comfy.call_node(
        "PINetInterpolate", comfy.make_load_node(CLIP), preset=preset, **make_loader_inputs(name)
    )
    expected = np.stack(list(interpolate(CLIP, 2, "trim", model=expected_model, preset=preset)))
    np.testing.assert_allclose(images, expected, atol=1e-5)


def test_only_safetensors_files_are_offered(comfy, model_directory):
    for name in ("offered.safetensors", "old.pth"):
        (model_directory / name).touch()
    inputs = comfy.get_json("/object_info/PINetModelLoader")["PINetModelLoader"]["input"]
    options = inputs["required"]["model_name"][1]["options"]
    assert options[0] == "bundled" and "offered.safetensors" in options and "old.pth" not in options


@pytest.mark.parametrize("name", ["cut_off.safetensors", "pickled.safetensors"])
def test_a_bad_file_is_refused_by_name(comfy, model_directory, altered, name):
    (model_directory / name).write_bytes(altered[:100_000] if "cut" in name else pickle.dumps({}))
    assert name in comfy.get_validation_error("PINetInterpolate", CLIP, **make_loader_inputs(name))


@pytest.mark.parametrize(
    ("repository", "message"),
    [
        ("owner/missing", "could not be fetched"),
        (str(BUNDLED_MODELS["lite"]), "must be owner/name"),
    ],
    ids=["missing", "path"],
)
def test_a_bad_repository_is_refused(comfy, repository, message):
    assert message in comfy.get_validation_error(
        "PINetInterpolate", CLIP, **make_loader_inputs(repository=repository)
    )
