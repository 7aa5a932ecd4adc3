"""Divides a source into progressive, interlaced and telecined sections, with FFmpeg's idet."""

import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import compress, groupby
from typing import Literal, NamedTuple

import cv2
import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from ..core.timing import Clock
from .cadence import CYCLE, CadenceDetector
from .filters import FilterChain
from .pixels import PixelLayout, get_8_bit_luma

ScanType = Literal["progressive", "interlaced", "telecined"]
_FIELD_ORDERS = {2: "tff", 3: "bff", 4: "tff", 5: "bff"}
"""From a container's AVFieldOrder to the field that is shown first."""
_SCAN_TYPES: dict[str, ScanType] = {
    "tff": "interlaced",
    "bff": "interlaced",
    "progressive": "progressive",
}
_MIN_RUN_LENGTH = 3 * CYCLE
"""This many equal verdicts of idet, without a cadence, start a section."""
_MIN_COMBED_FRACTION = 0.1


@dataclass(frozen=True)
class Section:
    """The stored frames from `start` to before `stop`, which have one scan type."""

    start: int
    stop: int
    scan_type: ScanType = "progressive"
    field_order: str = "auto"
    """`tff`, `bff`, or `auto` for the flag of each frame."""
    first_duplicate: int = 0
    """If telecined: the first stored frame that equals the one before once fields are matched."""

    def count_frames(self, stop: int | None = None) -> int:
        """Return how many progressive frames the stored frames before `stop` give."""
        stop = self.stop if stop is None else stop
        if self.scan_type == "telecined":
            return stop - self.start - len(range(self.first_duplicate, stop, CYCLE))
        return (stop - self.start) * (2 if self.scan_type == "interlaced" else 1)


class _Verdict(NamedTuple):
    """idet's result for one frame."""

    single: str
    """`tff`, `bff`, `progressive` or `undetermined`."""
    smoothed: str
    """The same, over the last few frames."""


def _has_visible_combing(luma: NDArray[np.uint8]) -> bool:
    """Return whether adjacent rows differ more than the rows of one field do.

    idet alone also finds a field order in progressive graphics that are drawn in pairs of rows.
    """
    rows = luma[:, ::8].copy()
    adjacent, alternate = (cv2.norm(x, rows[:-2], cv2.NORM_L1) for x in (rows[1:-1], rows[2:]))
    return adjacent > alternate


class ScanDetector:
    """`container_order` is the AVFieldOrder in the container's header."""

    def __init__(self, container_order: int = 0) -> None:
        self._flagged_order = _FIELD_ORDERS.get(container_order)
        self._idet = FilterChain(("idet", ""))
        self._cadence_detector = CadenceDetector()
        self._verdicts: list[_Verdict] = []
        self._visible_combing: list[bool] = []

    @property
    def is_flagged(self) -> bool:
        """Whether the container or any frame is marked as interlaced."""
        return self._flagged_order is not None

    def add_frame(self, frame: VideoFrame, is_flagged: bool) -> None:
        """Analyse a planar `frame`. `is_flagged` is whether the decoder marked it as interlaced."""
        if is_flagged:
            self._flagged_order = "auto"
        if PixelLayout.from_name(frame.format.name).bits <= 16:
            luma = get_8_bit_luma(frame)
            grey = VideoFrame.from_ndarray(luma, "gray")
            grey.pts = len(self._visible_combing)
            self._visible_combing.append(_has_visible_combing(luma))
            self._cadence_detector.add_frame(luma)
            self._push(grey)

    def _push(self, frame: VideoFrame | None) -> None:
        for result in self._idet.push(frame):
            metadata, kinds = result.metadata, ("single", "multiple")
            values = (metadata[f"lavfi.idet.{kind}.current_frame"] for kind in kinds)
            self._verdicts.append(_Verdict(*map(sys.intern, values)))

    def find_sections(self, frame_count: int, deinterlace: bool | None) -> list[Section]:
        """Return the sections of all frames. `deinterlace` is `Settings.deinterlace`."""
        self._push(None)
        whole = Section(0, frame_count, field_order=self._get_field_order())
        if deinterlace is not None:
            return [replace(whole, scan_type="interlaced" if deinterlace else "progressive")]
        duplicates: list[int] = []
        if cadence := self._cadence_detector.find_cadence():
            whole, duplicates = replace(whole, field_order=cadence.field_order), cadence.duplicates
        combed_count = sum(verdict.smoothed != "progressive" for verdict in self._verdicts)
        if (
            not duplicates
            and self._flagged_order
            and combed_count > _MIN_COMBED_FRACTION * frame_count
        ):
            return [replace(whole, scan_type="interlaced")]
        if len(self._verdicts) < frame_count or not (duplicates or self._flagged_order):
            return [whole]
        sections, start = [], 0
        for scan_type, run in groupby(self._label_frames(duplicates)):
            stop = start + sum(1 for _ in run)
            section = replace(whole, start=start, stop=stop, scan_type=scan_type)
            if scan_type == "telecined":
                phase = (duplicates[bisect_left(duplicates, start)] - start) % CYCLE
                section = replace(section, first_duplicate=start + phase)
            sections.append(section)
            start = stop
        return sections

    def looks_interlaced(self) -> bool:
        """Return whether most frames are combed, with one field order."""
        counts = self._count_combed_frames()
        return max(counts["tff"], counts["bff"]) >= max(len(self._verdicts) / 2, _MIN_RUN_LENGTH)

    def _count_combed_frames(self) -> Counter[str]:
        """Return the number of visibly combed frames, by idet's verdict."""
        return Counter(
            verdict.single for verdict in compress(self._verdicts, self._visible_combing)
        )

    def _get_field_order(self) -> str:
        """Motion outranks the flags, which are often wrong."""
        counts = self._count_combed_frames()
        for order, other in ("tff", "bff"), ("bff", "tff"):
            if counts[order] > 2 + 4 * counts[other]:
                return order
        return self._flagged_order or "tff"

    def _label_frames(self, duplicates: Sequence[int]) -> Iterator[ScanType]:
        """Yield each frame's scan type. A frame without evidence continues the one before."""
        labels = [_SCAN_TYPES.get(verdict.single) for verdict in self._verdicts]
        for index in duplicates:
            labels[index : index + CYCLE] = ["telecined"] * CYCLE
        evidence: list[ScanType | None] = []
        for label, run in groupby(labels):
            length = sum(1 for _ in run)
            evidence += [
                label if label == "telecined" or length >= _MIN_RUN_LENGTH else None
            ] * length
        current: ScanType = next(filter(None, evidence), "progressive")
        for scan_type in evidence:
            current = scan_type or current
            yield current


def get_progressive_clock(stored: Clock, sections: Sequence[Section]) -> Clock:
    """Return the clock of the progressive frames that `sections` make of the `stored` ones."""
    if len(sections) == 1 and sections[0].scan_type == "progressive":
        return stored
    if len(sections) == 1 and stored.edges is None:
        ratio = Fraction(CYCLE - 1, CYCLE) if sections[0].scan_type == "telecined" else 2
        return Clock.steady(sections[0].count_frames(), stored.rate * ratio)
    positions = [
        section.start + Fraction(index * (section.stop - section.start), section.count_frames())
        for section in sections
        for index in range(section.count_frames())
    ]
    return Clock.from_timestamps(list(map(stored.time, positions)), stored.time(stored.count))
