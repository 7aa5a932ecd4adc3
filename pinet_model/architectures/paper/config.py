"""The `paper` model's shape, and the switches of the paper's Table 2."""

from dataclasses import dataclass
from typing import Literal, get_args

from ...core.errors import PINetError

LEVELS = 5
"""The paper's k. Lists of levels run from full size to a sixteenth."""
SIZE_STEP = 2 ** (LEVELS - 1)
"""A frame's height and width are multiples of this."""

Ablation = Literal[
    "flow-loss",
    "inter-frame-flows",
    "direction-flow",
    "gradient-loss",
    "local-decoder",
    "global-decoder",
    "earlier-forecasts",
    "attention",
]
"""What a row of Table 2 does without, in the table's order."""


@dataclass(frozen=True)
class PaperConfig:
    """The paper gives no widths. The defaults make FFNet as wide as PWC-Net's estimator."""

    channels: int = 32
    """Of the first level of the encoder and of INet. Each further level has twice as many."""
    flow_channels: int = 32
    """Of FFNet's last hidden layer. Its first has four times as many."""
    radius: int = 4
    """Of the cost volume."""
    without: tuple[Ablation, ...] = ()
    network: Literal["paper"] = "paper"
    """The architecture's name in model files."""

    def __post_init__(self) -> None:
        for name, minimum, maximum in (
            ("channels", 4, 128),
            ("flow_channels", 1, 128),
            ("radius", 1, 8),
        ):
            if type(value := getattr(self, name)) is not int or not minimum <= value <= maximum:
                raise PINetError(f"{name} must be from {minimum} to {maximum}, not {value!r}")
        if not all(name in get_args(Ablation) for name in self.without):
            raise PINetError(f"without takes {', '.join(get_args(Ablation))}, not {self.without}")
        if {"local-decoder", "global-decoder"} <= set(self.without):
            raise PINetError("M2FNet needs its local decoder or its global decoder")
        ordered = tuple(name for name in get_args(Ablation) if name in self.without)
        object.__setattr__(self, "without", ordered)

    @property
    def widths(self) -> list[int]:
        return [self.channels * 2**level for level in range(LEVELS)]
