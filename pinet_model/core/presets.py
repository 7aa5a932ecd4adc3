"""What `preset` trades for speed."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

PresetName = Literal["default", "fast"]


@dataclass(frozen=True)
class Preset:
    default_model: str
    """The name of the bundled model that runs if the caller names no model."""
    is_fast: bool
    """Analyse fewer pixels and, in `lite` on a CPU, composite with one bilinear blend."""
    key_steps: int
    """Key time steps divide a pair into this many parts. From twice as many outputs on, the network
    runs only at those times."""

    def uses_key_steps(self, spacing: Fraction) -> bool:
        """For outputs that are `spacing` of a pair apart."""
        return 2 * self.key_steps * spacing <= 1

    def get_key_times(self) -> list[Fraction]:
        return [Fraction(index, self.key_steps) for index in range(1, self.key_steps)]


PRESETS: dict[PresetName, Preset] = {
    "default": Preset(default_model="pinet", is_fast=False, key_steps=8),
    "fast": Preset(default_model="lite", is_fast=True, key_steps=3),
}
