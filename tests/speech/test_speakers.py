"""Who said what, by a call's channels or by a diariser's turns."""

import json

import numpy as np
import pysubs2
import pytest
import soundfile
from rapidfuzz.distance import Levenshtein

import elocute
from elocute.data.audio.recordings import recordings_of
from elocute.data.normalizing import PLAIN
from elocute.speech.asr.in_order import transcribe_in_order
from elocute.speech.decode import recordings
from elocute.speech.decode.segmenting import Clip
from elocute.speech.decode.transcript import restore_punctuation, with_segments
from elocute.speech.speakers.crosstalk import separate_channels
from elocute.speech.speakers.dialogue import merge_channels
from elocute.speech.speakers.rttm import Diarisation, Turn, read_rttm
from elocute.speech.speakers.turns import Turns, assign_speakers
from elocute.speech.speakers.utterances import cut_at_turns
from tests.corpora import entries_of, real_data, recital_file, sing
from tests.pretrained.models import from_hub
from tests.speech.test_subtitles import spoken

RATE = 16_000
SAID = [(0, "do re mi"), (1, "fa mi"), (0, "re do"), (1, "mi fa do"), (0, "fa re"), (1, "do mi")]
NAMES = ("Ann", "Bo")


def rttm_line(recording, start, end, speaker):
    return f"SPEAKER {recording} 1 {start:.3f} {end - start:.3f} <NA> <NA> {speaker} <NA> <NA>\n"


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    """A folder with a call in which each side echoes in the other, its mix, and its turns."""
    folder = tmp_path_factory.mktemp("call")
    sides, turns, at = np.zeros((2, 8 * RATE)), [], RATE // 4
    for seed, (side, text) in enumerate(SAID):
        samples = sing(text, seed=seed)
        sides[side, at : at + len(samples)] = samples
        turns.append(rttm_line("mix", at / RATE, (at + len(samples)) / RATE, NAMES[side]))
        at += len(samples) + RATE // 5
    sides += np.random.default_rng(0).normal(0, 0.002, sides.shape) * (sides == 0)
    echoes = 0.2 * np.roll(sides[::-1], 400, axis=1)
    soundfile.write(folder / "call.wav", (sides + echoes).T, RATE)
    soundfile.write(folder / "mix.wav", sides.sum(0) / 1.2, RATE)
    (folder / "mix.rttm").write_text("".join(turns))
    return folder


@pytest.fixture(scope="module")
def model(tone_run):
    return elocute.load(tone_run)


def test_a_calls_channels_become_one_dialogue_without_their_echoes(model, call):
    samples, _ = soundfile.read(call / "call.wav")
    forms = [call / "call.wav", (call / "call.wav").read_bytes(), samples]
    for transcript in elocute.transcribe(model, forms, speakers="channels", vad=False):
        heard = [(segment.speaker, segment.text) for segment in transcript.segments]
        assert heard == [(f"channel {side}", text) for side, text in SAID]
        assert transcript.text == " ".join(text for _, text in SAID)
    with_echo = model.transcribe([samples], channel=0, whole_seconds=1, vad=False)[0]
    assert len(with_echo.split()) > 7


def test_turns_serve_text_json_and_subtitles(tone_run, call, elocute_cli, tmp_path):
    command = ("transcribe", tone_run, call / "mix.wav", "--whole-seconds", 3, "--speakers")
    expected = [f"{NAMES[side]}: {text}" for side, text in SAID]
    lines = elocute_cli(*command, call, "--srt", "--out", tmp_path)[1].splitlines()
    assert [line.split("] ")[1] for line in lines] == expected
    assert [cue.text for cue in pysubs2.load(tmp_path / "mix.srt")] == expected
    assert elocute_cli(*command, call / "mix.rttm", "--plain")[1].splitlines() == expected
    record = json.loads(elocute_cli(*command, call / "mix.rttm", "--json", "--timestamps")[1])
    assert [f"{x['speaker']}: {x['text']}" for x in record["segments"]] == expected
    by_word = [NAMES[side] for side, text in SAID for _ in text.split()]
    assert [word["speaker"] for word in record["words"]] == by_word


def test_a_recording_without_speakers_fails_alone(tone_run, call, elocute_cli):
    for speakers, fault in (("channels", "mix.wav has one channel"), (call, "no turns of")):
        status, out, err = elocute_cli("transcribe", tone_run, call, "--speakers", speakers)
        assert (status, fault in err) == (1, True)
        assert len({line.split("\t")[0] for line in out.splitlines()}) == 1
    assert "no diariser" in elocute_cli("transcribe", tone_run, call, "--speakers", "2")[2]


def test_a_long_files_segments_come_before_it_is_all_decoded(
    model, tone_run, tmp_path, monkeypatch, elocute_cli
):
    recital_file(tmp_path / "long.wav", 20)
    events = []
    decode = recordings.transcribe_clips
    monkeypatch.setattr(
        recordings, "transcribe_clips", lambda *x: events.append("decodes") or decode(*x)
    )
    audio = [tmp_path / "long.wav", sing("do"), tmp_path / "long.wav"]
    results = elocute.transcribe_each(
        model, audio, whole_seconds=5, on_segments=lambda *x: events.append(x)
    )
    for index, transcript in enumerate(results):
        told = [x for event in events if event != "decodes" for x in event[1]]
        assert told == ([] if index == 1 else list(transcript.segments))
        if index != 1:
            assert events[:3] == ["decodes", (index, told[: len(events[1][1])]), "decodes"]
        events.clear()

    command = ("transcribe", tone_run, tmp_path / "long.wav", "--whole-seconds", 5)
    record = json.loads(elocute_cli(*command, "--json")[1])
    lines = [
        f"[00:00:{x['start']:06.3f} --> 00:00:{x['end']:06.3f}] {x['text']}"
        for x in record["segments"]
    ]
    assert elocute_cli(*command)[1].splitlines() == lines
    assert " ".join(x["text"] for x in record["segments"]) == record["text"] == transcript.text
    assert elocute_cli(*command, "--plain")[1] == transcript.text + "\n"
    limits = ("--subtitle-width", 12, "--subtitle-min-seconds", 2)
    shown = elocute_cli(*command, "--vtt", *limits)[1]
    assert shown == transcript.vtt(width=12, min_seconds=2) + "\n" != transcript.vtt() + "\n"


def test_restored_punctuation_keeps_the_speakers_and_makes_the_segments(model, call):
    class Stops:
        def punctuate(self, texts):
            return [" ".join(f"{word.title()}." for word in text.split()) for text in texts]

    told = []
    audio = recordings_of([call / "mix.wav"], RATE)
    (transcript,) = transcribe_in_order(
        model.transcriber.decoder({"whole_seconds": 3}),
        audio,
        Diarisation(call, [audio[0].name]),
        lambda _, segments: told.extend(segments),
        lambda heard: restore_punctuation(heard, Stops()),
    )
    expected = [(NAMES[side], f"{word.title()}.") for side, text in SAID for word in text.split()]
    assert [(segment.speaker, segment.text) for segment in told] == expected
    assert tuple(told) == transcript.segments


def voice(seed, seconds):
    """Syllables of a buzz, each of its own pitch and loudness."""
    generator = np.random.default_rng(seed)
    pieces = []
    for _ in range(8 * seconds):
        time = np.arange(generator.integers(2000, 4000)) / RATE
        pitches = generator.uniform(100, 250) * np.arange(1, 15)
        buzz = generator.random(14) ** 3 @ np.sin(2 * np.pi * np.outer(pitches, time))
        pieces.append(0.1 * generator.uniform(0.3, 1) * buzz * np.hanning(len(time)))
    return np.concatenate(pieces)[: seconds * RATE]


@pytest.mark.parametrize(
    ("leak", "delay", "second_gain"),
    [(0.25, 0.0, 1), (0.1, 0.3, 1), (0.05, 0.01, 0.2), (0, 0, 0.03)],
)
def test_crosstalk_is_muted_and_a_quiet_or_interrupting_speaker_is_not(leak, delay, second_gain):
    own = np.zeros((2, 14 * RATE))
    own[0, RATE : 7 * RATE] = voice(1, 6)
    own[1, 5 * RATE : 11 * RATE] = second_gain * voice(2, 6)
    noise = np.random.default_rng(0).normal(0, 1e-4, own.shape)
    heard = own + leak * np.roll(own[::-1], int(delay * RATE), axis=1) + noise
    sides = [x.read(RATE) for x in separate_channels(*recordings_of([heard], RATE))]
    for side, speech, others_turn in zip(sides, own, (slice(8, 11), slice(1, 4)), strict=True):
        assert side @ speech / (speech @ speech) > 0.97
        assert side.reshape(14, RATE)[others_turn].std() < 2e-4


def test_channels_that_hold_one_sound_are_refused():
    samples = np.r_[np.zeros(RATE), voice(1, 3)]
    with pytest.raises(elocute.ElocuteError, match="much the same sound"):
        separate_channels(*recordings_of([np.stack([samples, 0.9 * samples])], RATE))


def test_a_reply_in_a_pause_cuts_a_segment_and_speech_at_once_does_not():
    first = spoken("your name _ _ and your address please")
    second = spoken("_ _ ann _ _ yes")
    dialogue = merge_channels([with_segments(x, 0, 9) for x in (first, second)])
    assert [(x.speaker[-1], x.text) for x in dialogue.segments][:2] == [
        ("0", "your name"),
        ("1", "ann"),
    ]
    assert dialogue.text == "your name ann and your address please yes"


@pytest.mark.parametrize(
    ("text", "turns", "expected"),
    [
        ("a b c d", [(0, 2.1, "A"), (2.1, 4, "B")], "AABB"),
        ("a b c", [(0, 1, "A"), (1, 2, "B"), (2, 3, "A")], "ABA"),
        ("We go on talking.", [(0, 4, "A"), (1, 3, "B")], "AAAA"),  # B only murmurs
        ("We talk. Yes. We talk.", [(0, 5, "A"), (2, 3, "B")], "AABAA"),
        ("a b c _ _ _ _ d", [(1.2, 1.8, "A")], "AAA-"),
        ("a b", [], "--"),
        ("a b", [(0, 2, "A"), (1, 1, "B")], "AA"),
    ],
)
def test_each_word_gets_the_speaker_of_its_turn(text, turns, expected):
    transcript = with_segments(spoken(text, seconds=1), 0, 9)
    assigned = assign_speakers(transcript, Turns([Turn(*turn) for turn in turns]))
    assert "".join(word.speaker or "-" for word in assigned.words) == expected
    assert all(word.speaker == x.speaker for x in assigned.segments for word in x.words)
    assert [word[:3] for word in assigned.words] == [word[:3] for word in transcript.words]


@pytest.mark.parametrize(
    ("line", "recording", "speaker"),
    [
        ("SPEAKER call 1 0.500 1.250 <NA> <NA> SPEAKER_00 <NA> <NA>", "call", "SPEAKER_00"),
        ("SPEAKER call 1   0.500   1.250 <NA> <NA> speaker_0 <NA> <NA>", "call", "speaker_0"),
        ("SPEAKER call 0 0.5 1.25 <NA> <NA> 2 <NA>", "call", "2"),
        ("SPEAKER\t4711\tA\t0,5\t1,25\t<NA>\t<NA>\t7\t0.93\t<NA>", "4711", "7"),
        ("speaker call 7 1 5e-1 1.25 <NA> adult_female Mary Ann <NA> <NA>", "call 7", "Mary Ann"),
        ("SPEAKER <NA> 1 0.500 1.250 <NA> <NA> Speaker 1", "<NA>", "Speaker 1"),
    ],
)
def test_rttm_is_read_as_programs_and_people_write_it(tmp_path, line, recording, speaker):
    others = ";; a comment\r\nSPKR-INFO call 1 <NA> <NA> <NA> unknown x <NA> <NA>\r\n\r\n"
    (tmp_path / "a.rttm").write_text(others + line, encoding="utf-8-sig")
    assert read_rttm(tmp_path / "a.rttm") == {recording: [(0.5, 1.75, speaker)]}


@pytest.mark.parametrize(
    "line",
    [
        "0.5 1.75 Ann",
        "SPEAKER call 1 0.5 <NA> <NA> Ann",
        "SPEAKER call 1 0.5 -1 <NA> <NA> Ann <NA> <NA>",
        "SPEAKER call 1 0.5 inf <NA> <NA> Ann <NA> <NA>",
        "SPEAKER call 1 0.5 1 <NA> <NA> <NA> <NA> <NA>",
    ],
)
def test_a_line_that_is_no_turn_is_named(tmp_path, line):
    (tmp_path / "a.rttm").write_text(rttm_line("call", 0, 1, "Ann") + line)
    with pytest.raises(elocute.ElocuteError, match=r"a\.rttm:2: "):
        read_rttm(tmp_path / "a.rttm")


def test_each_recording_finds_its_own_turns(tmp_path):
    files = {
        "all.rttm": ["one", "My_Call.wav", "/elsewhere/v1.2"],
        "two.rttm": ["waveform"],
        "silent.rttm": [],
        "mon/x.rttm": ["x"],
        "tue/x.rttm": ["x"],
    }
    for file, ids in files.items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        lines = (rttm_line(x, 0, 1, f"{file}:{number}") for number, x in enumerate(ids))
        (tmp_path / file).write_text("".join(lines))
    expected = {
        "one.wav": ["all.rttm:0"],
        "my call.mp3": ["all.rttm:1"],
        "v1.2.flac": ["all.rttm:2"],
        "two.wav": ["two.rttm:0"],
        "silent.wav": [],
        "audio/mon/x.wav": ["mon/x.rttm:0"],
        "audio/tue/x.wav": ["tue/x.rttm:0"],
    }
    found = Diarisation(tmp_path, [*expected, "wed/x.wav", "other.wav"])
    assert {name: [x.speaker for x in found.turns_of(name)] for name in expected} == expected
    for name, fault in (("wed/x.wav", "both have turns"), ("other.wav", "has no turns")):
        with pytest.raises(elocute.ElocuteError, match=fault):
            found.turns_of(name)
    with pytest.raises(elocute.ElocuteError, match="another recording of that name"):
        Diarisation(tmp_path, ["a/one.wav", "b/one.wav"]).turns_of("a/one.wav")
    assert Diarisation(tmp_path / "two.rttm", ["any.wav"]).turns_of("any.wav")
    with pytest.raises(elocute.ElocuteError, match="has no turns"):
        Diarisation(tmp_path / "all.rttm", ["any.wav"])


@pytest.mark.parametrize("seed", range(20))
def test_an_utterance_has_one_speaker_or_is_marked(seed):
    generator = np.random.default_rng(seed)
    starts, lengths = generator.uniform(8, 25, 6), generator.uniform(0.2, 4, 6)
    turns = list(map(Turn, starts, starts + lengths, generator.choice(list("ABC"), 6).tolist()))
    clip = Clip("a", 10.0, generator.normal(size=15_000).astype(np.float32), 1000)
    utterances = list(cut_at_turns(clip, Turns(turns), None))
    assert sum(x.clip.seconds for x in utterances) > 14.7
    for utterance in utterances:
        start, end = utterance.clip.start, utterance.clip.start + utterance.clip.seconds
        others = [x for x in turns if x.speaker != utterance.speaker]
        longest = max((min(x.end, end) - max(x.start, start) for x in others), default=0)
        assert (longest > 0.21) <= utterance.has_overlap
        assert utterance.has_overlap <= (longest > 0)


@pytest.mark.slow
def test_a_real_meetings_words_get_their_speakers():
    """A word's true speaker is that of the same word in the corpus's text, whatever its time."""
    folder = real_data("conversations")
    turns = entries_of(folder / "ami_ES2004a_948.turns.jsonl")
    audio = [turns[0]["audio_filepath"]]
    (transcript,) = elocute.transcribe_each(from_hub("openai/whisper-base"), audio, speakers=folder)
    written = [(PLAIN(word), turn["speaker"]) for turn in turns for word in turn["text"].split()]
    heard = [PLAIN(word.text) for word in transcript.words]
    verdicts = []
    for block in Levenshtein.opcodes([text for text, _ in written], heard).as_matching_blocks():
        for at in range(block.size):
            word = transcript.words[block.b + at]
            middle = (word.start + word.end) / 2
            if sum(0 <= middle - turn["offset"] < turn["duration"] for turn in turns) <= 1:
                verdicts.append(word.speaker == written[block.a + at][1])
    print(f"{sum(verdicts)} of {len(verdicts)} words outside overlaps have the right speaker")
    assert len(verdicts) > 100
    assert np.mean(verdicts) >= 0.9


@pytest.mark.parametrize("recording", ["call.wav", "mix.wav"])
def test_label_cuts_at_turns_and_writes_the_speaker(model, call, tmp_path, recording):
    by_channel = recording == "call.wav"
    options = {"speakers": "channels" if by_channel else call, "vad": False, "min_confidence": 0}
    elocute.label(model, call / recording, tmp_path / "m.jsonl", **options)
    entries = [x for x in entries_of(tmp_path / "m.jsonl") if x["text"]]
    for side, name in enumerate(("call channel 0", "call channel 1") if by_channel else NAMES):
        own = [entry for entry in entries if entry["speaker"] == name]
        assert " ".join(x["text"] for x in own) == " ".join(x for at, x in SAID if at == side)
        assert {entry.get("channel") for entry in own} == {side if by_channel else None}
    with pytest.raises(elocute.ElocuteError, match="other options"):
        elocute.label(model, call / recording, tmp_path / "m.jsonl", vad=False)


def test_label_follows_turns_that_have_changed(model, call, tmp_path):
    for name in ("Bo", "Bob"):
        turns = (call / "mix.rttm").read_text().replace("Bo", name)
        (tmp_path / "mix.rttm").write_text(turns)
        options = {"speakers": tmp_path / "mix.rttm", "vad": False, "min_confidence": 0}
        elocute.label(model, call / "mix.wav", tmp_path / "m.jsonl", **options)
        assert {x["speaker"] for x in entries_of(tmp_path / "m.jsonl") if x["text"]} == {
            "Ann",
            name,
        }
