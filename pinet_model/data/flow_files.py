"""Frames with their true flow: .flo and KITTI files, in the layouts that they are published in."""

import glob
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core.errors import PINetError
from ..ops import gaussian_blur, get_grid, get_inside_mask, get_norm, warp

_FLO_HEADER = struct.Struct("<4sii")


class Labelled(NamedTuple):
    """Two frames or three, and the true flow between the last two."""

    frames: Tensor
    """[N, 3, H, W] RGB from 0 to 1."""
    truth: Tensor
    """[4, H, W]: x and y in pixels, whether they are known, and whether the pixel stays visible."""


def _image(file: Path, flags: int) -> NDArray[Any]:
    data = np.fromfile(file, np.uint8)
    image = cv2.imdecode(data, flags) if len(data) else None
    if image is None:
        raise PINetError(f"{file} is not a readable image")
    return image


def read_flow(file: Path) -> Tensor:
    """A Middlebury .flo or a KITTI .png as [3, H, W]: x, y, and 1 where they are known."""
    if file.suffix.lower() == ".flo":
        data = file.read_bytes()
        tag, width, height = _FLO_HEADER.unpack_from(data.ljust(_FLO_HEADER.size))
        if tag != b"PIEH" or min(width, height) < 1 or len(data) != 12 + 8 * width * height:
            raise PINetError(f"{file} is not a whole .flo file")
        flow = np.frombuffer(data, "<f4", offset=_FLO_HEADER.size).reshape(height, width, 2)
        known = (np.abs(flow) < 1e9).all(2, keepdims=True)
    else:
        image = _image(file, cv2.IMREAD_UNCHANGED)
        if image.dtype != np.uint16 or image.shape[2:] != (3,):
            raise PINetError(f"{file} is not KITTI flow, which is a 16-bit RGB PNG")
        flow, known = (image[..., :0:-1].astype(np.float32) - 2**15) / 64, image[..., :1] > 0
    return torch.from_numpy(np.dstack([np.where(known, flow, 0), known])).float().permute(2, 0, 1)


class FlowPair(NamedTuple):
    """The files of one labelled pair."""

    name: str
    frames: list[Path]
    """With the frame before the pair, where there is one."""
    flow: Path
    occlusion: Path | None = None
    """Sintel's mask, white where occluded."""
    visible_flow: Path | None = None
    """KITTI's flow of the visible pixels alone."""

    def load(self) -> Labelled:
        flow = read_flow(self.flow)
        if not flow[2].any():
            raise PINetError(f"{self.flow} marks every pixel as unknown")
        images = [torch.from_numpy(_image(f, cv2.IMREAD_COLOR)).flip(2) for f in self.frames]
        masks = []
        if self.occlusion and self.occlusion.exists():
            masks.append(torch.from_numpy(_image(self.occlusion, cv2.IMREAD_GRAYSCALE) < 128))
        if self.visible_flow and self.visible_flow.exists():
            masks.append(read_flow(self.visible_flow)[2])
        if any(image.shape[:2] != flow.shape[1:] for image in images + masks):
            raise PINetError(f"the frames and masks of {self.flow} differ from it in size")
        frames = torch.stack(images).permute(0, 3, 1, 2).contiguous() / 255
        visible = masks[0][None] if masks else _visible(frames[-2:], flow[None])[0]
        return Labelled(frames, torch.cat([flow, visible.float()]))


def _visible(pair: Tensor, truth: Tensor) -> Tensor:
    """Without a mask: where pixels of unlike motion land together, the best match is in front."""
    flow, known = truth.split([2, 1], dim=1)
    height, width = flow.shape[2:]
    error = gaussian_blur((pair[:1] - warp(pair[1:], flow)).abs().sum(1, keepdim=True), 1.0) + 9 * (
        1 - known
    )
    x, y = (get_grid(flow) + flow).round().long()[0].flatten(1)
    place = y.clamp(0, height - 1) * width + x.clamp(0, width - 1)
    error = (error + 9 * (get_inside_mask(flow) < 0.5)).flatten()
    least = torch.full_like(error, torch.inf).scatter_reduce(0, place, error, "amin")
    winners = (error == least[place]) * torch.arange(len(place))
    front = torch.zeros_like(place).scatter_reduce(0, place, winners, "amax")[place]
    rival = flow.flatten(2)[..., front].view_as(flow)
    return (get_norm(flow - rival) < 1) & (get_inside_mask(flow) >= 0.5)


def _pairs_of(file: Path) -> Iterator[tuple[Path, list[Path], dict[str, Path]]]:
    """What `file` may be the flow of: a name, the frames before, at and after it, and masks."""
    folder = file.parent
    if file.name in ("flow.flo", "flow.png"):
        yield folder, [folder / f"frame{n}.png" for n in (-1, 0, 1)], {}
    elif file.name == "flow10.flo":  # Middlebury
        scene = folder.parent.parent / "other-data" / folder.name
        yield scene, [scene / f"frame{n:02}.png" for n in (9, 10, 11)], {}
    elif found := re.fullmatch(r"frame_(\d{4})\.flo", file.name):  # Sintel
        root, number = folder.parent.parent, int(found[1])
        for look in ("clean", "final"):
            frames = [root / look / folder.name / f"frame_{number + n:04}.png" for n in (-1, 0, 1)]
            mask = root / "occlusions" / folder.name / frames[1].name
            yield frames[1].with_suffix(""), frames, {"occlusion": mask}
    elif folder.name == "flow_occ" and file.name.endswith("_10.png"):  # KITTI 2015 and 2012
        for camera in ("image_2", "colored_0"):
            frames = [folder.parent / camera / f"{file.stem[:-2]}{n:02}.png" for n in (9, 10, 11)]
            mask = folder.parent / "flow_noc" / file.name
            yield frames[1].with_suffix(""), frames, {"visible_flow": mask}


def find_flow_pairs(root: Path) -> list[FlowPair]:
    """All labelled pairs in or below `root`."""
    if not root.is_dir():
        raise PINetError(f"{root} is not a folder")
    files = (
        root / name for name in glob.iglob("**", root_dir=root, recursive=True)
    )  # follows links
    pairs = [
        FlowPair(
            name.relative_to(root).as_posix(), [f for f in frames if f.exists()], file, **masks
        )
        for file in files
        for name, frames, masks in _pairs_of(file)
        if frames[1].exists() and frames[2].exists() and name.is_relative_to(root)
    ]
    if not pairs:
        raise PINetError(
            f"{root} holds no true flow: give Sintel, KITTI, Middlebury, or folders that each have "
            "frame0.png, frame1.png and flow.flo or flow.png"
        )
    return sorted(pairs, key=lambda pair: pair.name)
