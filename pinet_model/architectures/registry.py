"""Each network's config and module, by the name in its model files, and its `Architecture`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .base import Architecture, Options
from .lite.architecture import LiteArchitecture
from .lite.model import LiteConfig, LiteNetwork
from .paper.architecture import PaperArchitecture
from .paper.config import PaperConfig
from .paper.model import PaperNet
from .pinet.architecture import PINetArchitecture
from .pinet.model import PINetConfig, PINetNetwork
from .selflow.model import SelFlow, SelFlowConfig

PINet = PINetNetwork | LiteNetwork
"""The networks that have bundled weights."""
Model = PINet | PaperNet
"""Any network that interpolates."""
Network = Model | SelFlow
"""Any network that a model file can hold."""
AnyConfig = PINetConfig | LiteConfig | PaperConfig | SelFlowConfig


class NetworkType(NamedTuple):
    make_config: Callable[..., AnyConfig]
    make_network: Callable[[Any], Network]


NETWORK_TYPES = {
    "pinet": NetworkType(PINetConfig, PINetNetwork),
    "lite": NetworkType(LiteConfig, LiteNetwork),
    "paper": NetworkType(PaperConfig, PaperNet),
    "selflow": NetworkType(SelFlowConfig, SelFlow),
}


def make_architecture(
    model: Model, options: Options, load_bundled: Callable[[str], Model]
) -> Architecture[Any, Any]:
    """Copy `model` to the device. `load_bundled` gives a bundled model by its name."""
    match model:
        case PINetNetwork():
            return PINetArchitecture(model, options)
        case LiteNetwork():
            return LiteArchitecture(model, options)
        case PaperNet():  # `lite` finds its scene cuts
            matcher = make_architecture(load_bundled("lite"), options, load_bundled)
            return PaperArchitecture(model, matcher, options)
