"""Affine motion models, as [B, 2, 3] coefficients of (1, x, y).

`torch.linalg`'s solvers are avoided: their first call on CUDA is not thread-safe.
"""

import torch
from torch import Tensor

from .sampling import get_grid


def multiply_exact(left: Tensor, right: Tensor) -> Tensor:
    """Return a small matrix product that neither autocast nor TF32 rounds."""
    return (left[..., :, None, :] * right.mT[..., None, :, :]).sum(-1)


def invert_3x3(matrix: Tensor) -> Tensor:
    columns = matrix.mT
    adjugate = torch.cross(columns.roll(-1, -2), columns.roll(-2, -2), dim=-1)
    return adjugate / (columns * adjugate).sum(-1, keepdim=True)


def _make_basis(position: Tensor) -> Tensor:
    """Return (1, x, y), with the frame's centre at 0 and its longer side from -1 to 1."""
    height, width = position.shape[-2:]
    x, y = position.unbind(1)
    scale = 2 / max(height, width)
    centred = [(x - (width - 1) / 2) * scale, (y - (height - 1) / 2) * scale]
    return torch.stack([torch.ones_like(x), *centred], dim=1)


def evaluate_affine(affine: Tensor, position: Tensor) -> Tensor:
    """Return the flow of `affine` at the pixel positions `position`."""
    return (affine[..., None, None] * _make_basis(position)[:, None]).sum(2)


@torch.no_grad()
def fit_affine(
    flow: Tensor,
    weight: Tensor,
    tolerances: tuple[float, ...] = (4.0, 2.0, 1.0, 0.5, 0.25, 0.25),
    stride: int = 3,
) -> Tensor:
    """Return the affine motion that most of `flow` follows, by reweighted least squares.

    There is one iteration per tolerance, in pixels. Every `stride`-th pixel takes part.
    """
    basis, flow, weight = (
        tensor[..., stride // 2 :: stride, stride // 2 :: stride].flatten(2)
        for tensor in (_make_basis(get_grid(flow)), flow, weight)
    )
    ridge, current_weight = 1e-4 * torch.eye(3, device=flow.device), weight
    for tolerance in tolerances:
        weighted = (basis * current_weight / (current_weight.sum(2, keepdim=True) + 1e-12)).mT
        inverse = invert_3x3(multiply_exact(basis, weighted) + ridge)
        affine = multiply_exact(multiply_exact(flow, weighted), inverse)
        fitted = (affine[..., None] * basis[:, None]).sum(2)
        residual = (flow - fitted).square().sum(1, keepdim=True)
        current_weight = weight / (1 + residual / tolerance**2)
    return affine


def affines_to_series(affines: Tensor) -> Tensor:
    """[B, N, 2, 3] as [B, 3, 2, N]: horizontal shift and skew, vertical ones, zoom and roll."""
    (x, zoom, x_by_row), (y, roll, y_by_row) = (row.unbind(2) for row in affines.unbind(2))
    terms = [x, x_by_row + roll, y, y_by_row - zoom, zoom, roll]
    return torch.unflatten(torch.stack(terms, dim=1), 1, (3, 2))


def series_to_affines(series: Tensor) -> Tensor:
    """Invert `affines_to_series`."""
    x, x_skew, y, y_skew, zoom, roll = series.flatten(1, 2).unbind(1)
    terms = [x, zoom, x_skew - roll, y, roll, y_skew + zoom]
    return torch.unflatten(torch.stack(terms, dim=2), 2, (2, 3))
