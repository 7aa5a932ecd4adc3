"""Tensors of an earlier format version, as the current network and optimiser hold them."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

_INLET = "refiner.unet.inlet.0.weight"
_INLET_WIDTHS = (52, 4, 4, 25)
_NEW_INPUTS = (4, 4, 4, 3)
"""Inserted after each group of `_INLET_WIDTHS`: three of static detail, then the residual flow."""
_NEW_PARAMETERS = {"muon": (54, 2), "adamw": (85, 4)}
"""The rematcher's first index and parameter count in each optimiser's list."""
_INLET_MOMENTUM = "optimiser.muon.56.momentum"


def from_version_1(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """`lite` gains an untrained rematcher, and inputs that its refiner ignores.

    It takes a model's tensors or a checkpoint's. Those of the other networks stay as they are.
    """
    inlets = [
        name
        for name, tensor in tensors.items()
        if name.endswith(_INLET) and tensor.shape[1:] == (sum(_INLET_WIDTHS), 1, 1)
    ]
    result = {_renumber_state(name) if inlets else name: tensor for name, tensor in tensors.items()}
    for name in inlets:
        result[name] = _widen_kernel(result[name])
        result |= _make_untrained_rematcher(name.removesuffix(_INLET))
    if inlets and _INLET_MOMENTUM in result:
        result[_INLET_MOMENTUM] = _widen_kernel(result[_INLET_MOMENTUM])
    return result


def _renumber_state(name: str) -> str:
    if not (match := re.fullmatch(r"optimiser\.(muon|adamw)\.(\d+)\.(.+)", name)):
        return name
    (position, count), index = _NEW_PARAMETERS[match[1]], int(match[2])
    return f"optimiser.{match[1]}.{index + count * (index >= position)}.{match[3]}"


def _widen_kernel(kernel: Tensor) -> Tensor:
    groups = zip(kernel.split(list(_INLET_WIDTHS), dim=1), _NEW_INPUTS, strict=True)
    return torch.cat(
        [torch.nn.functional.pad(group, (0, 0, 0, 0, 0, new)) for group, new in groups], 1
    )


def _make_untrained_rematcher(prefix: str) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)
    kernels = {
        "hidden.0": torch.randn(16, 16, 1, 1, generator=generator) / 4,
        "hidden.1": torch.randn(16, 16, 3, 3, generator=generator) / 12,
        "choose": torch.zeros(1, 16, 1, 1),
    }
    return {
        f"{prefix}rematcher.{layer}.{part}": tensor
        for layer, kernel in kernels.items()
        for part, tensor in (("weight", kernel), ("bias", torch.zeros(len(kernel))))
    }
