"""What all training configs have in common: phases and checks."""

from collections.abc import Mapping
from enum import StrEnum

from ..architectures.analysis import SIZE_STEP
from ..core.errors import PINetError


class Phase(StrEnum):
    FLOW = "flow"
    """The `pinet` network's encoder and FFNet learn from generated pairs."""
    CAMERA = "camera"
    """The global decoder learns from generated camera paths, without images."""
    MOTION = "motion"
    """Eq. 9 alone: the paper's lambdas are (1, 0, 0)."""
    JOINT = "joint"
    """Eq. 11: all three lambdas are 1."""


def find_phase(step: int, lengths: Mapping[Phase, int]) -> tuple[Phase, int, int]:
    """Return the phase of `step`, the step's index in it, and the phase's length.

    `lengths` is in the order of training. Steps beyond its total belong to the last phase.
    """
    *earlier, last = lengths
    for phase in earlier:
        if step < lengths[phase]:
            return phase, step, lengths[phase]
        step -= lengths[phase]
    return last, step, lengths[last]


def check_minimums(config: object, **minimums: int) -> None:
    for name, minimum in minimums.items():
        if getattr(config, name) < minimum:
            raise PINetError(f"{name} must be at least {minimum}, not {getattr(config, name)}")


def check_sizes(width: int, height: int, learning_rate: float, prefix: str = "") -> None:
    if any(side % SIZE_STEP or not 64 <= side <= 1024 for side in (width, height)):
        raise PINetError(
            f"{prefix}width and {prefix}height must be multiples of 8 from 64 to 1024, "
            f"not {width}x{height}"
        )
    if not 0 < learning_rate < 1:
        raise PINetError(f"learning_rate must be between 0 and 1, not {learning_rate}")
