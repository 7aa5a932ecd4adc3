"""Flow ground truth in its published formats and layouts, and the errors reported from it."""

import json
import struct

import cv2
import numpy as np
import pytest
import torch
from stills import render_disc, render_view

from pinet_model import PINetError
from pinet_model.cli import main
from pinet_model.data.flow_files import find_flow_pairs, read_flow
from pinet_model.evaluation.flow import average_errors, sum_errors

SIZE = (100, 70)
FLOW = np.tile(np.float32([3, -1.5]), (70, 100, 1))


def write_array(file, image):
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix == ".flo":
        assert cv2.writeOpticalFlow(str(file), image)
    else:
        assert cv2.imwrite(str(file), image)


def render_frame(time):
    return (255 * render_view(3 * time, -1.5 * time, SIZE)[..., ::-1]).round().astype(np.uint8)


def encode_kitti(flow, known):
    """As its development kit stores it, in OpenCV's channel order."""
    return np.dstack([known, flow[..., 1] * 64 + 2**15, flow[..., 0] * 64 + 2**15]).astype("u2")


def test_both_formats_give_x_then_y_and_mark_unknown_pixels(tmp_path):
    known = np.ones((70, 100), bool)
    known[5, 7] = False
    write_array(tmp_path / "a.flo", np.where(known[..., None], FLOW, np.float32(1e10)))
    write_array(tmp_path / "a.png", encode_kitti(FLOW, known))
    for name in ("a.flo", "a.png"):
        flow = read_flow(tmp_path / name)
        assert flow[:, 0, 0].tolist() == [3, -1.5, 1] and flow[:, 5, 7].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.flo", b""),
        ("a.flo", b"PIEH" + struct.pack("<ii", 2, 2) + bytes(31)),
        ("a.flo", b"PIEH" + struct.pack("<ii", 2**30, 2**30)),
        ("a.flo", b"PIEH" + struct.pack("<ii", -1, -1) + bytes(8)),
        ("a.png", b""),
        ("a.png", cv2.imencode(".png", np.zeros((4, 4, 3), np.uint8))[1].tobytes()),
    ],
    ids=range(6),
)
def test_a_wrong_file_is_refused_by_name(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(PINetError, match=name):
        read_flow(tmp_path / name)


@pytest.fixture
def datasets(tmp_path):
    occlusion = np.zeros((70, 100), np.uint8)
    occlusion[:10] = 255
    sintel, kitti_root = tmp_path / "Sintel/training", tmp_path / "KITTI/training"
    for n in range(3):
        write_array(sintel / f"clean/alley/frame_000{n + 1}.png", render_frame(n))
    for n in (1, 2):
        write_array(sintel / f"flow/alley/frame_000{n}.flo", FLOW)
        write_array(sintel / f"occlusions/alley/frame_000{n}.png", occlusion)
    for n in (0, 1):
        write_array(kitti_root / f"image_2/000007_1{n}.png", render_frame(n))
        write_array(tmp_path / f"own/frame{n}.png", render_frame(n))
        write_array(tmp_path / f"other-data/Grove/frame1{n}.png", render_frame(n))
    write_array(tmp_path / "other-gt-flow/Grove/flow10.flo", FLOW)
    write_array(kitti_root / "flow_occ/000007_10.png", encode_kitti(FLOW, np.ones_like(occlusion)))
    write_array(kitti_root / "flow_noc/000007_10.png", encode_kitti(FLOW, occlusion == 0))
    write_array(tmp_path / "own/flow.flo", FLOW)
    return tmp_path


def test_datasets_are_found_with_their_masks_and_earlier_frames(datasets):
    loaded = {pair.name: pair.load() for pair in find_flow_pairs(datasets)}
    assert {name: (len(f), int((1 - t[3]).sum())) for name, (f, t) in loaded.items()} == {
        "KITTI/training/image_2/000007_10": (2, 1000),
        "Sintel/training/clean/alley/frame_0001": (2, 1000),
        "Sintel/training/clean/alley/frame_0002": (3, 1000),
        "other-data/Grove": (2, 70 * 3 + 97),
        "own": (2, 70 * 3 + 97),
    }


def test_a_linked_dataset_is_found(datasets, tmp_path_factory):
    (root := tmp_path_factory.mktemp("links")).joinpath("S").symlink_to(datasets / "Sintel")
    assert len(find_flow_pairs(root)) == 2


def test_without_a_mask_what_an_object_covers_is_occluded(tmp_path):
    for n in (0, 1):
        write_array(
            tmp_path / f"frame{n}.png",
            np.where(render_disc(40 + 8 * n, 35, 12, SIZE) > 0.5, 255, render_frame(0)),
        )
    before, after = (render_disc(x, 35, 12, SIZE)[..., 0] > 0.5 for x in (40, 48))
    write_array(tmp_path / "flow.flo", before[..., None] * np.float32([8, 0]))
    occluded = find_flow_pairs(tmp_path)[0].load().target_flow[3].numpy() == 0
    assert (occluded != (after & ~before)).sum() < 0.15 * occluded.sum()


def test_errors_are_split_by_visibility_and_skip_unknown_pixels():
    target_flow = torch.tensor([[3.0, 0, 0, 99], [4, 1, 3, 99], [1, 1, 1, 0], [0, 1, 1, 1]])[
        :, None
    ]
    assert average_errors([sum_errors(torch.zeros(2, 1, 4), target_flow)]) == pytest.approx(
        {"all": 3, "visible": 2, "occluded": 5}
    )


def test_the_command_reports_each_pair(datasets, capsys):
    main(["eval-flow", str(datasets)])
    rows = [line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines()[2:8]]
    assert rows[-1][0].strip() == "All pixels"
    assert all(0 < float(cell) < 0.5 for row in rows for cell in row[1:4])
    with pytest.raises(SystemExit, match="holds no true flow"):
        main(["eval-flow", str(datasets / "Sintel/training/clean")])


def test_supervised_training_reads_the_labels(datasets, tmp_path_factory):
    """The same frames under labels that are far off must give a far higher loss."""

    options = "--network=selflow --start=bundled --stage=supervised --steps=1 --batch=4"
    clips, labels = datasets / "Sintel/training/clean", f"--labels={datasets / 'own'}"
    runs = [tmp_path_factory.mktemp("run") for _ in range(2)]

    def train_one_step(run):
        main(["train", str(clips), str(run), labels, "--width=64", "--height=64", *options.split()])
        return json.loads((run / "log.jsonl").read_text())["supervised"]

    correct_loss = train_one_step(runs[0])
    write_array(datasets / "own/flow.flo", FLOW + 20)
    assert train_one_step(runs[1]) > correct_loss + 3
    with pytest.raises(SystemExit, match="not started with this --labels"):
        main(["train", str(clips), str(runs[0]), "--steps=2"])
