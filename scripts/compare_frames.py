"""Sheets for judging PINet's frames beside RIFE's by eye, without knowing which is which.

uv run --group peers scripts/compare_frames.py CLIPS SHEETS --names street,dancer
"""

import json
from itertools import product
from pathlib import Path

import cv2
import cyclopts
import numpy as np
from compare_quality import METHODS

from pinet_model import load_model
from pinet_model.data.clips import find_clips
from pinet_model.evaluation.metrics import Image
from pinet_model.evaluation.protocol import as_floats

WIDTH, HEIGHT = 640, 360
_METHOD_NAMES = ("pinet", "rife")


def make_sheet(fade: Image, target: Image, left: Image, right: Image) -> Image:
    """Two by two at full size. A large frame is cut to where the two outputs are furthest off."""
    height, width = min(HEIGHT, len(target)), min(WIDTH, target.shape[1])
    error = cv2.blur(np.abs(np.dstack([left - target, right - target])).sum(2), (width, height))
    corners = error[height // 2 :, width // 2 :][
        : len(target) - height + 1, : target.shape[1] - width + 1
    ]
    y, x = np.unravel_index(corners.argmax(), corners.shape)
    parts = [image[y : y + height, x : x + width] for image in (fade, target, left, right)]
    return np.vstack([np.hstack(parts[:2]), np.hstack(parts[2:])])


def main(
    clips: Path,
    sheets: Path,
    *,
    names: str,
    gaps: str = "4,8",
    times: str = "0.5",
    model: str | None = None,
) -> None:
    """Write sheets of both scored pairs of each named clip, at each gap, nearest to each time.

    Above are a cross-fade and the true frame, and below the two outputs in random order. `key.json`
    says who is on the left. SHEETS must be a new directory.
    """
    network, key, rng = load_model(model), {}, np.random.default_rng()
    clips_by_name = {clip.name: clip for clip in find_clips(clips)}
    sheets.mkdir(parents=True)
    for name, gap in product(names.split(","), map(int, gaps.split(","))):
        frames = list(clips_by_name[name].frames())
        window = frames[(len(frames) - 4 * gap - 1) // 2 :][: 4 * gap + 1]
        sources = list(map(as_floats, window[::gap]))
        steps = sorted({round(float(time) * gap) for time in times.split(",")})
        numbers = [pair * gap + step for pair in (1, 2) for step in steps]
        all_outputs = [
            list(METHODS[each](network)(sources, gap, numbers)) for each in _METHOD_NAMES
        ]
        lefts = rng.permutation(len(numbers)) % 2
        for number, left, *outputs in zip(numbers, lefts, *all_outputs, strict=True):
            (pair, step), file = divmod(number, gap), f"{name}-x{gap}-{number}.png"
            fade = sources[pair] + step / gap * (sources[pair + 1] - sources[pair])
            sheet = make_sheet(fade, as_floats(window[number]), outputs[left], outputs[1 - left])
            cv2.imwrite(
                str(sheets / file), (255 * sheet[..., ::-1].clip(0, 1)).round().astype("u1")
            )
            key[file] = _METHOD_NAMES[left]
    (sheets / "key.json").write_text(json.dumps(key, indent=1))


if __name__ == "__main__":
    cyclopts.run(main)
