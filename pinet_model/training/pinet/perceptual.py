"""A perceptual distance on the middle layers of an ImageNet ResNet-18.

Its earlier layers reward blur, as a pixel loss does. Scoring uses VGG-16, which training
therefore must not.
"""

from collections.abc import Mapping
from importlib.util import find_spec

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from ... import ops
from ...checkpoints.weights import FILE_NAME, locate
from ...core.errors import PINetError, WeightsError

RESNET_REPOSITORY = "timm/resnet18.a1_in1k"
RESNET_LAYERS = ("conv1", "bn1", "layer1", "layer2", "layer3")
_STAGE_WEIGHTS, _WORST_FRACTION = (0.3, 1.0), 0.05


class PerceptualDistance(nn.Module):
    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        """`weights` is a state dict with at least `RESNET_LAYERS`."""
        import torchvision  # optional, and slow to import

        super().__init__()
        network = torchvision.models.resnet18()
        missing_keys = network.load_state_dict(dict(weights), strict=False).missing_keys
        if missing := [key for key in missing_keys if key.startswith(RESNET_LAYERS)]:
            raise WeightsError(f"the ResNet-18 weights lack {len(missing)} tensors: {missing[0]}")
        stem = network.conv1, network.bn1, nn.ReLU(), network.maxpool, network.layer1
        self.stages = nn.ModuleList([nn.Sequential(*stem, network.layer2), network.layer3])
        self.eval().requires_grad_(False)

    def forward(self, image: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return each sample's mean distance, and that of its worst 5% of 16x16-pixel cells."""
        first, second = [
            ((x - 0.45) / 0.226).contiguous(memory_format=torch.channels_last)
            for x in (image, target)
        ]
        cells = image.new_zeros(())
        for stage, cell_size, weight in zip(self.stages, (2, 1), _STAGE_WEIGHTS, strict=True):
            first, second = stage(first), stage(second)
            difference = ops.normalize(first + 1e-2) - ops.normalize(second + 1e-2)
            distance = difference.square().sum(1, keepdim=True)
            cells = cells + weight * F.avg_pool2d(distance, cell_size, ceil_mode=True)
        cells = cells.flatten(1)
        worst = cells.topk(max(1, round(_WORST_FRACTION * cells.shape[1])), sorted=False).values
        return cells.mean(1), worst.mean(1)


def load_perceptual_distance(device: torch.device) -> PerceptualDistance:
    """Prefer the Hub client's local cache, so that resuming needs no network."""
    from huggingface_hub import try_to_load_from_cache  # slow to import

    if not find_spec("torchvision"):
        raise PINetError("the perceptual loss needs torchvision: install pinet[train]")
    cached = try_to_load_from_cache(RESNET_REPOSITORY, FILE_NAME)
    try:
        weights = load_file(cached if isinstance(cached, str) else locate(RESNET_REPOSITORY))
    except (WeightsError, SafetensorError) as error:
        raise WeightsError(f"the perceptual loss needs ResNet-18: {error}") from error
    distance = PerceptualDistance(weights)
    distance.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return distance
