"""Decoding clips within a memory budget."""

import av
import cv2
import numpy as np
import pytest
import torch

from pinet_model import PINetError
from pinet_model.data.clips import Clip
from pinet_model.data.device.frame_store import FrameStore
from pinet_model.data.excerpts import EXCERPT_FRAMES, load_excerpts

EXCERPT_BYTES = EXCERPT_FRAMES * 64 * 64 * 4


def write_clip(directory, frame_count, size=(64, 64), label=0):
    """Red is the frame's index, and green is `label`."""
    directory.mkdir()
    for index in range(frame_count):
        image = np.full((*size[::-1], 3), (0, label, index), np.uint8)
        cv2.imwrite(str(directory / f"{index}.png"), image)
    return Clip(directory.name, directory)


def test_clips_within_the_budget_are_whole_and_at_most_720_lines(tmp_path):
    clips = [write_clip(tmp_path / "long", 40), write_clip(tmp_path / "large", 2, (1920, 1080))]
    shapes = [clip.frames.shape for clip in load_excerpts(clips, 1e8)]
    assert shapes == [(40, 64, 64, 3), (2, 720, 1280, 3)]


def test_excerpts_cover_every_clip_and_are_evenly_spaced(tmp_path):
    clips = [write_clip(tmp_path / str(i), n, label=i) for i, n in enumerate((240, 41))]
    excerpts = load_excerpts(clips, 4.5 * EXCERPT_BYTES, worker_count=1)
    centres = [clip.frames[EXCERPT_FRAMES // 2, 0, 0, :2].tolist() for clip in excerpts]
    assert centres == [[39, 0], [119, 0], [199, 0], [20, 1]]
    assert FrameStore(excerpts, torch.device("cpu")).pixels.nbytes == 4 * EXCERPT_BYTES


def test_a_small_budget_samples_the_whole_list_of_clips(tmp_path):
    clips = [write_clip(tmp_path / str(i), 7, label=i) for i in range(12)]
    labels = [clip.frames[0, 0, 0, 1] for clip in load_excerpts(clips, 3 * 7 * 64 * 64 * 4)]
    assert [label // 4 for label in labels] == [0, 1, 2]


def test_short_and_tiny_clips_are_only_textures(tmp_path):
    clips = [
        write_clip(tmp_path / "short", 1),
        write_clip(tmp_path / "tiny", 9, (96, 16)),
        write_clip(tmp_path / "usable", 7),
    ]
    store = FrameStore(load_excerpts(clips, 1e8), torch.device("cpu"))
    assert (store.window_weight > 0).tolist() == [False, False, True]
    assert [len(clip.frames) for clip in load_excerpts(clips, 7 * 64 * 64 * 4)] == [7]


def test_unusable_frame_sizes_are_rejected(tmp_path):
    with pytest.raises(PINetError, match="at least 8x8, not 64x1"):
        load_excerpts([write_clip(tmp_path / "line", 2, (64, 1))], 1e8)
    clip = write_clip(tmp_path / "mixed", 2)
    cv2.imwrite(str(clip.path / "2.png"), np.zeros((32, 32, 3), np.uint8))
    with pytest.raises(PINetError, match="differ in size"):
        load_excerpts([clip], 1e8)


def test_a_video_gives_its_frame_rate_and_its_central_excerpt(tmp_path):
    with av.open(tmp_path / "clip.mov", "w") as container:
        stream = container.add_stream("png", rate=60, width=64, height=64, pix_fmt="rgb24")
        for index in range(51):
            frame = av.VideoFrame.from_ndarray(np.full((64, 64, 3), index, np.uint8), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    (excerpt,) = load_excerpts([Clip("clip", tmp_path / "clip.mov")], EXCERPT_BYTES)
    assert excerpt.frame_rate == 60
    assert excerpt.frames[:, 0, 0, 0].tolist() == list(range(10, 41))
