"""Requests windows of source frames from VapourSynth, and converts each frame once."""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from threading import Lock

import vapoursynth as vs

from .convert import SourceFrame, is_stream

core = vs.core
Window = Mapping[int, SourceFrame]
"""Source frames by index."""


class SourceCache:
    """Keeps the frames of the latest windows of `window_size`, so that none is decoded again."""

    def __init__(self, clip: vs.VideoNode, window_size: int) -> None:
        # A player cannot deliver a frame again, so a stream must never miss the cache.
        margin = 2 * core.num_threads if is_stream(clip) else core.num_threads // 2
        self._capacity = window_size + 2 + margin
        self.clip = core.std.SetFrameProps(clip)
        """Its own cache serves the requests for a frame that is not converted yet."""
        core.std.SetVideoCache(self.clip, mode=1, fixedsize=1, maxsize=self._capacity)
        self._frames: OrderedDict[int, SourceFrame] = OrderedDict()
        self._lock = Lock()
        self._placeholder = core.std.BlankClip(width=1, height=1, length=1, keep=True)
        """ModifyFrame must request at least one frame."""

    def make_output_clip(
        self,
        blank: vs.VideoNode,
        indices: Sequence[int],
        render_frame: Callable[[Window], vs.VideoFrame],
    ) -> vs.VideoNode:
        """Return a clip like the one-frame `blank`, rendered from the frames at `indices`.

        It requests only the frames that are not cached.
        """
        with self._lock:
            cached = {index: self._frames[index] for index in indices if index in self._frames}
            for index in cached:
                self._frames.move_to_end(index)
        missing = [index for index in indices if index not in cached]

        def select_frame(n: int, f: vs.VideoFrame | list[vs.VideoFrame]) -> vs.VideoFrame:
            arrived = dict(zip(missing, f[1:] if isinstance(f, list) else (), strict=True))
            return render_frame({i: cached.get(i) or self._add(i, arrived[i]) for i in indices})

        sources = [self.clip[index] for index in missing]
        return core.std.ModifyFrame(blank, [self._placeholder, *sources], select_frame)

    def _add(self, index: int, frame: vs.VideoFrame) -> SourceFrame:
        with self._lock:
            if index not in self._frames:
                self._frames[index] = SourceFrame.from_frame(frame)
            source = self._frames[index]
            if len(self._frames) > self._capacity:
                self._frames.popitem(last=False)
            return source
