"""The `pinet` network's trainer: a task's steps, gradient averaging and the optimiser."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from ...architectures.pinet.model import PINetNetwork
from ...data import distributed
from ...data.clips import Clip
from ...data.device.frame_store import FrameStore
from ...data.excerpts import load_excerpts
from ..graphs import capture_graphs
from ..trainer import Metrics, Scores, Trainer, compute_psnr_by_gap
from .config import PINetTrainingConfig
from .optimiser import PINetOptimiser
from .perceptual import load_perceptual_distance
from .task import PINetTask, StepKind, StepResult

_RECOMPILE_LIMIT = 64
"""Regions that share their code, such as FFNet's blocks, count towards one limit."""


class PINetTrainer(Trainer[PINetNetwork, PINetTrainingConfig]):
    """A step depends only on the weights, the optimiser's state, the seed, its index and the rank.

    It reads nothing back from the device.
    """

    optimiser: PINetOptimiser

    def make_optimiser(self) -> PINetOptimiser:
        return PINetOptimiser(self.model)

    def prepare(self) -> None:
        inputs, config = self.inputs, self.config
        perceptual = load_perceptual_distance(inputs.device) if config.joint_steps else None
        clips = load_excerpts(inputs.clips, config.frame_memory * 1e9, inputs.worker_count)
        store = FrameStore(clips, inputs.device)
        shapes = config.get_task_config(distributed.get_world_size())
        self.task = PINetTask(self.model, store, perceptual, shapes, use_bf16=inputs.use_bf16)
        self._step_functions: dict[StepKind, Callable[[], StepResult]] = {}
        if inputs.device.type == "cuda":
            torch.backends.cudnn.benchmark = True  # all shapes are static
            torch.backends.cuda.enable_cudnn_sdp(False)
            if inputs.use_bf16:
                torch.set_float32_matmul_precision("high")
        if inputs.use_compiler:
            torch._dynamo.config.recompile_limit = _RECOMPILE_LIMIT
            self.task.compile_data(partial(torch.compile, dynamic=False))
            self.task.compile_network(partial(torch.compile, dynamic=False))

    def _prepare_phase(self, kind: StepKind) -> None:
        """Replace the step functions with those of the phase that `kind` belongs to."""
        self._step_functions.clear()  # frees the previous phase's graphs
        joint_kinds = [StepKind.HD, StepKind.JOINT]
        kinds = joint_kinds if kind in joint_kinds else [kind]
        functions: Sequence[Callable[[], StepResult]]
        functions = [partial(self.task.run_step, each) for each in kinds]
        if self.inputs.device.type == "cuda" and kind is not StepKind.CAMERA:
            with torch.cuda.device(self.inputs.device):
                functions = capture_graphs(functions)
        self._step_functions.update(zip(kinds, functions, strict=True))

    def take_step(self, step: int) -> list[Metrics]:
        kind, rates = self.config.get_step_kind(step), self.config.get_learning_rates(step)
        if kind not in self._step_functions:
            self._prepare_phase(kind)
        seeds = np.random.SeedSequence([self.config.seed, step, distributed.get_rank()])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        gradients, metrics = self._step_functions[kind]()
        norms = {
            f"{name}_gradient_norm": self.optimiser.groups[name].step(
                distributed.reduce_mean(gradient), rates[name]
            )
            for name, gradient in gradients.items()
        }
        metrics, prefix = metrics | norms, "hd_" if kind is StepKind.HD else ""
        # A copy, because the next replay of a graph overwrites its results.
        values = torch.stack([value.float() for value in metrics.values()])
        return [{prefix + name: value for name, value in zip(metrics, values, strict=True)}]

    def compute_scores(self, clips: Sequence[Clip]) -> Scores:
        return compute_psnr_by_gap(self.average, clips, (2, 4, 8), self.inputs.device)
