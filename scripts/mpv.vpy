# Plays at 60 fps in mpv: see docs/mpv.md.
# mpv --vf=vapoursynth=scripts/mpv.vpy:buffered-frames=8 in.mp4
# For another rate, append :user-data=120 to that option.
from fractions import Fraction

import vapoursynth as vs

rate = Fraction(globals().get("user_data") or 60)
clip = video_in
if not container_fps or container_fps < 0.99 * rate:
    clip = vs.core.pinet.Interpolate(
        clip, fps_num=rate.numerator, fps_den=rate.denominator, preset="fast"
    )
clip.set_output()
