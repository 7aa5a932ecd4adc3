"""Each model's optimiser."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from ..architectures.blocks import Conv

_MAX_GRADIENT_NORM = 2.0
"""`MuonAdamW` clips each top-level module's gradient to this."""
_ADAMW_RATE_FACTOR = 0.3
"""AdamW has the output layers, whose values are pixels of motion and need a lower rate."""


class OptimiserState:
    """The part of an optimiser that a checkpoint stores."""

    parts: dict[str, torch.optim.Optimizer]

    def get_tensors(self) -> dict[str, torch.Tensor]:
        """Return the state for a safetensors file, keyed by each parameter's position."""
        return {
            f"{name}.{index}.{key}": value.contiguous()
            for name, optimiser in self.parts.items()
            for index, state in optimiser.state_dict()["state"].items()
            for key, value in state.items()
        }

    def restore(self, tensors: dict[str, torch.Tensor]) -> None:
        for name, optimiser in self.parts.items():
            state: dict[int, dict[str, Any]] = {}
            for path, value in tensors.items():
                owner, index, key = path.split(".")
                if owner == name:
                    state.setdefault(int(index), {})[key] = value
            optimiser.load_state_dict({**optimiser.state_dict(), "state": state})


class Optimiser(OptimiserState, ABC):
    """Steps whichever parameters have a gradient, so that one optimiser serves every route."""

    @abstractmethod
    def step(self, rate: float) -> None:
        """Use the gradients, unless they are not finite, and clear them."""


class PaperAdam(Optimiser):
    """The paper's: Adam with its usual betas, and weight decay as a term of the gradient."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.adam = torch.optim.Adam(model.parameters(), weight_decay=4e-4, fused=True)
        self.parts = {"adam": self.adam}

    def step(self, rate: float) -> None:
        gradients = [p.grad for p in self.model.parameters() if p.grad is not None]
        if nn.utils.get_total_norm(gradients).isfinite():
            self.adam.param_groups[0]["lr"] = rate
            self.adam.step()
        self.model.zero_grad()


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each kernel's update made nearly orthogonal.

    Torch's own takes matrices only and works in bfloat16, which on a CPU without that type is a
    fifth of a whole training step.
    """

    def __init__(self, kernels: Iterable[torch.Tensor], weight_decay: float = 0.03) -> None:
        super().__init__(kernels, {"lr": 0.0})
        self.weight_decay = weight_decay

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Kernels of one shape form one batch. Nothing is read back from the device."""
        (group,) = self.param_groups
        batches: dict[torch.Size, list[torch.Tensor]] = {}
        for kernel in group["params"]:
            if kernel.grad is not None:
                batches.setdefault(kernel.shape, []).append(kernel)
                if "momentum" not in self.state[kernel]:
                    self.state[kernel]["momentum"] = torch.zeros_like(kernel)
        if not (kernels := [kernel for batch in batches.values() for kernel in batch]):
            return
        gradients = [kernel.grad for kernel in kernels if kernel.grad is not None]
        momenta = [self.state[kernel]["momentum"] for kernel in kernels]
        torch._foreach_lerp_(momenta, gradients, 0.05)
        directions = iter(torch._foreach_lerp(gradients, momenta, 0.95))
        updates: list[torch.Tensor] = []
        for shape, batch in batches.items():
            matrices = torch.stack([next(directions) for _ in batch]).flatten(2)
            adam_scale = 0.2 * max(matrices.shape[1:]) ** 0.5
            updates += (adam_scale * _orthogonalize(matrices)).view(-1, *shape).unbind()
        torch._foreach_mul_(kernels, 1 - self.weight_decay * group["lr"])
        torch._foreach_add_(kernels, updates, alpha=-group["lr"])


def _orthogonalize(matrices: torch.Tensor) -> torch.Tensor:
    """Five Newton-Schulz steps, which bring all singular values of [B, M, N] near 1."""
    x: torch.Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        gram = torch.bmm(x, x.mT)
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x.float()


class MuonAdamW(Optimiser):
    """For `selflow`: Muon for the hidden convolutions, AdamW for the rest."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        kernels = [module.weight for module in model.modules() if isinstance(module, Conv)]
        hidden = set(map(id, kernels))
        others = [parameter for parameter in model.parameters() if id(parameter) not in hidden]
        self.muon = Muon(kernels)
        self.adamw = torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.01, fused=True)
        self.parts = {"muon": self.muon, "adamw": self.adamw}

    def step(self, rate: float) -> None:
        for part in self.model.children():
            norm = nn.utils.clip_grad_norm_(part.parameters(), _MAX_GRADIENT_NORM)
            if not norm.isfinite():
                part.zero_grad()
        for optimiser, rate_factor in ((self.muon, 1.0), (self.adamw, _ADAMW_RATE_FACTOR)):
            optimiser.param_groups[0]["lr"] = rate_factor * rate
            optimiser.step()
        self.model.zero_grad()
