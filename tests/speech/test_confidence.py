"""Words' confidence, and forced alignment, against sums and maxima over every alignment."""

import copy
import itertools
import json
import math
import pickle
from collections import defaultdict

import numpy as np
import pytest
import torch

import elocute
from elocute.data.tokenizers.characters import Characters
from elocute.speech.decode.segmenting import Clip
from elocute.speech.decode.words import WordTimer
from elocute.speech.heads.ctc.paths import first_frames, token_log_probs
from elocute.speech.search.base import Hypothesis
from elocute.speech.search.options import DecodeConfig
from tests.corpora import blends, sing
from tests.speech.test_ctc_search import random_log_probs
from tests.speech.test_transducer import random_model


def every_alignment(log_probs):
    """Its tokens, their first frames, and its probability."""
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)):
        starts = [t for t, x in enumerate(path) if x and (not t or path[t - 1] != x)]
        yield (
            tuple(path[t] for t in starts),
            starts,
            math.exp(log_probs[range(len(path)), path].sum()),
        )


@pytest.mark.parametrize("tokens", [(1,), (2, 1), (1, 1, 2), (2, 2, 2)])
def test_ctc_sums_and_maximises_over_all_alignments(tokens):
    log_probs = random_log_probs(1, 6, 3)[0].numpy()
    alignments = list(every_alignment(log_probs))
    beginning = defaultdict(float)
    for spelt, _, chance in alignments:
        for count in range(len(spelt) + 1):
            beginning[spelt[:count]] += chance
    whole = [(chance, starts) for spelt, starts, chance in alignments if spelt == tokens]
    expected = [beginning[tokens[: i + 1]] for i in range(len(tokens))] + [sum(x for x, _ in whole)]
    assert np.exp(np.cumsum(token_log_probs(log_probs, list(tokens)))) == pytest.approx(expected)
    assert first_frames(log_probs, list(tokens)) == max(whole)[1]


@torch.no_grad()
def test_attentions_tokens_add_up_to_its_loss():
    head, frames, tokens = (
        random_model("model.head=attention").head(),
        torch.randn(9, 32),
        [2, 4, 3],
    )
    timed = head.timed(Hypothesis(tokens, []), frames, 9, DecodeConfig())
    loss = head.loss(frames[None], torch.tensor([9]), torch.tensor([tokens]), torch.tensor([3]))
    assert -sum(timed.log_probs) == pytest.approx(float(loss), abs=1e-4)


def test_a_word_starts_with_its_first_letter_and_takes_the_space_after_it():
    letters = Characters("ab ,")
    chances = np.log([0.9, 0.8, 0.1, 0.5, 0.7, 1.0]).tolist()
    hypothesis = Hypothesis(letters.encode("ab, b"), [1, 2, 3, 4, 50], log_probs=chances)
    first, second = WordTimer(letters, 0.1)(hypothesis, 60)
    assert (first, second) == (("ab,", 0.1, 0.4), ("b", 5.0, 5.3))
    assert [first.confidence, second.confidence] == pytest.approx([0.9 * 0.8 * 0.5, 0.7])
    assert pickle.loads(pickle.dumps(first)).confidence == copy.copy(first).confidence > 0


@pytest.mark.parametrize("head", ["transducer", "ctc"])
def test_an_unclear_word_has_less_confidence(tone_run, manifest, elocute_cli, head):
    clips = [sing("do"), *blends("do", "mi")]
    clear, *unclear = elocute.load(tone_run).recognize(clips, head=head)
    assert 1 >= clear.confidence > 1.2 * min(x.confidence for x in unclear if x.words)
    command = "transcribe", tone_run, manifest.parent / "0.wav", "--json", "--timestamps"
    record = json.loads(elocute_cli(*command, "--head", head, "--beam", "2")[1])
    assert list(record["words"][0]) == ["word", "start", "end", "confidence"]
    mean = np.mean([word["confidence"] for word in record["words"]])
    assert record["confidence"] == pytest.approx(mean, abs=1e-5)


@pytest.mark.parametrize("head", ["transducer", "ctc"])
def test_a_known_text_is_timed_as_if_it_had_been_recognised(tone_run, head):
    model, clip = elocute.load(tone_run), Clip("", 10.0, sing("fa re mi do"), 16_000)
    decoder = model.decoder(model.decode.model_copy(update={"head": head}))
    (heard,) = decoder.from_clips([clip])
    forced = decoder.force_align(clip, heard.text, None)
    assert [x.start for x in forced] == pytest.approx([x.start for x in heard.words], abs=0.09)
    assert decoder.force_align(clip, "do re " * 200, None) == []
