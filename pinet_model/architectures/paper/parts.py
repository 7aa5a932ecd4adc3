"""PNet's four parts (Eq. 1 to 8).

A pyramid is a list of levels, from full size down. Flows are in their level's own pixels.
The paper gives no initial weights. Ours carry RGB through the first three channels of all features,
so that an untrained PNet repeats its anchor, and training can start with the motion.
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from ...core.routing import SHORT_GAP
from ...ops import correlate, evaluate_affine, get_grid, normalize, resize, swap_directions, warp
from ..blocks import Conv, Head, join
from .config import LEVELS, PaperConfig

Pyramid = list[Tensor]
_COARSE_TO_FINE = range(LEVELS - 1, -1, -1)


def _initialise_identity(layer: nn.Conv2d, channels: int) -> None:
    """Make a layer's first outputs start as copies of its first inputs."""
    assert layer.bias is not None
    nn.init.dirac_(layer.weight.data[:channels])
    nn.init.zeros_(layer.bias.data[:channels])


class DenseLayers(nn.Module):
    """3x3 layers, each of which reads the input and every layer before it.

    The last one starts by passing on the first of the inputs, which is the estimate to improve.
    """

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, last: type[Conv | Head]):
        super().__init__()
        sizes = list(accumulate(hidden, initial=inputs))
        self.hidden = nn.ModuleList(map(Conv, sizes[:-1], hidden))
        self.last = last(sizes[-1], outputs)
        _initialise_identity(self.last, outputs)

    def forward(self, *parts: Tensor) -> Tensor:
        x = join(*parts)
        for layer in self.hidden:
            x = join(x, layer(x))
        output: Tensor = self.last(x)
        return output


def _get_hidden_widths(config: PaperConfig, width: int) -> list[int]:
    """The two hidden layers of the local decoder and of the frame decoder."""
    return [max(config.channels, width // 2)] * 2


class Encoder(nn.Module):
    """Eq. 1."""

    def __init__(self, config: PaperConfig) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(
                Conv(width // 2, width, stride=2) if level else Conv(3, width), Conv(width, width)
            )
            for level, width in enumerate(config.widths)
        )
        for layer in self.modules():
            if isinstance(layer, Conv):
                _initialise_identity(layer, 3)
                if layer.in_channels == 3:  # undo the centring of the input
                    layer.weight.data[:3] /= 4
                    nn.init.constant_(layer.bias[:3], 0.5)  # type: ignore[index]

    def forward(self, rgb: Tensor) -> Pyramid:
        levels = [join(4 * rgb - 2)]
        for block in self.blocks:
            levels.append(block(levels[-1]))
        return levels[1:]


class GlobalDecoder(nn.Module):
    """Eq. 2 and 3 at one level: a spatial transformer with an affine transform for each step."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.locate = nn.Sequential(Conv(2 * width, hidden, stride=2), Conv(hidden, hidden))
        self.theta = Head(hidden, 6 * SHORT_GAP, size=1)

    def forward(self, anchor: Tensor, step_count: int) -> list[Tensor]:
        summary = self.locate(join(anchor, swap_directions(anchor))).mean((2, 3), keepdim=True)
        thetas = self.theta(summary).view(-1, SHORT_GAP, 2, 3)
        grid = get_grid(anchor)
        return [warp(anchor, evaluate_affine(thetas[:, step], grid)) for step in range(step_count)]


class StepEmbedding(nn.Module):
    """Replaces an ablated global decoder, without which all steps would have one input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.marks = nn.Parameter(0.1 * torch.randn(SHORT_GAP, width, 1, 1))

    def forward(self, anchor: Tensor, step_count: int) -> list[Tensor]:
        return [anchor + embedding for embedding in self.marks[:step_count]]


class LocalDecoder(nn.Module):
    """Eq. 4, for one step."""

    def __init__(self, config: PaperConfig) -> None:
        super().__init__()
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 4, 2, 1) for w in config.widths[:-1])
        self.levels = nn.ModuleList(
            DenseLayers(
                (4 if level < LEVELS - 1 else 3) * w, _get_hidden_widths(config, w), w, Conv
            )
            for level, w in enumerate(config.widths)
        )

    def forward(self, transformed: Pyramid, anchor: Pyramid) -> Pyramid:
        forecast: Pyramid = []
        for level in _COARSE_TO_FINE:
            up = [self.up[level](forecast[0])] if forecast else []
            features = anchor[level]
            forecast.insert(
                0, self.levels[level](transformed[level], features, swap_directions(features), *up)
            )
        return forecast


class M2FNet(nn.Module):
    """Forecasts the anchor's features. Each frame's reference is in the batch's other half."""

    def __init__(self, config: PaperConfig) -> None:
        super().__init__()
        self.global_decoder = nn.ModuleList(
            StepEmbedding(width)
            if "global-decoder" in config.without
            else GlobalDecoder(width, 2 * config.channels)
            for width in config.widths
        )
        self.local_decoder = None if "local-decoder" in config.without else LocalDecoder(config)

    def forward(self, anchor: Pyramid, step_count: int) -> list[Pyramid]:
        levels = [
            decoder(features, step_count)
            for decoder, features in zip(self.global_decoder, anchor, strict=True)
        ]
        transformed = [list(step) for step in zip(*levels, strict=True)]
        if self.local_decoder is None:
            return transformed
        return [self.local_decoder(step, anchor) for step in transformed]


class FFNet(nn.Module):
    """Eq. 5 and 6: PWC-Net's estimator, from the `first` features to the `second`."""

    def __init__(self, config: PaperConfig) -> None:
        super().__init__()
        self.radius = config.radius
        costs = (2 * config.radius + 1) ** 2
        hidden = [config.flow_channels * multiple for multiple in (4, 4, 3, 2, 1)]
        self.levels = nn.ModuleList(
            DenseLayers(width + costs + 2, hidden, 2, Head) for width in config.widths
        )

    def forward(self, first: Pyramid, second: Pyramid) -> Pyramid:
        flows = [torch.zeros_like(first[-1][:, :2], dtype=torch.float32)]
        for level in _COARSE_TO_FINE:
            features = first[level]
            up = 2 * resize(flows[0], features.shape[2:])
            # Cosines of centred features: plain products vary too little to learn from at first.
            centre = features.mean((2, 3), keepdim=True)
            costs = correlate(
                normalize(features - centre),
                normalize(warp(second[level], up) - centre),
                self.radius,
            )
            flows.insert(0, self.levels[level](up, features, costs))
        return flows[:-1]


class FrameDecoder(nn.Module):
    """Eq. 7 and 8, for one step."""

    def __init__(self, config: PaperConfig) -> None:
        super().__init__()
        attends = not {"attention", "flow-loss"} & set(config.without)
        self.attended = 1 if "earlier-forecasts" in config.without else SHORT_GAP
        self.alpha = nn.Parameter(torch.ones(self.attended)) if attends else None
        self.levels = nn.ModuleList(
            DenseLayers(
                (3 + attends) * w + 3 * (level < LEVELS - 1), _get_hidden_widths(config, w), 3, Head
            )
            for level, w in enumerate(config.widths)
        )

    def attend(self, past: Sequence[Pyramid], flows: Sequence[Pyramid], level: int) -> list[Tensor]:
        """Eq. 7, as a list that an ablation leaves empty."""
        if self.alpha is None:
            return []
        terms = [
            self.alpha[j] * warp(past[j][level], flows[j][level])
            for j in range(min(len(past), self.attended))
        ]
        return [sum(terms[1:], terms[0])]

    def forward(
        self, forecast: Pyramid, past: Sequence[Pyramid], flows: Sequence[Pyramid]
    ) -> Pyramid:
        """`past` has the anchor, then the earlier forecasts; `flows` lead to each of them."""
        frames: Pyramid = []
        for level in _COARSE_TO_FINE:
            anchor, attended = past[0][level], self.attend(past, flows, level)
            up = [resize(frames[0], anchor.shape[2:])] if frames else []
            frames.insert(
                0,
                self.levels[level](
                    forecast[level], *attended, anchor, swap_directions(anchor), *up
                ),
            )
        return frames
