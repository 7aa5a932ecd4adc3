"""What ComfyUI registers."""

from comfy_api.latest import ComfyExtension, io

from .images import PINetInterpolate, PINetRetime
from .loader import PINetModelLoader, register_model_directory
from .motion import PINetMotion
from .video import PINetInterpolateVideo


class PINetExtension(ComfyExtension):
    async def on_load(self) -> None:
        register_model_directory()

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [PINetInterpolate, PINetInterpolateVideo, PINetRetime, PINetMotion, PINetModelLoader]
