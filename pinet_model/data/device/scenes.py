"""The random parameters of synthetic scenes.

A scene is a stack of textured layers (a background, a ground plane, objects and a jointed figure)
with particles in front. Each layer maps to the image by a homography after an invertible non-rigid
deformation, so the flow between any two times is exact. The unit of time is one pair.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ... import ops
from .frame_store import FrameStore
from .patterns import PATTERN_COUNT, REPEATED_TEXT_PATTERNS
from .random import Sampler

LAYER_COUNT, PARTICLE_COUNT = 16, 24
_BODY, _UPPER_LIMBS, _LOWER_LIMBS = slice(6, 7), slice(7, 11), slice(11, 13)
_BALL_COUNT = 4
_OFF_SCREEN = 5e4


class Scene(NamedTuple):
    """Parameters as [batch, frame or 1, layer or particle or 1, ...]."""

    to_image: Tensor
    to_layer: Tensor
    amplitude: Tensor
    wave: Tensor
    """Frequency and phase of the deformation's four shears."""
    shape: Tensor
    """Two radii, squareness, pattern scale, pattern offset, edge width, outline strength."""
    pattern: Tensor
    texture: Tensor
    """Frame width and height, a 2x2 matrix's cosine and sine, offset (2), period."""
    texture_offset: Tensor
    colour: Tensor
    """Gain and bias per channel."""
    grid: Tensor
    """A periodic rectangle on the background: centre (2), radii (2), period, duty, a text pattern
    or 0 for cells, and two colours."""
    particles: Tensor
    """Position (2) and radius, which is negative for an absent particle."""
    particle_colour: Tensor


class _Kind(NamedTuple):
    """Properties of whole scenes, as [B, 1, 1]."""

    activity: Tensor
    """A factor of all motion."""
    camera_moves: Tensor
    is_camera_slow: Tensor
    is_plain: Tensor
    """The background has one colour."""
    has_grid: Tensor
    has_ball: Tensor
    has_particles: Tensor


def _stack(*values: Tensor) -> Tensor:
    return torch.stack(torch.broadcast_tensors(*values), dim=-1)


def _make_matrix(
    x: Tensor,
    y: Tensor,
    angle: Tensor,
    scale_x: Tensor | float = 1.0,
    scale_y: Tensor | float = 1.0,
) -> Tensor:
    cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
    rows = [scale_x * cos, -scale_y * sin, x, scale_x * sin, scale_y * cos, y]
    return torch.unflatten(_stack(*rows, zero, zero, zero + 1), -1, (3, 3))


def _sample_kind(sampler: Sampler) -> _Kind:
    special = sampler.uniform(0, 1)
    has_particles, has_ball, has_grid = special < 0.15, special > 0.88, (special - 0.5).abs() < 0.05
    is_slow, is_plain = sampler.mask(0.15), sampler.mask(0.08)
    is_frozen = has_ball & sampler.mask(0.5)
    activity = torch.where(is_slow, sampler.log_uniform(0.008, 0.05), sampler.log_uniform(0.2, 1))
    # A plain background does not show the camera's motion, so its flow could not be learned.
    camera_moves = (sampler.mask(0.84) | has_grid) & ~is_frozen & (has_grid | ~is_plain)
    return _Kind(
        activity * ~is_frozen,
        camera_moves.float(),
        is_slow | has_grid,
        is_plain,
        has_grid,
        has_ball,
        has_particles,
    )


class _SceneSampler:
    """Samples one batch of scenes."""

    def __init__(self, times: Tensor, size: tuple[int, int]) -> None:
        self.height, self.width = size
        self.elapsed = times[..., None] - 0.5
        self.per_scene = Sampler(times.device, len(times), 1, 1)
        self.per_layer = Sampler(times.device, len(times), 1, LAYER_COUNT)
        self.index = index = torch.arange(LAYER_COUNT, device=times.device)
        self.is_background, self.is_ground, self.is_object = index == 0, index == 1, index > 1
        self.is_body, self.is_limb = index == _BODY.start, (index >= 7) & (index < 13)
        self.kind = _sample_kind(self.per_scene)
        # In a small crop, most of a larger motion would leave the frame.
        self.speed_scale = min(1, self.width / 384)
        self.moves = torch.where(self.is_body, 1, self.per_layer.bernoulli(0.55)) * self.is_object
        self.curvature = self.per_layer.log_uniform(0.05, 1.0)
        self.radius_x, self.radius_y = self.sample_radii()

    def sample_motion(self, sampler: Sampler, curvature: Tensor) -> Tensor:
        """Return a smooth function of time that changes by about 1 per pair and is 0 at 1/2."""
        frequency, phase = sampler.log_uniform(0.4, 2.6), sampler.uniform(0, 2 * math.pi)
        oscillation = ((frequency * self.elapsed + phase).sin() - phase.sin()) / frequency
        return 0.7 * sampler.normal() * self.elapsed + curvature * sampler.normal() * oscillation

    def sample_layer_motion(self) -> Tensor:
        return self.sample_motion(self.per_layer, self.curvature)

    def sample_radii(self) -> tuple[Tensor, Tensor]:
        sampler, is_small = self.per_layer, self.index >= _LOWER_LIMBS.stop
        radius = torch.where(is_small, sampler.log_uniform(3, 30), sampler.log_uniform(14, 120))
        radius = torch.where(self.is_body, sampler.log_uniform(13, 80), radius)
        is_thin = sampler.mask(0.18) & ~self.is_body
        aspect = torch.where(is_thin, sampler.log_uniform(0.02, 0.2), sampler.log_uniform(0.35, 1))
        body, root = radius[..., _BODY], aspect.sqrt()
        x = torch.where(self.is_limb, body * sampler.uniform(0.4, 0.9), radius / root)
        y = torch.where(self.is_limb, body * sampler.log_uniform(0.1, 0.35), radius * root)
        x, y = torch.where(self.is_ground, 3000, x), torch.where(self.is_ground, 600, y.clamp(1))
        return torch.where(self.is_background, 1e5, x), torch.where(self.is_background, 1e5, y)

    def sample_camera(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the homography without the pan, and the pan's x and y."""
        sampler, kind = self.per_scene, self.kind
        curvature = sampler.log_uniform(0.05, 0.9)
        speed = kind.activity * self.speed_scale * sampler.log_uniform(12, 300)
        speed = kind.camera_moves * torch.where(
            kind.is_camera_slow, sampler.log_uniform(0.6, 8), speed
        )
        gains = 1, torch.where(kind.is_camera_slow, 1, 0.5)
        pan_x, pan_y = (k * speed * self.sample_motion(sampler, curvature) for k in gains)
        gain = kind.camera_moves * kind.activity * ~kind.has_grid
        zoom, roll = (
            gain * sampler.log_uniform(0.008, 0.25) * self.sample_motion(sampler, curvature)
            for _ in range(2)
        )
        zero = torch.zeros_like(pan_x)
        affine = _make_matrix(zero, zero, 0.6 * roll, zoom.exp(), zoom.exp())
        tilt = sampler.log_uniform(0.03, 0.7) / -(self.width**2)
        last_row = _stack(tilt * pan_x, tilt * pan_y, zero + 1)[..., None, :]
        return torch.cat([affine[..., :2, :], last_row], dim=-2), pan_x, pan_y

    def sample_poses(self, pan_x: Tensor, pan_y: Tensor) -> Tensor:
        """A layer is scenery (parallax only), moves by itself, or is followed by the camera."""
        per_scene, per_layer, is_body = self.per_scene, self.per_layer, self.is_body
        depth = ~self.is_background * per_scene.log_uniform(0.03, 0.9) * per_layer.uniform(0, 1)
        is_followed = torch.where(is_body, per_layer.bernoulli(0.5), per_layer.bernoulli(0.2))
        parallax, gain = (1 + depth) * (1 - self.moves * is_followed), self.kind.activity
        gain = gain * self.moves
        speed = gain * self.speed_scale * per_layer.log_uniform(10, 220)
        is_visible = per_layer.uniform(0, 1) < per_scene.uniform(0.15, 1.1)
        is_visible = torch.where(is_body, per_layer.mask(0.8), is_visible | self.is_background)
        is_visible = is_visible & ~(self.is_ground & (self.kind.is_plain | self.kind.has_grid))
        x = self.width * torch.where(is_body, 0.6, 1.0) * per_layer.uniform(-0.5, 0.5)
        y = self.height * torch.where(is_body, 0.5, 1.0) * per_layer.uniform(-0.5, 0.5)
        x = torch.where(is_visible, x * ~self.is_background, _OFF_SCREEN)
        y = torch.where(self.is_ground, 600 + self.height * per_layer.uniform(-0.3, 0.35), y)
        spin, growth, squeeze = (
            gain * per_layer.log_uniform(0.02, limit) * self.sample_layer_motion()
            for limit in (0.9, 0.3, 0.3)
        )
        angle = per_layer.uniform(0, 2 * math.pi) * self.is_object
        pose = _make_matrix(
            x + parallax * pan_x + speed * self.sample_layer_motion(),
            y + parallax * pan_y + 0.6 * speed * self.sample_layer_motion(),
            torch.where(self.is_ground, 0.08 * per_layer.normal(), angle) + spin,
            (growth + squeeze).exp(),
            (growth - squeeze).exp(),
        )
        # The ground shears with the pan: nearer rows move further.
        shear = (pan_x * per_scene.log_uniform(0.1, 1.2) / self.height).clamp(-0.8, 0.8)
        shear = shear * self.is_ground
        zero = torch.zeros_like(shear)
        entries = _stack(zero + 1, shear, 600 * shear, zero, zero + 1, zero, zero, zero, zero + 1)
        return ops.multiply_exact(pose, torch.unflatten(entries, -1, (3, 3)))

    def attach_limbs(self, pose: Tensor) -> Tensor:
        """Replace the limbs' poses with ones that rotate about joints of the body."""
        sampler, multiply = self.per_layer, ops.multiply_exact
        swing = self.kind.activity.sqrt() * self.per_scene.log_uniform(0.2, 1.6)
        swing = swing * self.sample_motion(sampler, sampler.uniform(0.3, 1.2))
        direction, zero = sampler.uniform(0, 2 * math.pi), torch.zeros_like(self.radius_x)
        joint_x = 0.8 * self.radius_x[..., _BODY] * direction.cos()
        joint_y = 0.8 * self.radius_y[..., _BODY] * direction.sin()
        to_centre = _make_matrix(0.85 * self.radius_x, zero, zero)
        upper = multiply(_make_matrix(joint_x, joint_y, direction + swing), to_centre)
        upper = multiply(pose[:, :, _BODY], upper[:, :, _UPPER_LIMBS])
        elbow_angle = (0.6 * sampler.normal() + swing)[..., _LOWER_LIMBS]
        elbow = _make_matrix(0.85 * self.radius_x[..., 7:9], zero[..., 7:9], elbow_angle)
        lower = multiply(upper[:, :, :2], multiply(elbow, to_centre[:, :, _LOWER_LIMBS]))
        return torch.cat([pose[:, :, :7], upper, lower, pose[:, :, 13:]], dim=2)

    def sample_deformation(self) -> tuple[Tensor, Tensor]:
        """Return `Scene.amplitude` and `Scene.wave`."""
        sampler, kind = self.per_layer, self.kind
        extent = torch.maximum(self.radius_x, self.radius_y).clamp(max=160)[..., None]
        is_diagonal = self.index[:4] > 1
        frequency = sampler.log_uniform(0.8, 3, 4) * (1 + 1.5 * is_diagonal) / extent
        flexibility = kind.activity * torch.where(
            self.is_object,
            (self.moves + self.is_limb).clamp(max=1) * sampler.log_uniform(0.03, 0.6),
            kind.camera_moves * sampler.log_uniform(0.003, 0.15),
        )
        flexing = _stack(*(flexibility * self.sample_layer_motion() for _ in range(4)))
        irregularity = sampler.bernoulli(0.7, 1) * sampler.uniform(0, 0.35, 1) * sampler.normal(4)
        is_deformed = ~(kind.has_grid & self.is_background)[..., None]
        amplitude = 0.8 * is_deformed * (flexing + irregularity).tanh() / frequency
        return amplitude, torch.cat([frequency, sampler.uniform(0, 2 * math.pi, 4)], dim=-1)

    def sample_shapes(self, is_cartoon: Tensor) -> tuple[Tensor, Tensor]:
        """Return `Scene.shape` and `Scene.pattern`."""
        sampler = self.per_layer
        has_holes = sampler.mask(0.3) & self.is_object & ~self.is_body & ~self.is_limb
        shape = _stack(
            self.radius_x,
            self.radius_y,
            torch.where(self.is_object, sampler.uniform(-0.6, 1.3).clamp(0, 1), 1),
            sampler.log_uniform(0.7, 1.8),
            sampler.uniform(0, 512),
            torch.where(sampler.mask(0.8), sampler.uniform(1, 2), sampler.uniform(2, 7)),
            0.85 * is_cartoon * ~self.is_background,
        )
        return shape, (has_holes * sampler.uniform(1, PATTERN_COUNT - 0.01)).long()

    def sample_textures(self, store: FrameStore) -> tuple[Tensor, Tensor]:
        """Return `Scene.texture` and `Scene.texture_offset`."""
        sampler = self.per_layer
        clip = (sampler.uniform(0, 0.9999) * len(store.offset)).long()
        clip = torch.where(sampler.mask(0.3), clip[..., :1], clip)
        clip = torch.where(self.is_limb & self.per_scene.mask(0.6), clip[..., _BODY], clip)
        frame = (sampler.uniform(0, 0.9999) * store.frame_count[clip]).floor()
        size = [store.width[clip].float(), store.height[clip].float()]
        scale = sampler.log_uniform(0.45, 1.2)
        angle = sampler.bernoulli(0.4) * sampler.uniform(0, 2 * math.pi)
        period = torch.where(sampler.mask(0.07), sampler.log_uniform(5, 40), 4096)
        offsets = [side * sampler.uniform(0.25, 0.75) for side in size]
        texture = _stack(*size, scale * angle.cos(), scale * angle.sin(), *offsets, period)
        return texture, store.get_frame_offset(clip, frame)

    def sample_colours(self, is_cartoon: Tensor) -> Tensor:
        sampler, is_plain = self.per_layer, self.kind.is_plain & self.is_background
        is_flat = sampler.uniform(0, 1) < 0.1 + 0.7 * is_cartoon * self.is_object
        contrast = torch.where(is_flat, sampler.uniform(0, 0.15), sampler.uniform(0.6, 1.25))
        contrast = (contrast * ~is_plain)[..., None]
        tint = sampler.uniform(0.1, 0.9, 1) + 0.15 * sampler.normal(3)
        tint = tint * ~(is_plain & self.per_scene.mask(0.5))[..., None]
        shading = self.moves * self.kind.activity * 0.12 * sampler.normal() * self.elapsed
        gain = contrast * (0.08 * sampler.normal(3) + shading[..., None]).exp()
        return torch.cat([gain, ((1 - contrast).clamp(min=-0.1) * tint).expand_as(gain)], dim=-1)

    def sample_grid(self) -> Tensor:
        sampler = self.per_scene
        centre = [side * sampler.uniform(-0.25, 0.25) for side in (self.width, self.height)]
        is_text = sampler.mask(0.5)
        radii = [
            side * (sampler.uniform(0.15, 0.45) + is_text) for side in (self.width, self.height)
        ]
        radii = [torch.where(self.kind.has_grid, radius, -1) for radius in radii]
        cell = [sampler.log_uniform(7, 30).round(), sampler.uniform(0.4, 0.8)]
        cell.append(is_text * sampler.uniform(1, REPEATED_TEXT_PATTERNS.stop - 0.01).floor())
        contrast = sampler.sign(1) * sampler.uniform(0.1, 0.55, 1)
        colours = [0.5 + sign * contrast + 0.06 * sampler.normal(3) for sign in (1, -1)]
        return torch.cat([_stack(*centre, *radii, *cell), *colours], dim=-1)

    def sample_particles(self) -> tuple[Tensor, Tensor]:
        """Return many small particles, a few fast balls or none, and their colours."""
        per_scene, has_ball = self.per_scene, self.kind.has_ball
        sampler = Sampler(per_scene.device, len(has_ball), 1, PARTICLE_COUNT)
        is_ball = has_ball & (torch.arange(PARTICLE_COUNT, device=sampler.device) < _BALL_COUNT)
        variety = per_scene.uniform(0.1, 1)
        radius = per_scene.uniform(2, 7) * sampler.log_uniform(0.8, 1.25) ** variety
        radius = torch.where(has_ball, sampler.log_uniform(2.5, 9), radius)
        radius = torch.where(self.kind.has_particles | is_ball, radius, -10)
        speed = per_scene.log_uniform(6, 40) * sampler.log_uniform(0.6, 1.6) ** variety
        speed = torch.where(has_ball, self.speed_scale * sampler.uniform(30, 160), speed)
        # Snow and rain have one direction, and sparks have any.
        scatter = torch.where(has_ball | per_scene.mask(0.5), 1, per_scene.log_uniform(0.02, 0.4))
        angle = math.pi * (per_scene.uniform(-1, 1) + scatter * sampler.uniform(-1, 1))
        spread = torch.where(has_ball, 0.25, 0.5)
        x, y = (
            side * spread * sampler.uniform(-1, 1)
            + speed * self.elapsed * (direction + 0.04 * sampler.normal() * self.elapsed)
            for side, direction in ((self.width, angle.cos()), (self.height, angle.sin()))
        )
        common, own = (
            torch.where(rng.mask(white_fraction, 1), rng.uniform(0.8, 1, 1), rng.uniform(0, 1, 3))
            for rng, white_fraction in ((per_scene, 0.4), (sampler, 0.2))
        )
        is_varied = has_ball | per_scene.mask(0.2)
        return _stack(x, y, radius), torch.where(is_varied[..., None], own, common)


def sample_scene(store: FrameStore, times: Tensor, size: tuple[int, int]) -> Scene:
    """Return B scenes at `times` [B, F], for frames of `size` (height, width)."""
    sampler = _SceneSampler(times, size)
    camera, pan_x, pan_y = sampler.sample_camera()
    to_image = ops.multiply_exact(camera, sampler.attach_limbs(sampler.sample_poses(pan_x, pan_y)))
    to_layer, is_cartoon = ops.invert_3x3(to_image), sampler.per_scene.bernoulli(0.12)
    return Scene(
        to_image,
        to_layer / to_layer[..., 2:, 2:],  # the divisor is 1 at the image's centre
        *sampler.sample_deformation(),
        *sampler.sample_shapes(is_cartoon),
        *sampler.sample_textures(store),
        sampler.sample_colours(is_cartoon),
        sampler.sample_grid(),
        *sampler.sample_particles(),
    )
