"""The global decoder's loss (Eq. 9 for the camera alone), on generated camera paths."""

import torch
from torch import Tensor

from ...architectures.global_decoder import GlobalDecoder
from ...architectures.window import get_displacement
from ...data.camera_paths import TIMES, CameraPaths

PATHS_PER_SAMPLE = 128
"""A camera step takes this many paths for each sample of the batch size."""
_TERM_WEIGHTS = (1, 0.33, 0.11)
"""The mean squares of an affine's basis (1, x, y) over a 16:9 frame."""
_ERROR_FLOOR = 0.04
"""In cells: an error too small to see."""


def compute_camera_loss(
    decoder: GlobalDecoder, paths: CameraPaths
) -> tuple[Tensor, dict[str, Tensor]]:
    """Return the true paths' negative log-likelihood under a Student's t, and the error in dB."""
    *inputs, target = (part.to(decoder.mix.weight.device) for part in paths)
    near, far, log_error = decoder(*inputs)
    time, near, far = target.new_tensor(TIMES).view(-1, 1, 1), near[:, None], far[:, None]
    error = get_displacement(torch.zeros_like(near), near, far, time) - target
    squared = (error.square() * error.new_tensor(_TERM_WEIGHTS)).sum((2, 3)).mean(1)
    squared, variance = squared + _ERROR_FLOOR**2, (2 * log_error).exp() + _ERROR_FLOOR**2
    loss = variance.log() + 5 * (1 + squared / (4 * variance)).log()
    return loss.mean(), {"camera": 10 * squared.detach().log10().mean()}
