"""The TDT head's searches, against plain loops and sums over every path."""

import math
from collections import defaultdict

import numpy as np
import pytest
import torch

import elocute
from elocute.data.loader.padding import pad
from elocute.runtime.errors import ElocuteError
from elocute.speech.heads.transducer import greedy
from elocute.speech.search.fusion import Fusion
from elocute.speech.search.hot_words import HotWords
from elocute.speech.search.options import DecodeConfig
from tests.corpora import entries_of, sing
from tests.speech.test_search import STREAMING
from tests.speech.test_transducer import PREDICTORS, random_model

TDT = "model.head=tdt"


def chances(head, frame, tokens):
    predicted = head.predictor(torch.tensor([tokens], dtype=torch.int64))[0, -1]
    joiner = head.joiner
    logits = joiner(joiner.from_encoder(frame), joiner.from_predictor(predicted))
    return [x.softmax(0) for x in logits.tensor_split([5])]


@pytest.mark.parametrize("predictor", PREDICTORS[1:3])
@pytest.mark.parametrize("durations", [[0, 1, 2, 3, 4], [0, 1], [1, 5]])
@pytest.mark.parametrize("turns_per_wait", [1, 7])
def test_greedy_search_equals_the_textbook_loop(monkeypatch, predictor, durations, turns_per_wait):
    monkeypatch.setitem(greedy._TURNS_PER_WAIT, "cpu", turns_per_wait)
    settings = f"model.head.durations={durations}", "model.head.max_symbols_per_frame=2"
    head = random_model(TDT, *predictor, *settings).head()
    encoded, lengths = 3 * torch.randn(4, 40, 32), torch.tensor([40, 0, 9, 17])

    def one(frames):
        tokens, starts, ends, t = [], [], [], 0
        while t < len(frames):
            token, choice = (int(x.argmax()) for x in chances(head, frames[t], tokens))
            if token:
                tokens.append(token)
                starts.append(t)
                ends.append(t + durations[choice])
            t += max(durations[choice], not token or starts.count(t) == 2)
        return tokens, starts, ends

    expected = [one(frames[:length]) for frames, length in zip(encoded, lengths, strict=True)]
    assert len(expected[0][0]) > 3
    hypotheses = head.greedy_search(encoded, lengths, DecodeConfig())
    assert [(x.tokens, x.frames, x.ends) for x in hypotheses] == expected


@pytest.mark.parametrize("durations", [[0, 1, 3], [1, 2]])
def test_a_wide_beam_sums_every_path(durations):
    head = random_model(TDT, *PREDICTORS[2], f"model.head.durations={durations}").head()
    encoded, lengths = torch.randn(3, 4, 32), torch.tensor([4, 0, 2])

    def every_sequence(frames):
        totals = defaultdict(float)

        def walk(t, tokens, chance):
            if t >= len(frames):
                totals[tokens] += chance
                return
            of_tokens, of_jumps = (x.tolist() for x in chances(head, frames[t], tokens))
            for duration, jump in zip(durations, of_jumps, strict=True):
                if duration:
                    walk(t + duration, tokens, chance * jump * of_tokens[0])
                for token in (2, 3, 4) if len(tokens) < 2 else ():
                    walk(t + duration, (*tokens, token), chance * jump * of_tokens[token])

        walk(0, (), 1.0)
        return {tokens: math.log(chance) for tokens, chance in totals.items()}

    hot_words = Fusion(HotWords([], 5, encoded.device))
    beams = head.beam_search(encoded, lengths, DecodeConfig(beam=128, max_tokens=2), hot_words)
    for hypotheses, frames, length in zip(beams, encoded, lengths, strict=True):
        expected = every_sequence(frames[:length])
        assert {tuple(x.tokens): x.score for x in hypotheses} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("settings", STREAMING[:3])
def test_a_stream_jumps_from_chunk_to_chunk(settings):
    model = random_model(TDT, *settings, "model.head.durations=[0, 1, 2, 7]")
    model.tdt.joiner.output.bias[[0, 1, 5]] = -9
    model.tdt.joiner.output.bias[8] += 3
    speech = sing("do re mi fa " * 3)
    frames, lengths = model(*pad([speech], torch.float32))
    (hypothesis,) = model.head().greedy_search(frames, lengths, model.decode)
    assert 7 in np.diff(hypothesis.frames)
    (expected,) = model.decoder(model.decode).from_frames(frames, lengths)
    stream = model.stream()
    for chunk in np.array_split(speech, 11):
        stream.accept(chunk)
    assert (stream.finish(), stream.words) == expected[:2]


def test_a_trained_model_hears_and_times_its_words(tdt_run, manifest):
    model, entries = elocute.load(tdt_run), entries_of(manifest)[:12]
    paths, texts = [x["audio_filepath"] for x in entries], [x["text"] for x in entries]
    for options in ({}, {"beam": 4}, {"head": "ctc"}):
        assert sum(map(str.__eq__, model.transcribe(paths, **options), texts)) >= 10
    speech = sing("do re mi")
    for beam in (1, 4):
        words = model.recognize([speech], beam=beam)[0].words
        assert [word.text for word in words] == ["do", "re", "mi"]
        assert all(0 <= x.start < x.end <= len(speech) / 16_000 + 0.08 for x in words)
        assert words[0].end <= words[1].start < words[2].start


def test_hot_words_change_a_beams_mind(tdt_run):
    model, speech = elocute.load(tdt_run), sing("do re mi")
    decode = model.decode.model_copy(update={"hot_words": ["do fa"], "hot_word_bonus": 9.0})
    (transcript,) = model.decoder(decode).from_frames(*model(*pad([speech], torch.float32)))
    assert "do fa" in transcript.text


def test_sigma_and_omega_are_for_training_only():
    settings = "model.head.loss.sigma=0.5", "model.head.predictor.history_dropout=0"
    settings += "model.head.predictor.dropout=0", "model.head.durations=[1]"
    inputs = torch.randn(1, 6, 32), torch.tensor([6]), torch.tensor([[2, 3]]), torch.tensor([2])
    head = random_model(TDT, *settings).head()
    plain = head.loss(*inputs)
    assert head.train().loss(*inputs) == pytest.approx(plain + 6 * 0.5)
    head = random_model(TDT, *settings, "model.head.loss.omega=1").head()
    assert head.loss(*inputs) == plain != head.train().loss(*inputs) != plain + 3


@pytest.mark.parametrize("durations", ["[0, 2]", "[1, 0]", "[1, 1]", "[]"])
def test_durations_that_could_not_reach_every_frame_are_refused(durations):
    with pytest.raises(ElocuteError, match="must rise, and include 1"):
        random_model(TDT, f"model.head.durations={durations}")
