"""Nodes for tests only: they pass exact arrays in and out of the server, and look inside it."""

import gc
import json
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import av
import cv2
import folder_paths
import numpy as np
import psutil
import torch
from comfy_api.latest import ComfyExtension, InputImpl, io
from comfy_extras.frame_interpolation_models.film_net import FILMNet
from comfy_extras.frame_interpolation_models.ifnet import IFNet
from safetensors.torch import save_file


def register_probe(*inputs, gives=False):
    """Make a node of a function. One that `gives` no output is run anew in every prompt."""

    def decorate(function):
        schema = io.Schema(
            node_id=function.__name__,
            inputs=list(inputs),
            outputs=[io.AnyType.Output()] if gives else [],
            is_output_node=not gives,
        )
        members = {
            "define_schema": classmethod(lambda cls: schema),
            "fingerprint_inputs": classmethod(lambda cls, **_: gives or uuid.uuid4().hex),
            "execute": classmethod(lambda cls, **values: function(**values)),
        }
        PROBES.append(type(function.__name__, (io.ComfyNode,), members))

    return decorate


def make_report(value):
    return io.NodeOutput(ui={"report": [json.dumps(value)]})


PROBES = []
REAL_MEMORY = psutil.virtual_memory
PATCHES = ExitStack()


@register_probe(io.String.Input("name"), gives=True)
def ProbeLoad(name):
    return io.NodeOutput(torch.from_numpy(np.load(Path(folder_paths.get_input_directory(), name))))


@register_probe(io.AnyType.Input("value"))
def ProbeSave(value):
    path = Path(folder_paths.get_output_directory(), f"{uuid.uuid4().hex}.npy")
    path.parent.mkdir(exist_ok=True)
    np.save(path, value)
    return io.NodeOutput(ui={"path": [str(path)]})


@register_probe(io.AnyType.Input("value"))
def ProbeShape(value):
    return make_report(list(value.shape))


@register_probe()
def ProbeState():
    gc.collect()
    ours = [type(o).__name__ for o in gc.get_objects() if "pinet_" in str(type(o).__module__)]
    return make_report(
        {
            "alive": [name for name in ours if name in ("Interpolator", "PINet", "Frame", "Pair")],
            "resident": psutil.Process().memory_info().rss,
            "threads": psutil.Process().num_threads(),
            "modules": {
                name: sys.modules[name].__file__
                for name in ("nodes", "pinet_model", "pinet_nodes")
                if name in sys.modules
            },
        }
    )


@register_probe(io.Float.Input("gigabytes"))
def ProbeMemory(gigabytes):
    """Make it seem that this much memory is free now, and less as the server grows. 0 undoes it."""
    limit = psutil.Process().memory_info().rss + gigabytes * 1e9

    def get_limited_memory():
        free = limit - psutil.Process().memory_info().rss
        return REAL_MEMORY()._replace(available=int(free))

    psutil.virtual_memory = get_limited_memory if gigabytes else REAL_MEMORY
    return make_report(None)


@register_probe(io.String.Input("kind"))
def ProbeWeights(kind):
    """Write random weights for one of ComfyUI's own interpolators."""
    torch.manual_seed(0)
    model = IFNet(channels=(8, 8, 8, 8, 8)) if kind == "rife" else FILMNet()
    spread = 0.05 if kind == "rife" else 0.01
    directory = Path(folder_paths.get_folder_paths("frame_interpolation")[0])
    directory.mkdir(parents=True, exist_ok=True)
    tensors = {name: spread * torch.randn(t.shape) for name, t in model.state_dict().items()}
    save_file(tensors, directory / f"{kind}.safetensors")
    return make_report(f"{kind}.safetensors")


@register_probe(io.String.Input("fault"))
def ProbeFault(fault):
    """Inject a fault in place of the one before. "none" injects nothing."""
    PATCHES.close()
    if fault in ("av", "cv2"):
        PATCHES.enter_context(patch.object({"av": av, "cv2": cv2}[fault], "__version__", "4.9.0"))
    elif fault == "memory":
        [module] = [x for name, x in sys.modules.items() if name.endswith(".runtime.executor")]
        error = torch.OutOfMemoryError("CUDA out of memory")
        PATCHES.enter_context(patch.object(module.Executor, "upload", side_effect=error))
    return make_report(None)


class CroppedVideo(InputImpl.VideoFromFile):
    """As in ComfyUI 0.35, the crop shows in the size and in `save_to`, but not in the source."""

    def __init__(self, file, left):
        super().__init__(file)
        components = super().get_components()
        components.images = components.images[:, :, left:]
        self.cropped = InputImpl.VideoFromComponents(components)

    def get_dimensions(self):
        return self.cropped.get_dimensions()

    def save_to(self, *arguments, **options):
        self.cropped.save_to(*arguments, **options)


@register_probe(io.Video.Input("video"), io.Int.Input("left"), gives=True)
def ProbeCrop(video, left):
    return io.NodeOutput(CroppedVideo(video.get_stream_source(), left))


class Probes(ComfyExtension):
    async def get_node_list(self):
        return PROBES


def comfy_entrypoint():
    return Probes()
