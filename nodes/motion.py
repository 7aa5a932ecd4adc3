"""The node that shows the motion which PINet finds."""

import torch
from comfy_api.latest import io
from torch import Tensor

from . import host, inputs
from .batch import Batch
from .core import pinet


class PINetMotion(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="PINetMotion",
            display_name="PINet Motion Preview",
            category=inputs.CATEGORY,
            description="Shows the motion from each image to the next: N images give N-1.",
            search_aliases=["optical flow", "occlusion"],
            inputs=[
                io.Image.Input("images", tooltip="Two or more frames."),
                inputs.make_model_input(),
            ],
            outputs=[
                io.Image.Output(
                    "flow", tooltip="Hue is direction and saturation is speed. White is static."
                ),
                io.Mask.Output(
                    "occlusion",
                    tooltip="Near 1 where the next frame hides the pixel, or no match was found.",
                ),
            ],
        )

    @classmethod
    def execute(cls, images: Tensor, model: pinet.Model | None = None) -> io.NodeOutput:
        batch = Batch(images)
        pairs, size = len(batch) - 1, images.shape[1:3]
        if not pairs:
            raise pinet.PINetError("motion needs two or more images, not 1")
        timing = pinet.Timing.by_factor(len(batch), 1)
        interpolator = pinet.Interpolator(timing, model, **host.get_options())
        flow, occlusion = host.allocate_results(
            [(pairs, *size, 3), (pairs, *size)],
            interpolator.working_memory(batch(0)),
            "preview fewer images",
        )
        progress = host.Progress()
        for index in range(pairs):
            motion = interpolator.motion(index, batch)
            flow[index] = torch.from_numpy(motion.picture())
            occlusion[index] = torch.from_numpy(motion.occlusion)
            progress(index + 1, pairs)
        return io.NodeOutput(flow, occlusion)
