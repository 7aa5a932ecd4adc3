"""`pinet train`."""

import dataclasses
from collections.abc import Set
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

from cyclopts import Parameter
from cyclopts.types import NonNegativeInt, PositiveInt

from ..architectures.paper.config import Ablation
from ..architectures.registry import Network
from ..checkpoints import weights
from ..core.errors import PINetError
from ..core.presets import PRESETS
from ..data import distributed
from ..data.datasets import find_splits
from ..data.flow_files import find_flow_pairs
from ..data.triplets import Noise
from ..training.paper.config import PaperTrainingConfig
from ..training.pinet.config import PINET_FINE_TUNING
from ..training.registry import TRAINING_CONFIGS, TrainingConfig, check_trainable
from ..training.run import read_training_config
from ..training.run import train as run_training
from ..training.selflow.config import SelFlowTrainingConfig, Stage
from ..training.trainer import TrainingInputs

NetworkName = Literal["pinet", "lite", "paper", "selflow"]

_LITE_FLAGS = ("--matching-steps", "--motion-steps", "--steps-per-take", "--pool")
"""Parsed only so that a command that resumes a `lite` run fails with the upgrade step."""
_EXTRA_OPTIONS = {"pinet": {"compile"}, "paper": {"flow_model"}}
"""The options outside the training configs that only some networks have."""


class Options(TypedDict, total=False):
    """The settings that were given, of any network's training config.

    Parameters
    ----------
    batch
        Samples per step, over all processes.
    width
        Of a sample: a multiple of 8 from 64, or for the paper model of 16 from 32.
    height
        Likewise.
    learning_rate
        The highest rate of the schedule.
    seed
        Of the initial weights and of all sampling.
    joint_steps
        pinet: the steps of the last phase, which trains on motion and frames.
    flow_steps
        pinet: steps that then train flow alone, on generated pairs.
    flow_batch
        pinet: pairs per step of the flow phase.
    flow_width
        pinet: of those pairs.
    flow_height
        pinet: of those pairs.
    hd_batch
        pinet: samples per HD step, which is every fourth of the joint phase.
    hd_width
        pinet: the analysis width of an HD step. Its frames are twice as wide.
    hd_height
        pinet: the analysis height of an HD step.
    motion_rate_factor
        pinet: in the joint phase, flow and trajectories learn at this fraction of the rate.
    frame_memory
        pinet: gigabytes of device memory for decoded frames. Larger clip sets give excerpts.
    camera_steps
        pinet: the first steps, which train only the global decoder, on camera paths.
    epochs
        Paper model: when to stop. The rate is halved at epochs 100, 150 and 175.
    motion_epochs
        Paper model: the first epochs, which train on flows alone.
    epoch_steps
        Paper model: the steps in an epoch.
    longest_gap
        Paper model: samples span from 8 frames to this many.
    channels
        Paper model and SelFlow: of the first level. Each further level has twice as many.
    flow_channels
        Paper model: of FFNet's last hidden layer.
    radius
        Paper model: of FFNet's cost volume.
    without
        Paper model: the ablations of the paper's Table 2.
    stage
        SelFlow: `noc` learns from the frames alone. `occ` also learns from the model that it
        starts from, where noise hides pixels. `supervised` learns from true flow.
    steps
        SelFlow: the stage's length.
    noise
        SelFlow: the shape of the noise in the `occ` stage.
    margin
        SelFlow: pixels that the teacher sees beyond each edge of a sample, in the `occ` stage.
    plain
        SelFlow: learn from crops of consecutive frames, as in the paper, instead of from scenes.
    frames
        SelFlow: 3, or 2 for an estimator that sees only the pair.
    """

    batch: int
    width: int
    height: int
    learning_rate: float
    seed: int
    joint_steps: int
    flow_steps: int
    flow_batch: int
    flow_width: int
    flow_height: int
    hd_batch: int
    hd_width: int
    hd_height: int
    motion_rate_factor: float
    frame_memory: float
    camera_steps: int
    epochs: int
    motion_epochs: int
    epoch_steps: int
    longest_gap: int
    channels: int
    flow_channels: int
    radius: int
    without: Annotated[tuple[Ablation, ...], Parameter(consume_multiple=True, negative=())]
    stage: Stage
    steps: int
    noise: Noise
    margin: int
    plain: bool
    frames: int


def _format_defaults(config: TrainingConfig) -> str:
    settings = dataclasses.asdict(config).items()
    return ", ".join(f"{name.replace('_', '-')} {value}" for name, value in settings if value != ())


DEFAULTS = "\n\n".join(
    [
        f"Defaults of `{name}`: {_format_defaults(config())}."
        for name, config in TRAINING_CONFIGS.items()
    ]
    + [f"With `--start pinet`: {_format_defaults(PINET_FINE_TUNING)}."]
)


def choose_network(requested: str | None, existing: str | None, option_names: Set[str]) -> str:
    """Return the network to train. `existing` is that of the checkpoint or the starting model."""
    network = requested or existing or PRESETS["default"].default_model
    check_trainable(network, "--network")
    if existing not in (None, network):
        raise PINetError(
            f"this run starts from a {existing} model, so it cannot train a {network} one"
        )
    fields = {field.name for field in dataclasses.fields(TRAINING_CONFIGS[network])}
    if foreign := option_names - fields - _EXTRA_OPTIONS.get(network, set()):
        raise PINetError(
            f"--{min(foreign).replace('_', '-')} is no option of the {network} network"
        )
    return network


def _load_bundled(network: str) -> Network:
    if network == "selflow":
        return weights.load_flow_model()
    if network not in weights.BUNDLED_MODELS:
        raise PINetError(f"no {network} model is bundled, so --start bundled cannot train one")
    return weights.load_model(weights.BUNDLED_MODELS[network])


def _get_fine_tuning_config(start: Network) -> TrainingConfig:
    shape = dataclasses.asdict(start.config)
    if (network := shape.pop("network")) == "pinet":
        return PINET_FINE_TUNING
    return (
        PaperTrainingConfig(motion_epochs=0, **shape)
        if network == "paper"
        else SelFlowTrainingConfig(**shape)
    )


def choose_training_config(
    run: Path,
    network: NetworkName | None,
    source: str | None,
    options: Options,
    extra_options: Set[str] = frozenset(),
) -> tuple[TrainingConfig, Network | None]:
    """Return the training config, and the model that `source` names.

    `options` override the run's earlier settings, or else the defaults for its start.
    """
    stored = read_training_config(run)
    start = None if source is None or source == "bundled" else weights.load_network(source)
    if start:
        check_trainable(start.config.network, f"--start {source}")
    existing = [
        each.network for each in (stored and stored.model_config, start and start.config) if each
    ]
    if len(set(existing)) > 1:
        raise PINetError(f"{run} trains a {existing[0]} model, and --start is a {existing[1]} one")
    name = choose_network(network, next(iter(existing), None), options.keys() | extra_options)
    if source == "bundled":
        start = _load_bundled(name)
    base = stored or (_get_fine_tuning_config(start) if start else TRAINING_CONFIGS[name]())
    overrides: dict[str, Any] = dict(options)
    config = dataclasses.replace(base, **overrides)
    if start and config.model_config != base.model_config:
        raise PINetError(
            "the model to start from sets channels, flow-channels, radius, without and frames"
        )
    if isinstance(config, SelFlowTrainingConfig) and config.stage == "occ":
        if not start:
            raise PINetError("the occ stage needs its teacher: give the noc model as --start")
        if config.noise == "superpixels" and not find_spec("skimage"):
            raise PINetError("superpixels need scikit-image: install pinet[train]")
    return config, start


def train(
    clips: Path,
    run: Path,
    *,
    network: Annotated[NetworkName | None, Parameter(show_choices=False)] = None,
    start: str | None = None,
    datasets: Annotated[bool, Parameter(negative=())] = False,
    manifest: Path | None = None,
    flow_model: str | None = None,
    labels: Path | None = None,
    hold_out: Annotated[list[str] | None, Parameter(consume_multiple=True, negative=())] = None,
    options: Annotated[Options | None, Parameter(name="*", group="Training config")] = None,
    device: str | None = None,
    bf16: bool = False,
    compile: Annotated[bool, Parameter(negative=())] = False,
    workers: NonNegativeInt = 0,
    save_every: PositiveInt = 100,
    validate_every: PositiveInt = 2000,
    lite_options: Annotated[list[int] | None, Parameter(name=_LITE_FLAGS, show=False)] = None,
) -> None:
    """Train or fine-tune a model on a directory of clips, alone or under torchrun.

    Run the same command again to resume from the last checkpoint.

    Parameters
    ----------
    clips
        A directory of videos, or of directories of numbered frames.
    run
        Where the checkpoint, the log, the cache and the resulting model.safetensors go.
    network
        `pinet` is the default model's, `paper` is P-INet as printed, and `selflow` estimates flow.
        By default that of the checkpoint or of `--start`, or else `pinet`.
    start
        Fine-tune this model: `pinet`, `bundled` (the one of `--network`), a file, a directory or
        a repository.
    datasets
        The directory holds Adobe240, GOPRO or NfS as distributed. Train on their training videos.
    manifest
        A CSV file with the columns `name` and `timing`. Clips marked `uneven` serve as textures.
    flow_model
        paper: the SelFlow estimator that gives the clips' pseudo ground truth. By default
        the bundled one.
    labels
        For SelFlow's `supervised` stage: a directory with true flow, instead of generated scenes.
    hold_out
        Clips to validate on instead of training on them. By default every tenth, from the second;
        with `--datasets`, none.
    device
        A torch device. By default the GPU, if there is one.
    bf16
        Mixed precision, with convolutions in bfloat16: faster on GPUs and on CPUs with AVX-512
        BF16 or AMX.
    compile
        pinet: compile the steps with torch.compile, which takes minutes and needs a C++ compiler.
    workers
        Further cores, for each process, that decode the clips.
    save_every
        Steps between checkpoints.
    validate_every
        Steps between validations.
    """
    if lite_options:
        check_trainable("lite", f"any of {', '.join(_LITE_FLAGS)}")
    splits = find_splits(clips, manifest, datasets=datasets)
    all_clips = [clip for split in splits.values() for clip in split.train]
    default_names = [] if datasets else [clip.name for clip in all_clips[1::10]]
    held_out_names = default_names if hold_out is None else hold_out
    if unknown := set(held_out_names) - {clip.name for clip in all_clips}:
        raise PINetError(f"{clips} has no clip named {', '.join(sorted(unknown))}")
    if all(clip.name in held_out_names for clip in all_clips):
        raise PINetError("every clip is held out: none is left to train on")
    extra_options = {k for k, v in {"flow_model": flow_model, "compile": compile}.items() if v}
    config, model = choose_training_config(run, network, start, options or {}, extra_options)
    if labels and getattr(config, "stage", None) != "supervised":
        raise PINetError("--labels goes with --network selflow --stage supervised")
    with distributed.join_process_group(device) as process_device:
        inputs = TrainingInputs(
            [clip for clip in all_clips if clip.name not in held_out_names],
            process_device,
            start=model,
            flow_model=weights.load_flow_model(flow_model) if flow_model else None,
            labels=find_flow_pairs(labels) if labels else (),
            use_bf16=bf16,
            use_compiler=compile,
            worker_count=workers,
        )
        held_out = [clip for clip in all_clips if clip.name in held_out_names]
        run_training(
            run, config, inputs, held_out, save_every=save_every, validate_every=validate_every
        )
        if distributed.get_rank() == 0:
            print(f"The model is in {run / weights.FILE_NAME}")
