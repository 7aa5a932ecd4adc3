"""ComfyUI loads this file when the repository is cloned into `custom_nodes/`."""


def comfy_entrypoint() -> object:
    # Not at the top: pytest also imports this file, and not always as a package.
    from . import nodes

    return nodes.comfy_entrypoint()
