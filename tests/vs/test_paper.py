"""The `paper` model from `pinet train` to `core.pinet.Interpolate`."""

import numpy as np
import pytest
import torch
import vapoursynth as vs
from clip_files import render_ball_over_pan, write_frames
from stills import compute_psnr
from vsclips import convert_clip, core, make_clip, read_image, read_props

from pinet_model import Frame, Interpolator, PINetError, Timing, WeightsError, load_model
from pinet_model.architectures.paper.config import PaperConfig
from pinet_model.architectures.paper.model import PaperNet
from pinet_model.checkpoints.weights import read_tensors, save_model, write_tensors
from pinet_model.cli import main

IMAGES = render_ball_over_pan(49, (96, 64))
NARROW = ["--network=paper", "--flow-channels=2", "--radius=1", "--longest-gap=12", "--batch=1"]


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    write_frames((root := tmp_path_factory.mktemp("clips")) / "ball", IMAGES)
    return str(root)


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    file = tmp_path_factory.mktemp("untrained") / "paper.safetensors"
    save_model(PaperNet(PaperConfig(4, 1, 1)), file, {})
    return str(file)


def test_a_run_resumes_exactly_and_its_model_plays_by_algorithm_1(clips, tmp_path):
    options = [*NARROW, "--channels=4", "--width=32", "--height=32", "--epoch-steps=2"]
    options += ["--motion-epochs=1", "--learning-rate=1e-3", "--without", "gradient-loss"]
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    main(["train", clips, str(whole), "--epochs=3", *options])
    main(["train", clips, str(parts), "--epochs=2", *options])
    main(["train", clips, str(parts), "--epochs=3"])
    model = load_model(parts)
    assert model.config == PaperConfig(4, 2, 1, ("gradient-loss",))
    torch.testing.assert_close(model.state_dict(), load_model(whole).state_dict(), atol=0, rtol=0)

    out = core.pinet.Interpolate(make_clip(IMAGES[:13:12]), factor=12, model=str(parts))
    routes = ["source"] + ["pnet_forward"] * 2 + ["pnet_inet"] * 7 + ["pnet_backward"] * 2
    assert read_props(out, "PINetRoute")[:12] == routes
    pair = torch.tensor(np.stack(IMAGES[:13:12]), dtype=torch.float32).permute(0, 3, 1, 2)
    near, far = (levels[0] for levels in model.decode(model.forecast(pair, 2, 12)))
    middle = model.inet(far, model.inet.estimate_flows(far), 1 / 4).frame[0]
    for number, made in {1: near[0], 2: far[0], 4: middle, 10: far[1], 11: near[1]}.items():
        np.testing.assert_allclose(
            read_image(out, number), made.clamp(0, 1).permute(1, 2, 0), atol=1e-5
        )


@pytest.mark.parametrize("format", [vs.RGB24, vs.YUV444P10, vs.YUV420P8, vs.GRAY16])
def test_any_format_and_size_goes_to_rgb_and_back(untrained, format):
    """Untrained, PNet returns its anchor."""
    source = convert_clip(
        make_clip([source_image[:50, :90] for source_image in IMAGES[:11:10]]), format
    )
    out = core.pinet.Interpolate(source, factor=10, model=untrained)
    assert read_props(out, "PINetRoute")[9] == "pnet_backward"
    peak = 2**source.format.bits_per_sample - 1
    for made, anchor in zip(out.get_frame(9), source.get_frame(1), strict=True):
        assert compute_psnr(np.asarray(made) / peak, np.asarray(anchor) / peak) > 38


def test_what_the_paper_model_cannot_make_is_refused(untrained):
    with pytest.raises(vs.Error, match="whole steps only"):
        core.pinet.Interpolate(make_clip(IMAGES[:2]), factor=12.5, model=untrained)
    short = core.pinet.Interpolate(make_clip(IMAGES[:2]), factor=2.5, model=untrained)
    assert read_props(short, "PINetRoute")[1] == "inet"
    frames = [Frame.from_array(np.dstack([x, x[..., 0]]).astype(np.float32)) for x in IMAGES[:2]]
    with pytest.raises(PINetError, match="leave out alpha"):
        Interpolator(Timing.by_factor(2, 2), untrained).frame(1, frames.__getitem__)


@pytest.mark.parametrize(
    "change", [{"channels": 10**6}, {"radius": "1"}, {"without": ["all"]}, {"depth": 3}]
)
def test_a_file_with_an_impossible_configuration_is_refused(untrained, tmp_path, change):
    tensors, header = read_tensors(untrained, "PINet model")
    header["config"] |= change
    write_tensors(file := tmp_path / "odd.safetensors", tensors, header)
    with pytest.raises(WeightsError, match=r"odd\.safetensors has an impossible"):
        load_model(file)


@pytest.mark.slow
def test_a_narrow_model_trained_on_one_clip_beats_a_cross_fade_on_it(clips, tmp_path):
    options = ["--channels=6", "--width=48", "--height=48", "--epoch-steps=4"]
    main(["train", clips, str(tmp_path), *NARROW, *options, "--learning-rate=7e-4"])
    for gap in (8, 12):
        out = core.pinet.Interpolate(make_clip(IMAGES[::gap]), factor=gap, model=str(tmp_path))
        made, faded = [], []
        for number in (k for k in range(len(IMAGES)) if k % gap):
            start, time = number // gap * gap, number % gap / gap
            fade = (1 - time) * IMAGES[start] + time * IMAGES[start + gap]
            made.append(compute_psnr(read_image(out, number), IMAGES[number]))
            faded.append(compute_psnr(fade, IMAGES[number]))
        print(f"x{gap}: {np.mean(made):.2f} dB, and {np.mean(faded):.2f} dB for a cross-fade")
        assert np.mean(made) > np.mean(faded) + 2
