"""Every audio channel keeps its signal, at its own index."""

from dataclasses import replace

import av
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from video_files import PASSTHROUGH, run_ffmpeg

from pinet_model.video import interpolate_video

RATE, SAMPLE_COUNT = 48_000, 14_400
LAYOUTS = [
    *("mono", "stereo", "2.1", "3.0", "3.0(back)", "3.1", "4.0", "quad", "quad(side)", "4.1"),
    *("5.0", "5.0(side)", "5.1", "5.1(side)", "6.0", "hexagonal", "6.1", "6.1(back)", "7.0"),
    *("7.1", "7.1(wide)", "octagonal", "cube", "7.1.4", "hexadecagonal", "22.2", "downmix"),
    *(f"{count}C" for count in (1, 2, 3, 4, 5, 6, 7, 8, 9, 16)),
]


def write_source(file, layout, frequencies):
    """Write three frames, and PCM audio with one tone in each channel."""
    tones = 0.3 * np.sin(2 * np.pi * np.outer(np.arange(SAMPLE_COUNT) / RATE, frequencies))
    audio = av.AudioFrame.from_ndarray(
        (tones * 32767).astype(np.int16).reshape(1, -1), "s16", layout
    )
    audio.sample_rate, audio.pts = RATE, 0
    with av.open(file, "w") as output:
        video_stream = output.add_stream("mpeg4", 10, width=16, height=16)
        audio_stream = output.add_stream("pcm_s16le", RATE, layout=layout)
        for _ in range(3):
            output.mux(video_stream.encode(av.VideoFrame.solid(16, 16)))
        output.mux([*video_stream.encode(None), *audio_stream.encode(audio)])
    return file


def read_audio(file):
    """Return the codec, the layout and the samples [channels, time] of the first audio track."""
    with av.open(file) as container:
        resampler = av.AudioResampler("fltp")
        frames = [out for frame in container.decode(audio=0) for out in resampler.resample(frame)]
        codec = container.streams.audio[0].codec_context.codec.canonical_name
    return codec, frames[0].layout.name, np.hstack([frame.to_ndarray() for frame in frames])


def measure_amplitudes(samples, frequencies):
    """Return the amplitude [channels, frequencies] of each frequency in each channel."""
    window = samples[:, 2400:12000]
    phases = 2j * np.pi * np.outer(np.arange(window.shape[1]) / RATE, frequencies)
    return abs(window @ np.exp(phases)) * 2 / window.shape[1]


def get_frequencies(layout, is_lfe_full_band):
    names = [channel.name for channel in av.AudioLayout(layout).channels]
    return [
        60 if name == "LFE" and not is_lfe_full_band else 1000 + 200 * index
        for index, name in enumerate(names)
    ]


@settings(max_examples=30)
@given(
    layout=st.sampled_from(LAYOUTS),
    suffix=st.sampled_from(["mp4", "mov", "mkv", "webm"]),
    slow=st.sampled_from([1, 2]),
    is_lfe_full_band=st.booleans(),
)
@example("4C", "mp4", 1, False)
@example("2.1", "mp4", 1, False)
@example("5.1", "mp4", 1, True)
@example("5.0", "webm", 1, False)
@example("cube", "mkv", 2, False)
@example("16C", "mp4", 1, False)
def test_every_channel_keeps_its_signal(
    model, tmp_path_factory, layout, suffix, slow, is_lfe_full_band
):
    directory, frequencies = (
        tmp_path_factory.mktemp("audio"),
        get_frequencies(layout, is_lfe_full_band),
    )
    source = write_source(
        directory / ("in.mkv" if "C" in layout else "in.mov"), layout, frequencies
    )
    interpolate_video(
        source, directory / f"out.{suffix}", replace(PASSTHROUGH, slow=slow), model=model
    )
    *_, samples = read_audio(directory / f"out.{suffix}")
    amplitudes = measure_amplitudes(samples, np.divide(frequencies, slow))
    assert amplitudes == pytest.approx(0.3 * np.eye(len(frequencies)), abs=0.04)


@pytest.mark.parametrize(
    ("layout", "suffix", "expected_codec", "expected_layout"),
    [
        ("5.1(side)", "mp4", "aac", "5.1"),
        ("2.1", "mp4", "aac", "2.1"),
        ("7.1.4", "mov", "pcm_s24le", "7.1.4"),
        ("2.1", "webm", "opus", "3 channels"),
    ],
)
def test_the_layout_is_kept_or_its_loss_is_reported(
    layout, suffix, expected_codec, expected_layout, model, tmp_path
):
    source = write_source(tmp_path / "in.mov", layout, get_frequencies(layout, False))
    output_path = tmp_path / f"out.{suffix}"
    notes = interpolate_video(source, output_path, replace(PASSTHROUGH, slow=2), model=model)
    assert read_audio(output_path)[:2] == (expected_codec, expected_layout)
    assert ["layout 2.1" in note for note in notes] == [True] * ("channels" in expected_layout)


def test_surround_after_stereo_is_not_downmixed(model, tmp_path):
    tracks = ["0|0:c=stereo:d=3.2", "0|0|0|0|0.3*sin(2*PI*1000*t)|0:c=5.1:d=0.3"]
    data = b"".join(
        run_ffmpeg("-f", "lavfi", "-i", f"aevalsrc={track}:s={RATE}", "-f", "ac3", "-")
        for track in tracks
    )
    video = ["-f", "lavfi", "-i", "color=s=16x16:r=1:d=3"]
    run_ffmpeg(*video, "-f", "ac3", "-i", "-", "-c:a", "copy", tmp_path / "in.mkv", data=data)
    interpolate_video(tmp_path / "in.mkv", tmp_path / "out.webm", PASSTHROUGH, model=model)
    samples = read_audio(tmp_path / "out.webm")[2][:, round(3.2 * RATE) :]
    assert measure_amplitudes(samples, [1000])[:, 0] == pytest.approx(
        [0, 0, 0, 0, 0.3, 0], abs=0.04
    )
