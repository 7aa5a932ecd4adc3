# vspipe runs a script in the script's own directory, so give the source's whole path:
# vspipe -c mkv -a "source=$PWD/in.mp4" -a factor=24 scripts/interpolate.vpy - | ffmpeg -i - out.mp4
import vapoursynth as vs

clip = vs.core.bs.VideoSource(source)
vs.core.pinet.Interpolate(clip, factor=float(factor)).set_output()
