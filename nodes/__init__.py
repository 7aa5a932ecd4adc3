"""PINet's ComfyUI nodes. ComfyUI owns the name `nodes`, so the wheel calls this `pinet_nodes`."""


def comfy_entrypoint() -> object:
    # Not at the top: `python -m pinet_nodes` runs outside ComfyUI.
    from .extension import PINetExtension

    return PINetExtension()
