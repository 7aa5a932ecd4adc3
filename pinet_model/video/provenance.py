"""Digests of what made a result or a chunk, so that neither is taken for another's."""

import hashlib
from dataclasses import fields, replace
from pathlib import Path

import av

from ..architectures.registry import Model
from ..checkpoints.weights import fingerprint
from ..core.errors import PINetError
from .media import get_video_stream, open_media
from .sequences import find_images
from .settings import Encoding, Settings
from .truncation import is_truncated


def hash_values(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_package(directory: Path) -> str:
    """Return a digest of the names and contents of a package's modules and bundled weights."""
    files = [*directory.rglob("*.py"), *directory.rglob("*.safetensors")]
    return hash_values(sorted((f.relative_to(directory).as_posix(), _hash_file(f)) for f in files))


_PACKAGE_DIGEST = hash_package(Path(__file__).parents[1])
"""Computed on import, as a running worker keeps its code when the files are upgraded."""


def _hash_model(model: Model) -> str:
    return hash_values(model.config, fingerprint(model))


def hash_renderer(model: Model) -> str:
    """Return a digest of the code, the weights and the codecs. All chunks of a file share it."""
    return hash_values(_PACKAGE_DIGEST, av.__version__, av.library_versions, _hash_model(model))


def hash_options(settings: Settings, encoding: Encoding) -> str:
    """Return a digest of the options that shape a result, with files counted by their content.

    Defaults are left out, so that a result stays finished when an upgrade adds an option.
    The model always counts, because an upgrade may change the default model.
    """
    settings = replace(
        settings,
        factor=settings.factor if settings.fps else float(settings.get_factor()),
        model=_hash_model(settings.load_model()),
        timecodes=settings.timecodes and Path(_hash_file(settings.timecodes)),
        device=None,
    )
    return hash_values(
        {
            field.name: str(float(value) if isinstance(value, int) else value)
            for options in (settings, encoding)
            for field in fields(options)
            if (value := getattr(options, field.name)) != field.default
        }
    )


def create_record(source: Path, options_digest: str) -> str:
    """Return the text that a result made from the content of `source` carries as a tag."""
    file_digests = [_hash_file(file) for file in find_images(source) or [source]]
    return f"PINet {hash_values(file_digests, options_digest)}"


def is_finished(source: Path, result: Path, options_digest: str) -> bool:
    """Return whether `result` is complete, and was made from `source` with these options."""
    try:
        with open_media(result) as container:
            metadata = get_video_stream(container, result).metadata
            tags = {key.lower(): value for key, value in metadata.items()}
        record = tags.get("handler_name", "")
        is_candidate = record.startswith("PINet") and not is_truncated(result)
        return is_candidate and record == create_record(source, options_digest)
    except (PINetError, OSError):
        return False
