"""Plays audio along a speed ramp. FFmpeg's filters take one speed, and drift when it changes."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Samples = NDArray[np.float32]
"""[sample, channel]."""
_BLOCK_SECONDS = 0.016
"""Also the range of WSOLA's search, so tones from 62.5 Hz up stay in phase."""
_LANCZOS_LOBES = 12
_MAX_FILTER_SCALE = 8
"""Above this speed the anti-aliasing filter is no longer widened."""


class AudioRamp:
    """Renders the output in blocks, each placed by `get_position`, so that errors do not add up.

    `get_position` maps an output sample's index to a source sample's. With `keep_pitch` the
    blocks are overlapped by WSOLA, as in FFmpeg's atempo. Otherwise they are resampled.
    """

    def __init__(
        self,
        get_position: Callable[[int], float],
        sample_rate: int,
        channel_count: int,
        keep_pitch: bool,
    ) -> None:
        self._get_position, self._keep_pitch = get_position, keep_pitch
        self._block_size = round(_BLOCK_SECONDS * sample_rate)
        self._margin = max(3 * self._block_size, _LANCZOS_LOBES * _MAX_FILTER_SCALE + 1)
        """How far from its own positions a block may read."""
        self._buffer: Samples = np.zeros((self._margin, channel_count), np.float32)
        self._buffer_start = -self._margin
        self._output_index = 0
        self._continuation: Samples | None = None
        """For WSOLA: the source samples that follow the last block."""

    def push(self, samples: Samples | None) -> Iterator[Samples]:
        """Yield the blocks that `samples` complete. None ends the stream."""
        available = self._buffer_start + len(self._buffer)
        if samples is not None:
            self._buffer = np.concatenate([self._buffer, samples])
            available += len(samples) - self._margin
        while True:
            start = self._get_position(self._output_index)
            stop = self._get_position(self._output_index + self._block_size)
            if (start if samples is None else stop) >= available:
                return
            obsolete_count = math.floor(start) - self._margin - self._buffer_start
            self._buffer = self._buffer[obsolete_count:]
            self._buffer_start += obsolete_count
            positions = np.linspace(start, stop, self._block_size, endpoint=False)
            if self._keep_pitch:
                block = self._overlap(round(start), round(stop))
            else:
                block = self._resample(positions, (stop - start) / self._block_size)
            self._output_index += self._block_size
            yield block[positions < available].astype(np.float32)

    def _read(self, indices: NDArray[np.int64]) -> Samples:
        """Return the source samples at `indices`, with silence past the end."""
        offsets = indices - self._buffer_start
        is_inside = (offsets < len(self._buffer))[..., None]
        samples: Samples = self._buffer.take(offsets, axis=0, mode="clip") * is_inside
        return samples

    def _resample(self, positions: NDArray[np.float64], speed: float) -> Samples:
        scale = min(max(speed, 1), _MAX_FILTER_SCALE)
        radius = math.ceil(_LANCZOS_LOBES * scale)
        indices = np.floor(positions).astype(np.int64)[:, None] + np.arange(1 - radius, radius + 1)
        distances = ((indices - positions[:, None]) / scale).astype(np.float32)
        weights = np.sinc(distances) * np.sinc((distances / _LANCZOS_LOBES).clip(-1, 1))
        block: Samples = (weights[:, None] @ self._read(indices))[:, 0] / weights.sum(1)[:, None]
        return block

    def _overlap(self, start: int, stop: int) -> Samples:
        """Fade from the last block's continuation into the best matching samples before `stop`."""
        size = self._block_size
        if self._continuation is None:
            self._continuation = self._read(np.arange(start, start + size))
        first = stop - size - size // 2
        region = self._read(np.arange(first, first + 3 * size))
        correlation = sum(
            np.correlate(channel[: 2 * size], expected)
            for channel, expected in zip(region.T, self._continuation.T, strict=True)
        )
        energy = sliding_window_view(np.square(region[: 2 * size]).sum(1), size).sum(1)
        similarity = correlation / np.sqrt(energy + 1e-12)
        # Of equal matches, as in silence, take the one at the exact position.
        is_best = similarity >= similarity.max() - 1e-6
        offset = int(np.where(is_best, abs(np.arange(size + 1) - size // 2), size).argmin())
        weight = np.square(np.sin(np.linspace(0, np.pi / 2, size, endpoint=False)))[:, None]
        block = (1 - weight) * self._continuation + weight * region[offset:][:size]
        self._continuation = region[offset + size :][:size]
        return np.asarray(block, np.float32)
