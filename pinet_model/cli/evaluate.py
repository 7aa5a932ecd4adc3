"""`pinet eval` and `pinet eval-flow`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators
from cyclopts.types import PositiveInt
from tqdm import tqdm

from ..checkpoints.weights import load_flow_model, load_model
from ..core.errors import PINetError
from ..data.clips import Clip
from ..data.datasets import find_splits
from ..data.flow_files import find_flow_pairs
from ..evaluation.flow import format_flow_report
from ..evaluation.lpips import Lpips
from ..evaluation.paper import PROTOCOLS, ProtocolName, format_protocol_table, score_pairs
from ..evaluation.perceptual import format_scores, iterate_samples, score_samples
from ..evaluation.protocol import model_method, score_clips
from ..evaluation.report import format_clip_table, format_summary_table
from ..runtime.devices import choose_device


def _show_progress(clips: Sequence[Clip]) -> Iterable[Clip]:
    return tqdm(clips, unit="clip", leave=False, disable=None)


def evaluate(
    clips: Path,
    *,
    model: str | None = None,
    perceptual: Annotated[bool, Parameter(negative=())] = False,
    protocol: ProtocolName | None = None,
    datasets: Annotated[bool, Parameter(negative=())] = False,
    pairs: PositiveInt | None = None,
    manifest: Path | None = None,
    gaps: Annotated[
        list[int] | None,
        Parameter(consume_multiple=True, negative=(), validator=validators.Number(gte=2)),
    ] = None,
    per_clip: bool = False,
    device: str | None = None,
    fp16: bool = True,
) -> None:
    """Score a model by dropping frames from clips and making them again.

    Parameters
    ----------
    clips
        A directory of videos, or of directories of numbered frames.
    model
        `pinet`, `lite`, a file, a directory or a Hub repository. By default `pinet`.
    perceptual
        Score middle frames by LPIPS, over the frame and over its worst 2%, at gaps 2, 4 and 8.
        It downloads VGG-16 from the Hugging Face Hub (553 MB).
    protocol
        One of the paper's, for 240 fps clips: the middle frame from 30, 15 and 8 fps (table1);
        from 10 fps, the propagated frames (table2) or each time step (figure8).
    datasets
        The directory holds Adobe240, GOPRO or NfS as distributed. Score on their test videos.
    pairs
        With a protocol, score only this many pairs from the start of each clip.
    manifest
        A CSV file with the columns `name`, `gaps` and `timing`: which clip is scored at which gaps.
    gaps
        Score at these gaps only. By default 2, 4, 8 and 24.
    per_clip
        Print each clip's scores as well.
    device
        A torch device. By default the GPU, if there is one.
    fp16
        Use half precision on a GPU.
    """
    if (gaps or per_clip) if protocol else pairs:
        raise PINetError("--pairs goes with --protocol, and --gaps and --per-clip without it")
    if perceptual and protocol:
        raise PINetError("give --perceptual or --protocol, not both")
    splits = find_splits(clips, manifest, datasets=datasets)
    sets = {name: split.test for name, split in splits.items()}
    network = load_model(model)
    # The paper's pairs lie within one shot, however little of them matches.
    method = model_method(network, device=device, fp16=fp16, detect_cuts=not protocol)
    if protocol:
        rows = PROTOCOLS[protocol]
        scores = {
            name: list(score_pairs(_show_progress(test_clips), method, rows, pairs))
            for name, test_clips in sets.items()
        }
        if not any(scores.values()):
            raise PINetError(f"no clip in {clips} has {rows[0].gap + 1} evenly timed frames")
        print(format_protocol_table(rows, scores))
        return
    all_clips = [clip for test_clips in sets.values() for clip in test_clips]
    if perceptual:
        samples, lpips = (
            iterate_samples(_show_progress(all_clips), gaps),
            Lpips(choose_device(device)),
        )
        distances = score_samples(samples, {model or network.config.network: method}, lpips)
        if not any(distances.values()):
            raise PINetError(f"no clip in {clips} has enough evenly timed frames for these gaps")
        print(format_scores(distances, per_clip=per_clip))
        return
    results = list(score_clips(_show_progress(all_clips), method, gaps))
    if not results:
        raise PINetError(
            f"no clip in {clips} can be scored: a gap of g needs 3g + 1 evenly timed frames"
        )
    if per_clip:
        print(format_clip_table(results), end="\n\n")
    print(format_summary_table({"PINet": results}))


def evaluate_flow(pairs: Path, *, model: str | None = None, device: str | None = None) -> None:
    """Report a SelFlow estimator's endpoint error, beside its initial flow's and OpenCV's DIS.

    Parameters
    ----------
    pairs
        Sintel, KITTI or Middlebury as distributed, or directories that each hold frame0.png,
        frame1.png, and flow.flo or KITTI's flow.png.
    model
        A file, a directory or a Hub repository. By default the bundled estimator.
    device
        A torch device. By default the GPU, if there is one.
    """
    test_clips = tqdm(find_flow_pairs(pairs), unit="pair", leave=False, disable=None)
    print(format_flow_report(load_flow_model(model), test_clips, device))
