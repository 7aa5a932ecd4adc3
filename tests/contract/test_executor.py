"""The GPU path without a GPU: its transfers, its thread, its batches and its memory errors."""

import gc
import itertools
import threading
import weakref

import numpy as np
import pytest
import torch
from executors import FakeCudaExecutor, ReplayingExecutor
from frames import FORMATS, SIZE, get_samples, to_yuv420
from stills import compute_psnr, render_pan, render_view

from pinet_model import Frame, Interpolator, PINetError, Timing, load_model
from pinet_model.architectures.base import Architecture
from pinet_model.architectures.pinet.architecture import PINetArchitecture
from pinet_model.architectures.pinet.model import PINetNetwork
from pinet_model.runtime import interpolator
from pinet_model.runtime.engine import Engine
from pinet_model.runtime.executor import Executor, _exact_cudnn

MOVING = [1, 1, 5, 0.05]
"""A pair's measurements: block difference, matched fraction, mean speed and largest speed."""
FRAMES = [to_yuv420(image) for image in render_pan([0, 4, 9, 12], size=SIZE)]


@pytest.fixture(scope="module")
def model():
    return load_model("pinet")


@pytest.fixture
def use_executor(monkeypatch):
    def use(executor):
        monkeypatch.setattr(interpolator, "get_executor", lambda _: executor)
        return executor

    return use


@pytest.fixture
def run_on_fake_cuda(model, use_executor, monkeypatch):
    def copy_to_device(architecture, network):
        with torch.device("cuda:0"):
            copy = PINetNetwork(network.config).requires_grad_(False)
        interpolator.get_executor(None).monitor.uploads.clear()  # the parameters' initial values
        return copy

    def run(frames, factor, measurements=MOVING, **options):
        monkeypatch.setattr(Architecture, "copy_to_device", copy_to_device)
        monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
        executor = use_executor(FakeCudaExecutor(measurements))
        timing = Timing.by_factor(len(frames), factor, "trim")
        outputs = list(Interpolator(timing, model, **options).stream(frames.__getitem__))
        assert {output.frame.layout() for output in outputs} == {frames[0].layout()}
        return executor, outputs

    return run


@pytest.mark.parametrize(
    ("format", "factor", "measurements", "options"),
    [
        ("yuv420p8", 24, MOVING, {}),
        ("rgba float", 2, [*MOVING, 0.1, 0.1, 0.1, 0.1, 0, 50], {"shutter": 180}),
    ],
    ids=["all PNet routes", "letterbox, HDR, hidden colour and shutter"],
)
def test_only_one_vector_per_pair_and_the_frames_are_read_back(
    run_on_fake_cuda, format, factor, measurements, options
):
    frames = [FORMATS[format](render_view(size=SIZE))] * 3
    executor, outputs = run_on_fake_cuda(frames, factor, measurements, **options)
    ndims = [ndim for download in executor.downloads for _, ndim, _ in download]
    generated_count = sum(output.route != "source" for output in outputs)
    assert sorted(ndims) == 2 * [1] + generated_count * len(frames[0].planes) * [2]


def test_dedup_reads_back_one_more_vector_per_frame(run_on_fake_cuda):
    executor, _ = run_on_fake_cuda(FRAMES[:2], 1, MOVING[:3], dedup=True)
    assert [ndim for download in executor.downloads for _, ndim, _ in download] == [1, 1]


def test_the_monitor_catches_a_read_back(run_on_fake_cuda, monkeypatch):
    monkeypatch.setattr(PINetArchitecture, "composite", lambda _, __, fields: fields.flows.cpu())
    with pytest.raises(AssertionError, match="reads back"):
        run_on_fake_cuda(FRAMES[:2], 2)


@pytest.mark.parametrize(("bits", "dtype"), [(8, torch.uint8), (10, torch.uint16)])
def test_each_frame_is_transferred_once_at_its_own_depth(run_on_fake_cuda, bits, dtype):
    frames = [to_yuv420(render_view(size=SIZE), bits) for _ in range(10 if bits == 8 else 2)]
    frame_bytes = sum(plane.nbytes for plane in frames[0].planes)
    executor, _ = run_on_fake_cuda(frames, 3)
    assert {kind for kind, _ in executor.monitor.uploads} == {dtype}
    assert sum(size for _, size in executor.monitor.uploads) == len(frames) * frame_bytes
    planes = [
        (kind, size) for batch in executor.downloads for kind, ndim, size in batch if ndim == 2
    ]
    assert {kind for kind, _ in planes} == {dtype}
    assert sum(size for _, size in planes) == 2 * (len(frames) - 1) * frame_bytes


def test_a_request_renders_its_batch_and_starts_the_next_three(model, use_executor, monkeypatch):
    batch_sizes = {"render_fields": [], "interpolate_fields": []}
    for name, sizes in batch_sizes.items():

        def record(*arguments, step=getattr(PINetArchitecture, name), sizes=sizes):  # noqa: B008
            sizes.append(len((fields := step(*arguments)).time))
            return fields

        monkeypatch.setattr(PINetArchitecture, name, record)
    use_executor(Executor(torch.device("cpu"), 1, is_pipelined=True))
    clip = Interpolator(Timing.by_factor(4, 24), model)
    clip.frame(12, FRAMES.__getitem__)
    assert 16 in clip._renderer._batches and 25 not in clip._renderer._batches  # one after a seek
    for number in range(9, 16):
        clip.frame(number, FRAMES.__getitem__)
    clip._renderer._batches.get(33, pytest.fail).result()  # the last one that was started
    assert sorted(batch_sizes["render_fields"]) == [2, 2, 3, 3]  # each route's key time steps
    assert sorted(batch_sizes["interpolate_fields"]) == [7, 7, 8, 8]


def test_a_replay_copies_only_the_inputs_that_changed(monkeypatch):
    graphs, constant, copied = ReplayingExecutor().make_graph_cache(), torch.ones(3), []
    for _ in range(2):
        graphs.run(torch.mul, constant, torch.ones(1))
    copy = torch.Tensor.copy_
    monkeypatch.setattr(torch.Tensor, "copy_", lambda x, y: copied.append(y) or copy(x, y))
    assert graphs.run(torch.mul, constant, torch.full((1,), 2.0)).tolist() == [2, 2, 2]
    assert not any(tensor is constant for tensor in copied)
    assert graphs.run(torch.mul, torch.full((3,), 4.0), torch.ones(1)).tolist() == [4, 4, 4]
    assert graphs.run(torch.mul, constant, torch.ones(1)).tolist() == [1, 1, 1]


def test_one_thread_runs_every_operator_and_stages_are_replayed(model, use_executor, monkeypatch):
    executor, threads = use_executor(ReplayingExecutor()), set()
    for name in ("encode_frame", "estimate_motion", "prepare_pair", "composite"):

        def record(*arguments, step=getattr(PINetArchitecture, name)):  # noqa: B008
            threads.add(threading.current_thread())
            return step(*arguments)

        monkeypatch.setattr(PINetArchitecture, name, record)
    list(Interpolator(Timing.by_factor(4, 2), model, gap=2).stream(FRAMES.__getitem__))
    assert len(threads) == 1 and threading.current_thread() not in threads
    assert executor.replay_count == (4 - 1) + 3 * (3 - 1)  # a stage's first call is eager


@pytest.mark.parametrize("is_pipelined", [False, True])
def test_finished_pairs_are_freed_without_garbage_collection(
    model, use_executor, monkeypatch, is_pipelined
):
    if is_pipelined:
        use_executor(ReplayingExecutor())
    alive, prepare_pair = weakref.WeakValueDictionary(), Engine.prepare_pair
    pair_ids = itertools.count()
    monkeypatch.setattr(
        Engine,
        "prepare_pair",
        lambda *given: alive.setdefault(next(pair_ids), prepare_pair(*given)),
    )
    clip = Interpolator(Timing.by_factor(24, 2), model, device="cpu")
    gc.disable()
    try:
        for number in range(len(clip)):
            clip.frame(number, lambda index: FRAMES[index % len(FRAMES)])
        assert next(pair_ids) == 23 and 0 < len(alive) <= 6
    finally:
        gc.enable()


def test_a_failed_capture_falls_back_to_eager_steps(model, use_executor, monkeypatch):
    def render():
        clip = Interpolator(Timing.by_factor(4, 2), model)
        return np.stack([get_samples(x.frame) for x in clip.stream(FRAMES.__getitem__)])

    def fail(_):
        raise RuntimeError("operation failed due to a previous error during capture")

    executor = use_executor(ReplayingExecutor())
    expected = render()
    monkeypatch.setattr(executor, "capture", fail)
    assert np.abs(render() - expected).max() < 1.5 / 255


def test_tf32_is_off_during_a_step_and_restored_afterwards():
    def uses_tf32(cudnn=torch.backends.cudnn):
        is_legacy = torch.__version__ < "2.9"
        return cudnn.allow_tf32 if is_legacy else cudnn.conv.fp32_precision == "tf32"

    with _exact_cudnn, _exact_cudnn:
        assert not uses_tf32()
    assert uses_tf32()


@pytest.fixture
def limit_batch_size(monkeypatch):
    def limit(max_size, render_fields=PINetArchitecture.render_fields):
        def render_within_limit(architecture, pair, time, *arguments):
            if len(time) > max_size:
                raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate 2 GiB")
            return render_fields(architecture, pair, time, *arguments)

        monkeypatch.setattr(PINetArchitecture, "render_fields", render_within_limit)

    return limit


def test_running_out_of_memory_shrinks_the_batch(model, use_executor, limit_batch_size):
    use_executor(ReplayingExecutor())

    def render():
        clip = Interpolator(Timing.by_factor(2, 8, "trim"), model)
        return np.stack([get_samples(x.frame) for x in clip.stream(FRAMES.__getitem__)])

    expected = render()
    limit_batch_size(2)
    assert np.abs(render() - expected).max() < 1.5 / 255

    limit_batch_size(0)
    with pytest.raises(
        PINetError, match=r"^cpu is out of memory: .*scale the clip down.*$"
    ) as error:
        render()
    assert isinstance(error.value, torch.OutOfMemoryError)  # which ComfyUI handles


@pytest.mark.parametrize("size", [(448, 256), pytest.param((3840, 2160), marks=pytest.mark.slow)])
def test_half_precision_keeps_one_pixel_diagonals(network, monkeypatch, size):
    """The GPU's arithmetic, run on the CPU."""
    columns, rows = np.meshgrid(np.arange(size[0]), np.arange(size[1]))
    zoom, frames, images = size[0] / 448, [], []
    for x in (0, round(12 * zoom)):
        lines = ((columns - x + rows) % 97 == 0)[..., None]
        image = np.where(lines, np.float32(1), render_view(x, size=size, zoom=zoom))
        frames.append(Frame.from_array(image))
    make_architecture = interpolator.make_architecture
    for half in (False, True):

        def make(model, options, load, half=half):
            return make_architecture(model, options._replace(half=half), load)

        monkeypatch.setattr(interpolator, "make_architecture", make)
        clip = Interpolator(Timing.at(2, ["11/24"]), network, gap=24)
        images.append(clip.frame(0, frames.__getitem__).frame.to_array())
    assert 45 < compute_psnr(*images) < 120
