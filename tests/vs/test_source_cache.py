"""Each source frame is requested and converted once, and its properties reach the outputs."""

import vapoursynth as vs
from stills import render_pan
from vsclips import core, make_clip

from pinet_vs import convert

SIZE = (32, 32)


def test_each_source_frame_is_converted_once(monkeypatch):
    output = core.pinet.Interpolate(make_clip(render_pan([0] * 30, size=SIZE)), 4, model="lite")
    converted, read_frame = [], convert.read_frame
    monkeypatch.setattr(convert, "read_frame", lambda x: converted.append(x) or read_frame(x))
    assert sum(1 for _ in output.frames()) == 120
    assert len(converted) == 30


def test_a_generated_frame_keeps_properties_of_every_type():
    props = {"Text": "é", "Data": b"\xff\0", "Numbers": [1, 2], "Ratio": 0.5, "_Matrix": 0}
    clip = make_clip(render_pan([0, 2], size=SIZE), props={0: props})
    matte = core.std.BlankClip(clip, format=vs.GRAY16).std.SetFrameProps(Name="matte")
    frame = core.pinet.Interpolate(clip.std.ClipToProp(matte, "Matte"), model="lite").get_frame(1)
    assert frame.props["PINetRoute"] == "inet"
    assert {name: frame.props[name] for name in props} == props
    assert frame.props["Matte"].props["Name"] == "matte"
    assert frame.props["Matte"].format.id == vs.GRAY16
