"""Average the weights of runs that started from the same model.

uv run scripts/average_models.py OUT.safetensors RUN RUN
"""

import sys
from pathlib import Path

import cyclopts
import torch

from pinet_model.checkpoints.weights import load_model, locate, read_tensors, save_model


def main(out: Path, first: str, *others: str) -> None:
    """OUT must be a new file. It gets the first run's account of its training."""
    if out.exists():
        sys.exit(f"{out} exists")
    model = load_model(first)
    states = [model.state_dict(), *(load_model(other).state_dict() for other in others)]
    model.load_state_dict({key: torch.stack([s[key] for s in states]).mean(0) for key in states[0]})
    save_model(model, out, read_tensors(locate(first), "PINet model")[1]["training"])


if __name__ == "__main__":
    cyclopts.run(main)
