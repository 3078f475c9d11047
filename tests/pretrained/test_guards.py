"""No speech is dropped, and none is invented."""

import re
import zlib

import numpy as np
import pytest

import elocute
from elocute.data.audio.reading import read_audio
from elocute.data.corpus.corpus import Corpus
from elocute.data.normalizing import PLAIN
from elocute.scoring.error_rates import ErrorCounts
from elocute.speech.decode import guards, recordings
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.guards import Verdict, judge
from elocute.speech.decode.segmenting import Clip, cut_out_speech
from elocute.speech.decode.transcript import Transcript
from elocute.speech.decode.vad import amplify_quiet_speech
from elocute.speech.heads.autoregressive import loops
from elocute.speech.search.base import Hypothesis
from tests.corpora import real_data, sing
from tests.pretrained.models import from_hub

RATE = 16_000
HINDI = (
    "आज सुबह मैं अपने दोस्त के साथ बाज़ार गया और वहाँ से हमने घर के लिए कुछ फल और सब्ज़ियाँ "
    "खरीदीं। रास्ते में बारिश होने लगी तो हम एक छोटी सी दुकान में रुक गए और चाय पीते हुए पुराने "
    "दिनों की बातें करने लगे। जब बारिश रुकी तो हम धीरे धीरे पैदल ही घर की ओर चल पड़े। "
    "घर पहुँचकर हमने खाना बनाया और सबके साथ बैठकर खाया।"
)
SENTENCE = "we all went down to the old river and sang of it there until night came on again"


def test_a_text_is_repetitive_or_not_whatever_its_script():
    assert len(HINDI.encode()) / len(zlib.compress(HINDI.encode())) > 2.4  # as Whisper measures it
    assert not loops.is_repetitive(HINDI)
    for phrase in ("thank you ", "धन्यवाद ", "谢谢大家"):
        assert loops.is_repetitive(phrase * 12)


def test_a_loop_is_cut_after_its_first_turn():
    assert loops.before_loop([9, 8, *[1, 2, 3] * 20, 1]) == [9, 8, 1, 2, 3]
    assert loops.before_loop([5, *[7] * 30]) == [5, 7]
    assert loops.before_loop([1, 2, 3, 4, 5, 6]) == [1, 2, 3, 4, 5, 6]


def test_a_loop_that_halving_does_not_end_is_marked(whisper, caplog):
    audio = np.concatenate([sing("do re mi fa", seed=seed) for seed in range(5)])
    (transcript,) = elocute.load(whisper).recognize([audio])  # random weights never end a text
    starts, ends, reasons = zip(*transcript.doubts, strict=True)
    assert set(reasons) == {"loop"}
    assert starts == (0, *ends[:-1])
    assert ends[-1] == pytest.approx(len(audio) / RATE, abs=1e-3)
    assert 1 < max(np.subtract(ends, starts)) < 4 < ends[-1]
    assert "check the text of" in caplog.text


@pytest.fixture(scope="module")
def speech():
    return [read_audio(x.audio, RATE) for x in Corpus([real_data("an4/test.jsonl")]).sample(4)]


def verdict(samples, no_speech, mean_log_prob, text="thank you", asks_detector=True):
    best = Hypothesis([1], [], no_speech=no_speech, mean_log_prob=mean_log_prob)
    return judge(best, text, samples, RATE, asks_detector)


def test_text_is_dropped_only_if_both_the_head_and_the_detector_doubt_it():
    tones = sing("do re mi fa")
    hiss = np.random.default_rng(0).normal(0, 0.003, 3 * RATE).astype(np.float32)
    assert verdict(tones, 0.5, -0.5) is Verdict.NO_SPEECH
    assert verdict(tones, 0.01, -0.5) is Verdict.SPEECH
    assert verdict(tones, 0.5, -0.5, SENTENCE) is Verdict.DOUBTFUL  # it may be song
    assert verdict(tones, 0.5, -0.5, asks_detector=False) is Verdict.SPEECH
    assert verdict(hiss, 0.0, -0.1) is Verdict.NO_SPEECH


@pytest.mark.parametrize("gain", [1, 0.02])
def test_clear_speech_is_kept_however_unsure_the_head_is(speech, gain):
    assert {verdict(gain * clip, 0.9, -0.5) for clip in speech} == {Verdict.SPEECH}
    assert {verdict(gain * clip, 0.9, -2.0) for clip in speech} == {Verdict.DOUBTFUL}


def test_a_quiet_speaker_is_found_and_raised_and_a_loud_one_is_left_alone(speech):
    loud, quiet = (0.5 * x / np.abs(x).max() for x in (speech[1], speech[2]))
    call = np.concatenate([loud, 0.01 * quiet])
    kept = sum(len(x) for _, x in cut_out_speech([np.tile(call, 2)], RATE, 30))
    assert kept > 0.9 * 2 * len(call)
    first, second = np.split(amplify_quiet_speech(call, RATE), [len(loud)])
    assert np.corrcoef(first, loud)[0, 1] > 0.99
    assert 0.1 < np.abs(second).max() <= 0.5
    assert all(amplify_quiet_speech(x, RATE) is None for x in (*speech, 0.01 * quiet))


def test_eval_searches_a_quiet_speakers_clip_once_and_amplified(whisper, monkeypatch):
    clips = [sing("do re"), 0.01 * sing("mi fa do")]
    monkeypatch.setattr(
        guards, "amplify_quiet_speech", lambda x, _: 50 * x if x.max() < 0.02 else None
    )
    model = elocute.load(whisper)
    expected = model.transcribe(clips, max_tokens=3, vad=False)
    peaks, from_frames = [], ClipDecoder.from_frames

    def spy(decoder, frames, lengths, clips):
        peaks.extend(clip.samples.max() for clip in clips)
        return from_frames(decoder, frames, lengths, clips)

    monkeypatch.setattr(ClipDecoder, "from_frames", spy)
    examples = [{"audio": clip, "sample_rate": RATE, "text": "do"} for clip in clips]
    rows = elocute.evaluate(model, examples, max_tokens=3, vad=False).rows
    assert [row["text"] for row in rows] == expected
    assert [peak > 0.02 for peak in peaks] == [True, True]


def test_a_long_file_is_in_the_language_of_most_of_its_speech(whisper, monkeypatch):
    """French comes first, and in more segments than are decoded at a time. English lasts longer."""
    spoken = [("fr", 1)] * (recordings.SEGMENTS_AT_A_TIME + 6) + [("en", 25)] * 4
    clips = [Clip(name, 30.0 * i, np.zeros(RATE * n), RATE) for i, (name, n) in enumerate(spoken)]

    def from_clips(self, some, *_):
        languages = [self.config.language or clip.name for clip in some]
        return [Transcript(language, [], [], language) for language in languages]

    monkeypatch.setattr(recordings, "fill_windows", lambda *_: iter(clips))
    monkeypatch.setattr(ClipDecoder, "from_clips", from_clips)
    (transcript,) = elocute.transcribe(whisper, [sing("do")], whole_seconds=0.1)
    assert (transcript.language, transcript.text.split()) == ("en", ["en"] * len(spoken))


@pytest.mark.thorough
def test_whisper_keeps_a_drill_and_a_quiet_speaker_and_writes_nothing_for_room_tone():
    names = "repeated-speech/drill.opus", "quiet-speaker/call.opus", "room-tone/room.flac"
    paths = [real_data(f"cases/{name}") for name in names]
    both_speakers = read_audio(str(paths[1]), RATE)[12 * RATE : 22 * RATE]
    model = elocute.load(from_hub("openai/whisper-tiny"))
    drill, call, room, short_call = model.transcribe([*paths, both_speakers], language="en")
    assert (drill.count("market"), len(drill.split()), room) == (8, 63, "")
    digits = ["".join(filter(str.isdigit, text)) for text in (call, short_call)]
    lines = ["15236", "58740", "112757", "137", "122959", "9169", "3310", "15136", "897"]
    assert re.fullmatch(".{0,3}".join(lines), digits[0])
    assert digits[1].endswith("2959" + "9169")


@pytest.mark.slow
def test_whisper_writes_for_few_sounds_and_is_no_worse_on_speech():
    model = elocute.load(from_hub("openai/whisper-tiny"))
    sounds = sorted(real_data("esc10/test").glob("*/*"))
    assert sum(map(bool, model.transcribe(sounds))) <= len(sounds) / 10
    # What 0.2.0 scored, whose guards asked no detector about a short clip.
    for pattern, metric, before in [
        ("english/*.jsonl", "wer", 0.2329),
        ("languages/*.jsonl", "cer", 0.2207),
        ("speechocean/test.jsonl", "wer", 0.5088),
    ]:
        folder, name = pattern.split("/")
        corpus = Corpus(sorted(real_data(folder).glob(name)))
        counts = ErrorCounts()
        for example, text in zip(corpus, model.transcribe([x.audio for x in corpus]), strict=True):
            counts.add(PLAIN(example.text), PLAIN(text))
        assert getattr(counts.total(), metric) <= before + 0.003
