"""Choosing a torch device."""

import torch

from ..core.errors import PINetError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The device called `name`, checked; by default the accelerator if there is one."""
    accelerator = (
        torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    )
    if name is None or name == "auto":
        name = accelerator or "cpu"
    count = torch.accelerator.device_count() if accelerator else 0
    present = ", ".join(["cpu", *(f"{accelerator.type}:{i}" for i in range(count) if accelerator)])
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise PINetError(
            f"device {name!r} is not a device name; this machine has: {present}"
        ) from error
    if device.type == "cpu":
        return torch.device("cpu")
    if accelerator is None or device.type != accelerator.type or (device.index or 0) >= count:
        raise PINetError(f"device {str(name)!r} is not available; this machine has: {present}")
    if device.index is None and device.type == "cuda":
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device(device.type, device.index or 0)  # "mps" and "mps:0" share one executor
