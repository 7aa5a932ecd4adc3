import cv2
import huggingface_hub
import numpy as np
import pytest
import torch
import torchvision
from clip_files import write_frames
from safetensors.torch import save_file
from stills import SMALL, render_pan, render_view

from pinet_model.cli import main
from pinet_model.data.clips import find_clips
from pinet_model.evaluation.lpips import Lpips
from pinet_model.evaluation.perceptual import iterate_samples


@pytest.fixture
def random_vgg(tmp_path_factory, monkeypatch):
    """Replaces the download of 553 MB."""
    torch.manual_seed(0)
    layers = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
    file = tmp_path_factory.mktemp("vgg") / "model.safetensors"
    save_file(layers.state_dict(prefix="features."), file)
    monkeypatch.setattr("pinet_model.evaluation.lpips.download_from_hub", lambda _: file)


@pytest.mark.slow
def test_a_local_fault_scores_far_worse_by_region_than_an_even_one():
    lpips, expected = Lpips(torch.device("cpu")), render_view(size=(256, 192))
    features, erased = lpips.extract_features(expected), expected.copy()
    erased[80:112, 112:144] = 0.5
    blur, even = (lpips.measure(x, features) for x in (erased, cv2.blur(expected, (3, 3))))
    huggingface_hub.close_session()  # the batch tests check for sockets beyond loopback
    assert lpips.measure(expected, features) == (0, 0)
    assert blur[0] < even[0] and blur[1] > even[1]


def test_the_middle_frame_of_the_centred_runs_middle_pair_is_scored(tmp_path):
    write_frames(tmp_path / "numbered", [np.full((16, 16, 3), i / 255 + 1e-3) for i in range(25)])
    samples = {
        sample.gap: (
            [round(255 * image.mean()) for image in (*sample.sources, sample.expected)],
            sample.output_number,
        )
        for sample in iterate_samples(find_clips(tmp_path))
    }
    assert samples == {
        2: ([7, 9, 11, 13, 15, 17, 12], 5),
        4: ([2, 6, 10, 14, 18, 22, 12], 5),
        8: ([0, 8, 16, 24, 12], 3),
    }


def test_eval_prints_both_scores(tmp_path, capsys, random_vgg):
    write_frames(tmp_path / "pan", render_pan(range(0, 10, 2), size=SMALL))
    main(["eval", str(tmp_path), "--perceptual", "--model=pinet", "--gaps=2"])
    *_, lpips, worst_region, psnr, _ = capsys.readouterr().out.splitlines()[-1].split("|")
    assert 0 <= float(lpips) <= float(worst_region) < 0.3 and float(psnr) > 33
    with pytest.raises(SystemExit):
        main(["eval", str(tmp_path), "--perceptual", "--gaps=3"])
