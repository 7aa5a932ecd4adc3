"""SelFlow's estimator, its losses and its stages."""

import copy
import json

import numpy as np
import pytest
import torch
from clip_files import render_ball_over_pan, write_frames
from stills import render_view

from pinet_model import WeightsError, load_flow_model, load_model
from pinet_model.architectures.analysis import AnalysisImage
from pinet_model.architectures.selflow import chunks
from pinet_model.architectures.selflow.model import (
    SelFlow,
    SelFlowConfig,
    compute_occlusion_mask,
    estimate_initial_flows,
)
from pinet_model.checkpoints.weights import BUNDLED_FLOW, BUNDLED_MODELS
from pinet_model.cli import main
from pinet_model.data.clips import find_clips
from pinet_model.data.footage import prepare_footage
from pinet_model.data.triplets import add_noise_occlusion
from pinet_model.evaluation.flow import average_errors, generate_test_scenes, sum_errors
from pinet_model.ops import resize
from pinet_model.training.paper.trainer import make_flow_source
from pinet_model.training.run import Run
from pinet_model.training.selflow.config import SelFlowTrainingConfig
from pinet_model.training.selflow.losses import (
    apply_robust_penalty,
    compute_census_distance,
    compute_photometric_loss,
    compute_self_supervision_loss,
)
from pinet_model.training.trainer import TrainingInputs

SIZE = (96, 64)


@pytest.fixture(scope="module")
def estimator():
    return load_flow_model()


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    root = tmp_path_factory.mktemp("clips")
    write_frames(root / "ball", render_ball_over_pan(6, (192, 128)))
    write_frames(root / "cat", [render_view(2 * t, t, (192, 128), "chelsea") for t in range(6)])
    return root


@pytest.fixture(scope="module")
def footage(clips, tmp_path_factory):
    return prepare_footage(find_clips(clips), tmp_path_factory.mktemp("cache"))


def make_inputs(images):
    run = AnalysisImage.from_rgb(torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).float())
    return run, estimate_initial_flows(run.luma)


def test_the_census_distance_is_the_papers_and_ignores_brightness():
    first, second = torch.rand(2, 1, 1, 7, 7, generator=torch.Generator().manual_seed(0)) / 20
    a, b = ((d := 255 * (x - x[0, 0, 3, 3])) / (0.81 + d**2).sqrt() for x in (first, second))
    expected = ((a - b) ** 2 / (0.1 + (a - b) ** 2)).sum()
    assert compute_census_distance(first, second).item() == pytest.approx(expected.item(), rel=1e-4)
    assert compute_census_distance(first, first + 0.3).item() < 1e-3


def test_the_photometric_loss_is_least_at_the_true_flow_and_skips_occluded_pixels():
    luma = make_inputs([render_view(x, size=SIZE) for x in (0, 3)])[0].luma

    def compute_loss(x, occlusion=0.0):
        flows = torch.tensor([[x, 0.0], [-x, 0]])[..., None, None].expand(2, 2, 64, 96)
        return compute_photometric_loss(
            luma, flows, compute_occlusion_mask(flows).clamp(min=occlusion)
        )

    assert compute_loss(3) < min(compute_loss(2.5), compute_loss(3.5), compute_loss(0)) / 2
    assert compute_loss(0, occlusion=1.0) == 0


@pytest.mark.parametrize(
    ("forward", "backward", "expected"), [(1, -0.4, 0), (1, -0.2, 1), (20, -17.5, 0), (20, -17, 1)]
)
def test_the_occlusion_threshold_grows_with_the_motion(forward, backward, expected):
    flows = torch.tensor([[forward, 0.0], [backward, 0]])[..., None, None].expand(2, 2, 8, 64)
    assert compute_occlusion_mask(flows)[0, 0, 4, 10] == expected
    assert compute_occlusion_mask(flows)[0, 0, 4, -1] == 1


def test_the_teacher_counts_only_where_noise_newly_hides_a_pixel():
    flows = torch.zeros(1, 2, 1, 4, requires_grad=True)
    teacher_output = torch.tensor([[2.0] * 4, [0] * 4, [0, 0, 1, 1]])[None, :, None]
    loss = compute_self_supervision_loss(
        flows, torch.tensor([0.0, 1, 0, 1]).view(1, 1, 1, 4), teacher_output
    )
    loss.backward()
    assert (flows.grad[0, 0, 0] < 0).tolist() == [False, True, False, False]
    assert apply_robust_penalty(torch.tensor(-0.99)) == pytest.approx(1)


def test_noise_covers_a_twentieth_and_superpixels_keep_to_one_side_of_an_edge():
    columns, rows = np.meshgrid(np.arange(160), np.arange(112))
    frame = torch.from_numpy((columns + rows) // 24 % 2).float().expand(3, -1, -1)

    def measure_edge_overlap(kind):
        """How often both sides of an edge are hidden, where one is."""
        rngs = map(np.random.default_rng, range(8))
        occlusion = torch.stack(
            [(add_noise_occlusion(frame, kind, rng) != frame).any(0) for rng in rngs]
        )
        assert 0.03 < occlusion.float().mean() < 0.08
        left, right = (
            side[:, frame[0].diff() != 0] for side in (occlusion[..., :-1], occlusion[..., 1:])
        )
        return (left & right).sum() / (left | right).sum()

    assert measure_edge_overlap("superpixels") < 0.2 < 0.6 < measure_edge_overlap("rectangles")


@pytest.mark.parametrize("frames", [2, 3])
def test_only_a_three_frame_model_reads_the_previous_frame(estimator, frames):
    model = SelFlow(SelFlowConfig(frames=frames)).requires_grad_(False)
    model.load_state_dict(estimator.state_dict())
    _, second, third = images = render_ball_over_pan(9, SIZE)[::4]
    flows = [model(*make_inputs([first, second, third]))[1] for first in (images[0], third[::-1])]
    assert ((flows[0] - flows[1]).abs().max() > 1e-3) == (frames == 3)


def test_chunking_changes_nothing(estimator, monkeypatch):
    inputs = make_inputs(render_ball_over_pan(3, SIZE))
    expected = estimator(*inputs)
    monkeypatch.setattr(chunks, "_CELLS_PER_CHUNK", 1)
    monkeypatch.setattr(chunks, "_CELLS_PER_STRIP", 250)
    torch.testing.assert_close(estimator(*inputs), expected, atol=2e-3, rtol=0)


def test_the_bundled_estimator_beats_its_initial_flow(estimator, footage):
    refined, initial = [], []
    for frames, target_flow in generate_test_scenes(footage, 8):
        run, initial_flows = make_inputs(frames.permute(0, 2, 3, 1).numpy())
        refined.append(sum_errors(estimator(run, initial_flows)[1], target_flow))
        initial.append(sum_errors(resize(2 * initial_flows, target_flow.shape[1:])[1], target_flow))
    assert all(
        average_errors(refined)[k] < 0.9 * error for k, error in average_errors(initial).items()
    )


@pytest.mark.parametrize(
    ("stage", "terms"),
    [
        ("noc", {"photometric"}),
        ("occ", {"photometric", "self-supervision"}),
        ("supervised", {"supervised"}),
    ],
)
def test_each_stage_trains_every_weight_and_resumes_exactly(
    estimator, clips, footage, tmp_path, stage, terms
):
    def make_run():
        config = SelFlowTrainingConfig(stage, width=64, height=64, batch=1, learning_rate=0.1)
        inputs = TrainingInputs(find_clips(clips), torch.device("cpu"), estimator, use_bf16=True)
        run = Run(tmp_path, config, inputs)
        run.trainer.step_losses = run.trainer.make_step_losses(footage)
        return run

    run = make_run()
    loss, metrics = run.trainer.step_losses(0)[0]()
    assert metrics.keys() == terms
    assert all(g.any() for g in torch.autograd.grad(loss, list(run.model.parameters())))
    run.take_step()
    run.save()
    resumed = make_run()
    for each in (run, resumed):
        each.take_step()
    torch.testing.assert_close(resumed.model.state_dict(), run.model.state_dict(), atol=0, rtol=0)


def test_the_occ_stage_resumes_only_with_the_same_teacher(clips, tmp_path):
    options = "--network=selflow --stage=occ --plain --margin=0 --width=64 --height=64 --batch=1"
    (only := tmp_path / ".clips").mkdir()
    (only / "cat").symlink_to(clips / "cat")
    command = ["train", str(only), str(tmp_path)]
    main([*command, "--start=bundled", "--steps=1", *options.split()])
    main([*command, "--start=bundled", "--steps=2"])
    assert len((tmp_path / "log.jsonl").read_text().splitlines()) == 2
    with pytest.raises(SystemExit, match="not started with this --start"):
        main([*command, f"--start={tmp_path}", "--steps=3"])


@pytest.mark.slow
def test_training_without_labels_lowers_the_endpoint_error(clips, tmp_path):
    scores = []
    for steps in (1, 200):
        options = f"--network=selflow --steps={steps} --width=96 --height=64"
        main(["train", str(clips), str(tmp_path), *options.split()])
        scores.append(json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1]))
    assert scores[1]["validation"]["visible"] < 0.95 * scores[0]["validation"]["visible"]


def test_pseudo_ground_truth_comes_from_the_estimator(estimator, clips, footage, tmp_path):
    skewed = copy.deepcopy(estimator)
    skewed.fine.correct.bias += torch.tensor([1.0, 0, 20])
    cat = find_clips(clips)[1:]
    ours, other = (
        prepare_footage(cat, tmp_path, make_flow_source(model))[0].flows
        for model in (estimator, skewed)
    )
    assert ours.shape == footage[1].flows.shape
    assert np.median(ours, (0, 2, 3)) == pytest.approx(np.array([[2, 1, 1], [-2, -1, 1]]), abs=0.1)
    assert np.median(other[:, 0, ..., 0]) > 4


def test_each_loader_refuses_the_other_kind_of_model():
    with pytest.raises(WeightsError, match="cannot interpolate"):
        load_model(BUNDLED_FLOW)
    with pytest.raises(WeightsError, match="no SelFlow estimator"):
        load_flow_model(BUNDLED_MODELS["lite"])
