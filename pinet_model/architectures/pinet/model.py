"""The `pinet` network: `encoder` per frame, `ffnet` and `m2fnet` per pair, the rest per time.

The module keeps no state between calls.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from ...core.errors import PINetError
from ...core.routing import Route
from .encoder import Encoder, Features
from .ffnet import FFNet
from .frame_decoder import Ends, FrameDecoder, carry_decoded, skip_decoder
from .inet import Fields, INet
from .m2fnet import M2FNet, Trajectories
from .projection import project
from .source_cues import SourceCues


@dataclass(frozen=True)
class PINetConfig:
    """The constants that are calibrated with a set of weights. The network's shape is fixed."""

    analysis_pixels: int = 288_000
    """Larger frames are scaled down for analysis."""
    fine_scale: int = 1
    """INet reads frames at this multiple of the analysis size, if they are as large."""
    motion_per_step: float = 8.0
    """A pair counts as one step longer for each this many analysis pixels of mean motion."""
    softness: float = 1.0
    """The gain of `Fields.uncertainty_blur`."""
    network: Literal["pinet"] = "pinet"

    def __post_init__(self) -> None:
        for name, kind, minimum, maximum in (
            ("analysis_pixels", int, 64 * 64, 1024 * 576),
            ("fine_scale", int, 1, 2),
            ("motion_per_step", float, 1e-6, 1e6),
            ("softness", float, 0, 1),
        ):
            if type(value := getattr(self, name)) is not kind or not minimum <= value <= maximum:
                raise PINetError(
                    f"{name} must be of type {kind.__name__} and from {minimum} to {maximum}, "
                    f"not {value!r}"
                )


def repeat_pairs(tensor: Tensor, count: int) -> Tensor:
    """[2B, ...] as [2 * count * B, ...], for `count` times per pair."""
    sides = tensor.view(2, 1, len(tensor) // 2, *tensor.shape[1:])
    return sides.expand(-1, count, *sides.shape[2:]).flatten(0, 2)


class PairState(NamedTuple):
    """What the per-time stages read of B pairs: [2B, ...], first frames, then second frames."""

    sources: SourceCues
    features: Features
    trajectories: Trajectories

    def repeat(self, count: int) -> PairState:
        """Return the state for `count` times per pair, with the time as the slower index."""
        return PairState(
            SourceCues(*[repeat_pairs(tensor, count) for tensor in self.sources]),
            Features(*[repeat_pairs(tensor, count) for tensor in self.features]),
            Trajectories(*[repeat_pairs(tensor, count) for tensor in self.trajectories]),
        )


class PINetNetwork(nn.Module):
    def __init__(self, config: PINetConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = Encoder()
        self.ffnet = FFNet()
        self.m2fnet = M2FNet()
        self.frame_decoder = FrameDecoder()
        self.inet = INet()

    def propagate_to_ends(self, pair: PairState, reach: Tensor) -> Ends:
        """Run the frame decoder at the two furthest propagated times."""
        pair, time = pair.repeat(2), torch.cat([reach, 1 - reach])
        projection = project(pair.trajectories, time)
        return Ends(reach, self.frame_decoder(projection, pair.trajectories, pair.features, time))

    def forward(self, pair: PairState, time: Tensor, route: Route, ends: Ends | None) -> Fields:
        """Return the fields of one pair at the times `time` [T, 1, 1, 1], all on one `route`.

        Only the route `pnet_inet` needs `ends`.
        """
        pair = pair.repeat(len(time))
        projection = project(pair.trajectories, time)
        if route is Route.INET:
            decoded = skip_decoder(projection)
        elif route is Route.PNET_INET:
            assert ends is not None
            ends = Ends(ends.reach, repeat_pairs(ends.decoded, len(time)))
            decoded = carry_decoded(projection, ends, time)
        else:
            decoded = self.frame_decoder(projection, pair.trajectories, pair.features, time)
        fields: Fields = self.inet(projection, decoded, pair.trajectories, pair.sources, time)
        return fields
