"""Training under torchrun, on loopback."""

import re
import socket
import subprocess
import sys

import pytest
import torch
from clip_files import write_pan

from pinet_model import load_flow_model, load_model
from pinet_model.checkpoints.weights import create_model, read_tensors
from pinet_model.cli import main
from pinet_model.data import distributed
from pinet_model.data.clips import find_clips
from pinet_model.training.run import Run, read_training_config
from pinet_model.training.trainer import TrainingInputs

PAPER = "--network=paper --channels=4 --flow-channels=1 --radius=1 --width=32 --height=32"
PAPER += " --longest-gap=10 --batch=2 --epoch-steps=2 --motion-epochs=1 --epochs=5"
SELFLOW = "--network=selflow --start=bundled --stage=occ --width=64 --height=64 --steps=4"


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    root = tmp_path_factory.mktemp("clips")
    for name in ("chelsea", "coffee", "astronaut"):
        write_pan(root / name, 11, (96, 64), name)
    return root


def run_torchrun(env, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return subprocess.run(
        ["torchrun", *launch, "--no-python", "--", "pinet", *arguments],
        env=env | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        timeout=900,
    )


def read_stored_vector(run, pattern):
    tensors = read_tensors(run / "checkpoint.safetensors", "PINet checkpoint")[0]
    return flatten_tensors(
        {name: value for name, value in tensors.items() if re.search(pattern, name)}
    )


def flatten_tensors(tensors):
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])


@pytest.mark.slow
@pytest.mark.parametrize("options", [PAPER, SELFLOW], ids=["paper", "selflow"])
def test_two_processes_reach_the_weights_of_one(clips, tmp_path, user_env, options):
    one, two = tmp_path / "one", tmp_path / "two"
    if options == SELFLOW:  # of one clip none is held out, which spares minutes of validation
        write_pan(tmp_path / "alone" / "coffee", 11, (96, 64))
        clips = tmp_path / "alone"
    options = [*options.split(), "--device=cpu"]
    main(["train", str(clips), str(one), *options])
    result = run_torchrun(user_env, "train", clips, two, *options)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("The model is in") == 1
    logs = [(run / "log.jsonl").read_text().splitlines() for run in (one, two)]
    assert len(logs[0]) == len(logs[1])

    torch.manual_seed(0)
    if "--network=paper" in options:
        start = create_model(load_model(one).config)
    else:
        start = load_flow_model()
    weights, gradients = (
        [read_stored_vector(run, pattern) for run in (one, two)]
        for pattern in (r"^model\.", r"\.(exp_avg|momentum)$")
    )
    weight_error = torch.dist(*weights) / torch.dist(
        weights[0], flatten_tensors(start.state_dict())
    )
    gradient_error = torch.dist(*gradients) / gradients[0].norm()
    print(
        f"weights differ by {weight_error:.2g} of the distance trained, "
        f"gradients by {gradient_error:.2g}"
    )
    assert weight_error < 0.02
    assert gradient_error < 0.005


@pytest.mark.slow
def test_an_indivisible_batch_is_refused(clips, tmp_path, user_env):
    result = run_torchrun(
        user_env, "train", clips, tmp_path, "--network=pinet", "--batch=6", "--device=cpu"
    )
    assert result.returncode != 0
    assert "pinet: for 2 processes, batch must be a multiple of 4, not 6" in result.stderr


@pytest.mark.slow
def test_two_pinet_processes_apply_the_mean_of_their_gradients(tmp_path, user_env, monkeypatch):
    options = "--start=pinet --flow-steps=1 --joint-steps=0 --flow-width=64 --flow-height=64"
    options += " --flow-batch=4 --device=cpu"
    write_pan(tmp_path / "clips" / "coffee", 11, (96, 64))
    clips, run = tmp_path / "clips", tmp_path / "run"
    result = run_torchrun(user_env, "train", clips, run, *options.split())
    assert result.returncode == 0, result.stderr

    gradients = []
    monkeypatch.setattr(distributed, "get_world_size", lambda: 2)
    monkeypatch.setattr(
        distributed, "reduce_mean", lambda x: gradients.append(x) or sum(gradients) / 2
    )
    inputs = TrainingInputs(find_clips(clips), torch.device("cpu"), load_model("pinet"))
    for rank in range(2):  # only the second has both gradients
        monkeypatch.setattr(distributed, "get_rank", lambda rank=rank: rank)
        serial = Run(tmp_path / "serial", read_training_config(run), inputs)
        serial.trainer.prepare()
        serial.take_step()
    assert torch.cosine_similarity(*gradients, dim=0) < 0.9
    expected = flatten_tensors(
        {k: v for k, v in serial.trainer.optimiser.get_tensors().items() if "momentum" in k}
    )
    assert torch.dist(read_stored_vector(run, r"\.momentum$"), expected) < 1e-3 * expected.norm()
