"""An IMAGE batch, and its MASK, as the core's source frames."""

from dataclasses import replace

from torch import Tensor

from .core import pinet


class Batch:
    """Call it with a number for that frame. Float32 frames on the CPU are not copied."""

    def __init__(self, images: Tensor, mask: Tensor | None = None) -> None:
        if images.ndim != 4 or not len(images):
            raise pinet.PINetError(
                f"images must be a batch of one or more frames, not of shape {list(images.shape)}"
            )
        if mask is not None:
            mask = mask.reshape(-1, *mask.shape[-2:])  # some nodes drop or add an axis of one
            if len(mask) != len(images):
                raise pinet.PINetError(
                    f"there must be a mask for each of the {len(images)} images, not {len(mask)}"
                )
        self.images, self.mask = images, mask

    def __len__(self) -> int:
        return len(self.images)

    def __call__(self, number: int) -> pinet.Frame:
        frame = pinet.Frame.from_array(self.images[number].float().numpy(force=True))
        if self.mask is None:
            return frame
        return replace(frame, extras=(self.mask[number].float().numpy(force=True),))
