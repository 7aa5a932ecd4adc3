"""Random tensors from the device's default generator."""

import math

import torch
from torch import Tensor


class Sampler:
    """Each method returns a tensor of shape [*batch_shape, *shape]."""

    def __init__(self, device: torch.device, *batch_shape: int) -> None:
        self.device, self.batch_shape = device, batch_shape

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(*self.batch_shape, *shape, device=self.device)

    def log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self.uniform(math.log(low), math.log(high), *shape).exp()

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(*self.batch_shape, *shape, device=self.device)

    def mask(self, probability: float, *shape: int) -> Tensor:
        """Boolean Bernoulli samples."""
        return self.uniform(0, 1, *shape) < probability

    def bernoulli(self, probability: float, *shape: int) -> Tensor:
        return self.mask(probability, *shape).float()

    def sign(self, *shape: int) -> Tensor:
        return 2 * self.bernoulli(0.5, *shape) - 1

    def categorical(self, weights: Tensor) -> Tensor:
        """Indices into `weights`, with probabilities proportional to them."""
        cumulative = weights.cumsum(0)
        index = torch.searchsorted(cumulative, cumulative[-1] * self.uniform(1e-6, 1 - 1e-6))
        return index.clamp(max=len(weights) - 1)
