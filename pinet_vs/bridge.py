"""The Python end of shim.c. It is imported, and torch with it, on a script's first call."""

from typing import Any

import vapoursynth as vs

from pinet_model import PINetError

from . import filters


def bind(name: str) -> None:
    """Pass the function `filters.<name>` to the shim, which calls it next."""

    def call(**arguments: Any) -> dict[str, object]:
        try:
            return {"clip": getattr(filters, name)(**arguments)}
        except (PINetError, OSError, vs.Error) as error:
            return {"error": f"pinet.{name}: {' '.join(str(error).split())}"}

    vs.core.pinet.Bind_(call)
