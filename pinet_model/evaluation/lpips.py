"""LPIPS v0.1 on VGG-16 (Zhang et al., CVPR 2018), over a frame and over its worst regions.

The linear weights beside this file are the authors' (richzhang/PerceptualSimilarity, BSD-2-Clause).
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from ..checkpoints.weights import download_from_hub
from .metrics import Image

_VGG_REPOSITORY = "timm/vgg16.tv_in1k"
_VGG_BLOCKS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
"""The indices of each block's convolutions in the stored `features`."""
_MEAN, _DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
_WORST_FRACTION = 0.02
MIN_SIDE = 16
"""Of a frame, which is also the side of a cell of the worst-region score."""


class Lpips:
    def __init__(self, device: torch.device) -> None:
        weights = load_file(download_from_hub(_VGG_REPOSITORY))
        weights |= load_file(Path(__file__).with_name("lpips_linear.safetensors"))
        self._weights = {
            k: v.to(device) for k, v in weights.items() if k.startswith(("feat", "lin"))
        }
        self._device = device

    @torch.inference_mode()
    def extract_features(self, image: Image) -> list[Tensor]:
        """Return the unit-norm activations of each block, for an RGB image [H, W, 3]."""
        normalized = (torch.from_numpy(image).float().clamp(0, 1) - _MEAN) / _DEVIATION
        x = normalized[None].permute(0, 3, 1, 2).to(self._device)
        features: list[Tensor] = []
        for block in _VGG_BLOCKS:
            x = F.max_pool2d(x, 2) if features else x
            for index in block:
                weight, bias = (self._weights[f"features.{index}.{k}"] for k in ("weight", "bias"))
                x = F.conv2d(x, weight, bias, padding=1).relu_()
            features.append(F.normalize(x, dim=1))
        return features

    @torch.inference_mode()
    def measure(self, image: Image, target_features: list[Tensor]) -> tuple[float, float]:
        """Return the mean distance, and the mean over the worst 2% of the 16x16-pixel cells."""
        pairs = enumerate(zip(self.extract_features(image), target_features, strict=True))
        maps = [F.conv2d((a - b).square(), self._weights[f"lin{i}"]) for i, (a, b) in pairs]
        size = maps[-1].shape[2], maps[-1].shape[3]
        cells = torch.cat([F.adaptive_avg_pool2d(x, size) for x in maps]).sum(0).flatten()
        worst = cells.topk(max(round(_WORST_FRACTION * len(cells)), 1)).values
        return float(sum(distances.mean() for distances in maps)), float(worst.mean())
