# The script that host_overhead.py gives to vspipe, with the arguments below as strings.
import os
import sys
import time
from pathlib import Path

import vapoursynth as vs

sys.path.append(os.path.dirname(__file__))
from copy_architecture import replace_network
from interfaces import load_clip, repeat_clip

clip = repeat_clip(load_clip(Path(video), int(height), 5), int(pair_count))
if mode == "copy":
    # Flipping is a native filter that copies each row.
    output = vs.core.std.Interleave([clip] * int(factor))[: 1 - int(factor)].std.FlipVertical()
else:
    replace_network(is_pipelined=mode == "pipelined")
    output = vs.core.pinet.Interpolate(clip, factor=int(factor), ending="trim")
start_time = time.process_time()


def print_cpu_time(n, f):
    print(f"CPU seconds: {time.process_time() - start_time}", file=sys.stderr)
    return f


(output[:-1] + output[-1].std.ModifyFrame(output[-1], print_cpu_time)).set_output()
