"""Writes the core's output frames into an IMAGE batch and its MASK."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import psutil
import torch
from torch import Tensor

from .core import pinet

_WRITER_COUNT = 4
"""One thread fills new memory more slowly than a GPU makes frames."""
_COPIED_ROUTES = (pinet.Route.SOURCE, pinet.Route.HOLD)


@torch.inference_mode()  # it is per thread, and ComfyUI allocates results under it
def _write_frame(output: pinet.Output, image: Tensor, masks: Sequence[Tensor]) -> None:
    """Write the masks, and the image unless it is a copy of a source."""
    frame = output.frame
    for mask, plane in zip(masks, frame.extras, strict=True):
        mask.copy_(torch.from_numpy(plane))
    if output.route in _COPIED_ROUTES:
        return
    if image.is_cpu and image.dtype == torch.float32:
        frame.to_array(out=image.numpy())
    else:
        image.copy_(torch.from_numpy(frame.to_array()))


def write_outputs(
    outputs: Iterable[pinet.Output], sources: Tensor, images: Tensor, masks: Sequence[Tensor]
) -> Iterator[int]:
    """Yield the count of outputs taken, after each. All are written once it is exhausted.

    `sources` is the IMAGE batch from which `outputs` are made.
    """
    pending: deque[Future[None]] = deque()
    source_indices: dict[int, int] = {}
    with ThreadPoolExecutor(_WRITER_COUNT, "pinet-writer") as writers:
        for number, output in enumerate(outputs):
            if output.route in _COPIED_ROUTES:
                source_indices[number] = output.source
            targets = images[number], [mask[number] for mask in masks]
            pending.append(writers.submit(_write_frame, output, *targets))
            if len(pending) >= _WRITER_COUNT:
                pending.popleft().result()
            yield number + 1
        for future in pending:
            future.result()
    # A page becomes resident when written, so sources are copied after the heap is trimmed.
    if psutil.version_info >= (7, 2):  # ComfyUI may have an older one
        psutil.heap_trim()
    for number, index in source_indices.items():
        images[number] = sources[index]
