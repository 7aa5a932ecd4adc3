"""One cost volume for both directions, against a plain computation of each."""

import pytest
import torch
import torch.nn.functional as F

from pinet_model import ops
from pinet_model.architectures.pinet.costs import (
    MATCH_LOGIT_SCALE,
    correlate_all_pairs,
    find_best_matches,
    look_up,
)

HEIGHT, WIDTH = 5, 7


@pytest.fixture
def features():
    torch.manual_seed(0)
    return ops.normalize(torch.randn(4, 64, HEIGHT, WIDTH))


def test_best_matches_undo_a_shift_in_both_directions(features):
    first = features[:2]
    volume = correlate_all_pairs(first, first.roll((1, 3), (2, 3)))
    flow, cosine, log_probability = find_best_matches(volume)
    assert (flow[:2, :, :-1, :-3] == torch.tensor([3, 1]).view(2, 1, 1)).all()
    assert (flow[2:, :, 1:, 3:] == torch.tensor([-3, -1]).view(2, 1, 1)).all()
    torch.testing.assert_close(cosine, torch.ones_like(cosine))
    assert log_probability.abs().max() < 1e-3


def test_probabilities_are_each_directions_softmax(features):
    _, cosine, log_probability = find_best_matches(correlate_all_pairs(*features.chunk(2)))
    logits = MATCH_LOGIT_SCALE * correlate_all_pairs(features, ops.swap_directions(features))
    expected = MATCH_LOGIT_SCALE * cosine - logits.flatten(2).logsumexp(2).view_as(cosine)
    torch.testing.assert_close(log_probability, expected)


def test_the_nearest_of_equal_matches_wins(features):
    periodic = features[:1, :, :, :4].repeat(1, 1, 1, 4)
    flow = find_best_matches(correlate_all_pairs(periodic, periodic.roll(1, 3)))[0]
    assert flow[:, :, :, 1:-1].flatten(2).unique(dim=2).flatten().tolist() == [1, 0, -1, 0]


def test_look_up_samples_bilinearly_with_zeros_outside(features):
    position, other = 12 * torch.rand(4, 2, HEIGHT, WIDTH) - 3, ops.swap_directions(features)
    costs = look_up(correlate_all_pairs(*features.chunk(2)), position, 1)
    torch.testing.assert_close(costs, look_up(correlate_all_pairs(features, other), position, 1))
    for index, offset in ((0, (-1, -1)), (5, (1, 0))):
        shifted = position.permute(0, 2, 3, 1) + torch.tensor(offset)
        grid = (2 * shifted + 1) / torch.tensor([WIDTH, HEIGHT]) - 1
        expected = (features * F.grid_sample(other, grid, align_corners=False)).sum(1)
        torch.testing.assert_close(costs[:, index], expected)
