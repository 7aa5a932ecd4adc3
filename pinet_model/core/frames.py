"""A frame as the core takes and gives it: the clip's own planes, unconverted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, Protocol, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from .errors import PINetError

Plane = NDArray[Any]
Family = Literal["rgb", "yuv", "grey"]

LARGEST_PIXELS = 8192 * 4352
"""8K, with room for a codec's padding."""
_SAMPLE_TYPES = ("uint8", "uint16", "float16", "float32")


def check_size(width: int, height: int) -> None:
    if not 0 < width * height <= LARGEST_PIXELS or max(width, height) > 16384:
        raise PINetError(
            f"frames of {width}x{height} are not supported: the limit is 8K (8192x4352, "
            "or as many pixels)"
        )


class PlaneLike(Protocol):
    """What a NumPy array and a tensor have in common."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> Any: ...


def get_sample_type(plane: PlaneLike) -> str:
    """Return the name of the plane's sample type, which is the same in NumPy and in torch."""
    return _get_type_name(plane.dtype)


@cache
def _get_type_name(dtype: object) -> str:
    return str(getattr(dtype, "name", dtype)).removeprefix("torch.")


@dataclass(frozen=True, eq=False)
class BaseFrame[P: PlaneLike]:
    """Planes of uint8, uint16, float16 or float32. The core never writes to them."""

    colour: tuple[P, ...]
    """R, G, B; or Y, U, V with any subsampling; or grey alone. Float U and V centre on zero."""
    family: Family = "rgb"
    bits: int | None = None
    """The bits used of integer planes. By default, all."""
    full_range: bool = True
    alpha: P | None = None
    """Straight, not premultiplied."""
    extras: tuple[P, ...] = ()
    """Mattes and the like: they follow the image's motion and have no say in it."""
    cut_before: bool = False
    """The host knows that a new shot starts with this frame."""
    cut_after: bool = False

    def __post_init__(self) -> None:
        plane_count = {"rgb": 3, "yuv": 3, "grey": 1}.get(self.family)
        if len(self.colour) != plane_count:
            raise PINetError(
                "a frame is rgb or yuv with 3 planes or grey with 1, "
                f"not {self.family} with {len(self.colour)}"
            )
        for plane in self.planes:
            if len(plane.shape) != 2 or get_sample_type(plane) not in _SAMPLE_TYPES:
                raise PINetError(
                    f"planes must be 2-D arrays of {', '.join(_SAMPLE_TYPES)}, "
                    f"not {len(plane.shape)}-D {plane.dtype}"
                )
            check_size(plane.shape[1], plane.shape[0])

    @classmethod
    def from_channels(cls, image: Any) -> Self:
        """Return views of an array or a tensor [H, W], or [H, W, C] with 1, 3 or 4 channels."""
        image = image[..., None] if image.ndim == 2 else image
        if image.ndim != 3 or image.shape[2] not in (1, 3, 4):
            raise PINetError(
                "an image must be [height, width] with 1, 3 or 4 channels last, "
                f"not {list(image.shape)}"
            )
        planes = tuple(image[..., index] for index in range(image.shape[2]))
        alpha = planes[3] if len(planes) == 4 else None
        return cls(planes[:3], "rgb" if len(planes) > 1 else "grey", alpha=alpha)

    @property
    def planes(self) -> tuple[P, ...]:
        """Colour, alpha, extras."""
        return (*self.colour, *(() if self.alpha is None else (self.alpha,)), *self.extras)

    def with_planes(self, planes: Sequence[P]) -> Self:
        """A frame of this format, from planes in the order of `planes`."""
        return self.from_planes(planes, self)

    @classmethod
    def from_planes(cls, planes: Sequence[P], like: BaseFrame[Any]) -> Self:
        """Return a frame of `like`'s format, without cut flags."""
        count, has_alpha = len(like.colour), like.alpha is not None
        alpha, extras = planes[count] if has_alpha else None, tuple(planes[count + has_alpha :])
        return cls(tuple(planes[:count]), like.family, like.bits, like.full_range, alpha, extras)

    def layout(self) -> str:
        """What must stay the same throughout a clip."""
        planes = ", ".join(f"{p.shape[1]}x{p.shape[0]} {get_sample_type(p)}" for p in self.planes)
        return f"{self.family} ({planes})"

    def levels(self, index: int) -> tuple[float, float]:
        """The value of black (or of neutral chroma) in a plane, and the distance to white."""
        if self.is_float(index):
            return 0.0, 1.0
        peak = self.get_peak(index)
        unit, chroma = (peak + 1) / 256, self.family == "yuv" and index in (1, 2)
        if self.full_range or index >= len(self.colour):
            return 128.0 * unit * chroma, peak
        return (128.0 * unit, 224.0 * unit) if chroma else (16.0 * unit, 219.0 * unit)

    def is_float(self, index: int) -> bool:
        return get_sample_type(self.planes[index]).startswith("float")

    def get_peak(self, index: int) -> float:
        """Return the largest code value of an integer plane, or 1 for floats."""
        if self.is_float(index):
            return 1.0
        return 2.0 ** min(self.bits or 16, self.planes[index].dtype.itemsize * 8) - 1


@dataclass(frozen=True, eq=False)
class Frame(BaseFrame[Plane]):
    """A frame of NumPy arrays."""

    @classmethod
    def from_array(cls, image: Plane) -> Frame:
        """From [H, W] or [H, W, 1] grey, [H, W, 3] RGB or [H, W, 4] RGBA."""
        return cls.from_channels(image)

    def to_array(self, out: Plane | None = None) -> Plane:
        """[H, W, C]: colour, then alpha, in `out` if given. The planes must be of one size."""
        planes = self.planes[: len(self.planes) - len(self.extras)]
        shape, dtype = (*planes[0].shape, len(planes)), np.result_type(*planes)
        out = np.empty(shape, dtype) if out is None else out
        are_alike = all((x.shape, x.dtype) == (shape[:2], out.dtype) for x in planes)
        if are_alike and out.shape == shape and all(x.flags.carray for x in (*planes, out)):
            cv2.merge(planes, out)  # one pass, where NumPy makes a strided one per plane
            return out
        return np.stack(planes, axis=2, out=out)


def check_alike(earlier: BaseFrame[Any], later: BaseFrame[Any], number: int) -> None:
    """`later` is the clip's frame `number`."""
    if earlier.layout() != later.layout():
        raise PINetError(
            f"the format changes from {earlier.layout()} to {later.layout()} at frame "
            f"{number}: convert the clip to one size and format first"
        )
