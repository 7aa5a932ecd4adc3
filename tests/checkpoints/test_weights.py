import json
import pickle
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from pinet_model import WeightsError, load_model
from pinet_model.architectures.paper.config import PaperConfig
from pinet_model.architectures.paper.model import PaperNet
from pinet_model.checkpoints.weights import BUNDLED_MODELS, read_tensors, save_model, write_tensors


def are_equal(one, other):
    return one.config == other.config and all(
        torch.equal(a, b) for a, b in zip(one.parameters(), other.parameters(), strict=True)
    )


def test_the_bundled_file_says_how_it_was_trained():
    _, header = read_tensors(BUNDLED_MODELS["lite"], "PINet model")
    config = header["training"]["recipe"]
    assert header["training"]["steps"] > config["matching_steps"] + config["motion_steps"]


@pytest.mark.parametrize(("name", "version"), [("pinet", "3"), ("lite", "2")])
def test_a_bundled_model_loads_by_name_unless_one_on_disk_has_it(
    name, version, tmp_path, monkeypatch
):
    with safe_open(BUNDLED_MODELS[name], "pt") as file:
        assert file.metadata()["version"] == version  # so a file of format 2 stays under test
    assert BUNDLED_MODELS[name].stat().st_size < 16e6
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()  # as a clone of this project would be
    assert load_model(name).config.network == name
    save_model(PaperNet(PaperConfig(4, 1, 1)), tmp_path / name / "model.safetensors", {})
    assert load_model(name).config.network == "paper"


@pytest.mark.parametrize("change", [{"fine_scale": 3}, {"softness": "0"}, {"width": 8}])
def test_an_impossible_pinet_configuration_is_refused(tmp_path, change):
    tensors, header = read_tensors(BUNDLED_MODELS["pinet"], "PINet model")
    header["config"] |= change
    write_tensors(tmp_path / "model.safetensors", tensors, header)
    with pytest.raises(WeightsError, match=f"impossible.*{next(iter(change))}"):
        load_model(tmp_path)


def test_a_saved_model_loads_from_its_file_or_directory(model, tmp_path):
    save_model(model, tmp_path / "mön modèle.safetensors", {})
    assert are_equal(load_model(tmp_path / "mön modèle.safetensors"), model)
    assert are_equal(load_model(str(tmp_path)), model)
    save_model(model, tmp_path / "other.safetensors", {})
    with pytest.raises(WeightsError, match="name the file"):
        load_model(tmp_path)


class TouchOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def make_modified_writer(change):
    def write(file):
        tensors, header = read_tensors(BUNDLED_MODELS["lite"], "PINet model")
        change(tensors, header)
        write_tensors(file, tensors, header)

    return write


def write_with_flipped_bit(file):
    content = bytearray(BUNDLED_MODELS["lite"].read_bytes())
    content[-1000] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda f: None, "not a file"),
        (lambda f: f.touch(), "not a whole"),
        (lambda f: f.write_bytes(BUNDLED_MODELS["lite"].read_bytes()[:-10]), "not a whole"),
        (
            lambda f: f.write_bytes(pickle.dumps(TouchOnUnpickle(f.with_name("ran")))),
            "never loads pickles",
        ),
        (lambda f: torch.save({"weight": torch.ones(2)}, f), "never loads pickles"),
        (lambda f: save_file({"weight": torch.ones(2)}, f), "not a PINet model"),
        (write_with_flipped_bit, "damaged"),
        (make_modified_writer(lambda t, h: h.update(version=4)), "version 4"),
        (
            make_modified_writer(lambda t, h: h["config"].update(network="rife")),
            "one of pinet, lite",
        ),
        (make_modified_writer(lambda t, h: t.pop("inet.correct.bias")), "inet.correct.bias"),
        (make_modified_writer(lambda t, h: t.update(stray=torch.ones(1))), "stray"),
        (make_modified_writer(lambda t, h: t["inet.correct.bias"].fill_(torch.nan)), "not finite"),
        (make_modified_writer(lambda t, h: h["config"].update(decoder=32)), "does not fit"),
        (
            make_modified_writer(lambda t, h: h["config"].update(decoder=10**9)),
            "impossible decoder",
        ),
        (make_modified_writer(lambda t, h: h["config"].pop("decoder")), "configuration"),
    ],
)
def test_a_wrong_file_is_refused_by_name(tmp_path, write, cause):
    write(file := tmp_path / "suspect.safetensors")
    with pytest.raises(WeightsError, match=cause) as refusal:
        load_model(str(file))
    assert "suspect.safetensors" in str(refusal.value)
    assert not (tmp_path / "ran").exists()


class FakeHub(BaseHTTPRequestHandler):
    """Serves the bundled file as revision v1 of acme/slowmo."""

    def do_HEAD(self):
        found = self.path == "/acme/slowmo/resolve/v1/model.safetensors"
        self.send_response(200 if found else 404)
        if found:
            self.send_header("ETag", '"' + "b" * 64 + '"')
            self.send_header("X-Repo-Commit", "a" * 40)
        else:
            self.send_header(
                "X-Error-Code", "RevisionNotFound" if "acme/slowmo" in self.path else "RepoNotFound"
            )
        self.send_header(
            "Content-Length", str(BUNDLED_MODELS["lite"].stat().st_size if found else 0)
        )
        self.end_headers()
        return found

    def do_GET(self):
        if self.do_HEAD():
            self.server.downloads += 1
            self.wfile.write(BUNDLED_MODELS["lite"].read_bytes())

    def log_message(self, *arguments):
        pass


LOAD = """
import json, sys
from pinet_model import WeightsError, load_model
def attempt(name):
    try:
        return sum(p.double().sum().item() for p in load_model(name).parameters())
    except WeightsError as error:
        return str(error)
print(json.dumps([attempt(name) for name in ("lite", *sys.argv[1:])]))
"""


def test_a_hub_repository_is_fetched_once_and_then_works_offline(tmp_path, user_env):
    server = ThreadingHTTPServer(("127.0.0.1", 0), FakeHub)
    server.downloads = 0
    threading.Thread(target=server.serve_forever, daemon=True).start()
    env = {k: v for k, v in user_env.items() if not k.startswith("HF_")}
    env |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(tmp_path),
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }

    def load(*names):
        return json.loads(
            subprocess.check_output([sys.executable, "-c", LOAD, *names], env=env, cwd=tmp_path)
        )

    try:
        bundled, first, again, no_revision, no_repository = load(
            "acme/slowmo@v1", "acme/slowmo@v1", "acme/slowmo@v9", "acme/none"
        )
    finally:
        server.shutdown()
        server.server_close()
    assert bundled == first == again
    assert server.downloads == 1
    assert "acme/slowmo" in no_revision and "v9" in no_revision
    assert "acme/none" in no_repository and "\n" not in no_repository
    assert load("acme/slowmo@v1") == [bundled, bundled]
