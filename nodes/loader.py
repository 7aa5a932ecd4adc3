"""The node that loads a model: a bundled one, a file in `models/pinet`, or a Hub repository."""

from pathlib import Path

import folder_paths
from comfy_api.latest import io
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from . import inputs
from .core import pinet

MODEL_TYPE = "pinet"
"""The key in ComfyUI's `folder_paths`, and the subdirectory of `models`."""
BUNDLED = "bundled"


def register_model_directory() -> None:
    folder_paths.add_model_folder_path(MODEL_TYPE, str(Path(folder_paths.models_dir, MODEL_TYPE)))


class PINetModelLoader(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        files = [
            f for f in folder_paths.get_filename_list(MODEL_TYPE) if f.endswith(".safetensors")
        ]
        return io.Schema(
            node_id="PINetModelLoader",
            display_name="Load PINet Model",
            category=inputs.CATEGORY,
            description="Loads a PINet model. The other nodes use the default one without it.",
            inputs=[
                io.Combo.Input(
                    "model_name",
                    options=[BUNDLED, *pinet.BUNDLED_MODELS, *files],
                    default=BUNDLED,
                    tooltip="bundled follows the preset: pinet, or lite for fast. pinet and lite "
                    "are used under either preset. The others are .safetensors files in "
                    "models/pinet.",
                ),
                io.String.Input(
                    "repository",
                    default="",
                    optional=True,
                    tooltip="A Hugging Face Hub repository to download, as owner/name or "
                    "owner/name@revision. If given, it replaces model_name.",
                ),
            ],
            outputs=[inputs.Model.Output("model", tooltip="For the model input of PINet's nodes.")],
        )

    @classmethod
    def fingerprint_inputs(cls, model_name: str | None = None, **_: str) -> float:
        """Load a file again once training has replaced it."""
        file = model_name and folder_paths.get_full_path(MODEL_TYPE, model_name)
        return Path(file).stat().st_mtime if file else 0

    @classmethod
    def execute(cls, model_name: str, repository: str = "") -> io.NodeOutput:
        if repository := repository.strip():
            try:  # the core would also take a path, and a workflow may not name any file it likes
                validate_repo_id(repository.partition("@")[0])
            except HFValidationError:
                raise pinet.WeightsError(
                    f"repository must be owner/name or owner/name@revision, not {repository!r}"
                ) from None
            return io.NodeOutput(pinet.load_model(repository))
        if model_name == BUNDLED:
            return io.NodeOutput(None)  # as if unconnected: the consuming node's preset decides
        if model_name in pinet.BUNDLED_MODELS:
            return io.NodeOutput(pinet.load_model(pinet.BUNDLED_MODELS[model_name]))
        return io.NodeOutput(
            pinet.load_model(folder_paths.get_full_path_or_raise(MODEL_TYPE, model_name))
        )
