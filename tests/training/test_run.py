"""The training loop, on the network with the cheapest steps."""

import json
import signal
import subprocess
import time

import pytest
from clip_files import write_pan

from pinet_model import load_model
from pinet_model.checkpoints.weights import read_tensors
from pinet_model.cli import main
from pinet_model.training.run import CHECKPOINT

TINY = "--network=paper --channels=4 --flow-channels=1 --radius=1 --width=32 --height=32"
TINY += " --longest-gap=9 --batch=1 --epoch-steps=1 --motion-epochs=0 --save-every=2"


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    root = tmp_path_factory.mktemp("clips")
    write_pan(root / "coffee", 10, (64, 64))
    return str(root)


def test_the_command_resumes_after_a_kill(clips, tmp_path, user_env, capsys):
    arguments = ["train", clips, str(tmp_path), *TINY.split()]
    with subprocess.Popen(
        ["pinet", *arguments, "--epochs=9999"], env=user_env, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None and not (tmp_path / "log.jsonl").exists():
            time.sleep(0.02)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    step_count = read_tensors(tmp_path / CHECKPOINT, "PINet checkpoint")[1]["training"]["steps"] + 2

    main([*arguments, f"--epochs={step_count}"])
    steps = [json.loads(line)["step"] for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert steps == sorted(set(steps)) and steps[-1] == step_count
    assert f"{step_count}/{step_count}" in capsys.readouterr().err
    assert load_model(tmp_path).config.network == "paper"

    with pytest.raises(SystemExit, match="seed=0"):
        main([*arguments, "--seed=1"])


def test_a_new_run_leaves_other_files_alone(clips, tmp_path):
    (tmp_path / "model.safetensors").write_text("mine")
    with pytest.raises(SystemExit, match="empty directory"):
        main(["train", clips, str(tmp_path), *TINY.split()])
    assert (tmp_path / "model.safetensors").read_text() == "mine"
