"""The `paper` model's equations, losses and ablations."""

from typing import get_args

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from clip_files import write_pan

from pinet_model import PINetError
from pinet_model.architectures.paper import model as paper_model
from pinet_model.architectures.paper.config import Ablation, PaperConfig
from pinet_model.architectures.paper.model import Forecast, PaperNet, list_flow_spans
from pinet_model.data.clips import find_clips
from pinet_model.data.crops import CropSampler
from pinet_model.data.footage import prepare_footage
from pinet_model.training.config import Phase
from pinet_model.training.optimiser import PaperAdam
from pinet_model.training.paper.config import PaperTrainingConfig
from pinet_model.training.paper.losses import (
    compute_inet_loss,
    compute_m2fnet_loss,
    compute_pnet_loss,
    compute_sample_loss,
)

GAP, STEPS, SIDE = 12, 2, 32
RNG = np.random.default_rng(0)
PAIR = torch.rand(2, 3, SIDE, SIDE, generator=torch.Generator().manual_seed(0))


def make_narrow_model(*without, perturbed=True):
    """`perturbed` moves the last layers off zero, as training does."""
    torch.manual_seed(0)
    model = PaperNet(PaperConfig(4, 1, 1, without))
    for parameter in model.parameters():
        parameter.data += 0.01 * perturbed * torch.randn_like(parameter)
    return model


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    """A photograph that moves right by a pixel a frame."""
    root = tmp_path_factory.mktemp("paper")
    write_pan(root / "clips" / "pan", GAP + 1, (96, 64))
    return prepare_footage(find_clips(root / "clips"), root / "cache")


@pytest.fixture(scope="module")
def scene(footage):
    return CropSampler(footage, (SIDE, SIDE), GAP).sample(GAP, np.random.default_rng(1))


def make_pyramid(image):
    return [F.avg_pool2d(image, 2**level) for level in range(5)]


def make_uniform_flow(x):
    """The pyramid of a flow of `x` pixels from the first anchor, and -x from the second."""
    flow = torch.tensor([[x, 0.0], [-x, 0.0]])[..., None, None].expand(2, 2, SIDE, SIDE)
    return [(level / 2**k).requires_grad_() for k, level in enumerate(make_pyramid(flow))]


@pytest.mark.parametrize(("steps", "gap", "flows"), [(1, 9, 2), (3, 14, 7), (8, 24, 37)])
def test_pnet_makes_every_flow_and_frame_at_five_levels(steps, gap, flows):
    model = make_narrow_model().requires_grad_(False)
    forecast = model.forecast(PAIR, steps, gap)
    frames = model.decode(forecast)
    assert (len(forecast.flows), len(frames)) == (flows, steps)
    for channels, pyramids in ((2, forecast.flows.values()), (3, frames)):
        for levels in pyramids:
            assert [x.shape for x in levels] == [(2, channels, s, s) for s in (32, 16, 8, 4, 2)]


def test_grouping_the_flows_to_save_memory_changes_no_gradient(scene, monkeypatch):
    gradients = []
    for pixels in (1 << 30, 3 * 2 * SIDE * SIDE):
        monkeypatch.setattr(paper_model, "_PIXELS_PER_CHUNK", pixels)
        model = make_narrow_model()
        compute_sample_loss(model, scene, Phase.MOTION, RNG)[0].backward()
        gradients.append([p.grad for p in model.parameters() if p.grad is not None])
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("phase", "parts"),
    [
        (Phase.MOTION, {"encoder", "m2fnet", "ffnet"}),
        (Phase.JOINT, {"encoder", "m2fnet", "ffnet", "frame_decoder", "inet"}),
    ],
)
def test_a_phase_trains_all_of_its_parts_and_no_others(scene, phase, parts):
    model = make_narrow_model()
    compute_sample_loss(model, scene, phase, RNG)[0].backward()
    for name, parameter in model.named_parameters():
        learns = parameter.grad is not None and bool(parameter.grad.any())
        assert learns == (name.split(".")[0] in parts), name


def test_the_motion_phase_learns_a_samples_flows(scene):
    torch.manual_seed(0)
    model, losses = PaperNet(PaperConfig(4, 2, 1)), []
    optimiser = PaperAdam(model)
    for _ in range(25):
        loss = compute_sample_loss(model, scene, Phase.MOTION, RNG)[0]
        loss.backward()
        optimiser.step(1e-3)
        losses.append(loss.item())
    assert min(losses) < 0.6 * losses[0]


def test_inets_loss_reaches_pnet_through_the_propagated_ends(scene):
    model = make_narrow_model()
    compute_sample_loss(model, scene, Phase.JOINT, RNG)[1]["inet"].backward()
    assert model.frame_decoder.alpha.grad[:STEPS].all()


def test_the_losses_are_lowest_at_the_true_flows_and_frames(scene):
    frames = torch.tensor(np.stack([scene.render(t, RNG) for t in range(GAP + 1)]))
    frames = frames.permute(0, 3, 1, 2) / 255

    def compute_terms(speed, late):
        model = make_narrow_model()
        flows = {(i, j): make_uniform_flow(speed * (j - i)) for i, j in list_flow_spans(STEPS, GAP)}
        model.forecast = lambda *_: Forecast([], flows)
        model.decode = lambda _: [make_pyramid(frames[[i + late, GAP - i]]) for i in (1, 2)]
        return compute_sample_loss(model, scene, Phase.JOINT, RNG)[1]

    correct, wrong = compute_terms(1.0, 0), compute_terms(0.0, 1)
    assert correct["m2fnet"] < 0.1 * wrong["m2fnet"]
    assert correct["pnet"] < 1e-3 * wrong["pnet"]


def test_the_levels_have_the_papers_weights():
    weighted_pixels = 2 * (0.005 * 32**2 + 0.01 * 16**2 + 0.02 * 8**2 + 0.04 * 4**2 + 0.08 * 2**2)
    flow = compute_m2fnet_loss([make_uniform_flow(20.0)], torch.zeros(2, 2, 8, 8))
    frame = compute_pnet_loss([make_pyramid(PAIR + 0.1)], PAIR, PaperConfig())
    assert flow.item() == pytest.approx(weighted_pixels, rel=1e-4)
    assert frame.item() == pytest.approx(0.3 * weighted_pixels, rel=1e-4)


def test_inet_follows_its_flows_in_time():
    model, strip = make_narrow_model(perturbed=False), torch.rand(1, 3, SIDE, SIDE + 4)
    at = [strip[..., 4 - step :][..., :SIDE] for step in range(5)]
    ends, flows = torch.cat([at[0], at[4]]), make_uniform_flow(4.0)[0]
    output = model.inet(ends, flows, 0.25).frame
    torch.testing.assert_close(output[..., 4:-4], at[1][..., 4:-4], atol=1e-4, rtol=0)

    untrained_loss = compute_inet_loss(model, ends, torch.cat(at[1:4]))
    model.inet.estimate_flows = lambda _: flows
    assert compute_inet_loss(model, ends, torch.cat(at[1:4])) < 0.2 * untrained_loss


def test_the_schedule_and_the_optimiser_are_the_papers():
    config = PaperTrainingConfig(epoch_steps=10)
    assert (config.steps, config.batch, config.width, config.height) == (2000, 4, 256, 256)
    assert [config.get_phase(step)[0] for step in (399, 400)] == [Phase.MOTION, Phase.JOINT]
    rates = [config.get_learning_rate(step) for step in (0, 999, 1000, 1499, 1500, 1749, 1750)]
    assert rates == [1e-4, 1e-4, 5e-5, 5e-5, 2.5e-5, 2.5e-5, 1.25e-5]

    # Decay is part of Adam's gradient: alone, it moves a weight by the whole rate.
    layer = torch.nn.Linear(1, 1, bias=False)
    layer.weight.data.fill_(1)
    optimiser = PaperAdam(layer)
    for gradient in (torch.nan, 0.0):
        layer.weight.grad = torch.full_like(layer.weight, gradient)
        optimiser.step(0.01)
    assert layer.weight.item() == pytest.approx(0.99, abs=1e-5)


def test_crops_need_a_clip_that_is_long_and_large_enough(footage):
    for size, gap in (((SIDE, SIDE), GAP + 1), ((SIDE, 80), GAP)):
        with pytest.raises(PINetError, match=f"no clip has {gap + 1} evenly timed frames"):
            CropSampler(footage, size, gap)


def list_supervised_flows(model, scene):
    flows = {span: make_uniform_flow(30.0) for span in list_flow_spans(STEPS, GAP)}
    model.forecast = lambda *_: Forecast([], flows)
    compute_sample_loss(model, scene, Phase.MOTION, RNG)[0].backward()
    return {span for span, levels in flows.items() if levels[0].grad is not None}


def list_loss_terms(model, scene):
    return set(compute_sample_loss(model, scene, Phase.JOINT, RNG)[1])


def penalises_blur(model, _):
    """Whether a blurred checkerboard costs more than a sharp one with the same absolute error."""
    board = (torch.arange(SIDE)[:, None] + torch.arange(SIDE)).remainder(2).expand(2, 3, -1, -1) / 1
    blurred, sharp = (
        compute_pnet_loss([[frame, *make_pyramid(board)[1:]]], board, model.config)
        for frame in (torch.full_like(board, 0.5), board + 0.5)
    )
    return bool(blurred > 1.01 * sharp)


def only_warps_features(model, _):
    """Whether forecasts of plain features are those features, as under any affine transform."""
    anchor = [torch.ones(2, 4 * 2**k, SIDE >> k, SIDE >> k) for k in range(5)]
    return all(torch.allclose(x, torch.ones(())) for step in model.m2fnet(anchor, 2) for x in step)


def has_global_receptive_field(model, _):
    """Whether a corner of a forecast depends on the opposite one, beyond any convolution."""
    anchor = [torch.rand(2, 4 * 2**k, SIDE >> k, SIDE >> k, requires_grad=True) for k in range(5)]
    first, second = (step[0] for step in model.m2fnet(anchor, 2))
    assert not torch.allclose(first, second)
    first[0, :, 2, 2].sum().backward()
    return bool(anchor[0].grad[..., 24:, 24:].any())


def list_attended_flows(model, _):
    features = model.forecast(PAIR, 3, 14).features
    flows = {span: make_uniform_flow(0.5) for span in list_flow_spans(3, 14)}
    model.decode(Forecast(features, flows))[2][0].sum().backward()
    return {span for span, levels in flows.items() if levels[0].grad is not None}


ALL_FLOWS, ALL_PAST = {(1, 0), (2, 0), (2, 1), (2, GAP)}, {(3, 0), (3, 1), (3, 2)}
EFFECTS = {
    "flow-loss": (list_loss_terms, {"m2fnet", "pnet", "inet"}, {"pnet", "inet"}),
    "inter-frame-flows": (list_supervised_flows, ALL_FLOWS, {(1, 0), (2, 0), (2, GAP)}),
    "direction-flow": (list_supervised_flows, ALL_FLOWS, {(1, 0), (2, 0), (2, 1)}),
    "gradient-loss": (penalises_blur, True, False),
    "local-decoder": (only_warps_features, False, True),
    "global-decoder": (has_global_receptive_field, True, False),
    "earlier-forecasts": (list_attended_flows, ALL_PAST, {(3, 0)}),
    "attention": (list_attended_flows, ALL_PAST, set()),
}


@pytest.mark.parametrize("ablation", get_args(Ablation))
def test_an_ablation_has_its_effect_and_still_trains(scene, ablation):
    observe, baseline, ablated = EFFECTS[ablation]
    assert observe(make_narrow_model(), scene) == baseline
    assert observe(make_narrow_model(ablation), scene) == ablated

    model, config = make_narrow_model(ablation), PaperTrainingConfig(without=(ablation,))
    assert compute_sample_loss(model, scene, config.get_phase(0)[0], RNG)[0].requires_grad
    compute_sample_loss(model, scene, Phase.JOINT, RNG)[0].backward()
    assert [name for name, p in model.named_parameters() if p.grad is None] == []
