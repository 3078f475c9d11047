"""Audio and video are read whole, on their own clock, and from the right channel."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile

import elocute
from elocute.data.audio import ffmpeg
from elocute.data.audio import samples as sample_module
from elocute.data.audio.reading import probe, read_audio, read_blocks
from elocute.data.corpus.corpus import Corpus
from elocute.runtime.errors import ElocuteError
from tests.corpora import encode, sing, write_manifest

RATE = 16_000
CONTAINERS = {
    "m4a": "aac",
    "mp4": "aac",
    "mov": "pcm_s16le",
    "mkv": "aac",
    "webm": "libopus",
    "ts": "mp2",
    "avi": "libmp3lame",
    "flv": "aac",
    "aac": "aac",
    "ac3": "ac3",
    "mpg": "mp2",
}


def beeps(rate=48_000, seconds=6):
    """One at each odd second."""
    time = np.arange(seconds * rate) / rate
    return (0.5 * np.sin(2000 * np.pi * time) * ((time - 1) % 2 < 0.1)).astype(np.float32)


def onsets(samples):
    loud = np.flatnonzero(abs(samples) > 0.2)
    return (loud[np.diff(loud, prepend=-RATE) > RATE // 2] / RATE).tolist()


def near(*times):
    return pytest.approx(times, abs=0.06)


@pytest.mark.parametrize(("suffix", "codec"), CONTAINERS.items())
def test_every_container(tmp_path, suffix, codec):
    path = encode(tmp_path / f"a.{suffix}", beeps(), 48_000, codec)
    samples = read_audio(path, RATE)
    assert onsets(samples) == near(1, 3, 5)
    assert onsets(read_audio(path, RATE, 2.5, 2)) == near(0.5)
    assert (len(samples) / RATE, probe(path, exact=False).seconds) == near(6, 6)
    assert probe(path).seconds == pytest.approx(len(samples) / RATE, abs=1e-3)
    np.testing.assert_allclose(np.concatenate([*read_blocks(path, RATE)]), samples, atol=1e-5)
    (tmp_path / "a.txt").write_text("beep")
    assert [x.audio for x in Corpus([tmp_path])] == [path]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_sound_that_starts_after_the_picture_keeps_its_times(tmp_path, suffix):
    path = encode(tmp_path / f"a.{suffix}", beeps(), 48_000, "aac", start=1.5, video=True)
    assert onsets(read_audio(path, RATE)) == near(2.5, 4.5, 6.5)
    assert onsets(read_audio(path, RATE, 4, 1)) == near(0.5)


def test_a_gap_in_the_sound_is_silence(tmp_path):
    path = encode(tmp_path / "a.webm", beeps(), 48_000, "libopus", gap=(1.5, 2.5))
    assert onsets(read_audio(path, RATE)) == near(1, 3, 5)


@pytest.mark.parametrize(
    ("suffix", "codec", "second_rate"),
    [("mp3", "libmp3lame", 48_000), ("mp3", "libmp3lame", 22_050), ("ogg", "libopus", 48_000)],
)
def test_joined_files_are_read_to_the_end(tmp_path, suffix, codec, second_rate):
    rates = enumerate((48_000, second_rate))
    parts = [encode(tmp_path / f"{i}.{suffix}", beeps(rate), rate, codec) for i, rate in rates]
    (joined := tmp_path / f"a.{suffix}").write_bytes(b"".join(Path(x).read_bytes() for x in parts))
    assert onsets(read_audio(str(joined), RATE)) == pytest.approx([1, 3, 5, 7, 9, 11], abs=0.1)


@pytest.mark.parametrize(("suffix", "rate"), [("mp3", 16_000), ("mp3", 48_000), ("wav", 8000)])
def test_a_thin_mp3_loses_nothing_where_a_block_or_a_segment_starts(tmp_path, suffix, rate, capfd):
    time = np.arange(31 * rate) / rate
    hum = 0.3 * np.sin(600 * np.pi * time) * (1.1 + np.sin(7 * time)) / 2
    path = encode(
        tmp_path / f"a.{suffix}", hum.astype("float32"), rate, "libmp3lame", bit_rate=8000
    )
    whole = soundfile.read(path)[0]
    np.testing.assert_allclose(np.concatenate([*read_blocks(path, rate)]), whole, atol=1e-5)
    assert not capfd.readouterr().err  # libmpg123 prints errors of its own
    for offset in (0.25, 1.5, 13, 22.75):
        wanted = whole[round(offset * rate) :][:rate]
        np.testing.assert_allclose(read_audio(path, rate, offset, 1), wanted, atol=1e-5)


def test_a_variable_rate_mp3_with_no_length_header(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.03, 22_050).astype(np.float32)
    soundfile.write(tmp_path / "a.mp3", np.concatenate([noise, beeps(22_050)]), 22_050)
    data = (tmp_path / "a.mp3").read_bytes()
    second_frame = data.index(data[:2], data.index(b"Xing"))
    (tmp_path / "a.mp3").write_bytes(data[second_frame:])
    assert soundfile.info(tmp_path / "a.mp3").duration < 6
    assert onsets(read_audio(str(tmp_path / "a.mp3"), RATE)) == near(2.05, 4.05, 6.05)
    assert (probe(str(tmp_path / "a.mp3")).seconds,) == near(7.05)


@pytest.mark.parametrize(("suffix", "span"), [("wav", slice(40, 44)), ("flac", slice(22, 26))])
def test_a_recorder_that_never_wrote_the_length(tmp_path, suffix, span):
    soundfile.write(path := tmp_path / f"a.{suffix}", beeps(RATE), RATE)
    data = bytearray(path.read_bytes())
    data[span] = bytes(4)
    path.write_bytes(data)
    assert (probe(str(path)).seconds, *onsets(read_audio(str(path), RATE))) == near(6, 1, 3, 5)


@pytest.mark.parametrize(("suffix", "options"), [("m4a", {"movflags": "faststart"}), ("mkv", {})])
def test_a_download_that_broke_off_is_refused(tmp_path, suffix, options):
    path = Path(encode(tmp_path / f"a.{suffix}", sing("do re " * 12), RATE, "aac", **options))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ElocuteError, match="cut short"):
        read_audio(str(path), RATE)


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode(tmp_path / "a.ts", beeps(), 48_000, "mp2")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.ts\n")
    with pytest.raises(ElocuteError, match="cannot be decoded"):
        read_audio("list.mp4", RATE)


def test_segments_of_one_file_decode_it_once(tmp_path, monkeypatch):
    path = encode(tmp_path / "a.m4a", beeps(seconds=12), 48_000, "aac")
    decodings = []
    decoding = ffmpeg.decoding
    monkeypatch.setattr(ffmpeg, "decoding", lambda *given: decodings.append(1) or decoding(*given))
    entries = [{"path": path, "text": "a", "offset": 2 * i + 0.5, "duration": 1} for i in range(6)]
    corpus = Corpus([write_manifest(tmp_path / "m.jsonl", entries)])
    assert (corpus.seconds.tolist(), decodings) == ([1] * 6, [])
    heard = [onsets(read_audio(x.audio, RATE, x.offset, x.duration)) for x in corpus]
    assert (heard, decodings) == ([near(0.5)] * 6, [1])


def test_a_long_file_is_never_held_whole(tmp_path):
    path = encode(tmp_path / "a.mov", beeps(RATE, 300), RATE, "pcm_s16le")
    tracemalloc.start()
    count = sum(map(len, read_blocks(path, RATE)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 300 * RATE
    assert peak < count  # a quarter of the samples' bytes


@pytest.fixture
def call(tmp_path):
    sides = [sing("do re"), sing("mi fa")]
    soundfile.write(tmp_path / "call.wav", np.stack(sides, 1), RATE, "FLOAT")
    return tmp_path / "call.wav", sides


def test_each_channel_is_transcribed_apart(tone_run, call, tmp_path, elocute_cli):
    path, sides = call
    out = elocute_cli("transcribe", tone_run, path, "--each-channel", "--json")[1]
    records = [(x["channel"], x["text"]) for x in map(json.loads, out.splitlines())]
    assert records == [(0, "do re"), (1, "mi fa")]
    assert elocute_cli("transcribe", tone_run, path, "--channel", 1)[1] == "mi fa\n"
    assert "has 2 channels" in elocute_cli("transcribe", tone_run, path, "--channel", 2)[2]
    assert elocute.transcribe(tone_run, [np.stack(sides)], channel=1)[0].text == "mi fa"
    elocute_cli("transcribe", tone_run, path, "--each-channel", "--srt", "--out", tmp_path)
    assert "mi fa" in (tmp_path / "call.channel1.srt").read_text()


def test_a_manifests_channel_reaches_the_model(tone_run, call, tmp_path):
    sides = ((0, "do re"), ("B", "mi fa"))
    entries = [{"audio": "call.wav", "channel": channel, "text": text} for channel, text in sides]
    manifest = write_manifest(tmp_path / "m.jsonl", entries)
    assert elocute.evaluate(tone_run, manifest).metrics["wer"] == 0
    assert elocute.check(manifest)["warnings"] == []


@pytest.mark.parametrize("gain", [-1, -0.8])
def test_channels_that_cancel(tmp_path, gain, capsys, monkeypatch):
    monkeypatch.setattr(sample_module, "_has_warned", False)
    soundfile.write(tmp_path / "a.wav", np.outer(sing("do"), [1, gain]), RATE, "FLOAT")
    assert np.array_equal(read_audio(str(tmp_path / "a.wav"), RATE), sing("do"))
    assert "cancel each other" in capsys.readouterr().err
    manifest = write_manifest(tmp_path / "m.jsonl", [{"audio": "a.wav", "text": "do"}])
    assert "cancel each other" in elocute.check(manifest)["warnings"][0]


def test_channels_that_do_not_cancel_are_averaged(call):
    path, sides = call
    assert np.array_equal(read_audio(str(path), RATE), np.mean(sides, axis=0))
