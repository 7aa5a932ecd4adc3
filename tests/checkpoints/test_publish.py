"""`pinet publish`, with the Hub's own client against a fake server on loopback."""

import base64
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from huggingface_hub import ModelCard, constants

from pinet_model import load_model
from pinet_model.checkpoints.weights import read_tensors, save_model
from pinet_model.cli import main

TOKEN = "fake-token"


class FakeHub(BaseHTTPRequestHandler):
    """Has room for one repository, acme/slowmo, and takes its weights through Git LFS."""

    def send_json(self, body, status=200):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def read_body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def reject_bad_token(self):
        if wrong := self.headers["Authorization"] != f"Bearer {TOKEN}":
            self.send_json({"error": "Invalid credentials"}, 401)
        return wrong

    def do_GET(self):
        if self.reject_bad_token():
            return
        hub = self.server
        files = [{"rfilename": name} for name in hub.files]
        state = {"id": "acme/slowmo", "sha": f"{hub.commits:040x}", "private": hub.private}
        hub.commits += hub.has_concurrent_commit
        self.send_json(state | {"siblings": files})

    def do_PUT(self):
        self.server.blobs[self.path[1:]] = self.read_body()
        self.send_json({})

    def do_POST(self):
        hub, lines = self.server, [json.loads(line) for line in self.read_body().splitlines()]
        request = lines[0]
        if self.reject_bad_token():
            return
        if self.path == "/api/repos/create":
            assert (request["organization"], request["name"]) == ("acme", "slowmo")
            exists = hub.private is not None
            if not exists:
                hub.private = request.get("private") or request.get("visibility") == "private"
            self.send_json({"url": f"{hub.url}/acme/slowmo"}, 409 if exists else 200)
        elif self.path == "/api/validate-yaml":
            self.send_json({})
        elif self.path == "/api/models/acme/slowmo/preupload/main":
            modes = {"model.safetensors": "lfs", "README.md": "regular"}
            files = [f | {"uploadMode": modes[f["path"]]} for f in request["files"]]
            self.send_json({"files": [file | {"shouldIgnore": False} for file in files]})
        elif self.path == "/acme/slowmo.git/info/lfs/objects/batch":
            (blob,) = request["objects"]
            actions = {"upload": {"href": f"{hub.url}/{blob['oid']}"}}
            self.send_json({"objects": [blob | {"actions": actions}]})
        else:
            assert self.path == "/api/models/acme/slowmo/commit/main"
            self.commit(*(line["value"] for line in lines))

    def commit(self, header, *files):
        hub = self.server
        if int(header.get("parentCommit", f"{hub.commits:x}"), 16) != hub.commits:
            return self.send_json({"error": "A commit has happened since"}, 412)
        for file in files:
            content = hub.blobs[file["oid"]] if "oid" in file else base64.b64decode(file["content"])
            hub.files[file["path"]] = content
        hub.commits += 1
        oid = f"{hub.commits:040x}"
        self.send_json({"commitOid": oid, "commitUrl": f"{hub.url}/acme/slowmo/commit/{oid}"})

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), FakeHub)
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.files, server.blobs, server.commits, server.private, server.has_concurrent_commit = (
        {},
        {},
        0,
        None,
        False,
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    # The client read its environment when it was imported.
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no token"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING_FACE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="module")
def run(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    training = {"steps": 1234, "recipe": {"batch": 6}, "clips": ["our wedding", "first steps"]}
    save_model(model, directory / "model.safetensors", training)
    return str(directory)


def test_a_model_and_its_card_arrive_in_one_private_commit(hub, run, model, tmp_path, capsys):
    main(["publish", run, "acme/slowmo", "--licence", "mit"])
    assert (hub.commits, hub.private) == (1, True)
    assert f"(private). Load it as acme/slowmo@{1:040x}" in capsys.readouterr().out

    (file := tmp_path / "fetched.safetensors").write_bytes(hub.files["model.safetensors"])
    torch.testing.assert_close(load_model(file).state_dict(), model.state_dict(), atol=0, rtol=0)
    assert read_tensors(file, "PINet model")[1]["training"]["clip_count"] == 2
    card = ModelCard(hub.files["README.md"].decode())
    assert (card.data.license, card.data.library_name) == ("mit", "pinet")
    assert "| steps | 1234 |" in card.text and "--model acme/slowmo" in card.text
    assert not any(b"wedding" in content for content in hub.files.values())


@pytest.mark.parametrize("name", ["model.safetensors", "README.md"])
def test_a_file_is_replaced_only_on_request(hub, run, name):
    hub.private, hub.files = True, {name: b"mine", "notes.txt": b"notes"}
    with pytest.raises(SystemExit, match=f"already has {name}: give --overwrite"):
        main(["publish", run, "acme/slowmo"])
    assert (hub.files[name], hub.blobs) == (b"mine", {})
    main(["publish", run, "acme/slowmo", "--overwrite"])
    assert hub.files[name] != b"mine" and hub.files["notes.txt"] == b"notes"


def test_a_commit_that_arrives_meanwhile_is_not_replaced(hub, run):
    hub.has_concurrent_commit = True
    with pytest.raises(SystemExit, match="A commit has happened since"):
        main(["publish", run, "acme/slowmo"])
    assert hub.files == {}


@pytest.mark.parametrize("exists", [False, True])
def test_a_model_goes_public_only_on_request(hub, run, exists):
    if exists:
        hub.private = False
        with pytest.raises(SystemExit, match="is public: give --public"):
            main(["publish", run, "acme/slowmo"])
    main(["publish", run, "acme/slowmo", "--public"])
    assert (hub.commits, hub.private) == (1, False)


@pytest.mark.parametrize(
    ("token", "source", "repository", "cause"),
    [
        ("", "", "acme/slowmo", "needs a Hub token"),
        ("expired", "", "acme/slowmo", "could not publish to acme/slowmo: .*401"),
        (TOKEN, "", "slowmo", "owner/name"),
        (TOKEN, "", "acme/slowmo@v1", "owner/name"),
        (TOKEN, "/missing", "acme/slowmo", "missing"),
    ],
)
def test_a_failure_is_one_line(hub, run, monkeypatch, token, source, repository, cause):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(SystemExit, match=cause) as failure:
        main(["publish", run + source, repository])
    assert "\n" not in str(failure.value) and hub.private is None
