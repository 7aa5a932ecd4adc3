"""A VIDEO as a file that shows what the VIDEO shows: with its trim, its crop and its alpha."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import av
import torch
from comfy_api.latest import Input, InputImpl, Types

from .core import pinet

Source = Path | BinaryIO


@contextmanager
def open_source(video: Input.Video, directory: Path, *, keep_alpha: bool) -> Iterator[Source]:
    """Yield the file. A copy goes into `directory`."""
    is_file = isinstance(video, InputImpl.VideoFromFile)
    if is_file and not _is_edited(video):
        source = video.get_stream_source()
        yield Path(source) if isinstance(source, str) else source
        return
    has_alpha = keep_alpha and is_file and _has_transparency(video)
    # `save_to` drops alpha, so a video with any goes through memory.
    is_in_memory = isinstance(video, InputImpl.VideoFromComponents)
    rgba = None
    if has_alpha or is_in_memory:
        components = video.get_components()
        rgba = _get_rgba(components)
    if has_alpha and rgba is None:
        raise pinet.PINetError(
            "ComfyUI cannot trim or crop this video without losing its transparency: "
            "interpolate it first, or turn off alpha"
        )
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="pinet_", dir=directory) as temporary_directory:
        path = str(Path(temporary_directory, "source.mp4" if rgba is None else "source.mov"))
        if rgba is None:
            video.save_to(path, crf=0)  # `get_stream_source` would compress with visible loss
        else:
            _write_lossless(path, rgba, components)
        yield Path(path)


def _is_edited(video: InputImpl.VideoFromFile) -> bool:
    """Every ComfyUI that can crop shows it in the size. `get_active_crop_rect` came later."""
    whole = InputImpl.VideoFromFile(video.get_stream_source())
    return any(video.get_active_trim_window()) or video.get_dimensions() != whole.get_dimensions()


def _has_transparency(video: InputImpl.VideoFromFile) -> bool:
    """It decodes the trimmed range at most, and one frame if there is no alpha plane."""
    start_time, duration = video.get_active_trim_window()
    with av.open(video.get_stream_source(), "r") as container:
        stream = container.streams.video[0]
        if any(key.lower() == "alpha_mode" and x == "1" for key, x in stream.metadata.items()):
            return True  # WebM's, which FFmpeg's own decoders ignore
        if start_time:
            container.seek(int(start_time * av.time_base))
        for frame in container.decode(stream):
            if duration and (frame.time or 0) > start_time + duration:
                return False
            if not (frame.format.has_palette or any(x.is_alpha for x in frame.format.components)):
                return False
            if frame.to_ndarray(format="rgba")[..., 3].min() < 255:
                return True
    return False


def _get_rgba(components: Types.VideoComponents) -> torch.Tensor | None:
    images: torch.Tensor = components.images
    if components.alpha is not None:
        return torch.cat([images[..., :3], components.alpha.reshape(*images.shape[:3], 1)], dim=3)
    return images if images.shape[3] == 4 else None


def _write_lossless(path: str, rgba: torch.Tensor, components: Types.VideoComponents) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("png", components.frame_rate.limit_denominator(100_000))
        stream.height, stream.width = rgba.shape[1:3]
        stream.pix_fmt = "rgba64be"
        if audio := components.audio:
            samples, rate = audio["waveform"][0].float().numpy(force=True), audio["sample_rate"]
            layout = f"{len(samples)}c"
            audio_stream = container.add_stream("pcm_f32le", rate, layout=layout)
            audio_frame = av.AudioFrame.from_ndarray(samples.copy(), "fltp", layout)
            audio_frame.sample_rate, audio_frame.pts = rate, 0
            container.mux([*audio_stream.encode(audio_frame), *audio_stream.encode(None)])
        for image in rgba:
            values = (image.float().clamp(0, 1) * 65535).round().numpy(force=True).astype("uint16")
            container.mux(stream.encode(av.VideoFrame.from_ndarray(values, "rgba64le")))
        container.mux(stream.encode(None))
