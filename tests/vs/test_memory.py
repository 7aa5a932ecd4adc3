import json
import subprocess
import sys

import pytest

READER = """
import json, sys, time
import numpy as np, vapoursynth as vs
core, count, factor = vs.core, int(sys.argv[1]), int(sys.argv[2])
core.max_cache_size = 16
texture = np.random.default_rng(0).integers(0, 255, (24, 32), np.uint8).repeat(4, 0).repeat(4, 1)

def render_frame(n, f):
    frame = f.copy()
    np.copyto(np.asarray(frame[0]), np.roll(texture, 3 * n, axis=1))
    return frame

blank = core.std.BlankClip(width=128, height=96, format=vs.GRAY8, length=count // factor)
peaks = []
out = core.pinet.Interpolate(blank.std.ModifyFrame(blank, render_frame), factor, model=sys.argv[3])
for n, frame in enumerate(out.frames(close=True)):
    if n + 1 in (count // 10, count // 2, count):
        time.sleep(1)  # a reader that falls behind must not make frames pile up
        # getrusage would report pytest's larger peak, which survives the exec.
        peaks.append(int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))
print(json.dumps(peaks))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("count", "factor"), [(400, 2), pytest.param(20_000, 20, marks=pytest.mark.slow)]
)
def test_memory_is_flat_at_ten_times_the_length(count, factor, user_env, each_network):
    command = ["python", "-c", READER, str(count), str(factor), each_network]
    peaks = json.loads(subprocess.check_output(command, env=user_env))
    print(peaks)
    assert peaks[-1] < 1.08 * peaks[0]
