"""The nodes that take an IMAGE batch and give one back."""

from fractions import Fraction
from typing import Any

from comfy_api.latest import io
from comfy_execution.graph_utils import ExecutionBlocker
from torch import Tensor

from . import host, inputs
from .batch import Batch
from .core import pinet
from .middle import HostMiddle
from .results import write_outputs


def _make_images_input() -> io.Input:
    return io.Image.Input("images", tooltip="The clip's frames in order: RGB, or RGBA.")


def _make_common_inputs() -> list[io.Input]:
    return [
        *inputs.make_option_inputs(),
        io.Mask.Input(
            "mask", optional=True, tooltip="One mask per image. It follows the images' motion."
        ),
        inputs.make_interp_model_input(),
    ]


def _make_common_outputs() -> list[io.Output]:
    return [
        io.Image.Output("images_out", "images", tooltip="The new clip, with alpha if it had any."),
        io.Mask.Output("mask_out", "mask", tooltip="The mask, at each of the new frames."),
    ]


class PINetInterpolate(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="PINetInterpolate",
            display_name="PINet Interpolate",
            category=inputs.CATEGORY,
            description="Adds frames between the images of a batch, by any factor or to any rate.",
            search_aliases=["frame interpolation", "vfi", "slow motion", "fps"],
            inputs=[
                _make_images_input(),
                inputs.make_factor_input(),
                inputs.make_rate_input(
                    "source_fps", "The images' rate, for target_fps and the fps output."
                ),
                inputs.make_rate_input(
                    "target_fps", "The rate to convert to. Above 0, it replaces factor."
                ),
                inputs.make_ending_input("trim"),
                *_make_common_inputs(),
            ],
            outputs=[
                *_make_common_outputs(),
                io.Float.Output("fps", tooltip="The rate that keeps the clip's speed."),
            ],
        )

    @classmethod
    def execute(
        cls,
        images: Tensor,
        factor: float = 2,
        source_fps: float = 0,
        target_fps: float = 0,
        ending: pinet.Ending = "trim",
        mask: Tensor | None = None,
        **options: Any,
    ) -> io.NodeOutput:
        batch = Batch(images, mask)
        if not target_fps:
            timing = pinet.Timing.by_factor(len(batch), factor, ending)
        elif source_fps:
            clock = pinet.Clock.steady(len(batch), source_fps)
            timing = pinet.Timing.by_rate(clock, target_fps, ending)
        else:
            raise pinet.PINetError("target_fps needs source_fps, the rate of the images")
        unknown = ExecutionBlocker("PINet Interpolate's fps output needs its source_fps")
        fps = target_fps or source_fps * factor or unknown
        return io.NodeOutput(*_render(batch, timing, **options), fps)


class PINetRetime(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="PINetRetime",
            display_name="PINet Retime",
            category=inputs.CATEGORY,
            description="Plays a batch of images with a speed ramp, or at listed times, with "
            "optional motion blur. The result is meant for the source's own rate.",
            search_aliases=["speed ramp", "time remap", "motion blur", "slow motion", "reverse"],
            inputs=[
                _make_images_input(),
                io.String.Input(
                    "ramp",
                    default="0%: 1, 50%: 0.125, 100%: 1",
                    tooltip="Positions and the speed at each, as 'position: speed, ...'. A "
                    "position is a source frame from 0, or a percentage of the clip. Speed 0.5 is "
                    "half speed. Decreasing positions play backwards.",
                ),
                io.String.Input(
                    "times",
                    default="",
                    optional=True,
                    tooltip="Each output frame's source position, such as '0, 0.1, 0.9, 1'. "
                    "If given, it replaces ramp.",
                ),
                *_make_common_inputs(),
            ],
            outputs=_make_common_outputs(),
        )

    @classmethod
    def execute(
        cls, images: Tensor, ramp: str, times: str = "", mask: Tensor | None = None, **options: Any
    ) -> io.NodeOutput:
        batch = Batch(images, mask)
        count = len(batch)
        if listed := _split_items(times):
            timing = pinet.Timing.at(count, [_parse_position(item, count) for item in listed])
        else:
            knots = [item.split(":") for item in _split_items(ramp)]
            if any(len(knot) != 2 for knot in knots):
                raise pinet.PINetError(f"ramp must be like '0: 1, 50%: 0.25', not {ramp!r}")
            positions = [_parse_position(position, count) for position, _ in knots]
            timing = pinet.Timing.ramp(count, positions, [speed for _, speed in knots])
        return io.NodeOutput(*_render(batch, timing, **options))


def _split_items(text: str) -> list[str]:
    return [item for item in text.replace("\n", ",").split(",") if item.strip()]


def _parse_position(text: str, count: int) -> Fraction:
    """A source position, from a frame number or a percentage of the clip."""
    text = text.strip()
    try:
        number = Fraction(str(float(text.removesuffix("%"))))
    except ValueError:
        raise pinet.PINetError(
            f"a position must be a frame number or a percentage, not {text!r}"
        ) from None
    return number * (count - 1) / 100 if text.endswith("%") else number


def _render(
    batch: Batch, timing: pinet.Timing, interp_model: Any = None, **options: Any
) -> tuple[Tensor, Tensor | ExecutionBlocker]:
    interpolator = pinet.Interpolator(timing, **host.get_options(**options))
    middle = None if interp_model is None else HostMiddle(interp_model, batch(0))
    working_bytes = interpolator.working_memory(batch(0)) + (middle.memory if middle else 0)
    images, *masks = host.allocate_results(
        [(timing.length, *t.shape[1:]) for t in (batch.images, batch.mask) if t is not None],
        working_bytes,
        "ask for fewer frames, or use PINet Interpolate Video, which streams them to a file",
    )
    if middle:
        middle.load(working_bytes)
    progress = host.Progress()
    outputs = interpolator.stream(batch, middle=middle)
    for count in write_outputs(outputs, batch.images, images, masks):
        progress(count, timing.length)
    return images, masks[0] if masks else ExecutionBlocker("PINet's mask output needs a mask input")
