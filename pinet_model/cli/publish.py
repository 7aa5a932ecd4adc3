"""`pinet publish`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ..checkpoints.publish import publish as upload


def publish(
    model: Path,
    repository: str,
    *,
    licence: Annotated[str | None, Parameter(alias="--license")] = None,
    public: Annotated[bool, Parameter(negative=())] = False,
    overwrite: Annotated[bool, Parameter(negative=())] = False,
) -> None:
    """Upload a model and its model card to your Hugging Face Hub repository.

    Parameters
    ----------
    model
        A training run's directory, or a model file.
    repository
        As owner/name. It is created if it does not exist.
    licence
        The Hub's name for the model's licence, such as mit or cc-by-4.0.
    public
        Create the repository as a public one, or allow one that is public already.
    overwrite
        Replace the repository's model and card. The old ones stay in its history.
    """
    location = upload(model, repository, licence=licence, public=public, overwrite=overwrite)
    print(f"The model is at {location}")
