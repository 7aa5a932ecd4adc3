import av
import cv2
import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from stills import SMALL, render_pan, render_view

from pinet_model import PINetError
from pinet_model.cli import main
from pinet_model.data.clips import find_clips
from pinet_model.evaluation.metrics import Score
from pinet_model.evaluation.protocol import score_clips


def write_numbered_clip(directory, count):
    """Frame i is grey level i."""
    directory.mkdir()
    for i in range(count):
        cv2.imwrite(str(directory / f"{i}.png"), np.full((16, 16, 3), i, np.uint8))


def test_the_metrics_agree_with_scikit_image():
    expected, output = render_view(0), render_view(0.6)
    score = Score.measure(output, expected)
    ssim = structural_similarity(
        output,
        expected,
        data_range=1,
        channel_axis=2,
        gaussian_weights=True,
        use_sample_covariance=False,
    )
    assert score.psnr == pytest.approx(
        peak_signal_noise_ratio(expected, output, data_range=1), abs=1e-3
    )
    assert score.ssim == pytest.approx(ssim, abs=1e-4)
    assert Score.measure(expected / 2, expected).sharpness == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("count", "kept", "scored"),
    [(22, [2, 6, 10, 14, 18], [5, 6, 7, 9, 10, 11]), (16, [1, 5, 9, 13], [5, 6, 7])],
)
def test_the_protocol_takes_the_centred_run_and_skips_its_outer_pairs(
    tmp_path, count, kept, scored
):
    write_numbered_clip(tmp_path / "clip", count)

    def interpolate_exactly(sources, factor, numbers):
        assert [round(255 * source[0, 0, 0]) for source in sources] == kept
        return [sources[0] + np.float32(k / 255) for k in numbers]

    (result,) = score_clips(find_clips(tmp_path), interpolate_exactly, [4, 8])
    assert list(result.frames) == scored
    assert result.score.psnr > 90


@pytest.mark.parametrize(
    "text",
    [
        "name,timing,gaps\na,even,2 4\nb,uneven,\n",
        "\ufeffName, Timing ,Gaps\r\n\r\na,even,2 4\r\nb,Uneven\r\n",
        "name;timing;gaps\na;even;2 4\nb;uneven;\n",
        "name\ttiming\tgaps\na\teven\t2 4\nb\tuneven\t\n",
    ],
)
def test_the_manifest_sets_gaps_and_timing(tmp_path, text):
    for name in "abc":
        write_numbered_clip(tmp_path / name, 2)
    (tmp_path / "clips.csv").write_bytes(text.encode())
    clips = find_clips(tmp_path, tmp_path / "clips.csv")
    assert [(c.name, c.even, c.gaps) for c in clips] == [
        ("a", True, (2, 4)),
        ("b", False, ()),
        ("c", True, None),
    ]


def test_a_manifest_that_cannot_be_read_is_not_ignored(tmp_path):
    write_numbered_clip(tmp_path / "a", 2)
    (tmp_path / "clips.csv").write_text("name,timing\na,unevn\n")
    with pytest.raises(PINetError, match="unevn"):
        find_clips(tmp_path, tmp_path / "clips.csv")


def test_unknown_names_in_a_manifest_are_reported(tmp_path, caplog):
    write_numbered_clip(tmp_path / "a", 2)
    (tmp_path / "clips.csv").write_text("name\na\nmisspelt\n", "utf-16")
    find_clips(tmp_path, tmp_path / "clips.csv")
    assert "misspelt" in caplog.text


def test_the_command_scores_a_video(tmp_path, capsys):
    with av.open(tmp_path / "pan.mkv", "w") as container:
        stream = container.add_stream("ffv1", 30, width=SMALL[0], height=SMALL[1], pix_fmt="bgr0")
        for image in render_pan(range(0, 34, 2), size=SMALL):
            container.mux(stream.encode(av.VideoFrame.from_ndarray((image * 255).astype(np.uint8))))
        container.mux(stream.encode())
    main(["eval", str(tmp_path), "--per-clip"])
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "| Clip | x2 | x4 |"
    assert all(float(cell) > 35 for cell in lines[2].split("|")[2:4])

    (tmp_path / "broken.mp4").write_bytes(b"not a video")
    with pytest.raises(SystemExit, match=r"cannot read .*broken\.mp4"):
        main(["eval", str(tmp_path)])
