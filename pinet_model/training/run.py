"""The training loop. A run lives in a directory, and resumes from its last checkpoint."""

import copy
import dataclasses
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn
from tqdm import tqdm

from ..checkpoints.weights import (
    FILE_NAME,
    FORMAT_VERSION,
    build_model,
    create_model,
    read_tensors,
    save_model,
    write_tensors,
)
from ..core.errors import PINetError
from ..data import distributed
from ..data.clips import Clip
from .registry import TRAINERS, TRAINING_CONFIGS, TrainingConfig, check_trainable
from .trainer import Metrics, TrainingInputs

CHECKPOINT = "checkpoint.safetensors"
LOG = "log.jsonl"
_AVERAGE_STEP_COUNT = 300
"""The exported weights are a running average over about this many steps."""


def read_training_config(directory: Path) -> TrainingConfig | None:
    """Return the config that the run in `directory` last had, or None if there is no run."""
    if not (directory / CHECKPOINT).exists():
        return None
    header = read_tensors(directory / CHECKPOINT, "PINet checkpoint")[1]
    network = header["config"]["network"]
    check_trainable(network, str(directory / CHECKPOINT))
    return TRAINING_CONFIGS[network](**header["training"]["recipe"])


def _select_tensors(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


class Run:
    """The state that a checkpoint holds."""

    def __init__(self, directory: Path, config: TrainingConfig, inputs: TrainingInputs) -> None:
        self.directory, self.config = directory, config
        self.clip_names = sorted(clip.name for clip in inputs.clips)
        self.step, self.seconds, self.fine_tuned = 0, 0.0, inputs.start is not None
        trainer_type, file = TRAINERS[config.model_config.network], directory / CHECKPOINT
        torch.manual_seed(config.seed)
        if is_resumed := file.exists():
            tensors, header = read_tensors(file, "PINet checkpoint")
            self.model, self.average = (
                build_model(header["config"], _select_tensors(tensors, prefix), file)
                for prefix in ("model.", "average.")
            )
        elif any(path.name != "cache" and path.name[0] != "." for path in directory.glob("*")):
            raise PINetError(
                f"{directory} holds files but no {CHECKPOINT}: a new run needs an empty directory"
            )
        else:
            self.model = copy.deepcopy(inputs.start) or create_model(config.model_config)
            self.average = copy.deepcopy(self.model)
        self.model.to(inputs.device).requires_grad_(True)
        self.average.to(inputs.device).requires_grad_(False)
        self.trainer = trainer_type(self.model, self.average, config, inputs, directory / "cache")
        self.target_fingerprints = self.trainer.identify_targets()
        self._parameters: list[Tensor] = list(self.model.parameters())
        self._averages: list[Tensor] = list(self.average.parameters())
        if is_resumed:
            self._resume(header["training"], _select_tensors(tensors, "optimiser."))

    def _resume(self, state: Mapping[str, Any], optimiser_state: dict[str, Tensor]) -> None:
        stored = type(self.config)(**state["recipe"])
        for key in self.config.FIXED:
            if getattr(stored, key) != getattr(self.config, key):
                raise PINetError(
                    f"{self.directory} was started with {key}={state['recipe'][key]}: "
                    "give that, or another directory"
                )
        if state["clips"] != self.clip_names:
            raise PINetError(
                f"{self.directory} was started on other clips: give those, or another directory"
            )
        if changed := {*state.get("truths", {}).items()} ^ {*self.target_fingerprints.items()}:
            raise PINetError(
                f"{self.directory} was not started with this --{min(changed)[0]}: give the same as "
                "then, or another directory"
            )
        self.trainer.optimiser.restore(optimiser_state)
        self.step, self.seconds = state["steps"], state["seconds"]
        self.fine_tuned = state.get("fine_tuned", self.fine_tuned)

    def describe(self) -> dict[str, Any]:
        config = dataclasses.asdict(self.config)
        return {
            "steps": self.step,
            "seconds": round(self.seconds, 1),
            "recipe": config,
            "fine_tuned": self.fine_tuned,
            "clips": self.clip_names,
            "truths": self.target_fingerprints,
        }

    def save(self) -> None:
        parts = {
            "model": self.model.state_dict(),
            "average": self.average.state_dict(),
            "optimiser": self.trainer.optimiser.get_tensors(),
        }
        tensors = {
            f"{prefix}.{key}": value
            for prefix, part in parts.items()
            for key, value in part.items()
        }
        header = {
            "format": "PINet checkpoint",
            "version": FORMAT_VERSION,
            "config": dataclasses.asdict(self.model.config),
            "training": self.describe(),
        }
        write_tensors(self.directory / CHECKPOINT, tensors, header)
        save_model(self.average, self.directory / FILE_NAME, self.describe())

    def log(self, metrics: dict[str, Any]) -> None:
        with (self.directory / LOG).open("a", encoding="utf-8") as file:
            print(
                json.dumps({"step": self.step, "seconds": round(self.seconds), **metrics}),
                file=file,
            )

    def take_step(self) -> list[Metrics]:
        """Update the weights and their running average. Return this process's metrics."""
        started, index = time.monotonic(), self.config.get_phase(self.step)[1]
        metrics = self.trainer.take_step(self.step)
        # `AveragedModel` has no warm-up, and would read its step count back from the device.
        decay = 1 - 1 / min(1 + index / 10, _AVERAGE_STEP_COUNT)
        get_ema_multi_avg_fn(decay)(self._averages, self._parameters, None)
        self.step += 1
        self.seconds += time.monotonic() - started
        return metrics

    def validate(self, clips: Sequence[Clip]) -> None:
        label, scores = self.trainer.compute_scores(clips)
        scores = {key: round(score, 3) for key, score in scores.items()}
        self.log({"validation": scores})
        tqdm.write(f"step {self.step}, held-out {label}: {scores}")


def _average_metrics(history: Sequence[Metrics]) -> dict[str, float]:
    """Return each metric's mean over the entries that have it. This synchronises the device."""
    columns: dict[str, list[Tensor]] = {}
    for metrics in history:
        for name, value in metrics.items():
            columns.setdefault(name, []).append(value.float())
    return {name: round(torch.stack(values).mean().item(), 3) for name, values in columns.items()}


def _check_batch_sizes(config: TrainingConfig, process_count: int) -> None:
    for name, own_multiple in config.BATCH_MULTIPLES.items():
        multiple, batch_size = process_count * own_multiple, getattr(config, name)
        if process_count > 1 and batch_size % multiple:
            raise PINetError(
                f"for {process_count} processes, {name} must be a multiple of {multiple}, "
                f"not {batch_size}"
            )


@contextmanager
def _without_denormals() -> Iterator[None]:
    """Tiny gradients would slow the CPU severalfold."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@_without_denormals()
def train(
    directory: Path,
    config: TrainingConfig,
    inputs: TrainingInputs,
    held_out: Sequence[Clip] = (),
    *,
    save_every: int = 100,
    validate_every: int = 2000,
) -> None:
    """Train for `config.steps` steps, leaving the weights in `directory`.

    Under torchrun all processes hold the same weights, and the first one writes them.
    """
    _check_batch_sizes(config, distributed.get_world_size())
    run, is_leader = Run(directory, config, inputs), distributed.get_rank() == 0
    directory.mkdir(parents=True, exist_ok=True)
    distributed.check_shared(directory / "cache" / "processes")
    run.trainer.prepare()
    if is_leader and held_out and inputs.start and not run.step:  # the baseline for fine-tuning
        run.save()
        run.validate(held_out)
    recent: list[Metrics] = []
    with tqdm(
        total=config.steps,
        initial=run.step,
        unit="step",
        smoothing=0.02,
        mininterval=1,
        disable=not is_leader,
    ) as progress:
        while run.step < config.steps:
            phase = config.get_phase(run.step)[0]
            metrics = run.take_step()
            if not is_leader:
                continue
            recent += metrics
            progress.set_description(phase.value, refresh=False)
            progress.update()
            is_last = run.step == config.steps
            if is_last or run.step % save_every == 0:
                means = _average_metrics(recent)
                recent.clear()
                run.save()
                run.log({"phase": phase.value, **means})
                progress.set_postfix(means)
            is_due = phase is run.trainer.VALIDATED_PHASE and run.step % validate_every == 0
            if held_out and (is_last or is_due):
                run.validate(held_out)
