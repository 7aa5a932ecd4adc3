"""The `lite` network: the parts put together, in the order that they run.

Once per source frame `encode`, once per pair `match` and `prepare`, once per output `render`.
The module keeps no state between calls.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from ...core.routing import Route
from ...ops import swap_directions
from ..analysis import AnalysisImage
from ..window import WindowMotion
from .encoder import Encoder
from .estimate import Estimate, Sources, project
from .ffnet import FFNet
from .frame_decoder import FrameDecoder
from .inet import INet, Propagated
from .m2fnet import M2FNet, Trajectories
from .matching import Matcher
from .refiner import Fields, Refiner, compute_fields
from .rematch import Rematcher


@dataclass(frozen=True)
class LiteConfig:
    """The network's shape, and the constants that were calibrated with its weights."""

    encoder: tuple[int, ...] = (16, 32, 48, 64, 96)
    descriptor: int = 32
    features: int = 16
    ffnet: int = 32
    m2fnet: int = 32
    decoder: int = 64
    refiner: tuple[int, ...] = (48, 64, 96)
    analysis_pixels: int = 288_000
    """Larger frames are scaled down for analysis."""
    motion_per_step: float = 8.0
    """A pair counts as one step longer for each this many analysis pixels of motion."""
    network: Literal["lite"] = "lite"


class Encoded(NamedTuple):
    """The encoder's results for a source frame."""

    image: AnalysisImage
    features: Tensor
    descriptors: Tensor

    @classmethod
    def stack(cls, first: Encoded, second: Encoded) -> Encoded:
        tensors = (torch.cat(both) for both in zip(first[1:], second[1:], strict=True))
        return cls(AnalysisImage.cat([first.image, second.image]), *tensors)


class PairState(NamedTuple):
    """The inputs of `render` that all times of a pair have in common."""

    trajectories: Trajectories
    sources: Sources

    def reverse_time(self) -> PairState:
        image, colour, features, *others = self.sources
        sources = Sources(
            AnalysisImage(*map(swap_directions, image)),
            swap_directions(colour),
            swap_directions(features),
            *others,
        )
        return PairState(Trajectories(*map(swap_directions, self.trajectories)), sources)


class LiteNetwork(nn.Module):
    """The `lite` network. Its attribute names are the tensor names in model files."""

    def __init__(self, config: LiteConfig) -> None:
        super().__init__()
        self.config = config
        features = config.features
        self.encoder = Encoder(widths=config.encoder)
        self.matcher = Matcher(widths=config.encoder, width=config.descriptor)
        self.ffnet = FFNet(inputs=config.encoder[1], features=features, width=config.ffnet)
        self.m2fnet = M2FNet(features=features, width=config.m2fnet)
        self.frame_decoder = FrameDecoder(features=features, width=config.decoder)
        self.inet = INet(features=features, width=config.decoder)
        self.rematcher = Rematcher()
        self.refiner = Refiner(widths=config.refiner)

    def encode(self, image: AnalysisImage) -> Encoded:
        levels = self.encoder(image)
        return Encoded(image, self.ffnet.project_features(levels[1]), self.matcher(levels))

    def match(self, pair: Encoded, hypotheses: Tensor) -> Tensor:
        """Return flow and confidence in both directions, from `generate_hypotheses`' result."""
        motion: Tensor = self.ffnet(pair.image.colour(), pair.features, hypotheses)
        return motion

    def extract_features(self, image: AnalysisImage) -> Tensor:
        """Return `encode(image).features` at a third of the cost."""
        return self.ffnet.project_features(self.encoder(image, depth=2)[1])

    def prepare(self, pair: AnalysisImage, features: Tensor, window: WindowMotion) -> PairState:
        trajectories = self.m2fnet(window, pair.colour(), features)
        return PairState(trajectories, Sources.from_pair(pair, features, trajectories.flow))

    def propagate(self, state: PairState, estimate: Estimate, route: Route) -> Estimate:
        """Run PNet's frame decoder, with the first or the second source as its anchor."""
        if route is Route.PNET_BACKWARD:
            state, estimate = state.reverse_time(), estimate.reverse_time()
            return self.propagate(state, estimate, Route.PNET_FORWARD).reverse_time()
        decoded: Estimate = self.frame_decoder(estimate, state.trajectories, state.sources)
        return decoded

    def propagate_to_ends(self, state: PairState, reach: float) -> tuple[Propagated, Propagated]:
        """Return PNet's results at the times `reach` and 1 - `reach`."""
        time = torch.full_like(state.sources.frame_difference[..., :1, :1], reach)
        start, stop = project(state.trajectories, time), project(state.trajectories, 1 - time)
        return (
            Propagated.from_estimates(start, self.propagate(state, start, Route.PNET_FORWARD)),
            Propagated.from_estimates(stop, self.propagate(state, stop, Route.PNET_BACKWARD)),
        )

    def render(
        self,
        state: PairState,
        time: Tensor,
        route: Route,
        ends: tuple[Propagated, Propagated] | None,
    ) -> Fields:
        """Return the fields at `time` [B, 1, 1, 1]. `ends` is None except on `pnet_inet`."""
        estimate = project(state.trajectories, time)
        if route in (Route.INET, Route.PNET_INET):
            routed = self.inet(estimate, state.sources, ends)
        else:
            routed = self.propagate(state, estimate, route)
        residual = self.rematcher(routed, state.sources)
        refined = self.refiner(routed.add_velocity(residual), state.sources, residual)
        return compute_fields(refined, routed, state.sources)
