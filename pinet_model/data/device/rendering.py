"""The frames of synthetic scenes, and their exact flow."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import ops
from .frame_store import FrameStore, mirror_coordinate, read_pixels
from .patterns import read_pattern
from .random import Sampler
from .regions import Compiler
from .scenes import LAYER_COUNT, PARTICLE_COUNT, Scene, sample_scene

SURFACE_COUNT = LAYER_COUNT + PARTICLE_COUNT
_SHEAR_DIRECTIONS = ((1.0, 0.0), (0.0, 1.0), (0.7071, 0.7071), (0.7071, -0.7071))
_MAX_STREAK = 24
"""The longest motion blur, in image pixels."""

type _Parameters = tuple[Tensor, ...]


class RenderedScenes(NamedTuple):
    frames: Tensor
    """[B, F, 3, H, W] RGB."""
    flows: Tensor
    """[B, F, targets, 2, h, w], in pixels of their own grid."""
    surface: Tensor
    """[B, F, 1, h, w]: the index of the front layer or particle. Objects start at 2."""


def get_positions(size: tuple[int, int], stride: int, device: torch.device) -> list[Tensor]:
    """Return x [1, w] and y [h, 1] of the cells' centres, relative to the image's centre."""
    y, x = ((torch.arange(n // stride, device=device) + 0.5) * stride - n / 2 for n in size)
    return [x[None], y[:, None]]


def _unpack(parameters: Tensor) -> _Parameters:
    return parameters[..., None, None].unbind(-3)


def _apply_homography(matrix: _Parameters, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    a, b, c, d, e, f, g, h, i = matrix
    divisor = (g * x + h * y + i).clamp(min=0.05)
    return (a * x + b * y + c) / divisor, (d * x + e * y + f) / divisor


def _apply_shears(
    amplitude: _Parameters, wave: _Parameters, x: Tensor, y: Tensor, sign: int
) -> tuple[Tensor, Tensor]:
    """Apply four sinusoidal shears. `sign` -1 inverts them exactly."""
    for index in (0, 1, 2, 3)[::sign]:
        dx, dy = _SHEAR_DIRECTIONS[index]
        shift = sign * amplitude[index] * (wave[index] * (dx * y - dy * x) + wave[4 + index]).sin()
        x, y = x + dx * shift, y + dy * shift
    return x, y


def _get_geometry(scene: Scene, patterns: Tensor, x: Tensor, y: Tensor) -> _Parameters:
    """Return each layer's own coordinates at (x, y), and the signed distance into its shape."""
    u, v = _apply_homography(_unpack(scene.to_layer.flatten(-2)), x, y)
    u, v = _apply_shears(_unpack(scene.amplitude), _unpack(scene.wave), u, v, 1)
    radius_x, radius_y, squareness, scale, offset = _unpack(scene.shape)[:5]
    ellipse = (1 - torch.hypot(u / radius_x, v / radius_y)) * torch.minimum(radius_x, radius_y)
    rectangle = torch.minimum(radius_x - u.abs(), radius_y - v.abs())
    index = scene.pattern[..., None, None]
    holes = scale * read_pattern(patterns, index, u / scale + offset, v / scale + 256)
    return u, v, torch.minimum(torch.lerp(ellipse, rectangle, squareness), holes)


def _get_particle_distance(scene: Scene, x: Tensor, y: Tensor) -> Tensor:
    centre_x, centre_y, radius = _unpack(scene.particles)
    return radius - torch.hypot(x - centre_x, y - centre_y)


def _composite_grid(
    background: Tensor, grid: Tensor, patterns: Tensor, u: Tensor, v: Tensor
) -> Tensor:
    centre_x, centre_y, radius_x, radius_y, period, duty, text = _unpack(grid[..., :7])
    first, second = grid[:, :, 0, 7:, None, None].clamp(0, 1).chunk(2, dim=2)
    columns, rows = [
        (0.5 + duty * period / 2 - (c.remainder(period) - period / 2).abs()).clamp(0, 1)
        for c in (u, v)
    ]
    distance = torch.minimum(radius_x - (u - centre_x).abs(), radius_y - (v - centre_y).abs())
    ink = 0.5 + read_pattern(patterns, text.long(), u - centre_x + 256, v - centre_y + 256)
    colour = torch.lerp(first, second, torch.where(text > 0, ink.clamp(0, 1), columns * rows))
    return torch.lerp(background, colour, (0.5 + distance).clamp(0, 1))


def render_frames(scene: Scene, patterns: Tensor, pixels: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Return [B, F, 3, H, W], with textures from the frame store's `pixels`."""
    u, v, distance = _get_geometry(scene, patterns, x, y)
    edge_width, outline = _unpack(scene.shape)[5:]
    alpha = (0.5 + distance / edge_width).clamp(0, 1).nan_to_num(0)
    width, height, cos, sin, offset_x, offset_y, period = _unpack(scene.texture)
    column, row = [
        offset + mirror_coordinate(along + period / 2, period) - period / 2
        for offset, along in ((offset_x, cos * u - sin * v), (offset_y, sin * u + cos * v))
    ]
    frame_offset = scene.texture_offset[..., None, None]
    channels = read_pixels(pixels, frame_offset, width, height, column, row, False)
    colour, shade = _unpack(scene.colour), 1 - outline * (2.2 - distance).clamp(0, 1)
    layers = torch.stack([shade * (colour[i] * channels[i] + colour[3 + i]) for i in range(3)], 3)
    frames = _composite_grid(layers[:, :, 0], scene.grid, patterns, u[:, :, :1], v[:, :, :1])
    for index in range(1, LAYER_COUNT):
        frames = torch.lerp(frames, layers[:, :, index], alpha[:, :, index : index + 1])
    distance, particle = _get_particle_distance(scene, x, y).max(2)
    batch = torch.arange(len(frames), device=x.device).view(-1, 1, 1, 1)
    particle_colour = scene.particle_colour[batch, 0, particle].movedim(4, 2)
    coverage = (0.5 + distance[:, :, None]).clamp(0, 1)
    return torch.lerp(frames, particle_colour, coverage).nan_to_num(0)


def _get_front_index(distance: Tensor) -> Tensor:
    """Return the highest index along dimension 2 whose `distance` is positive, or -1."""
    count = torch.arange(1, distance.shape[2] + 1, device=distance.device)[:, None, None]
    return ((distance > 0) * count).amax(2) - 1


def compute_flows(
    scene: Scene, patterns: Tensor, x: Tensor, y: Tensor, targets: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    """Return the flows to the frames `targets` in image pixels, and the front surface's index."""
    u, v, distance = _get_geometry(scene, patterns, x, y)
    layer = _get_front_index(distance).clamp(min=0)
    particle = _get_front_index(_get_particle_distance(scene, x, y))
    is_particle, particle = particle >= 0, particle.clamp(min=0)
    u, v = [c.gather(2, layer[:, :, None])[:, :, 0] for c in (u, v)]
    batch = torch.arange(len(layer), device=x.device).view(-1, 1, 1, 1)
    frame = torch.arange(layer.shape[1], device=x.device).view(1, -1, 1, 1)
    flows, wave = [], scene.wave[:, 0][batch, layer].unbind(-1)
    particle_start = scene.particles[batch, frame, particle]
    for target in targets:
        amplitude = scene.amplitude[:, target][batch, layer].unbind(-1)
        matrix = scene.to_image[:, target].flatten(-2)[batch, layer].unbind(-1)
        end_x, end_y = _apply_homography(matrix, *_apply_shears(amplitude, wave, u, v, -1))
        shift = scene.particles[:, target][batch, particle] - particle_start
        flow_x = torch.where(is_particle, shift[..., 0], end_x - x)
        flow_y = torch.where(is_particle, shift[..., 1], end_y - y)
        flows.append(torch.stack([flow_x, flow_y], dim=2))
    surface = torch.where(is_particle, LAYER_COUNT + particle, layer)
    return torch.stack(flows, dim=2).nan_to_num(0).clamp(-600, 600), surface[:, :, None]


def blur_motion(frames: Tensor, streak: Tensor, surface: Tensor) -> Tensor:
    """Average `frames` along `streak` [B, F, 2, h, w], which is in image pixels.

    A surface also smears over those behind it, so that a fast limb is partly transparent.
    """
    images, streak, surface = (x.flatten(0, 1).float() for x in (frames, streak, surface))
    streak = streak * (_MAX_STREAK / ops.get_norm(streak)).clamp(max=1)
    stride = images.shape[3] // streak.shape[3]
    radius = _MAX_STREAK // (2 * stride)
    front, index = F.max_pool2d(surface, 2 * radius + 1, 1, radius, return_indices=True)
    front_streak = streak.flatten(2).gather(2, index.flatten(2).expand(-1, 2, -1)).view_as(streak)
    total, dilated = images, F.max_pool2d(surface, 3, 1, 1)
    for tap in (-4, -3, -2, -1, 1, 2, 3, 4):
        is_covered = ops.warp(dilated, front_streak * (tap / 9 / stride), "nearest") == front
        offset = torch.where(is_covered, front_streak, streak) * (tap / 9)
        total = total + ops.warp(images, ops.resize(offset, images.shape[2:]))
    return (total / 9).view_as(frames)


class SceneRenderer:
    def __init__(self, store: FrameStore, patterns: Tensor) -> None:
        self.store, self.patterns = store, patterns
        self._render_frames, self._compute_flows = render_frames, compute_flows
        self._blur_motion = blur_motion

    def compile(self, compiler: Compiler) -> None:
        self._render_frames, self._compute_flows = compiler(render_frames), compiler(compute_flows)
        self._blur_motion = compiler(blur_motion)

    def render_scenes(
        self, times: Tensor, size: tuple[int, int], targets: tuple[int, ...], flow_stride: int
    ) -> RenderedScenes:
        """Render B new scenes at `times` [B, F], with flows to the frames `targets`.

        The first two of `targets` must be the frames at the times 0 and 1.
        """
        scene, device = sample_scene(self.store, times, size), times.device
        x, y = get_positions(size, 1, device)
        frames = self._render_frames(scene, self.patterns, self.store.pixels, x, y)
        x, y = get_positions(size, flow_stride, device)
        flows, surface = self._compute_flows(scene, self.patterns, x, y, targets)
        sampler = Sampler(device, len(times), 1, 1, 1, 1)
        shutter = sampler.bernoulli(0.6) * sampler.log_uniform(0.04, 0.5)
        frames = self._blur_motion(frames, shutter * (flows[:, :, 1] - flows[:, :, 0]), surface)
        return RenderedScenes(frames, flows / flow_stride, surface)
