"""`pinet train` with the `pinet` network."""

import dataclasses
import json
import shutil
import subprocess
import sys

import pytest
import torch
import torchvision
from clip_files import write_pan
from safetensors.torch import save_file

from pinet_model import load_model
from pinet_model.architectures.pinet.model import PINetConfig, PINetNetwork
from pinet_model.checkpoints.weights import BUNDLED_FLOW, read_tensors, save_model
from pinet_model.cli import main
from pinet_model.cli.train import choose_training_config
from pinet_model.training.pinet.batch_shapes import BatchShape
from pinet_model.training.pinet.config import PINetTrainingConfig
from pinet_model.training.run import CHECKPOINT, Run, read_training_config

TINY = [
    f"--{prefix}{option}"
    for prefix in ("flow-", "", "hd-")
    for option in ("batch=2", "width=64", "height=64")
] + ["--device=cpu"]


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    root = tmp_path_factory.mktemp("clips")
    write_pan(root / "coffee", 8, (96, 64))
    return str(root)


@pytest.fixture(scope="module", autouse=True)
def cached_resnet(tmp_path_factory):
    """Random weights, so that these tests need no network."""
    file = tmp_path_factory.mktemp("resnet") / "model.safetensors"
    save_file(torchvision.models.resnet18().state_dict(), file)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: str(file))
        yield


def read_log(run):
    return [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]


def read_checkpoint(run):
    return read_tensors(run / CHECKPOINT, "PINet checkpoint")[0]


def test_schedule():
    config = PINetTrainingConfig(
        camera_steps=0, flow_steps=1000, joint_steps=1000, learning_rate=2e-3
    )
    kinds = [config.get_step_kind(step) for step in range(999, 1008)]
    assert kinds == ["flow", *["joint", "joint", "joint", "hd"] * 2]
    for step, expected in {74: 1e-3, 149: 2e-3, 999: 2e-3}.items():
        assert config.get_learning_rates(step) == pytest.approx({"flow": expected})
    for step, rate in {1074: 1e-3, 1149: 2e-3, 1400: 2e-3, 1700: 1e-3, 1994: 2e-5}.items():
        expected = {"flow": rate / 2, "trajectory": rate / 2, "synthesis": rate}
        assert config.get_learning_rates(step) == pytest.approx(expected)


def test_processes_divide_each_batch():
    config = PINetTrainingConfig(flow_batch=32, batch=16, hd_batch=8, hd_width=256).get_task_config(
        4
    )
    assert (config.flow.batch_size, config.joint.batch_size) == (8, 4)
    assert config.hd == BatchShape(2, 256, PINetTrainingConfig.hd_height)


def test_interrupted_run_resumes_to_the_same_state(clips, tmp_path, monkeypatch):
    options = "--network=pinet --camera-steps=2 --flow-steps=1 --joint-steps=4 --save-every=5"
    complete, interrupted = tmp_path / "complete", tmp_path / "interrupted"
    take_step = Run.take_step

    def copy_run_and_take_step(run):
        if run.step == 6 and run.directory == complete:  # one step after the checkpoint
            shutil.copytree(complete, interrupted)
        return take_step(run)

    monkeypatch.setattr(Run, "take_step", copy_run_and_take_step)
    main(["train", clips, str(complete), *options.split(), *TINY])
    main(["train", clips, str(interrupted), "--device=cpu"])

    state = read_checkpoint(complete)
    torch.testing.assert_close(read_checkpoint(interrupted), state, atol=0, rtol=0)
    assert {"real_psnr", "hd_real_psnr", "flow_gradient_norm"} < read_log(complete)[-1].keys()
    assert load_model(complete).config == PINetConfig(fine_scale=2)
    torch.manual_seed(0)
    initial = PINetNetwork(PINetConfig()).state_dict()
    changed = {name for name, value in initial.items() if not value.equal(state[f"model.{name}"])}
    assert {name.split(".")[0] for name in changed} == {name.split(".")[0] for name in initial}
    assert "m2fnet.global_decoder.mix.weight" in changed


def test_each_step_samples_another_batch(clips, tmp_path):
    options = "--start=pinet --flow-steps=2 --joint-steps=0 --learning-rate=1e-12 --save-every=1"
    main(["train", clips, str(tmp_path), *options.split(), *TINY])
    first, second = read_log(tmp_path)
    assert first["flow"] != second["flow"]


def test_fine_tuning_keeps_the_config_and_validates_first(tmp_path):
    start, run = load_model("pinet"), tmp_path / "run"
    start.config = dataclasses.replace(start.config, fine_scale=1, softness=0.25)
    save_model(start, file := tmp_path / "start.safetensors", {})
    for name in ("chelsea", "coffee"):
        write_pan(tmp_path / "clips" / name, 7, (64, 64), name)
    main(["train", str(tmp_path / "clips"), str(run), f"--start={file}", "--joint-steps=1", *TINY])
    config = read_training_config(run)
    assert config.flow_steps == 0 and config.learning_rate < PINetTrainingConfig.learning_rate / 3
    assert load_model(run).config == start.config
    assert [entry["step"] for entry in read_log(run) if entry.get("validation")] == [0, 1]
    state = read_checkpoint(run)
    change = max((state[f"model.{k}"] - v).abs().max() for k, v in start.state_dict().items())
    assert 0 < change < 1e-3
    assert read_tensors(run / "model.safetensors", "PINet model")[1]["training"]["fine_tuned"]
    # A resumed run keeps its own settings, whatever the defaults are.
    resumed, _ = choose_training_config(run, None, None, {"batch": 4})
    assert resumed == dataclasses.replace(config, batch=4)
    with pytest.raises(SystemExit, match="trains a pinet model, and --start is a selflow one"):
        main(["train", str(tmp_path / "clips"), str(run), f"--start={BUNDLED_FLOW}"])


def test_missing_torchvision_is_one_line(clips, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    with pytest.raises(SystemExit, match=r"needs torchvision: install pinet\[train\]"):
        main(["train", clips, str(tmp_path), "--network=pinet"])


def test_unreachable_hub_is_one_line(clips, tmp_path, monkeypatch):
    def fail_download(*arguments, **options):
        raise ConnectionError("no route\nto host")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail_download)
    with pytest.raises(SystemExit, match=r"needs ResNet-18: .*resnet18.*no route to host$"):
        main(["train", clips, str(tmp_path), "--network=pinet"])


def test_command_line_does_not_import_torchvision():
    code = "import sys, pinet_model.cli; sys.exit('torchvision' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
