"""Endpoint error, over all pixels, the visible ones and the occluded ones."""

import math
from collections.abc import Iterable, Iterator, Sequence
from statistics import geometric_mean

import cv2
import numpy as np
import torch
from torch import Tensor

from ..architectures.analysis import AnalysisImage, pad_to_network_size
from ..architectures.selflow.model import SelFlow, estimate_initial_flows
from ..core.frames import Frame
from ..data.flow_files import FlowPair, LabelledFrames
from ..data.footage import Footage
from ..data.triplets import render_sequence
from ..ops import get_norm, resize
from ..runtime.flow import FlowEstimator
from .report import format_table

_PIXEL_CLASSES = ("all", "visible", "occluded")
_SCENE_COUNT = 100
_SCENE_SIZE = (256, 160)


def estimate_flow(
    model: SelFlow, frames: Tensor, device: str | torch.device | None = None
) -> Tensor:
    """[2, H, W]: the flow between the last two of `frames`, as `core.pinet.Flow` finds it."""
    sequence = [Frame.from_array(frame.permute(1, 2, 0).numpy()) for frame in frames]
    motion = FlowEstimator(len(sequence), model, device=device).motion(
        len(sequence) - 2, sequence.__getitem__
    )
    return torch.from_numpy(motion.flow).permute(2, 0, 1)


def sum_errors(flow: Tensor, target_flow: Tensor) -> Tensor:
    """[2, 3]: the summed error of each of `_PIXEL_CLASSES` of pixel, and their counts."""
    known, visible = target_flow[2], (target_flow[3] > 0.5).float()
    masks = torch.stack([known, known * visible, known * (1 - visible)]).double()
    return torch.stack([masks * get_norm((flow - target_flow[:2])[None])[0], masks]).sum((2, 3))


def average_errors(pair_errors: Iterable[Tensor]) -> dict[str, float]:
    """Means over the pixels of all pairs, as Sintel's are. NaN where there are none."""
    sums, counts = torch.stack(list(pair_errors)).sum(0)
    return dict(zip(_PIXEL_CLASSES, (sums / counts).tolist(), strict=True))


def generate_test_scenes(
    footage: Sequence[Footage], count: int = _SCENE_COUNT
) -> Iterator[LabelledFrames]:
    """Always the same generated scenes, with the textures of `footage`."""
    for index in range(count):
        rng = np.random.default_rng([0, 2, index])
        frames, target_flow = render_sequence(footage, _SCENE_SIZE, rng, labelled=True)
        yield LabelledFrames(frames, target_flow[1])


def _estimate_initial_flow(frames: Tensor) -> Tensor:
    luma = AnalysisImage.from_rgb(pad_to_network_size(frames[-2:])).luma
    return resize(2 * estimate_initial_flows(luma), luma.shape[2:])[
        0, :, : frames.shape[2], : frames.shape[3]
    ]


def _estimate_opencv_flow(frames: Tensor) -> Tensor:
    """The peer as its users run it: the medium preset down to full size, on OpenCV's grey."""
    dis = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_MEDIUM)
    dis.setFinestScale(0)
    images = (
        255 * pad_to_network_size(frames[-2:]) if min(frames.shape[2:]) < 64 else 255 * frames[-2:]
    )
    grey = [
        cv2.cvtColor(i, cv2.COLOR_RGB2GRAY)
        for i in images.round().byte().permute(0, 2, 3, 1).numpy()
    ]
    flow = dis.calc(grey[0], grey[1], None)  # type: ignore[call-overload]
    return torch.from_numpy(flow[: frames.shape[2], : frames.shape[3]]).permute(2, 0, 1)


def format_flow_report(model: SelFlow, pairs: Iterable[FlowPair], device: str | None) -> str:
    """A Markdown table of endpoint errors in pixels, and the geometric means of their ratios."""
    errors_by_pair = {}
    for pair in pairs:
        frames, target_flow = pair.load()
        flows = (
            estimate_flow(model, frames, device),
            _estimate_initial_flow(frames),
            _estimate_opencv_flow(frames),
        )
        errors_by_pair[pair.name] = [sum_errors(flow, target_flow) for flow in flows]

    def summarise(entries: Iterable[Sequence[Tensor]]) -> list[float]:
        ours, *peers = map(average_errors, zip(*entries, strict=True))
        return [*ours.values(), *(peer["all"] for peer in peers)]

    pair_errors = {name: summarise([own]) for name, own in errors_by_pair.items()}
    rows = [
        [name, *("" if math.isnan(value) else f"{value:.3f}" for value in values)]
        for name, values in (
            *pair_errors.items(),
            ("All pixels", summarise(errors_by_pair.values())),
        )
    ]
    initial_ratio, dis_ratio = (
        geometric_mean([(row[0] + 1e-9) / (row[peer] + 1e-9) for row in pair_errors.values()])
        for peer in (3, 4)
    )
    return (
        format_table(["Pair", "All", "Visible", "Occluded", "Its seed", "DIS"], rows)
        + f"\n\nThe error is {initial_ratio:.3f} of its seed's and {dis_ratio:.3f} of DIS's, "
        "as geometric means over the pairs."
    )
