"""Windows of real frames, cropped from a frame store along a random camera path."""

import torch
from torch import Tensor

from .frame_store import FrameStore, read_pixels
from .random import Sampler
from .regions import Compiler

_SUBJECT_FRACTION = 0.7
"""Of the crops, this many are near the subject: most of a frame is easy background."""


class WindowSampler:
    def __init__(self, store: FrameStore) -> None:
        self.store, self._read_pixels = store, read_pixels

    def compile(self, compiler: Compiler) -> None:
        self._read_pixels = compiler(read_pixels)

    def sample_windows(self, batch_size: int, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """Return frames [B, 6, 3, *size] and their times: -1, 0, 1, 2 and two between 0 and 1.

        The first of those two is near the middle.
        """
        store, device = self.store, self.store.device
        sampler = Sampler(device, batch_size, 1)
        clip = sampler.categorical(store.window_weight)
        frame_count = store.frame_count[clip]
        height, width = store.height[clip].float(), store.width[clip].float()
        gap = sampler.log_uniform(1.6, 13) * (store.frame_rate[clip] / 30).clamp(0.8, 3)
        gap = gap.round().clamp(2, 24).minimum(((frame_count - 1) // 3).float())
        inner = torch.cat([sampler.uniform(0.3, 0.7), sampler.uniform(0, 1)], dim=1)
        inner_steps = 1 + (inner * (gap - 1)).floor().minimum(gap - 2)
        steps = torch.cat([torch.arange(-1, 3, device=device) * gap, inner_steps], dim=1)
        times = steps / gap
        # Reversing time and flipping vertically together keep the rolling shutter's skew.
        direction = 1 - 2 * sampler.bernoulli(0.3)
        start = (sampler.uniform(0, 0.9999) * (frame_count - 3 * gap)).floor()
        frame = start + torch.where(direction > 0, gap + steps, 2 * gap - steps)

        scale = torch.where(sampler.mask(0.4), 1, sampler.log_uniform(0.6, 1.35))
        scale = scale.minimum(height / size[0]).minimum((width / size[1]).clamp(min=0.7))
        is_moving, elapsed = sampler.bernoulli(0.4), times - 0.5
        speed, centre = 0.7 * is_moving * sampler.log_uniform(2, 50), []
        subject = store.get_subject_position(clip, frame[:, 4:5]).unbind(2)
        is_on_subject = sampler.mask(_SUBJECT_FRACTION)
        for side, crop, position in zip((width, height), size[::-1], subject, strict=True):
            margin = ((side - scale * crop) / 2).clamp(min=0)
            path = speed * (sampler.normal() * elapsed + 0.15 * sampler.normal() * elapsed**2)
            slack = (margin - path[:, 1:3].abs().amax(1, keepdim=True)).clamp(min=0)
            near_subject = position - side / 2 + crop * sampler.uniform(-0.2, 0.2)
            shift = torch.where(is_on_subject, near_subject, slack * sampler.uniform(-1, 1))
            centre.append((side / 2 + shift.clamp(-slack, slack)).floor() - 0.5 + path)
        log_zoom, angle = (
            is_moving * sampler.log_uniform(0.002, limit) * sampler.normal() * elapsed
            for limit in (0.08, 0.05)
        )
        zoom, offset = scale * log_zoom.exp(), store.get_frame_offset(clip, frame)
        cos, sin, centre_x, centre_y, offset, width, height = (
            value[..., None, None]
            for value in (zoom * angle.cos(), zoom * angle.sin(), *centre, offset, width, height)
        )
        y, x = (torch.arange(side, device=device) - (side - 1) / 2 for side in size)
        x, y = x * sampler.sign(1, 1), y[:, None] * direction[..., None, None]
        x, y = centre_x + cos * x - sin * y, centre_y + sin * x + cos * y
        channels = self._read_pixels(store.pixels, offset, width, height, x, y, True)
        return torch.stack(channels, dim=2).clamp(0, 1), times
