"""Model files: one safetensors file with a format version, the configuration and its training."""

import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..architectures.lite.model import LiteConfig
from ..architectures.registry import NETWORK_TYPES, AnyConfig, Model, Network
from ..architectures.selflow.model import SelFlow
from ..core.errors import PINetError, WeightsError
from ..core.presets import PRESETS, PresetName
from ..core.timing import check_choice
from .migration import from_version_1

FORMAT_VERSION = 3
FILE_NAME = "model.safetensors"
"""The file that is read from a directory or a Hub repository."""
BUNDLED_FLOW = Path(__file__).parents[1] / "bundled" / "flow.safetensors"
BUNDLED_MODELS = {name: BUNDLED_FLOW.with_stem(name) for name in ("pinet", "lite")}

REPOSITORY = re.compile(r"(?P<name>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>.+))?", re.ASCII)
_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".pkl", ".ckpt", ".bin", ".onnx")
_MAX_VALUES = {"analysis_pixels": 1920 * 1088, "motion_per_step": 1e6}
_MAX_WIDTH = 4096


def write_tensors(file: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    """Write a safetensors file so that a kill leaves either the old file or the new one."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {key: json.dumps(value) for key, value in header.items()}
    partial = file.with_name(f".{file.name}.partial")
    partial.write_bytes(save(tensors, {**metadata, "sha256": _compute_digest(tensors, metadata)}))
    partial.replace(file)


def read_tensors(file: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Read a file of `write_tensors` whose header's `format` is `kind`."""
    try:
        with safe_open(file, framework="pt") as opened:
            metadata = opened.metadata() or {}
            if metadata.get("format") != json.dumps(kind):
                raise WeightsError(f"{file} is a safetensors file, but not a {kind}")
            if (version := metadata.get("version")) not in ("1", "2", str(FORMAT_VERSION)):
                raise WeightsError(
                    f"{file} has format version {version}, and this PINet reads {FORMAT_VERSION}: "
                    "upgrade PINet"
                )
            tensors = {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise WeightsError(
            f"{file} is not a whole safetensors file ({error}); PINet never loads pickles"
        ) from error
    if metadata.pop("sha256", None) != _compute_digest(tensors, metadata):
        raise WeightsError(f"{file} is damaged: its contents do not match its checksum")
    if version == "1":
        tensors = from_version_1(tensors)
    try:
        header = {key: json.loads(value) for key, value in metadata.items()}
    except (ValueError, RecursionError) as error:
        raise WeightsError(f"{file} has malformed JSON in its metadata: {error}") from error
    if version in ("1", "2") and isinstance(header.get("config"), dict):
        header["config"].setdefault("network", "lite")
    return tensors, header | {"version": FORMAT_VERSION}


def _compute_digest(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def fingerprint(model: Network) -> str:
    """Return a short hash of the model's weights."""
    return _compute_digest({name: value.cpu() for name, value in model.state_dict().items()}, {})[
        :16
    ]


def save_model(model: Network, file: Path, training: Mapping[str, Any]) -> None:
    """Write `model` in half precision. `training` says how it was made."""
    header = {
        "format": "PINet model",
        "version": FORMAT_VERSION,
        "config": dataclasses.asdict(model.config),
        "training": training,
    }
    write_tensors(
        file, {name: tensor.half() for name, tensor in model.state_dict().items()}, header
    )


def load_model(
    source: str | os.PathLike[str] | None = None, *, preset: PresetName = "default"
) -> Model:
    """Load `pinet`, `lite`, a file, a directory, or a Hub repository `owner/name[@revision]`.

    Without `source`, load the bundled model of `preset`: `pinet`, or `lite` for `fast`.
    """
    check_choice(preset, list(PRESETS), "preset")
    if source is None:
        source = BUNDLED_MODELS[PRESETS[preset].default_model]
    if isinstance(model := load_network(source), SelFlow):
        raise WeightsError(f"{source} estimates flow, and cannot interpolate")
    return model


def load_flow_model(source: str | os.PathLike[str] | None = None) -> SelFlow:
    """Load the bundled flow estimator, or one from where `load_model` would."""
    if not isinstance(model := load_network(BUNDLED_FLOW if source is None else source), SelFlow):
        raise WeightsError(f"{source} interpolates, and is no SelFlow estimator")
    return model


def load_network(source: str | os.PathLike[str]) -> Network:
    file = locate(source)
    tensors, header = read_tensors(file, "PINet model")
    return build_model(header.get("config"), tensors, file).eval().requires_grad_(False)


def create_model(config: AnyConfig) -> Network:
    return NETWORK_TYPES[config.network].make_network(config)


class _WithoutInit(TorchFunctionMode):
    """Random numbers on the meta device would import SymPy, at 50 MB and half a second."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == torch.nn.init.__name__:
            return None
        return func(*args, **kwargs or {})


def build_model(config: object, tensors: Mapping[str, Tensor], file: Path) -> Network:
    """The model of a file's configuration, which `tensors` must fill exactly."""
    with torch.device("meta"), _WithoutInit():
        model = create_model(_parse_config(config, file))
    expected = {name: tensor.shape for name, tensor in model.state_dict().items()}
    found = {name: tensor.shape for name, tensor in tensors.items()}
    if mismatches := sorted(
        name for name in expected | found if expected.get(name) != found.get(name)
    ):
        raise WeightsError(
            f"{file} does not fit its configuration: {len(mismatches)} tensors are missing, "
            f"extra or misshapen, such as {mismatches[0]}"
        )
    if not all(tensor.float().isfinite().all() for tensor in tensors.values()):
        raise WeightsError(f"{file} holds weights that are not finite")
    model.load_state_dict({name: tensor.float() for name, tensor in tensors.items()}, assign=True)
    return model


def _parse_config(config: object, file: Path) -> AnyConfig:
    if not isinstance(config, dict) or config.get("network") not in list(NETWORK_TYPES):
        raise WeightsError(
            f"{file} needs a configuration whose network is one of {', '.join(NETWORK_TYPES)}"
        )
    if config["network"] == "lite":
        return _parse_lite_config(config, file)
    try:
        return NETWORK_TYPES[config["network"]].make_config(**config)
    except (PINetError, TypeError) as error:
        raise WeightsError(f"{file} has an impossible configuration: {error}") from error


def _parse_lite_config(config: dict[str, Any], file: Path) -> LiteConfig:
    defaults = dataclasses.asdict(LiteConfig())
    if config.keys() != defaults.keys():
        raise WeightsError(f"{file} needs a configuration with exactly: {', '.join(defaults)}")
    del defaults["network"]
    for key, default in defaults.items():
        value = tuple(config[key]) if isinstance(config[key], list) else config[key]
        values, models = (v if isinstance(v, tuple) else (v,) for v in (value, default))
        if (
            type(value) is not type(default)
            or len(values) != len(models)
            or not all(
                type(v) is type(models[0]) and 1 < v <= _MAX_VALUES.get(key, _MAX_WIDTH)
                for v in values
            )
        ):
            raise WeightsError(f"{file} has an impossible {key}: {value!r}")
        defaults[key] = value
    return LiteConfig(**defaults)


def locate(source: str | os.PathLike[str]) -> Path:
    """The model file that `source` names. What exists on disk wins over the Hub.

    `pinet` and `lite` name the bundled models, unless a model on disk has that name.
    """
    text = os.fspath(source)
    path = Path(os.path.expanduser(text))
    if isinstance(source, str) and text in BUNDLED_MODELS and not _holds_model(path):
        return BUNDLED_MODELS[text]
    if text and os.path.isdir(path):
        return _find_single_model(path)
    if text and os.path.exists(path):
        return path
    repository = REPOSITORY.fullmatch(text)
    if not isinstance(source, str) or not repository or text.lower().endswith(_FILE_SUFFIXES):
        raise WeightsError(
            f"model {text!r} is not a file, a directory, a Hub repository (owner/name), "
            "pinet or lite"
        )
    return download_from_hub(repository["name"], repository["revision"])


def _holds_model(path: Path) -> bool:
    """A directory called `pinet` is more often a clone of this project than a training run."""
    return path.is_file() or any(path.glob("*.safetensors"))


def _find_single_model(directory: Path) -> Path:
    if (directory / FILE_NAME).is_file():
        return directory / FILE_NAME
    files = [file for file in directory.glob("*.safetensors") if file.name[0] != "."]
    if len(files) != 1:
        raise WeightsError(
            f"{directory} has no {FILE_NAME} and {len(files)} other .safetensors files: "
            "name the file"
        )
    return files[0]


def download_from_hub(repository: str, revision: str | None = None) -> Path:
    from huggingface_hub import hf_hub_download  # slow to import, and seldom needed

    try:
        return Path(hf_hub_download(repository, FILE_NAME, revision=revision, library_name="pinet"))
    except Exception as error:  # the client passes on the errors of whichever HTTP library it uses
        raise WeightsError(
            f"model {repository!r} is no local path, "
            f"and its {FILE_NAME} could not be fetched from the Hub: {format_error_line(error)}"
        ) from error


def format_error_line(error: Exception) -> str:
    """The Hub client's reason for a failure, which may run to many lines."""
    return " ".join(str(error).split())[:300]
