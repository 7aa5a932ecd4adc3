"""A job in pieces that are encoded apart, kept on disk, and joined without encoding again."""

import io
import json
import math
import shutil
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av

from ..architectures.registry import Model
from ..core.errors import PINetError
from .containers import Container, find_container
from .damage import describe_damage
from .encoder import restore_scheduling_policy
from .formats import OutputFormat
from .job import Job
from .media import open_media, to_fraction, translate_read_errors
from .output import stage_output
from .probe import Progress
from .provenance import create_record, hash_options, hash_renderer, hash_values
from .settings import Encoding, Settings
from .writer import open_output

DEFAULT_CHUNK_SIZE = 120
"""In source frames."""
_CHUNK_TIME_BASE = Fraction(1, 1000)
"""A chunk's timestamps only count its frames. The real times are given when chunks are joined."""


@dataclass(frozen=True)
class JobSpec:
    """The options that all chunks of a job share."""

    settings: Settings
    encoding: Encoding
    chunk: int
    overwrite: bool
    renderer_digest: str
    """`hash_renderer` on the machine that started the job."""


def check_joinable(container: Container) -> None:
    if not container.is_multitrack:
        raise PINetError(
            "batch and resume write .mp4, .mov, .mkv, .webm or .nut videos, "
            f"not {container.muxer or 'images'}"
        )


def _choose_chunk_muxer(output_format: OutputFormat) -> str:
    """Return a muxer that holds the codec, and leaves its packets as the encoder gave them."""
    standard = output_format.codec.standard
    if standard in ("av1", "ffv1", "prores", "vp8", "vp9"):
        return "matroska"
    with av.open(io.BytesIO(), "w", "nut") as trial:
        is_supported = standard in trial.supported_codecs
    return "nut" if is_supported else cast(str, output_format.container.muxer)


class Chunks:
    """One source's job. Each method may run on another machine that sees the same files."""

    def __init__(
        self, source: Path, result: Path, spec: JobSpec, progress: Progress | None = None
    ) -> None:
        self._result, self._spec = result, spec
        self._job = job = Job.from_media(
            source, find_container(result), spec.settings, spec.encoding, progress
        )
        size = math.ceil(spec.chunk * job.edit.timing.length / job.video.clock.count)
        numbers = range(job.frame_count)
        self.spans = [numbers[start : start + size] for start in numbers[::size]]
        self._record = create_record(source, hash_options(spec.settings, spec.encoding))
        # Any change to what the frames depend on leads to another directory, and so to a new start.
        work_directory = result.with_name(f".pinet-chunks-{hash_values(result.name)[:16]}")
        self._directory = work_directory / hash_values(self._record, spec.renderer_digest, size)

    def list_missing_spans(self) -> list[range]:
        return [span for span in self.spans if not self._get_path(span).exists()]

    def encode(
        self,
        span: range,
        device: str | None,
        model: Model | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Write one chunk. Without `model`, load the one that the settings name."""
        if model is None:
            model = self._spec.settings.load_model()
            if hash_renderer(model) != self._spec.renderer_digest:
                raise PINetError(
                    "a worker has another model, PINet or PyAV than this command: install the same"
                )
        writer, damaged_indices = self._job.writer, set[int]()
        codec, path = writer.output_format.codec, self._get_path(span)
        frames = self._job.render_frames(
            span, model, damaged_indices, device=device, progress=progress
        )
        with (
            stage_output(path, overwrite=True) as temporary_path,
            open_output(temporary_path, _choose_chunk_muxer(writer.output_format)) as output,
            closing(frames),
        ):
            stream, encoder = writer.add_video_stream(output)
            stream.time_base = _CHUNK_TIME_BASE
            with restore_scheduling_policy():
                output.start_encoding()
            for decode_index, packet in enumerate(encoder.encode(frames)):
                packet.stream, packet.time_base, packet.duration = stream, _CHUNK_TIME_BASE, 1
                packet.pts, packet.dts = cast(int, packet.pts) + codec.reorder_depth, decode_index
                output.mux(packet)
            if damaged_indices:
                with stage_output(path.with_suffix(".damage"), overwrite=True) as damage_path:
                    damage_path.write_text(json.dumps(list(damaged_indices)))

    def join(self) -> list[str]:
        """Write the result and remove the chunks. Returns what it could not keep, in words."""
        files = self._directory.glob("*.damage")
        notes = describe_damage({i for file in files for i in json.loads(file.read_text())})
        with stage_output(self._result, self._spec.overwrite, self._directory) as temporary_path:
            packets = (packet for span in self.spans for packet in self._read_packets(span))
            notes += self._job.writer.write(temporary_path, lambda _: packets, self._record)
        shutil.rmtree(self._directory.parent, ignore_errors=True)
        return notes

    def _get_path(self, span: range) -> Path:
        return self._directory / f"{span.start}.chunk"

    def _read_packets(self, span: range) -> Iterator[av.Packet[Any]]:
        file, numbers = self._get_path(span), []
        first = span.start - self._job.writer.output_format.codec.reorder_depth
        try:
            with open_media(file) as container, translate_read_errors(file):
                for packet in container.demux(video=0):
                    if packet.size and packet.pts is not None:
                        seconds = packet.pts * to_fraction(packet.time_base)
                        packet.pts = first + round(seconds / _CHUNK_TIME_BASE)
                        numbers.append(packet.pts)
                        yield packet
            if sorted(numbers) != list(span):
                raise PINetError(f"{file} lacks frames")
        except PINetError as error:
            file.unlink(missing_ok=True)
            raise PINetError(
                f"a damaged chunk was removed; run the command again ({error})"
            ) from error
