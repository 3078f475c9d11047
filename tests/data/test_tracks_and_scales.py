"""The right sound tracks are heard, and at full scale whatever scale they were stored on."""

import io
import itertools
import json
from typing import NamedTuple

import av
import numpy as np
import pytest
import soundfile

import elocute
from elocute.data.audio.ffmpeg import piped_blocks
from elocute.data.audio.reading import probe, read_audio, read_blocks
from elocute.data.audio.samples import as_block, as_mono
from tests.corpora import encode, real_data, sing
from tests.pretrained.models import from_hub

RATE = 16_000
SECONDS = 12
DEFAULT, COMMENT = av.stream.Disposition.default, av.stream.Disposition.comment
TURNS = [(0.5, 2), (6, 8)]
OTHER_TURNS = [(3, 5), (9, 11.5)]


class Track(NamedTuple):
    """Each pitch stands for a voice, and sounds in its spans of seconds."""

    voices: dict
    language: str = "und"
    flags: int = 0
    rate: int = RATE
    seconds: float = SECONDS

    def samples(self):
        time = np.arange(round(self.seconds * self.rate)) / self.rate
        samples = np.zeros(len(time), np.float32)
        for pitch, spans in self.voices.items():
            for start, end in spans:
                samples += 0.3 * np.sin(2 * np.pi * pitch * time) * (start <= time) * (time < end)
        return samples


def write_tracks(path, tracks, codec="flac"):
    """Each track is its samples, rate, language and flags."""
    with av.open(path, "w") as container:
        streams = [container.add_stream(codec, rate, layout="mono") for _, rate, _, _ in tracks]
        for stream, (_, _, language, flags) in zip(streams, tracks, strict=True):
            stream.metadata["language"] = language
            stream.disposition = av.stream.Disposition(flags)
        packets = []
        for stream, (samples, rate, _, _) in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            frame.sample_rate, frame.pts = rate, 0
            packets += [*stream.encode(frame), *stream.encode(None)]
        container.mux(packets)
    return str(path)


def written(path, tracks, codec="flac"):
    return write_tracks(path, [(x.samples(), x.rate, x.language, x.flags) for x in tracks], codec)


def pitches_in(samples):
    sizes = np.abs(np.fft.rfft(samples, SECONDS * RATE))
    return [x for x in (400, 900, 1700) if sizes[SECONDS * x] > 0.1 * sizes.max()]


LAYOUTS = {
    "a track for each speaker": ([Track({400: TURNS}), Track({900: OTHER_TURNS})], [400, 900]),
    "unlike rates and lengths": (
        [Track({400: TURNS}, rate=8000, seconds=8), Track({900: OTHER_TURNS}, rate=48_000)],
        [400, 900],
    ),
    "speech beside music": ([Track({400: [(0, 12)]}), Track({900: TURNS})], [400, 900]),
    "a silent first track": ([Track({}, flags=DEFAULT), Track({900: TURNS})], [900]),
    "a silent default language": ([Track({}, "eng", DEFAULT), Track({900: TURNS}, "fra")], [900]),
    "dubbed": ([Track({400: TURNS}, "fra"), Track({900: OTHER_TURNS}, "eng", DEFAULT)], [900]),
    "dubbed, with no tags": ([Track({400: TURNS}), Track({900: [(0.6, 2.2), (5.9, 8)]})], [400]),
    "a commentary": ([Track({400: OTHER_TURNS}, flags=COMMENT), Track({900: TURNS})], [900]),
    "one microphone, then the mix": (
        [Track({400: [(0.5, 8)]}), Track({400: [(0.5, 8)], 900: [(10, 11.5)]})],
        [400, 900],
    ),
}


@pytest.mark.parametrize(("tracks", "heard"), LAYOUTS.values(), ids=LAYOUTS)
def test_which_tracks_are_heard(tmp_path, tracks, heard):
    path = written(tmp_path / "a.mkv", tracks)
    samples = read_audio(path, RATE)
    assert pitches_in(samples) == heard
    for length in (len(samples) / RATE, probe(path).seconds, probe(path, exact=False).seconds):
        assert length == pytest.approx(SECONDS, abs=0.02)
    np.testing.assert_allclose(
        read_audio(path, RATE, 0, SECONDS)[:99_000], samples[:99_000], 0, 1e-3
    )


@pytest.mark.parametrize(("suffix", "codec"), [("mp4", "alac"), ("ts", "mp2"), ("ogg", "flac")])
def test_speakers_tracks_in_other_containers(tmp_path, suffix, codec):
    path = written(tmp_path / f"a.{suffix}", LAYOUTS["a track for each speaker"][0], codec)
    assert pitches_in(read_audio(path, RATE)) == [400, 900]


def test_a_late_copy_makes_no_echo(tmp_path):
    sound = Track({400: TURNS}).samples()
    copies = [(x, RATE, "eng", 0) for x in (sound, np.roll(sound, 500))]
    np.testing.assert_allclose(
        read_audio(write_tracks(tmp_path / "a.mkv", copies), RATE), sound, 0, 1e-4
    )


def test_channels_are_numbered_through_the_tracks(tone_run, tmp_path, elocute_cli):
    films = [(sing("do re"), RATE, "fra", 0), (sing("mi fa"), RATE, "eng", DEFAULT)]
    path = write_tracks(tmp_path / "a.mkv", films)
    assert elocute_cli("transcribe", tone_run, path)[1] == "mi fa\n"
    assert elocute_cli("transcribe", tone_run, path, "--channel", 0)[1] == "do re\n"
    lines = elocute_cli("transcribe", tone_run, path, "--each-channel", "--json")[1].splitlines()
    assert [json.loads(line)["text"] for line in lines] == ["do re", "mi fa"]
    assert "has 2 channels" in elocute_cli("transcribe", tone_run, path, "--channel", 2)[2]


@pytest.mark.thorough
def test_whisper_hears_both_speakers_of_a_meeting():
    files = [
        real_data(f"cases/second-sound-track/{x}.mkv") for x in ("meeting", "default-is-second")
    ]
    heard = elocute.load(from_hub("openai/whisper-tiny")).transcribe(files, language="en")
    assert ["".join(filter(str.isdigit, text)) for text in heard] == ["15236122959", "122959"]


def test_tags_that_are_not_utf8(tmp_path):
    with av.open(path := tmp_path / "a.mkv", "w") as container:
        container.metadata["title"] = "cafe"
        stream = container.add_stream("flac", RATE, layout="mono")
        stream.metadata["title"] = "cafe"
        frame = av.AudioFrame.from_ndarray(sing("do")[None], "fltp", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    path.write_bytes(path.read_bytes().replace(b"cafe", b"caf\xe9"))
    np.testing.assert_allclose(read_audio(str(path), RATE), sing("do"), 0, 1e-4)


@pytest.fixture(scope="module")
def sound():
    """A quiet room for longer than a block, and then tones."""
    room = np.random.default_rng(0).normal(0, 1e-4, 11 * RATE)
    return np.concatenate([room, sing("do re mi fa")]).astype(np.float32)


@pytest.mark.parametrize(
    ("scale", "subtype"),
    [*itertools.product([1, 2**15, 2**23, 2**31, 2**-15], ["FLOAT"]), (2**15, "DOUBLE")],
)
def test_a_float_file_of_any_scale(tmp_path, sound, scale, subtype):
    soundfile.write(path := str(tmp_path / "a.wav"), sound * np.float32(scale), RATE, subtype)
    assert np.array_equal(read_audio(path, RATE), sound)
    assert np.array_equal(np.concatenate([*read_blocks(path, RATE)]), sound)
    assert np.array_equal(read_audio(path, RATE, 1, 2), sound[RATE : 3 * RATE])


def test_16_bits_in_a_type_of_32(tmp_path, sound):
    whole = (sound * 2**15).astype(np.int32)
    soundfile.write(path := str(tmp_path / "a.wav"), whole, RATE, "PCM_32")
    for samples in (read_audio(path, RATE), as_mono(whole)):
        np.testing.assert_allclose(samples, sound / 2, atol=1e-4)


def test_other_ways_in_for_floats_on_the_int16_scale(tmp_path):
    sound = sing("do re")
    loud = sound * np.float32(2**15)
    assert np.array_equal(
        read_audio(encode(tmp_path / "a.mov", loud, RATE, "pcm_f32le"), RATE), sound
    )
    soundfile.write(pipe := io.BytesIO(), loud, RATE, "FLOAT", format="WAV")
    pipe.seek(0)
    piped = np.concatenate([*piped_blocks(pipe, RATE, None)])
    np.testing.assert_allclose(piped[RATE // 4 :], sound[RATE // 4 :], atol=1e-6)
    with pytest.raises(ValueError, match="divide them by 32768"):
        as_block(loud)


def test_a_gain_that_nothing_clipped_is_undone():
    sound = sing("do re")
    assert np.array_equal(as_mono(32 * sound), sound)


def test_a_click_or_a_little_overshoot_changes_no_scale(tmp_path, sound):
    clicked = sound.copy()
    clicked[100] = 1e6
    for samples in (clicked, sound * np.float32(1.9 / sound.max())):
        soundfile.write(path := str(tmp_path / "a.wav"), samples, RATE, "FLOAT")
        assert np.array_equal(read_audio(path, RATE), samples)
