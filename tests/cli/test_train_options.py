"""Which settings `pinet train` runs with."""

import dataclasses

import pytest
from clip_files import write_pan

from pinet_model.architectures.paper.config import PaperConfig
from pinet_model.architectures.paper.model import PaperNet
from pinet_model.checkpoints.weights import save_model
from pinet_model.cli import main
from pinet_model.cli.train import Options, choose_training_config
from pinet_model.training.pinet.config import PINetTrainingConfig
from pinet_model.training.registry import TRAINING_CONFIGS


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    root = tmp_path_factory.mktemp("clips")
    for name in ("chelsea", "coffee"):
        write_pan(root / name, 10, (96, 64), name)
    return str(root)


def test_every_setting_is_an_option():
    fields = {
        field.name for kind in TRAINING_CONFIGS.values() for field in dataclasses.fields(kind)
    }
    assert fields == Options.__annotations__.keys()


def test_options_win_over_the_defaults_for_a_start(tmp_path):
    defaults = PINetTrainingConfig()
    assert choose_training_config(tmp_path, None, None, {}) == (defaults, None)
    assert (
        choose_training_config(tmp_path, None, "pinet", dataclasses.asdict(defaults))[0] == defaults
    )
    paper, file = PaperNet(PaperConfig(4, 1, 1, ("attention",))), tmp_path / "paper.safetensors"
    save_model(paper, file, {})
    config = choose_training_config(tmp_path, None, str(file), {"batch": 2})[0]
    assert (config.model_config, config.motion_epochs, config.batch) == (paper.config, 0, 2)


@pytest.mark.parametrize(
    ("network", "source", "expected"),
    [
        (None, None, "pinet"),
        (None, "bundled", "pinet"),
        (None, "pinet", "pinet"),
        ("paper", None, "paper"),
        ("selflow", "bundled", "selflow"),
    ],
)
def test_network_selection(tmp_path, network, source, expected):
    config, start = choose_training_config(tmp_path, network, source, {})
    assert config.model_config.network == expected
    assert (start and start.config.network) == (source and expected)


@pytest.mark.parametrize(
    "options",
    [
        "--network=lite",
        "--start=lite",
        "--network=lite --start=bundled",
        "--pool 40",
        "--steps-per-take=8",
    ],
)
def test_training_lite_is_refused_with_the_upgrade_step(clips, tmp_path, options):
    with pytest.raises(SystemExit, match=r"lite network, which cannot be trained.*--start pinet"):
        main(["train", clips, str(tmp_path / "run"), *options.split()])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--epochs=3", "--epochs is no option of the pinet network"),
        ("--network=paper --flow-steps=3", "--flow-steps is no option of the paper network"),
        ("--network=paper --start=bundled", "no paper model is bundled"),
        ("--network=paper --start=pinet", "cannot train a paper one"),
        ("--network=pinet --hd-batch=3", "hd_batch must be even"),
        ("--network=pinet --flow-width=60", "flow_width and flow_height must be multiples of 8"),
        (
            "--network=pinet --joint-steps=0 --frame-memory=0.0001",
            "frame_memory is 0.0001 GB, and 10 frames",
        ),
        ("--network=pinet --flow-model=x", "--flow-model is no option of the pinet network"),
        ("--network=paper --compile", "--compile is no option of the paper network"),
        ("--network=paper --width=40", "multiples of 16"),
        ("--network=paper --longest-gap=8", "longest_gap must be at least 9"),
        ("--network=paper --without local-decoder global-decoder", "M2FNet needs"),
        ("--network=selflow --stage=occ", "needs its teacher"),
        ("--network=selflow --frames=4", "frames must be from 2 to 3"),
        ("--network=selflow --start=bundled --frames=2", "the model to start from sets"),
        ("--network=selflow --labels=.", "--labels goes with"),
        ("--start=pinet --stage=noc", "--stage is no option of the pinet network"),
    ],
)
def test_settings_that_do_not_fit_are_refused(clips, tmp_path, options, cause):
    with pytest.raises(SystemExit, match=cause):
        main(["train", clips, str(tmp_path), *options.split()])
