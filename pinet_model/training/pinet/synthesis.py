"""The per-time stages as training runs them: guided trajectories, and all routes in one batch.

A batch holds B pairs at two times each. Per-anchor tensors are [4B, ...], by anchor, time and pair.
"""

import torch
from torch import Tensor

from ... import ops
from ...architectures.pinet.encoder import Features
from ...architectures.pinet.frame_decoder import Ends, carry_decoded
from ...architectures.pinet.inet import Fields
from ...architectures.pinet.m2fnet import Trajectories, get_error_envelope
from ...architectures.pinet.model import PairState, PINetNetwork
from ...architectures.pinet.projection import Projection, project
from ...data.device.random import Sampler
from .flow_losses import get_weighted_mean

_ERROR_FLOOR = 0.3
"""In analysis pixels: about the error of the flow targets."""


def compute_trajectory_losses(
    trajectories: Trajectories, error: Tensor, weight: Tensor, time: Tensor
) -> dict[str, Tensor]:
    """Return the losses for the displacement's `error` at `time`, and for its prediction."""
    distance = 4 * ops.get_norm(error)
    at_middle = distance.detach() / get_error_envelope(time).repeat(2, 1, 1, 1)
    residual = trajectories.log_error - (at_middle + _ERROR_FLOOR).log()
    return {
        "trajectory": get_weighted_mean((distance + _ERROR_FLOOR).log(), weight),
        "uncertainty": 0.1 * get_weighted_mean(residual.square(), weight),
    }


def guide_trajectories(
    trajectories: Trajectories, error: Tensor, weight: Tensor, time: Tensor, is_guided: Tensor
) -> Trajectories:
    """Change the accelerations so that the displacement at `time` gains the smoothed `error`.

    Without guidance the loss rewards blur and double images wherever the trajectory is unknown.
    """
    with torch.no_grad():
        sums = ops.low_pass(torch.cat([error * weight, weight], dim=1), 2)
        correction = ops.fill_holes(sums[:, :2], sums[:, 2:], 0.03, 5)
        change = (-2 * is_guided / (time * (1 - time))).repeat(2, 1, 1, 1) * correction
    return trajectories._replace(
        near_acceleration=trajectories.near_acceleration + change,
        far_acceleration=trajectories.far_acceleration + change,
    )


def sample_reach(time: Tensor) -> Tensor:
    """Return the reach of the route `pnet_inet` at `time`. At factor 2 it is 1/3."""
    sampler = Sampler(time.device, *time.shape)
    reach = torch.where(sampler.mask(0.7), 1 / 3, sampler.uniform(0.1, 1 / 3))
    return reach.minimum(time).minimum(1 - time)


def _select_times(tensor: Tensor, indices: tuple[int, ...]) -> Tensor:
    """Select from the two times of a per-anchor tensor."""
    parts = tensor.chunk(4)
    return torch.cat([parts[2 * anchor + index] for anchor in (0, 1) for index in indices])


def _decode_routes(
    model: PINetNetwork, pair: PairState, projection: Projection, time: Tensor, reach: Tensor
) -> Tensor:
    """Take the route `pnet_inet` at the first time, and the frame decoder at the second.

    This equals `propagate_to_ends` and a second call of the decoder, as one batch of one shape.
    """
    batch_size, indices = len(reach), (0, 0, 1)
    decoder_time = torch.cat([reach, 1 - reach, time[batch_size:]])
    trajectories = Trajectories(*(_select_times(x, indices) for x in pair.trajectories))
    features = Features(*(_select_times(x, indices) for x in pair.features))
    decoder_input = project(trajectories, decoder_time)
    decoded = model.frame_decoder(decoder_input, trajectories, features, decoder_time)
    at_ends, direct = decoded.split(2 * batch_size)
    first_projection = Projection(*(_select_times(x, (0,)) for x in projection))
    carried = carry_decoded(first_projection, Ends(reach, at_ends), time[:batch_size])
    return torch.cat([carried, direct])


def render_routes(
    model: PINetNetwork, pair: PairState, time: Tensor, reach: Tensor, skips_decoder: Tensor
) -> Fields:
    """Samples with `skips_decoder` take the route `inet`."""
    projection = project(pair.trajectories, time)
    decoded = _decode_routes(model, pair, projection, time, reach) * ~skips_decoder
    fields: Fields = model.inet(projection, decoded, pair.trajectories, pair.sources, time)
    return fields
