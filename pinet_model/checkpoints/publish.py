"""Uploading a model, with a card that describes it, to a Hugging Face Hub repository."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, HfApi, get_token

from ..core.errors import PINetError
from .weights import (
    FILE_NAME,
    REPOSITORY,
    build_model,
    format_error_line,
    locate,
    read_tensors,
    write_tensors,
)

CARD = "README.md"
_INTERPOLATION_TEXT = """It interpolates video frames, and is based on "Long-term Video
Frame Interpolation via Feature Propagation" (Argaw and Kweon, CVPR 2022).

## Use

```sh
pinet interpolate in.mp4 out.mp4 --factor 8 --model {0}
```

```python
clip = core.pinet.Interpolate(clip, factor=8, model="{0}")
```
"""
_FLOW_TEXT = """It estimates optical flow, and is based on SelFlow (Liu et al., CVPR 2019).

## Use

```python
flow = core.pinet.Flow(clip, model="{0}")
```
"""


def publish(
    source: Path, repository: str, *, licence: str | None, public: bool, overwrite: bool
) -> str:
    """Commit the model at `source` and its card together, and say where they are."""
    if not (named := REPOSITORY.fullmatch(repository)) or named["revision"]:
        raise PINetError(f"the repository must be given as owner/name, not {repository!r}")
    file = locate(source)
    tensors, header = read_tensors(file, "PINet model")
    parameter_count = sum(
        p.numel() for p in build_model(header.get("config"), tensors, file).parameters()
    )
    if get_token() is None:
        raise PINetError("publishing needs a Hub token: run `hf auth login`, or set HF_TOKEN")
    # Clip names may be private, so only their count is published.
    training = header["training"] = dict(header.get("training", {}))
    if "clips" in training:
        training["clip_count"] = len(training.pop("clips"))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_tensors(directory / FILE_NAME, tensors, header)
        (directory / CARD).write_text(
            format_model_card(repository, header, parameter_count, licence), "utf-8"
        )
        try:
            return _commit(directory, repository, public=public, overwrite=overwrite)
        except PINetError:
            raise
        except Exception as error:  # the client passes on the errors of its HTTP library
            raise PINetError(
                f"could not publish to {repository}: {format_error_line(error)}"
            ) from error


def _commit(directory: Path, repository: str, *, public: bool, overwrite: bool) -> str:
    hub = HfApi(library_name="pinet")
    address = hub.create_repo(repository, private=not public, exist_ok=True)
    state = hub.model_info(repository)
    present = {file.rfilename for file in state.siblings or ()} & {FILE_NAME, CARD}
    if present and not overwrite:
        raise PINetError(
            f"{repository} already has {' and '.join(sorted(present))}: "
            "give --overwrite, or another name"
        )
    if not (state.private or public):
        raise PINetError(f"{repository} is public: give --public, or another name")
    commit = hub.create_commit(
        repository,
        [CommitOperationAdd(name, directory / name) for name in (FILE_NAME, CARD)],
        commit_message="Publish a PINet model",
        parent_commit=state.sha,  # fails, rather than replace what arrived since the check
    )
    visibility = "private" if state.private else "public"
    return f"{address} ({visibility}). Load it as {repository}@{commit.oid}"


def format_model_card(
    repository: str, header: Mapping[str, Any], parameter_count: int, licence: str | None
) -> str:
    """What the file's own header says of the model. It claims no scores."""
    config, training = dict(header["config"]), dict(header["training"])
    network = config.pop("network")
    training_config = training.pop("recipe", {})
    rows = "\n".join(
        f"| {name} | {json.dumps(value)} |"
        for name, value in (config | training_config | training).items()
    )
    terms = f"license: {json.dumps(licence)}\n" if licence else ""
    task, use = (
        ("optical-flow", _FLOW_TEXT)
        if network == "selflow"
        else ("video-frame-interpolation", _INTERPOLATION_TEXT)
    )
    return f"""---
library_name: pinet
{terms}tags: [{task}, vapoursynth]
---

# {repository}

Weights for PINet's `{network}` network, with {parameter_count:,} parameters.
{use.format(repository)}
## Configuration and training

| Setting | Value |
|---|---|
{rows}
"""
