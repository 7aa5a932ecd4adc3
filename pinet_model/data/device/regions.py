"""The hook through which training compiles the per-pixel functions."""

from collections.abc import Callable
from typing import Any

type Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]
"""Returns an equivalent of a function, as `torch.compile` does."""
