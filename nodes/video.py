"""The node that takes a VIDEO and gives one back, through a file rather than a batch."""

import logging
import uuid
from pathlib import Path
from typing import Any

import av
import folder_paths
import numpy as np
from comfy_api.latest import Input, InputImpl, io

from . import host, inputs
from .core import import_video_package, pinet
from .middle import HostMiddle
from .versions import MIN_PYAV, check_version
from .video_source import open_source


class PINetInterpolateVideo(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="PINetInterpolateVideo",
            display_name="PINet Interpolate Video",
            category=inputs.CATEGORY,
            description="Raises a video's frame rate or slows it down, and keeps its audio. It "
            "streams to a file, so a long video needs no more memory than a short one.",
            search_aliases=["frame interpolation", "vfi", "slow motion", "fps"],
            inputs=[
                io.Video.Input("video", tooltip="From Load Video, Trim Video or Create Video."),
                inputs.make_factor_input(),
                io.Boolean.Input(
                    "slow_motion",
                    default=False,
                    optional=True,
                    tooltip="Make the video factor times as long, instead of raising its rate. "
                    "The audio slows with it, as on tape.",
                ),
                inputs.make_rate_input(
                    "target_fps",
                    "The result's rate. Above 0, factor only sets how slow slow_motion is.",
                ),
                inputs.make_ending_input("hold"),
                io.Boolean.Input("audio", default=True, optional=True, tooltip="Keep the audio."),
                io.Int.Input(
                    "crf",
                    default=16,
                    min=0,
                    max=51,
                    optional=True,
                    advanced=True,
                    tooltip="The encoder's quality: lower is better and larger.",
                ),
                *inputs.make_option_inputs(),
                io.Boolean.Input(
                    "alpha",
                    default=True,
                    optional=True,
                    tooltip="Keep transparency. A video that has any is stored as lossless FFV1, "
                    "which browsers do not play.",
                ),
                inputs.make_interp_model_input(),
                io.String.Input(
                    "ramp",
                    default="",
                    optional=True,
                    tooltip="A speed ramp as 'seconds=speed' pairs, such as '1=1, 2=1/8, 3=1'. "
                    "The audio follows it.",
                ),
                io.Boolean.Input(
                    "keep_pitch",
                    default=False,
                    optional=True,
                    tooltip="Keep the audio's pitch under slow_motion or a ramp.",
                ),
            ],
            outputs=[io.Video.Output("video_out", "video", tooltip="For Save Video.")],
        )

    @classmethod
    def execute(
        cls,
        video: Input.Video,
        factor: float = 2,
        slow_motion: bool = False,
        target_fps: float = 0,
        audio: bool = True,
        crf: int | None = None,
        model: pinet.Model | None = None,
        alpha: bool = True,
        interp_model: Any = None,
        ramp: str = "",
        keep_pitch: bool = False,
        **options: Any,
    ) -> io.NodeOutput:
        check_version("PINet Interpolate Video", "PyAV", av.__version__, MIN_PYAV, "av")
        pinet_video = import_video_package()
        settings = pinet_video.Settings(
            factor=None if target_fps else factor,
            fps=str(target_fps) if target_fps else None,
            slow=factor if slow_motion else 1,
            ramp=ramp.strip() or None,
            keep_pitch=keep_pitch,
            **host.get_options(**options),
        )
        width, height = video.get_dimensions()
        sample = pinet.Frame.from_array(np.empty((height, width, 3), np.uint8))
        timing = pinet.Timing.by_factor(1, 1)
        interpolator = pinet.Interpolator(timing, model, device="cpu", preset=settings.preset)
        middle = None if interp_model is None else HostMiddle(interp_model, sample)
        working_bytes = interpolator.working_memory(sample) + (middle.memory if middle else 0)
        directory = Path(folder_paths.get_temp_directory())  # ComfyUI empties it when it starts
        with open_source(video, directory, keep_alpha=alpha) as source:
            settings.check()
            progress = host.Progress()
            probed = pinet_video.probe_video(source, settings, progress)
            has_alpha = alpha and probed.properties.pixels.alpha
            if has_alpha and middle:
                raise pinet.PINetError(
                    "interp_model cannot move transparency: disconnect it, or turn off alpha"
                )
            host.free_device_memory(working_bytes)
            if middle:
                middle.load(working_bytes)
            # FFV1 keeps its alpha when Save Video copies it into MP4. VP9 and ProRes do not.
            encoding = pinet_video.Encoding(
                codec="ffv1" if has_alpha else None,
                crf=None if has_alpha else crf,
                audio=audio,
                alpha=has_alpha,
            )
            result = directory / f"pinet_{uuid.uuid4().hex}.{'mkv' if has_alpha else 'mp4'}"
            notes = pinet_video.interpolate_video(
                probed, result, settings, encoding, model=model, middle=middle, progress=progress
            )
        for note in notes:
            logging.warning("PINet: %s", note)
        return io.NodeOutput(InputImpl.VideoFromFile(str(result)))
