"""A real ComfyUI on loopback, and a client of its HTTP and websocket API."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import numpy as np
import psutil
import requests

ROOT = Path(__file__).parents[2]


@dataclass
class Run:
    """What the server said about one prompt."""

    end: str = ""
    error: str = ""
    progress: list = field(default_factory=list)
    """(node, value, max)."""
    outputs: dict = field(default_factory=dict)


def make_node(class_type, **inputs):
    return {"class_type": class_type, "inputs": inputs}


class Server:
    def __init__(self, base, port, pid):
        self.base, self.url, self.pid = base, f"http://127.0.0.1:{port}", pid

    def get_json(self, path):
        response = requests.get(self.url + path, timeout=60)
        response.raise_for_status()
        return response.json()

    def run_prompt(self, prompt, cancel_at=None):
        """Queue a prompt and follow it. Cancel it when the node `cancel_at` reports progress."""
        return asyncio.run(asyncio.wait_for(self._follow_prompt(prompt, cancel_at), 900))

    async def _follow_prompt(self, prompt, cancel_at):
        client, run = uuid.uuid4().hex, Run()
        async with (
            aiohttp.ClientSession(self.url) as http,
            http.ws_connect(f"/ws?clientId={client}") as messages,
        ):
            reply = await http.post("/prompt", json={"prompt": prompt, "client_id": client})
            answer = await reply.json()
            assert reply.ok and not answer["node_errors"], answer
            async for message in messages:
                kind, data = map(message.json().get, ("type", "data"))
                if kind == "progress":
                    run.progress.append((data["node"], data["value"], data["max"]))
                    if data["node"] == cancel_at:
                        await http.post("/interrupt")
                        cancel_at = None
                elif kind == "executed":
                    run.outputs[data["node"]] = data["output"]
                elif kind in ("execution_success", "execution_error", "execution_interrupted"):
                    run.end = kind.removeprefix("execution_")
                    run.error = data.get("exception_message", "").strip()
                    return run
        raise AssertionError(f"the server went away: see {self.base / 'server.log'}")

    def make_load_node(self, array):
        """A node that gives `array`, as an IMAGE or a MASK."""
        name = f"{uuid.uuid4().hex}.npy"
        np.save(self.base / "input" / name, array)
        return make_node("ProbeLoad", name=name)

    def make_prompt(self, class_type, images, mask=None, others=None, slots=(0,), **inputs):
        """A prompt with one node, "it", between arrays and a probe on each of its `slots`."""
        prompt = {"images": images if isinstance(images, dict) else self.make_load_node(images)}
        if mask is not None:
            prompt["mask"], inputs["mask"] = self.make_load_node(mask), ["mask", 0]
        prompt["it"] = make_node(class_type, images=["images", 0], **inputs)
        probes = {f"slot{slot}": make_node("ProbeSave", value=["it", slot]) for slot in slots}
        return prompt | probes | (others or {})

    def call_node(self, *args, slots=(0,), **inputs):
        """The node's outputs as arrays; or the array, for one slot."""
        run = self.run_prompt(self.make_prompt(*args, slots=slots, **inputs))
        assert run.end == "success", run.error
        arrays = [np.load(run.outputs[f"slot{slot}"]["path"][0]) for slot in slots]
        return arrays if len(arrays) > 1 else arrays[0]

    def get_validation_error(self, *args, **inputs):
        """The error with which the node refuses, before any work."""
        run = self.run_prompt(self.make_prompt(*args, **inputs))
        assert run.end == "error" and not run.progress and "\n" not in run.error, run
        return run.error

    def run_probe(self, probe, **inputs):
        """What a probe node reports."""
        run = self.run_prompt({"probe": make_node(probe, **inputs)})
        assert run.end == "success", run.error
        return json.loads(run.outputs["probe"]["report"][0])

    def clear_cache(self):
        """Empty the server's cache of results. It does so between prompts."""
        requests.post(self.url + "/free", json={"free_memory": True}, timeout=60)
        for _ in range(2):
            self.run_probe("ProbeState")

    def measure_memory(self, prompt):
        """Run a prompt, and also give the most bytes by which the server grew meanwhile."""
        self.clear_cache()
        memory = psutil.Process(self.pid).memory_info
        start = peak = memory().rss
        with ThreadPoolExecutor() as pool:
            run = pool.submit(self.run_prompt, prompt)
            while not wait([run], 0.02).done:
                peak = max(peak, memory().rss)
        print(f"the server grew by {(peak - start) / 1e9:.3f} GB")
        return run.result(), peak - start

    def get_saved_paths(self, output):
        """The files of a save or preview node's output."""
        return [self.base / f["type"] / f["subfolder"] / f["filename"] for f in output["images"]]


@contextmanager
def run_server(base, python=sys.executable, **environment):
    """Run ComfyUI with whatever is in `base / "custom_nodes"`, and the probe nodes."""
    fetch = [sys.executable, ROOT / "scripts" / "fetch_comfyui.py"]
    comfyui = Path(subprocess.check_output(fetch, text=True).strip())
    shutil.copytree(comfyui / "input", base / "input", dirs_exist_ok=True)
    shutil.copy(Path(__file__).with_name("comfy_probes.py"), base / "custom_nodes")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [python, comfyui / "main.py", "--cpu", "--listen=127.0.0.1", f"--port={port}"]
    command += ["--disable-api-nodes", "--disable-auto-launch", f"--base-directory={base}"]
    command += ["--database-url=sqlite:///:memory:"]
    log = base / "server.log"
    with log.open("w") as sink:
        process = subprocess.Popen(
            command, cwd=base, stdout=sink, stderr=sink, env=os.environ | environment
        )
    try:
        server = Server(base, port, process.pid)
        while True:
            assert process.poll() is None, log.read_text()
            with suppress(requests.ConnectionError):
                known = server.get_json("/object_info")
                break
            time.sleep(0.2)
        assert "PINetInterpolate" in known and "ProbeLoad" in known, log.read_text()
        yield server
    finally:
        process.kill()
        process.wait()
