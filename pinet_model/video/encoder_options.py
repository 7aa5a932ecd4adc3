"""An encoder's options: PINet's defaults, HDR10 metadata and what the user passes through."""

from .formats import OutputFormat
from .probe import FrameProperties

HDR_PARAMETERS = {
    "h264": ("x264-params", "mastering-display", "cll"),
    "hevc": ("x265-params", "master-display", "max-cll"),
    "av1": ("svtav1-params", "mastering-display", "content-light"),
}
"""The codecs that take HDR10 metadata, and their names for it."""
_RATE_CONTROL_OPTIONS = {"b", "crf", "cq", "qp", "qp_i", "global_quality", "lossless"}
_BITS_PER_PIXEL = 0.5
"""For an encoder without settings of PINet's. FFmpeg's default is 200 kbit/s at any size."""
_MIN_BIT_RATE, _MAX_BIT_RATE = 2_000_000, 400_000_000


def get_encoder_options(
    properties: FrameProperties, output_format: OutputFormat, rate: float
) -> dict[str, str]:
    codec, user_options = output_format.codec, output_format.user_options
    options = dict(codec.options)
    if not _RATE_CONTROL_OPTIONS & user_options.keys():
        if codec.crf:
            options["crf"] = str(codec.crf[0])
        elif not (codec.is_builtin or codec.lossless):
            bit_rate = round(_BITS_PER_PIXEL * properties.width * properties.height * rate)
            options["b"] = str(min(max(bit_rate, _MIN_BIT_RATE), _MAX_BIT_RATE))
    if codec.name == "prores":
        options["profile"] = "4444" if "444" in output_format.pixel_format else "hq"
    options.update(user_options)
    if codec.name in HDR_PARAMETERS:
        option, display, light = HDR_PARAMETERS[codec.name]
        # Stitchable: the headers do not depend on the frames, so chunks can be joined.
        parameters = {"h264": ["stitchable=1"], "hevc": ["log-level=error"]}.get(codec.name, [])
        if codec.name == "av1" and options.get("crf") == "0":  # FFmpeg takes a crf of 0 for none
            parameters.append("lossless=1")
        if properties.mastering and all(properties.mastering[20:]):
            mastering = _format_mastering_display(properties.mastering, codec.name)
            parameters.append(f"{display}={mastering}")
        if properties.light_levels:
            parameters.append(f"{light}={properties.light_levels[0]},{properties.light_levels[1]}")
        options[option] = ":".join(filter(None, [*parameters, user_options.get(option)]))
    return options


def _format_mastering_display(numbers: tuple[int, ...], codec: str) -> str:
    values = [
        numerator / denominator
        for numerator, denominator in zip(numbers[:20:2], numbers[1:20:2], strict=True)
    ]
    if codec != "av1":
        values = [round(value * (50_000 if i < 8 else 10_000)) for i, value in enumerate(values)]
    return "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*values)
