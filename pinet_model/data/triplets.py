"""SelFlow's samples: sequences of up to three frames, and synthetic occlusions."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ..core.errors import PINetError
from ..ops import downsample
from .crops import CropSampler
from .flow_files import FlowPair
from .footage import Footage
from .scenes import Scene, render_frames, sample_scene

Noise = Literal["superpixels", "rectangles"]
_REGION_COUNT, _OCCLUDED_REGION_COUNT = 200, 10
_GAPS = (1, 1, 2, 3, 4)


class FrameSequence(NamedTuple):
    frames: Tensor
    """[N, 3, H, W] RGB from 0 to 1."""
    target_flow: Tensor
    """[2(N - 1), 4, H, W]: each flow as in `LabelledFrames`. Empty for an unlabelled sequence."""


def _render_scene(scene: Scene, rng: Generator) -> Tensor:
    return render_frames(scene, range(scene.intervals + 1), rng)


def _make_unlabelled(frames: Tensor) -> FrameSequence:
    return FrameSequence(frames, frames.new_empty(0, 4, *frames.shape[2:]))


def crop_sequence(
    footage: Sequence[Footage], size: tuple[int, int], rng: Generator
) -> FrameSequence:
    """A crop of three consecutive frames, as in the paper."""
    return _make_unlabelled(_render_scene(CropSampler(footage, size, 2).sample(2, rng), rng))


def render_sequence(
    footage: Sequence[Footage], size: tuple[int, int], rng: Generator, *, labelled: bool
) -> FrameSequence:
    """A scene. Only one without real motion has exact flow.

    It is rendered at twice the size, for finer texture than the clips' own and clean outlines.
    """
    large = 2 * size[0], 2 * size[1]
    scene = sample_scene(rng, footage, large, 2, gaps=() if labelled else _GAPS, speed=0.6)
    frames = downsample(_render_scene(scene, rng))
    if not labelled:
        return _make_unlabelled(frames)
    spans = (0, 1), (1, 2), (1, 0), (2, 1)
    return FrameSequence(
        frames, torch.from_numpy(np.stack([scene.compute_flow(*s, 2) for s in spans])).float()
    )


def crop_labelled_sequence(
    pairs: Sequence[FlowPair], size: tuple[int, int], rng: Generator
) -> FrameSequence:
    """A crop of one of `pairs`. Only its last forward flow is known."""
    pair = pairs[int(rng.integers(len(pairs)))]
    frames, target_flow = pair.load()
    height, width = frames.shape[2:]
    if width < size[0] or height < size[1]:
        raise PINetError(f"{pair.flow} is only {width}x{height}: lower width and height")
    target_flows = target_flow.new_zeros(2 * len(frames) - 2, *target_flow.shape)
    target_flows[len(frames) - 2] = target_flow
    known = target_flow[2].nonzero().flip(1).numpy()  # KITTI's sky has no labels
    corner = known[rng.integers(len(known))] - rng.integers(size)
    x, y = corner.clip(0, [width - size[0], height - size[1]]).tolist()
    return FrameSequence(
        *(part[..., y : y + size[1], x : x + size[0]].clone() for part in (frames, target_flows))
    )


def add_noise_occlusion(frame: Tensor, kind: Noise, rng: Generator) -> Tensor:
    """`frame` [3, H, W] with noise over about a twentieth of it, in ten pieces."""
    height, width = frame.shape[1:]
    if kind == "superpixels":
        from skimage.segmentation import slic  # of the `train` extra

        regions = slic(
            frame.permute(1, 2, 0).numpy(), _REGION_COUNT, compactness=20, max_num_iter=4
        )
        occluded = np.isin(regions, rng.permutation(np.unique(regions))[:_OCCLUDED_REGION_COUNT])
    else:
        mask, side = np.zeros((height, width), np.uint8), (height * width / _REGION_COUNT) ** 0.5
        for _ in range(_OCCLUDED_REGION_COUNT):
            sides = (side * rng.uniform(0.6, 1.6) ** np.array([1, -1])).round().astype(int)
            corner = rng.integers(np.maximum([width, height] - sides, 1))
            cv2.rectangle(mask, (*corner.tolist(), *sides.tolist()), 1, cv2.FILLED)
        occluded = mask > 0
    noise = torch.from_numpy(rng.random(frame.shape, np.float32))
    return torch.where(torch.from_numpy(occluded), noise, frame)
