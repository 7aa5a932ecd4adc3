"""Text overlays, colour changes and noise, for synthetic and real frames [B, F, 3, H, W]."""

import torch
from torch import Tensor

from .patterns import TEXT_PATTERNS, read_pattern
from .random import Sampler
from .rendering import get_positions


def _make_samplers(frames: Tensor) -> tuple[Sampler, Sampler]:
    """Return samplers of one value per window, and of one per window and channel."""
    device, batch_size = frames.device, len(frames)
    return Sampler(device, batch_size, 1, 1, 1, 1), Sampler(device, batch_size, 1, 3, 1, 1)


def add_overlays(frames: Tensor, times: Tensor, patterns: Tensor) -> Tensor:
    """Draw static text, which may cross-fade to other text or to none between the times 0 and 1."""
    (sampler, per_channel), (height, width) = _make_samplers(frames), frames.shape[3:]
    x, y = get_positions((height, width), 1, frames.device)
    in_columns = (x - width * sampler.uniform(-0.4, 0.4)).abs() < sampler.log_uniform(30, 200)
    in_rows = (y - height * sampler.uniform(-0.45, 0.45)).abs() < sampler.log_uniform(8, 50)
    opacity = sampler.bernoulli(0.25) * sampler.uniform(0.3, 2).clamp(max=1) * in_columns * in_rows
    scale, has_outline = sampler.log_uniform(0.7, 1.8), sampler.bernoulli(0.4)
    colour = torch.where(sampler.mask(0.6), 0.97, per_channel.uniform(0, 1))
    transmittances, emissions = [], []
    for text_opacity in (opacity, opacity * sampler.bernoulli(0.75)):
        pattern = sampler.uniform(TEXT_PATTERNS[0], TEXT_PATTERNS[-1] + 0.99).long()
        distance = scale * read_pattern(patterns, pattern, x / scale + 256, y / scale + 256)
        fill = text_opacity * (distance + 0.5).clamp(0, 1)
        outline = text_opacity * has_outline * (distance + 2).clamp(0, 1)
        transmittances.append((1 - outline) * (1 - fill))
        emissions.append(colour * fill)
    change = (0.5 + sampler.sign() * (times[..., None, None, None] - 0.5)).clamp(0, 1)
    change = change * sampler.bernoulli(0.5)
    transmittance, emission = (torch.lerp(a, b, change) for a, b in (transmittances, emissions))
    return emission.addcmul(frames, transmittance)


def change_colours(frames: Tensor, times: Tensor) -> Tensor:
    """Change channel order, saturation, gamma and gain, and fade some windows over time."""
    sampler, per_channel = _make_samplers(frames)
    reordered = torch.where(sampler.mask(0.25), frames.flip(2), frames)
    frames = torch.lerp(frames.mean(2, keepdim=True), reordered, sampler.uniform(0.4, 1.4))
    is_dark = sampler.mask(0.08)
    gain = torch.where(is_dark, sampler.log_uniform(0.12, 0.6), sampler.uniform(0.75, 1.25))
    fade_rate = sampler.bernoulli(0.2) * sampler.log_uniform(0.01, 0.15) * sampler.normal()
    fade = (1 + fade_rate * (times[..., None, None, None] - 0.5)).clamp(min=0.1)
    gain = gain * fade * (0.05 * per_channel.normal()).exp()
    return gain * frames.clamp(min=1e-4) ** sampler.log_uniform(0.75, 1.35)


def lower_contrast(frames: Tensor) -> Tensor:
    """Make some windows nearly plain, so that they have little but noise, as a wall or fog does."""
    sampler = _make_samplers(frames)[0]
    contrast = torch.where(sampler.mask(0.06), sampler.log_uniform(0.03, 0.5), 1)
    return torch.lerp(frames.mean((1, 3, 4), keepdim=True), frames, contrast)


def add_noise(frames: Tensor, source_count: int) -> Tensor:
    """Add independent noise of one level to all frames, and flicker to the first `source_count`."""
    sampler = _make_samplers(frames)[0]
    is_source = torch.arange(frames.shape[1], device=frames.device).view(-1, 1, 1, 1) < source_count
    flicker = (
        0.02 * sampler.bernoulli(0.15) * is_source * torch.randn_like(frames[:, :, :1, :1, :1])
    )
    noise = torch.randn_like(frames)
    noise = torch.where(sampler.mask(0.5), noise[:, :, :1], noise)
    level = sampler.bernoulli(0.35) * sampler.log_uniform(0.002, 0.03)
    return (frames * (1 + flicker)).addcmul(level, noise)


def add_letterbox(frames: Tensor) -> Tensor:
    """Cover the top and bottom, or both sides, of some windows with a letterbox."""
    sampler, (height, width) = _make_samplers(frames)[0], frames.shape[3:]
    x, y = get_positions((height, width), 1, frames.device)
    distance = torch.where(sampler.mask(0.7), y.abs() / height, x.abs() / width)
    return frames * (distance < 0.5 - sampler.bernoulli(0.05) * sampler.uniform(0.03, 0.2))


def augment_frames(frames: Tensor, times: Tensor, patterns: Tensor, source_count: int) -> Tensor:
    """Apply all augmentations to the frames at `times` [B, F], and quantise them to 8 bits."""
    frames = add_overlays(lower_contrast(frames), times, patterns)
    frames = add_noise(change_colours(frames, times), source_count)
    return (add_letterbox(frames).clamp(0, 1) * 255).round() / 255
