"""The camera's path between two frames, and what a rolling shutter tells of it."""

import cv2
import numpy as np
import pytest
import torch
from stills import compute_psnr, render_view

from pinet_model import interpolate, load_model
from pinet_model.architectures.global_decoder import GlobalDecoder
from pinet_model.data.camera_paths import sample_camera_paths
from pinet_model.training.pinet.camera import compute_camera_loss

SIZE = (320, 184)


@pytest.fixture(scope="module", params=["pinet", "lite"])
def bundled_model(request):
    return load_model(request.param)


def test_the_bundled_decoder_beats_a_spline_and_predicts_its_error(bundled_model):
    torch.manual_seed(123)
    paths, decoder = sample_camera_paths(4000), bundled_model.m2fnet.global_decoder
    learned, spline = (compute_camera_loss(x, paths)[1] for x in (decoder, GlobalDecoder(width=8)))
    assert learned["camera"] < spline["camera"] - 0.3
    camera = decoder(*paths[:3])
    error = (-(camera.near + camera.far) / 16 - paths.target[:, 1]).flatten(1).norm(dim=1)
    assert np.corrcoef(camera.log_error, error.log())[0, 1] > 0.8


def test_constant_velocity_gives_zero_acceleration(bundled_model):
    pan = torch.tensor([[[6.0, 0.2, 0], [-1, 0, 0.2]]])
    camera = bundled_model.m2fnet.global_decoder(pan, torch.zeros(1, 4, 2, 3), torch.ones(1, 4))
    assert max(camera.near.abs().max(), camera.far.abs().max()) < 0.02


def render_shake(time, readout, phase):
    """Return a frame of camera shake above the Nyquist rate, through a rolling shutter."""
    columns, rows = np.meshgrid(np.arange(SIZE[0]), np.arange(SIZE[1]))
    row_time = time + readout * (rows / SIZE[1] - 0.5)
    x = 3 * np.sin(3.6 * row_time + phase) + 4 * np.sin(1.1 * row_time) + 2 * row_time
    y = 2.5 * np.sin(3.1 * row_time + 2 * phase) + 3 * np.cos(0.9 * row_time)
    positions = np.dstack([columns + 40 - x, rows + 30 - y]).astype(np.float32)
    return cv2.remap(render_view(size=(400, 244)), positions, None, cv2.INTER_CUBIC).clip(0, 1)


@pytest.mark.parametrize("turns", [0, -1], ids=["landscape", "portrait"])
def test_rolling_shutter_skew_recovers_aliased_shake(bundled_model, turns):
    def measure_psnr(readout, phase):
        frames = [np.rot90(render_shake(time / 2, readout, phase), turns) for time in range(11)]
        output = list(interpolate(frames[::2], 2, model=bundled_model))[5]
        return compute_psnr(output[16:-16, 16:-16], frames[5][16:-16, 16:-16])

    assert np.mean([measure_psnr(0.35, phase) - measure_psnr(0, phase) for phase in (0, 2, 4)]) > 2
