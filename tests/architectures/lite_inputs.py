"""Constructed inputs for single stages of the `lite` network."""

import numpy as np
import torch

from pinet_model.architectures.analysis import AnalysisImage
from pinet_model.architectures.lite.estimate import Estimate, Sources
from pinet_model.architectures.lite.m2fnet import TRAJECTORY_CUE_COUNT
from pinet_model.architectures.lite.refiner import compute_fields
from pinet_model.ops import downsample


def stack_colours(*images):
    return AnalysisImage.from_rgb(torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)).colour()


def make_fields(flows, logits, confidence, overlay=0):
    cues = torch.full(
        (1, 2 + 2 * TRAJECTORY_CUE_COUNT, *downsample(flows).shape[2:]), float(confidence)
    )
    estimate = Estimate(torch.full((1, 1, 1, 1), 0.5), flows, logits, 0 * flows, cues)
    overlay_mask = torch.full_like(flows[:, :1], overlay)
    sources = Sources(*[None] * 4, 9 + cues[:, :1], 0 * cues[:, :1], overlay_mask)
    return compute_fields(estimate, estimate._replace(flows=downsample(flows)), sources)
