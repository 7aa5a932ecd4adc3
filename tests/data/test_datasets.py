"""The paper's datasets, as tiny imitations, and its protocols."""

import av
import numpy as np
import pytest
from clip_files import write_frames
from stills import render_pan

from pinet_model import PINetError
from pinet_model.checkpoints.weights import read_tensors
from pinet_model.cli import main
from pinet_model.data.clips import find_clips
from pinet_model.data.datasets import find_datasets
from pinet_model.evaluation.paper import PROTOCOLS, format_protocol_table, score_pairs

ADOBE = "original_high_fps_videos"


def touch(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch()


def test_whole_datasets_are_split_as_in_the_paper(tmp_path):
    for i in range(133):
        name = f"IMG_{i:04}{['.mov', '.MOV', '.m4v', '.MP4'][i % 4]}"
        touch(tmp_path / "adobe" / ADOBE / name)
        touch(tmp_path / "__MACOSX" / ADOBE / f"._{name}")
    for i in range(33):
        sequence = f"{'train' if i < 22 else 'test'}/GOPR{i:04}_11_00"
        touch(tmp_path / "GOPRO_Large_all" / sequence / "000001.png")
        touch(tmp_path / "low rate" / sequence / "sharp" / "000001.png")
    for i in range(100):
        for rate in ("30", "240"):
            touch(tmp_path / "nfs" / f"ball_{i}" / rate / f"ball_{i}" / "00001.jpg")
            touch(tmp_path / "nfs" / f"ball_{i}" / rate / f"ball_{i}.txt")
    found = find_datasets(tmp_path)
    counts = {name: tuple(map(len, split)) for name, split in found.items()}
    assert counts == {"Adobe240": (103, 30), "GOPRO": (3, 30), "NfS": (70, 30)}
    assert len({clip.name for split in found.values() for part in split for clip in part}) == 266
    assert {clip.path.parent.name for clip in found["NfS"].train} == {"240"}
    assert find_datasets(tmp_path / "nfs") == {"NfS": found["NfS"]}
    with pytest.raises(PINetError, match="GOPRO_Large_all"):
        find_datasets(tmp_path / "low rate")


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    root, images = (
        tmp_path_factory.mktemp("datasets"),
        render_pan(np.arange(10) / 8, size=(112, 64)),
    )
    write_frames(root / "GOPRO_Large_all/test/GOPR0384_11_00", images, "{:06}.png")
    for name in ("bee", "dog"):
        write_frames(root / "nfs" / name / "240" / name, images, "{:05}.jpg")
    (root / ADOBE).mkdir()
    with av.open(root / ADOBE / "IMG_0001.MOV", "w") as container:
        stream = container.add_stream("png", 240, width=112, height=64, pix_fmt="rgb24")
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray((image * 255).astype(np.uint8))))
        container.mux(stream.encode())
    return root


def test_the_command_scores_each_datasets_test_videos_at_the_papers_size(datasets, capsys):
    clips = [split.test[0] for split in find_datasets(datasets).values()]
    assert {frame.shape for clip in clips for frame in clip.frames()} == {(256, 448, 3)}
    main(["eval", str(datasets), "--datasets", "--protocol=table1"])
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[:3] for row in rows] == [
        [name, "30 fps", "1"] for name in ("Adobe240", "GOPRO", "NfS")
    ]
    assert all(float(row[3]) > 30 for row in rows)
    with pytest.raises(SystemExit, match="25 evenly timed frames"):
        main(["eval", str(datasets), "--datasets", "--protocol=figure8"])


def test_training_leaves_the_test_videos_out(datasets, tmp_path):
    options = "--network=paper --channels=4 --flow-channels=1 --radius=1 --width=32 --height=32"
    options += " --longest-gap=9 --batch=1 --epoch-steps=1 --epochs=1 --motion-epochs=0 --bf16"
    main(["train", str(datasets), str(tmp_path), "--datasets", *options.split()])
    header = read_tensors(tmp_path / "model.safetensors", "PINet model")[1]
    assert header["training"]["clips"] == ["bee"]
    assert [clip.name for clip in find_datasets(datasets)["NfS"].test] == ["dog"]


@pytest.mark.parametrize(
    ("protocol", "max_pair_count", "pairs", "errors"),
    [
        (
            "table1",
            2,
            [(0, 8), (8, 16), (0, 16), (16, 32), (0, 30)],
            {"30 fps": [4], "15 fps": [8], "8 fps": [15]},
        ),
        ("table2", None, [(0, 24), (24, 48)], {"propagated": [*range(1, 9), *range(16, 24)]}),
        ("figure8", None, [(0, 24), (24, 48)], {f"step {i}": [i] for i in range(1, 24)}),
    ],
)
def test_a_protocol_scores_the_papers_frames(tmp_path, protocol, max_pair_count, pairs, errors):
    """Frame i is grey level i, so holding the first frame is wrong by the step."""
    write_frames(tmp_path / "ramp", [np.full((16, 16, 3), i / 255) for i in range(52)])
    requested = []

    def hold_first_frame(sources, factor, numbers):
        requested.append(tuple(round(255 * source[0, 0, 0]) for source in sources))
        assert factor == requested[-1][1] - requested[-1][0]
        return [sources[0] for _ in numbers]

    results = list(
        score_pairs(find_clips(tmp_path), hold_first_frame, PROTOCOLS[protocol], max_pair_count)
    )
    assert requested == pairs
    lines = format_protocol_table(PROTOCOLS[protocol], {"ramps": results}).splitlines()[2:]
    assert {line.split(" | ")[1]: float(line.split(" | ")[3]) for line in lines} == pytest.approx(
        {label: np.mean(20 * np.log10(255 / np.array(steps))) for label, steps in errors.items()},
        abs=0.006,
    )
