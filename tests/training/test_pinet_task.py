"""The `pinet` network's training data, losses and optimiser."""

import cv2
import numpy as np
import pytest
import torch
import torchvision

from pinet_model import PINetError, Route, ops
from pinet_model.architectures.blocks import Head
from pinet_model.architectures.pinet.m2fnet import Trajectories
from pinet_model.architectures.pinet.model import PairState, PINetConfig, PINetNetwork
from pinet_model.architectures.pinet.source_cues import compute_source_cues
from pinet_model.data.device.clip_motion import measure_clip_motion
from pinet_model.data.device.frame_store import DecodedClip, FrameStore
from pinet_model.data.device.windows import WindowSampler
from pinet_model.training.pinet.batch_shapes import BatchShape, TaskConfig
from pinet_model.training.pinet.batches import BatchGenerator
from pinet_model.training.pinet.flow_losses import (
    FlowTarget,
    chain_flows,
    compute_census_loss,
    compute_flow_loss,
)
from pinet_model.training.pinet.optimiser import GroupOptimiser, get_module_groups
from pinet_model.training.pinet.perceptual import PerceptualDistance
from pinet_model.training.pinet.synthesis import (
    compute_trajectory_losses,
    guide_trajectories,
    render_routes,
)
from pinet_model.training.pinet.task import PINetTask, StepKind

CPU = torch.device("cpu")
SHAPE = BatchShape(2, 64, 64)


def make_panning_frames(speed, frame_count=8):
    noise = np.random.default_rng(0).integers(0, 256, (16, 32, 3), dtype=np.uint8)
    texture = cv2.resize(noise, (256, 128), interpolation=cv2.INTER_CUBIC)
    return np.stack([texture[:, speed * i : speed * i + 160] for i in range(frame_count)])


def make_trajectories():
    """For one pair, on a 16x16 grid."""
    return Trajectories(*(torch.rand(2, count, 16, 16) for count in (2, 2, 2, 1, 3, 1)))


@pytest.fixture(scope="module")
def store():
    return FrameStore([DecodedClip(make_panning_frames(3), 30)], CPU)


@pytest.fixture
def model():
    torch.manual_seed(0)
    network = PINetNetwork(PINetConfig())
    for layer in network.modules():
        if isinstance(layer, Head):
            torch.nn.init.normal_(layer.weight, std=0.01)
    return network


def test_motion_is_measured_in_pixels_per_frame():
    assert measure_clip_motion(make_panning_frames(3)).speed == pytest.approx(3, abs=0.3)


def test_most_crops_hold_the_moving_subject():
    noise = np.random.default_rng(0).integers(0, 100, (36, 64, 3), dtype=np.uint8)
    frames = np.stack([cv2.resize(noise, (640, 360))] * 8)
    for index, frame in enumerate(frames):
        cv2.circle(frame, (450 + 6 * index, 100), 20, (255, 255, 255), -1)
    torch.manual_seed(0)
    sampler = WindowSampler(FrameStore([DecodedClip(frames, 30)], CPU))
    crops = sampler.sample_windows(100, (64, 64))[0][:, 4]
    assert (crops.flatten(1).amax(1) > 0.9).float().mean() > 0.55  # a uniform choice gives 0.05


def test_store_rejects_clips_without_a_window():
    with pytest.raises(PINetError, match="at least 7 frames"):
        FrameStore([DecodedClip(make_panning_frames(3, frame_count=6), 30)], CPU)


@pytest.mark.parametrize("scale", [1, 2])
def test_exact_flow_aligns_the_analysis_images(store, scale):
    torch.manual_seed(0)
    batch = BatchGenerator(store).generate_windows(BatchShape(32, 64, 64), scale)
    flow, visibility, _ = batch.get_exact_target(1, 4)
    flow, visibility = ops.resize(flow, (64, 64)), ops.resize(visibility, (64, 64)) > 0.99
    start, end = batch.images[:16, 1], batch.images[:16, 4]
    errors = {k: ((ops.warp(end, k * flow) - start).abs() * visibility).sum() for k in (2, 4, 8)}
    assert errors[4] < 0.7 * min(errors[2], errors[8])


def test_census_loss_is_lowest_at_the_true_flow_despite_a_brightness_change():
    luma = torch.from_numpy(make_panning_frames(4, 2)[:, None, :, :, 0]) / 255
    luma[1] += 0.1
    flow, confidence = torch.zeros(2, 2, 32, 40), torch.ones(2, 1, 32, 40)
    flow[0, 0], flow[1, 0] = -1, 1
    losses = [compute_census_loss(luma, gain * flow, confidence) for gain in (1, 0.8, 1.2)]
    assert losses[0] < 0.8 * min(losses[1:])


def test_chained_flows_keep_a_motion_boundary_and_emphasise_the_subject():
    first, second = torch.zeros(2, 1, 3, 24, 32)
    first[:, 0], first[:, 2], second[:, 2] = 0.4, 1, 1
    second[:, 0, 8:16, 12:20] = 6
    second[:, 2, :4] = 0.1
    flow, _, weight = chain_flows(first, second)
    assert flow[0, 0].round(decimals=3).unique().tolist() == pytest.approx([0.4, 6.4])
    assert weight[0, 0, [1, 20, 12], 15].tolist() == pytest.approx([0, 1, 3], abs=0.05)


def test_the_flow_loss_compiles_as_one_graph(model):
    estimate = model.ffnet(model.encoder(torch.rand(2, 3, 64, 64)))
    target = FlowTarget(*(torch.rand(2, count, 16, 16) for count in (2, 1, 1)))
    arguments = estimate, target, torch.ones(1, 1, 1, 1)
    compiled = torch.compile(compute_flow_loss, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(*arguments), compute_flow_loss(*arguments))


def test_guidance_adds_the_error_to_the_displacement():
    trajectories, time = make_trajectories(), torch.full((1, 1, 1, 1), 0.3)
    error, weight = torch.full((2, 2, 16, 16), 1.5), torch.ones(2, 1, 16, 16)
    guided = guide_trajectories(trajectories, error, weight, time, torch.ones_like(time))
    change = guided.get_displacement(time) - trajectories.get_displacement(time)
    torch.testing.assert_close(change, error, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("skips_decoder", "routes"),
    [(False, (Route.PNET_INET, Route.PNET_FORWARD)), (True, (Route.INET, Route.INET))],
)
@torch.no_grad()
def test_training_routes_equal_those_of_inference(model, skips_decoder, routes):
    images, trajectories = torch.rand(2, 3, 64, 64), make_trajectories()
    cues = compute_source_cues(images, trajectories, torch.zeros_like(images[:, :1]))
    pair = PairState(cues, model.encoder(images), trajectories)
    time, reach = torch.tensor([0.45, 0.2]).view(2, 1, 1, 1), torch.full((1, 1, 1, 1), 1 / 3)
    fields = render_routes(model, pair.repeat(2), time, reach, torch.tensor(skips_decoder))
    ends = model.propagate_to_ends(pair, reach)
    expected = [model(pair, time[i : i + 1], route, ends).flows for i, route in enumerate(routes)]
    torch.testing.assert_close(
        fields.flows, torch.stack(expected, 1).flatten(0, 1), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize(
    ("kind", "expected_groups"),
    [
        (StepKind.CAMERA, {"camera"}),
        (StepKind.FLOW, {"flow"}),
        (StepKind.JOINT, {"flow", "trajectory", "synthesis"}),
        (StepKind.HD, {"trajectory", "synthesis"}),
    ],
)
def test_step_gives_finite_gradients_for_its_groups(model, store, kind, expected_groups):
    perceptual = PerceptualDistance(torchvision.models.resnet18().state_dict())
    task = PINetTask(model, store, perceptual, TaskConfig(SHAPE, SHAPE, SHAPE), use_bf16=False)
    gradients = task.run_step(kind).gradients
    assert set(gradients) == expected_groups
    assert all(0 < gradient.norm() < float("inf") for gradient in gradients.values())


def test_a_joint_step_reaches_every_parameter_of_its_groups(model, store):
    perceptual = PerceptualDistance(torchvision.models.resnet18().state_dict())
    shape = BatchShape(8, 64, 64)
    task = PINetTask(model, store, perceptual, TaskConfig(shape, shape, shape), use_bf16=False)
    names = {parameter: name for name, parameter in model.named_parameters()}
    for group, gradient in task.run_step(StepKind.JOINT).gradients.items():
        parameters = task.parameters[group]
        parts = zip(parameters, gradient.split([x.numel() for x in parameters]), strict=True)
        assert [names[parameter] for parameter, part in parts if not part.any()] == []


def test_the_predicted_error_is_that_of_the_middle_of_the_pair():
    error, weight = torch.zeros(2, 2, 16, 16), torch.ones(2, 1, 16, 16)
    error[:, 0] = 1.5  # 6 pixels at the time 1/4, and so 8 at 1/2

    def compute_loss(predicted):
        trajectories = make_trajectories()._replace(log_error=(predicted * weight).log())
        time = torch.full((1, 1, 1, 1), 0.25)
        return compute_trajectory_losses(trajectories, error, weight, time)["uncertainty"]

    assert min(range(1, 13), key=compute_loss) == 8


def test_optimiser_treats_a_non_finite_gradient_as_zero(model):
    modules = get_module_groups(model)["trajectory"]
    parameters = list(torch.nn.ModuleList(modules).parameters())
    before = torch.nn.utils.parameters_to_vector(parameters).detach()
    gradient = torch.ones_like(before)
    gradient[0] = float("nan")
    GroupOptimiser(modules).step(gradient, 1e-3)
    after = torch.nn.utils.parameters_to_vector(parameters)
    torch.testing.assert_close(after, before, rtol=1e-4, atol=0)
