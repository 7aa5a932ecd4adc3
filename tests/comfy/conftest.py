from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from comfy_server import ROOT, run_server


class Hub(BaseHTTPRequestHandler):
    """A stand-in for the Hub, which serves the `files` of its server by their paths."""

    def do_HEAD(self):
        body = self.server.files.get(self.path)
        self.send_response(404 if body is None else 200)
        self.send_header("ETag", '"1234"')
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.files.get(self.path, b""))

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def comfy_hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.files = {}
        Thread(target=hub.serve_forever, daemon=True).start()
        yield hub
        hub.shutdown()


@pytest.fixture(scope="session")
def comfy(tmp_path_factory, comfy_hub):
    """One server for all tests, with this checkout in its `custom_nodes/`, as a clone would be."""
    base = tmp_path_factory.mktemp("comfyui")
    (base / "custom_nodes").mkdir()
    (base / "custom_nodes" / "PINet").symlink_to(ROOT)
    hub = f"http://127.0.0.1:{comfy_hub.server_port}"
    with run_server(base, HF_ENDPOINT=hub, HF_HOME=str(base / "hub"), HF_HUB_OFFLINE="0") as server:
        yield server
