"""The `paper` model: PNet and INet. The module keeps no state between calls."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ...ops import swap_directions
from .config import PaperConfig
from .parts import Encoder, FFNet, FrameDecoder, M2FNet, Pyramid
from .slomo import SloMo

_PIXELS_PER_CHUNK = 1 << 19
"""FFNet takes flows in groups of about this many pixels: all 37 would exhaust a GPU's memory."""

Span = tuple[int, int]
"""A flow's two ends, in steps from the anchor."""


def list_flow_spans(step_count: int, gap: int) -> list[Span]:
    """Fig. 3's m(m + 1)/2 + 1 flows: from each step to all before it, and on to the reference."""
    return [*((i, j) for i in range(1, step_count + 1) for j in range(i)), (step_count, gap)]


class Forecast(NamedTuple):
    """PNet's work from both ends of a pair: [2B, ...], first anchors then second anchors."""

    features: list[Pyramid]
    """The anchor's, then each step's."""
    flows: dict[Span, Pyramid]


class PaperNet(nn.Module):
    """Pairs are [2B, 3, H, W] RGB from 0 to 1: first frames, then second frames."""

    def __init__(self, config: PaperConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = Encoder(config)
        self.m2fnet = M2FNet(config)
        self.ffnet = None if "flow-loss" in config.without else FFNet(config)
        self.frame_decoder = FrameDecoder(config)
        self.inet = SloMo(config)

    def forecast(self, pair: Tensor, step_count: int, gap: int) -> Forecast:
        """Eq. 1 to 6. `gap` only names the last flow: the network is never told the time."""
        anchor = self.encoder(pair)
        features = [anchor, *self.m2fnet(anchor, step_count)]
        pyramids = {**dict(enumerate(features)), gap: [swap_directions(level) for level in anchor]}
        flows: dict[Span, Pyramid] = {}
        if self.ffnet is None:
            return Forecast(features, flows)
        spans, size = (
            list_flow_spans(step_count, gap),
            max(_PIXELS_PER_CHUNK // pair[:, 0].numel(), 1),
        )
        for start in range(0, len(spans), size):
            group = spans[start : start + size]
            ends = [_stack_pyramids([pyramids[span[side]] for span in group]) for side in (0, 1)]
            if size < len(spans) and torch.is_grad_enabled():
                estimated = checkpoint(self.ffnet, *ends, use_reentrant=False)
            else:
                estimated = self.ffnet(*ends)
            each = zip(*(level.chunk(len(group)) for level in estimated), strict=True)
            flows |= zip(group, map(list, each), strict=True)
        return Forecast(features, flows)

    def decode(self, forecast: Forecast) -> list[Pyramid]:
        """Eq. 7 and 8: each step's frame, at every level."""
        features, flows = forecast
        return [
            self.frame_decoder(
                features[i], features[:i], [flows[i, j] for j in range(i) if (i, j) in flows]
            )
            for i in range(1, len(features))
        ]


def _stack_pyramids(pyramids: Sequence[Pyramid]) -> Pyramid:
    return [torch.cat(level) for level in zip(*pyramids, strict=True)]
