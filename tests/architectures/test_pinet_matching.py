"""The keypoint matching of `pinet`'s FFNet, apart from trained weights."""

import pytest
import torch

from pinet_model.architectures.pinet.residual_matching import KeypointMatches, solve_assignment
from pinet_model.training.pinet.flow_losses import FlowTarget, compute_keypoint_loss

SIZE = 8, 16


def make_matches(cells, vectors, probability):
    """One frame's certain detections at `cells` (x, y), with `vectors` [K, K, 2] to the other's."""
    index = torch.tensor([[[y * SIZE[1] + x for x, y in cells]]])
    vectors = torch.tensor(vectors).permute(2, 0, 1)[None].float()
    logit = torch.full((1, 1, *SIZE), 20.0)
    return KeypointMatches(logit, index, vectors, torch.tensor([[probability]]).float())


def test_assignment_resolves_a_contested_match():
    # Both rows prefer the first column, and only the first row has an alternative.
    probability = solve_assignment(torch.tensor([[[[9.0, 8.0], [8.0, -9.0]]]]))
    assert probability[0, 0].argmax(1).tolist() == [1, 0]


def test_a_keypoint_without_a_plausible_match_stays_unmatched():
    probability = solve_assignment(torch.tensor([[[[9.0, -9.0], [-9.0, -9.0]]]]))
    assert probability[0, 0].sum(1).tolist() == pytest.approx([1, 0], abs=0.02)


def test_assignment_is_finite_for_extreme_logits():
    logits = 500 * torch.randn(2, 1, 30, 30, generator=torch.Generator().manual_seed(0))
    probability = solve_assignment(logits)
    assert probability.min() >= 0
    assert max(probability.sum(axis).max() for axis in (2, 3)) <= 1 + 1e-5


def test_cells_take_the_match_of_the_nearest_keypoint():
    vectors = [[[0, 0], [7, 1]], [[-3, 2], [0, 0]]]
    matches = make_matches([(2, 4), (5, 4)], vectors, [[0.1, 0.8], [0.6, 0.2]])
    proposal, probability = matches.get_proposal(torch.full((1, 2, *SIZE), 0.5))
    assert proposal[0, 0, 4, :9].tolist() == [7] * 4 + [-3] * 4 + [0.5]
    assert probability[0, 0, 4, :9].tolist() == pytest.approx([0.8] * 4 + [0.6] * 4 + [0])


def test_keypoint_loss_prefers_the_true_match_then_none_then_a_wrong_one():
    ones = torch.ones(1, 1, *SIZE)
    flow = torch.tensor([6.0, 1.0]).view(1, 2, 1, 1) * ones

    def compute_loss(row):
        matches = make_matches([(2, 4)], [[[6, 1], [-4, 0]]], [row])
        return compute_keypoint_loss(matches, 0 * flow, FlowTarget(flow, ones, ones), torch.ones(1))

    assert compute_loss([1, 0]) < compute_loss([0, 0]) < compute_loss([0, 1])


@pytest.mark.parametrize("is_exact", [0, 1])
def test_keypoint_loss_marks_the_cells_whose_flow_is_known_to_be_wrong(is_exact):
    ones, flow = torch.ones(1, 1, *SIZE), torch.zeros(1, 2, *SIZE)
    flow[..., :4] = 5
    logit = torch.zeros(1, 1, *SIZE, requires_grad=True)
    matches = make_matches([(2, 4)], [[[0, 0]]], [[0]])._replace(detection_logit=logit)
    target = FlowTarget(0 * flow, ones, ones)
    compute_keypoint_loss(matches, flow, target, is_exact * torch.ones(1)).backward()
    assert logit.grad[0, 0, 0].sign().tolist() == [-is_exact] * 4 + [is_exact] * 12
