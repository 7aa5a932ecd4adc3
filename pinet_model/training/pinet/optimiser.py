"""Muon and AdamW for each of the `pinet` network's parameter groups, without synchronisation."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...architectures.blocks import Head
from ...architectures.pinet.model import PINetNetwork
from ..optimiser import Muon, OptimiserState

_ADAMW_RATE_FACTOR = 0.15


def get_module_groups(model: PINetNetwork) -> dict[str, list[nn.Module]]:
    """Return the network's modules by parameter group."""
    return {
        "camera": [model.m2fnet.global_decoder],
        "flow": [model.encoder, model.ffnet],
        "trajectory": [model.m2fnet.local_decoder, model.m2fnet.head],
        "synthesis": [model.frame_decoder, model.inet],
    }


def list_parameters(modules: Sequence[nn.Module]) -> list[nn.Parameter]:
    """Return the parameters in the order of a group's flat gradient."""
    return [parameter for module in modules for parameter in module.parameters()]


class GroupOptimiser:
    def __init__(self, modules: Sequence[nn.Module]) -> None:
        parameters = list_parameters(modules)
        kernels = [
            layer.weight
            for module in modules
            for layer in module.modules()
            if isinstance(layer, nn.Conv2d) and not isinstance(layer, Head)
        ]
        kernel_ids = set(map(id, kernels))
        others = [parameter for parameter in parameters if id(parameter) not in kernel_ids]
        self.muon = Muon(kernels, weight_decay=0.05)
        self.adamw = torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.01, fused=True)
        sizes = [parameter.numel() for parameter in parameters]
        self._gradient = parameters[0].new_zeros(sum(sizes))
        for parameter, gradient in zip(parameters, self._gradient.split(sizes), strict=True):
            parameter.grad = gradient.view_as(parameter)

    @torch.no_grad()
    def step(self, gradient: Tensor, learning_rate: float) -> Tensor:
        """Apply the flat `gradient` at unit norm, or as zero if not finite. Return its norm."""
        norm: Tensor = torch.linalg.vector_norm(gradient)
        torch.div(gradient, norm + 1e-6, out=self._gradient).nan_to_num_(0, 0, 0)
        for optimiser, factor in ((self.muon, 1.0), (self.adamw, _ADAMW_RATE_FACTOR)):
            optimiser.param_groups[0]["lr"] = factor * learning_rate
            optimiser.step()
        return norm


class PINetOptimiser(OptimiserState):
    def __init__(self, model: PINetNetwork) -> None:
        self.groups = {k: GroupOptimiser(v) for k, v in get_module_groups(model).items()}
        self.parts = {}
        for name, group in self.groups.items():
            self.parts |= {f"{name}_muon": group.muon, f"{name}_adamw": group.adamw}
