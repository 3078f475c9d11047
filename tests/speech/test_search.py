"""Beam search against sums over every alignment, and streaming against whole utterances."""

import itertools
import math
from collections import defaultdict

import numpy as np
import pytest
import torch

from elocute.data.loader.padding import pad
from elocute.runtime.errors import ElocuteError
from elocute.speech.search.fusion import Fusion
from elocute.speech.search.hot_words import HotWords
from elocute.speech.search.options import DecodeConfig
from tests.corpora import sing
from tests.speech.test_transducer import ENCODERS, PREDICTORS, random_model

CPU = torch.device("cpu")


def every_sequence(model, frames, limit, most):
    """Each token sequence's probability, summed over its alignments."""
    totals, enc = defaultdict(float), model.joiner.from_encoder(frames)

    def walk(frame, tokens, repeats, chance):
        if frame == len(enc):
            totals[tokens] += chance
            return
        predicted = model.predictor(torch.tensor([tokens], dtype=torch.int64))[0, -1]
        chances = (
            model.joiner(enc[frame], model.joiner.from_predictor(predicted)).softmax(0).tolist()
        )
        walk(frame + 1, tokens, 0, chance * chances[0])
        for token in (2, 3, 4) if len(tokens) < most else ():
            moves = repeats + 1 == limit
            walk(
                frame + moves,
                (*tokens, token),
                0 if moves else repeats + 1,
                chance * chances[token],
            )

    walk(0, (), 0, 1.0)
    return {tokens: math.log(chance) for tokens, chance in totals.items()}


@pytest.mark.parametrize("predictor", PREDICTORS[1:3])
@pytest.mark.parametrize("limit", [1, 9])
def test_a_wide_beam_sums_every_alignment(predictor, limit):
    standard = "model.head.loss.topology=standard"
    model = random_model(*predictor, standard, f"model.head.max_symbols_per_frame={limit}")
    encoded = torch.randn(3, 4, 32)
    lengths = torch.tensor([4, 0, 2])
    config = DecodeConfig(beam=128, max_tokens=3)
    beams = model.head().beam_search(encoded, lengths, config, Fusion(HotWords([], 5, CPU)))
    for hypotheses, frames, length in zip(beams, encoded, lengths, strict=True):
        expected = every_sequence(model, frames[:length], limit, 3)
        assert {tuple(x.tokens): x.score for x in hypotheses} == pytest.approx(expected, abs=1e-4)
        assert [x.score for x in hypotheses] == sorted((x.score for x in hypotheses), reverse=True)


def test_hot_words_earn_only_when_whole():
    hot = HotWords([([1, 2, 3], 1.5), ([2, 4], 4)], 5, CPU)
    for tokens in itertools.product(range(5), repeat=5):
        state, earned = torch.tensor(0), 0.0
        for token in tokens:
            earned += float(hot.gains(state)[token])
            state = hot.advance(state, torch.tensor(token))
        text = "".join(map(str, tokens)).replace("0", "")
        assert earned - hot.owed[state] == 1.5 * 3 * text.count("123") + 4 * 2 * text.count("24")


def test_a_thousand_hot_words_take_little_memory_with_a_large_vocabulary():
    names = torch.randint(1, 51_866, (1000, 3), generator=torch.Generator().manual_seed(0)).tolist()
    hot = HotWords([(name, 2.0) for name in names], 51_866, CPU)
    assert sum(x.nbytes for x in vars(hot).values() if isinstance(x, torch.Tensor)) < 2**20
    states, earned = torch.zeros(50, dtype=torch.int64), torch.zeros(50)
    for tokens in torch.tensor(names[:50]).T:
        earned += hot.gains(states)[range(50), tokens]
        states = hot.advance(states, tokens)
    assert (earned - hot.owed[states]).tolist() == [6.0] * 50


def test_greedy_search_stops_at_max_tokens():
    model, encoded, lengths = random_model(), torch.randn(1, 40, 32), torch.tensor([40])
    whole, cut = (
        model.head().greedy_search(encoded, lengths, DecodeConfig(max_tokens=n))[0]
        for n in (None, 3)
    )
    assert len(whole.tokens) > 3
    assert cut[:2] == (whole.tokens[:3], whole.frames[:3])


STREAMING = [
    ("model.encoder.chunk_frames=4", "model.encoder.left_frames=6", "model.encoder.blocks=2"),
    ("model.encoder.chunk_frames=1", "model.encoder.left_frames=0"),
    (*ENCODERS["lstm"], "model.encoder.normalize=global", "features.dither=1e-3"),
    (*ENCODERS["lstm"], "model.encoder.normalize=global", "model.encoder.splice=5"),
]


@pytest.mark.parametrize("settings", STREAMING)
def test_a_stream_gives_the_whole_files_frames_and_tokens_however_it_is_cut(settings):
    model = random_model(*settings)
    draw = np.random.default_rng(0)
    speech = sing("do re mi fa " * 2)
    model.joiner.output.bias[:2] = -9  # so that every frame shows in the text
    frames = []
    model.joiner.from_encoder.register_forward_pre_hook(lambda _, inputs: frames.append(inputs[0]))
    for length in (0, 50, 700, 5000, 12_345, 12_800, len(speech)):
        whole, count = model(*pad([speech[:length]], torch.float32))
        (expected,) = model.decoder(model.decode).from_frames(whole, count)
        stream, frames[:] = model.stream(), [whole[:, :0]]
        cuts = np.sort(draw.integers(0, length + 1, 12))
        partial = [stream.accept(chunk) for chunk in np.split(speech[:length], cuts)]
        assert stream.finish() == expected.text
        for word, wanted in zip(stream.words, expected.words, strict=True):
            assert tuple(word) == tuple(wanted)
            assert word.confidence == pytest.approx(wanted.confidence, abs=2e-6)  # it is rounded
        searched = [x for x in frames if x.dim() == 3]  # the others are for confidence
        torch.testing.assert_close(torch.cat(searched, 1), whole[:, :count], atol=1e-4, rtol=0)
        assert all(expected.text.startswith(text) for text in partial)
    assert len(partial[-1]) > 0.8 * len(expected.text) > 20


def test_a_model_that_looks_ahead_refuses_to_stream():
    with pytest.raises(ElocuteError, match="conformer-streaming"):
        random_model().stream()
