"""The CTC searches against every alignment, torch's loss and a textbook prefix beam search."""

import functools
import itertools
import math
from collections import defaultdict

import numpy as np
import pytest
import torch
from torch.nn import functional

from elocute.data.tokenizers.base import BLANK
from elocute.speech.heads.ctc.beam import prefix_beam_search
from elocute.speech.heads.ctc.greedy import GreedySearch
from elocute.speech.search.base import Hypothesis
from elocute.speech.search.fusion import Fusion
from elocute.speech.search.hot_words import HotWords

UNKNOWN = 1


def random_log_probs(*shape, sharpness=2.0, seed=0):
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randn(*shape, dtype=torch.float64, generator=generator)
    return (sharpness * logits).log_softmax(2)


def peaks(symbols, classes=5):
    return (8.0 * functional.one_hot(torch.tensor([symbols]), classes)).log_softmax(2)


def whole_lengths(log_probs):
    return [log_probs.shape[1]] * len(log_probs)


def greedy(log_probs, lengths=None, unknown=BLANK, max_tokens=None):
    lengths = torch.tensor(lengths or whole_lengths(log_probs))
    return GreedySearch(len(log_probs), unknown, max_tokens).advance(log_probs, lengths)


def search(log_probs, beam, lengths=None, phrases=(), unknown=BLANK, max_tokens=None):
    lengths = torch.tensor(lengths or whole_lengths(log_probs), device=log_probs.device)
    hot_words = Fusion(HotWords([(x, 1.5) for x in phrases], log_probs.shape[2], log_probs.device))
    return prefix_beam_search(log_probs, lengths, beam, hot_words, unknown, max_tokens)


def scores_of(hypotheses):
    scores = {tuple(x.tokens): x.score for x in hypotheses}
    assert len(scores) == len(hypotheses)
    assert list(scores.values()) == sorted(scores.values(), reverse=True)
    return scores


def collapse(alignment, unknown=BLANK):
    symbols = [BLANK if symbol == unknown else symbol for symbol in alignment]
    pairs = enumerate(itertools.pairwise([BLANK, *symbols]))
    frames = [frame for frame, (before, symbol) in pairs if symbol not in (BLANK, before)]
    return [symbols[frame] for frame in frames], frames


def every_alignment(log_probs, unknown=BLANK):
    """For each token sequence, the log-probability and the frames of each of its alignments."""
    table = log_probs.tolist()
    alignments = defaultdict(list)
    for alignment in itertools.product(range(log_probs.shape[1]), repeat=len(table)):
        tokens, frames = collapse(alignment, unknown)
        score = sum(row[symbol] for row, symbol in zip(table, alignment, strict=True))
        alignments[tuple(tokens)].append((score, frames))
    return alignments


def brute_force(log_probs, unknown=BLANK):
    return {
        tokens: np.logaddexp.reduce([float(score) for score, _ in alignments])
        for tokens, alignments in every_alignment(log_probs, unknown).items()
    }


def textbook(log_probs, beam, phrases):
    hot_words = HotWords([(x, 1.5) for x in phrases], log_probs.shape[1], log_probs.device)
    blank = {(): 1.0}
    label = {(): 0.0}

    @functools.cache
    def walk(prefix):
        if not prefix:
            return torch.tensor(0), 0.0
        (state, earned), token = walk(prefix[:-1]), torch.tensor(prefix[-1])
        return hot_words.advance(state, token), earned + float(hot_words.gains(state)[token])

    def score(prefix, is_final=False):
        state, earned = walk(prefix)
        total = math.log(blank[prefix] + label[prefix]) + earned
        return total - is_final * float(hot_words.owed[state])

    kept = [()]
    for chances in log_probs.exp().tolist():
        before = [(prefix, blank[prefix], label[prefix]) for prefix in kept]
        blank = defaultdict(float)
        label = defaultdict(float)
        for prefix, in_blank, in_label in before:
            blank[prefix] += (in_blank + in_label) * chances[BLANK]
            for token in range(1, len(chances)):
                if prefix[-1:] == (token,):
                    label[prefix] += in_label * chances[token]
                    label[*prefix, token] += in_blank * chances[token]
                else:
                    label[*prefix, token] += (in_blank + in_label) * chances[token]
        possible = [prefix for prefix in {*blank, *label} if blank[prefix] + label[prefix]]
        kept = sorted(possible, key=score, reverse=True)[:beam]
    return {prefix: score(prefix, is_final=True) for prefix in kept}


def test_greedy_collapses_runs_and_takes_unknown_for_blank():
    log_probs = peaks([2, 2, 0, 2, 1, 2, 3, 3, 1, 1, 4])
    assert greedy(log_probs, unknown=UNKNOWN) == [Hypothesis([2, 2, 2, 3, 4], [0, 3, 5, 6, 10])]
    assert greedy(log_probs)[0].tokens == [2, 2, 1, 2, 3, 1, 4]
    assert greedy(log_probs, [4], max_tokens=1) == [Hypothesis([2], [0])]


@pytest.mark.parametrize("max_tokens", [None, 4])
@pytest.mark.parametrize("chunk", [1, 3, 7])
def test_greedy_in_chunks_is_greedy_on_the_whole(chunk, max_tokens):
    log_probs = random_log_probs(4, 40, 4)
    lengths = [40, 0, 17, 39]
    chunked = GreedySearch(4, UNKNOWN, max_tokens)
    for start in range(0, 50, chunk):  # the last chunks are empty
        frames = log_probs[:, start : start + chunk]
        chunked.advance(frames, (torch.tensor(lengths) - start).clamp(0, chunk))
    assert chunked.hypotheses == greedy(log_probs, lengths, UNKNOWN, max_tokens)
    for hypothesis, row, length in zip(chunked.hypotheses, log_probs, lengths, strict=True):
        tokens, frames = collapse(row[:length].argmax(1).tolist(), UNKNOWN)
        assert hypothesis == Hypothesis(tokens[:max_tokens], frames[:max_tokens])


def test_a_greedy_row_may_sit_out_a_chunk():
    chunked = GreedySearch(1, BLANK, None)
    for symbols, length in ([0, 2, 4], 2), ([4, 4, 4], 0), ([2, 3, 3], 3):
        chunked.advance(peaks(symbols), torch.tensor([length]))
    assert chunked.hypotheses == [Hypothesis([2, 3], [1, 3])]


@pytest.mark.parametrize("max_tokens", [None, 2])
@pytest.mark.parametrize("unknown", [BLANK, UNKNOWN])
def test_a_wide_beam_sums_every_alignment(unknown, max_tokens):
    log_probs = random_log_probs(4, 5, 4)
    lengths = [5, 0, 3, 1]
    results = search(log_probs, 160, lengths, unknown=unknown, max_tokens=max_tokens)
    for hypotheses, row, length in zip(results, log_probs, lengths, strict=True):
        expected = brute_force(row[:length], unknown)
        expected = {x: score for x, score in expected.items() if len(x) <= (max_tokens or length)}
        assert scores_of(hypotheses) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(("frames", "beam", "is_exact"), [(7, 128, True), (40, 6, False)])
def test_scores_are_the_ctc_loss_less_what_was_pruned(frames, beam, is_exact):
    log_probs = random_log_probs(1, frames, 3)
    for hypothesis in search(log_probs, beam)[0]:
        targets = torch.tensor([[*hypothesis.tokens, 1]])  # it refuses no columns
        sizes = [frames], [len(hypothesis.tokens)]
        loss = functional.ctc_loss(log_probs.transpose(0, 1), targets, *sizes, reduction="sum")
        assert hypothesis.score <= -loss + 1e-10
        assert not is_exact or hypothesis.score == pytest.approx(-float(loss), abs=1e-10)


@pytest.mark.parametrize("phrases", [[], [[1, 2, 3], [2, 2]]])
@pytest.mark.parametrize("classes", [4, 12])
@pytest.mark.parametrize("beam", [1, 2, 5])
def test_a_narrow_beam_is_the_textbook_search(beam, classes, phrases):
    log_probs = random_log_probs(3, 20, classes, sharpness=1.0, seed=beam)
    for hypotheses, row in zip(search(log_probs, beam, phrases=phrases), log_probs, strict=True):
        assert scores_of(hypotheses) == pytest.approx(textbook(row, beam, phrases), abs=1e-10)


def test_hot_words_earn_only_when_whole():
    log_probs = random_log_probs(1, 5, 4)
    expected = {
        tokens: score + 2 * 1.5 * list(itertools.pairwise(tokens)).count((2, 3))
        for tokens, score in brute_force(log_probs[0]).items()
    }
    assert scores_of(search(log_probs, 160, phrases=[[2, 3]])[0]) == pytest.approx(expected)


def test_a_hot_word_wins_a_close_call():
    log_probs = peaks([0, 2, 2, 0, 3, 0])
    log_probs[0, 4, 4] = -1.0
    assert search(log_probs, 2)[0][0].tokens == [2, 3]
    assert search(log_probs, 2, phrases=[[2, 4]])[0][0].tokens == [2, 4]
    assert search(log_probs, 2, phrases=[[2, 4, 1]])[0][0].tokens == [2, 3]


def test_frames_are_those_of_the_likeliest_alignment():
    log_probs = random_log_probs(1, 7, 3)
    alignments = every_alignment(log_probs[0])
    for hypothesis in search(log_probs, 128)[0]:
        _, frames = max(alignments[tuple(hypothesis.tokens)])
        assert hypothesis.frames == frames


@pytest.mark.parametrize("beam", [2, 8])
def test_a_token_that_enters_the_beam_early_keeps_the_frame_of_its_peak(beam):
    log_probs = peaks([0, 0, 0, 2, 2, 0, 0, 0, 2, 0, 0, 0, 3, 3, 3, 4])
    log_probs[0, [0, 6], 2] = -3.0
    log_probs[0, 9, 3] = -3.0
    best = search(log_probs, beam)[0][0]
    assert (best.tokens, best.frames) == ([2, 2, 3, 4], [3, 8, 12, 15])


def test_an_utterance_ignores_its_batch_and_its_padding():
    log_probs = random_log_probs(4, 30, 9)
    lengths = [30, 11, 0, 1]
    for row, length in zip(log_probs, lengths, strict=True):
        row[length:] = math.nan
    before = log_probs.clone()
    options = {"phrases": [[2, 3]], "unknown": UNKNOWN}
    together = search(log_probs, 4, lengths, **options)
    torch.testing.assert_close(log_probs, before, equal_nan=True)
    for hypotheses, row, length in zip(together, log_probs, lengths, strict=True):
        (alone,) = search(row[None, :length], 4, **options)
        assert scores_of(hypotheses) == pytest.approx(scores_of(alone))
        assert [x.frames for x in hypotheses] == [x.frames for x in alone]


def test_there_is_always_a_hypothesis():
    assert search(torch.zeros(2, 0, 5), 4) == [[Hypothesis([], [], 0.0)]] * 2
    assert greedy(torch.zeros(2, 0, 5)) == [Hypothesis([], [])] * 2
    certain = functional.one_hot(torch.tensor([[2, 3]])).log()
    assert search(certain, 4) == [[Hypothesis([2, 3], [0, 1], 0.0)]]
    assert search(certain, 4, max_tokens=1) == [[Hypothesis([], [], -math.inf)]]
    assert search(torch.full((1, 3, 5), math.nan), 4) == [[Hypothesis([], [], -math.inf)]]


def test_half_precision_is_summed_in_float32():
    log_probs = random_log_probs(2, 30, 9).bfloat16()
    assert search(log_probs, 4) == search(log_probs.float(), 4)
