"""The attention head's searches, guards and word times, against brute force."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn

import elocute
from elocute.data.tokenizers.characters import Characters
from elocute.speech.heads.autoregressive import search, state
from elocute.speech.heads.autoregressive.alignment import first_frames
from elocute.speech.heads.autoregressive.decoder import StepDecoder
from elocute.speech.heads.autoregressive.head import AttentionConfig
from elocute.speech.heads.autoregressive.search import Candidate, Searcher
from elocute.speech.search.fusion import Fusion
from elocute.speech.search.hot_words import HotWords
from elocute.speech.search.options import DecodeConfig
from tests.corpora import LEARNS_TONES, sing, small_model, tone_corpus

TOKENIZER = Characters("ab", has_unknown=False)
CPU = torch.device("cpu")


class RecurrentDecoder(StepDecoder):
    """Has no attention: a GRU starts from the utterance's first frame."""

    def __init__(self, width, rows):
        super().__init__()
        self.embedding = nn.Embedding(rows, width)
        self.gru = nn.GRU(width, width, batch_first=True)

    def teacher_force(self, sequences, frames, frame_counts):
        rows = zip(map(torch.tensor, sequences), frames, strict=True)
        return torch.cat([self.gru(self.embedding(tokens), x[:1])[0] for tokens, x in rows])

    def logits(self, states, first_rows=None):
        return states @ self.embedding.weight[:first_rows].T

    def start(self, frames, lengths):
        return RecurrentState(self, frames[:, 0])


class RecurrentState:
    def __init__(self, decoder, hidden):
        self.decoder, self.hidden = decoder, hidden

    def prefill(self, prompts):
        return self.step(torch.tensor(prompts))

    def step(self, tokens):
        self.hidden = self.decoder.gru(self.decoder.embedding(tokens), self.hidden[None])[1][0]
        return self.hidden

    def reorder(self, hypotheses, utterances):
        self.hidden = self.hidden[hypotheses]


class RecurrentConfig(AttentionConfig):
    def build_decoder(self, width, rows, dropout):
        return RecurrentDecoder(width, rows)


def let_any_text_end(monkeypatch):
    monkeypatch.setattr(search, "_endings", lambda totals, end: totals[..., end])


def random_head(seed, kind=AttentionConfig):
    torch.manual_seed(seed)
    head = kind(kind="attention", blocks=1, heads=2).build(8, TOKENIZER, 0.0).eval()
    return head, torch.randn(3, 9, 8), torch.tensor([9, 4, 6])


@pytest.mark.parametrize("phrases", [[], [[2, 1]]])
@pytest.mark.parametrize(
    ("seed", "kind"), [(0, AttentionConfig), (1, AttentionConfig), (2, RecurrentConfig)]
)
@torch.no_grad()
def test_a_wide_beam_finds_the_likeliest_texts_with_their_probabilities(
    monkeypatch, seed, kind, phrases
):
    monkeypatch.setattr(state, "_CACHED_TOKENS", 1)  # so that the cache has to grow
    let_any_text_end(monkeypatch)
    head, frames, lengths = random_head(seed, kind)
    config = DecodeConfig(beam=64, max_tokens=5, guards=False)
    beams = head.beam_search(
        frames, lengths, config, Fusion(HotWords([(x, 0.4) for x in phrases], 3, CPU))
    )
    texts = [list(x) for size in range(5) for x in itertools.product((1, 2), repeat=size)]
    for row, beam in enumerate(beams):
        scores = {}
        for text in texts:
            targets = torch.tensor([text], dtype=torch.int64), torch.tensor([len(text)])
            bonus = 0.8 * sum([a, b] in phrases for a, b in itertools.pairwise(text))
            scores[tuple(text)] = bonus - float(head.loss(frames[[row]], lengths[[row]], *targets))
        found = {tuple(x.tokens): x.score for x in beam if len(x.tokens) < 5}
        assert found == pytest.approx(scores, abs=1e-4)


@torch.no_grad()
def test_a_beam_does_not_stop_early_to_spare_the_cost_of_more_words(monkeypatch):
    head, frames, lengths = random_head(0)
    end, written = head.prompt_format.end, iter(range(100))
    real_log_probs = Searcher._log_probs

    def log_probs(searcher, tokens):
        """Stopping at once has a chance of 0.2, and each text of four letters one of 0.05."""
        chance = {0: 0.2, 4: 1.0}.get(next(written), 0.0)
        chances = torch.full_like(real_log_probs(searcher, tokens), (1 - chance) / 2)
        chances[:, end] = chance
        return chances.clamp_min(1e-9).log()

    monkeypatch.setattr(Searcher, "_log_probs", log_probs)
    config = DecodeConfig(beam=3, max_tokens=5, guards=False)
    ((best, *_),) = head.beam_search(frames[:1], lengths[:1], config, Fusion(HotWords([], 3, CPU)))
    assert len(best.tokens) == 4 and np.exp(best.score) == pytest.approx(0.05)


@torch.no_grad()
def test_a_beam_of_one_is_the_greedy_search():
    for seed in range(5):
        head, frames, lengths = random_head(seed)
        config = DecodeConfig(max_tokens=20, guards=False)
        beams = head.beam_search(frames, lengths, config, Fusion(HotWords([], 3, CPU)))
        greedy = head.greedy_search(frames, lengths, config)
        assert [beam[0].tokens for beam in beams] == [x.tokens for x in greedy]


def every_path(tokens, frames, path=((0, 0),)):
    token, frame = path[-1]
    if (token, frame) == (tokens - 1, frames - 1):
        yield path
    for after in ((token + 1, frame), (token, frame + 1), (token + 1, frame + 1)):
        if after[0] < tokens and after[1] < frames:
            yield from every_path(tokens, frames, (*path, after))


@pytest.mark.parametrize("shape", [(1, 4), (4, 1), (3, 7), (5, 4)])
def test_time_warping_finds_the_best_of_all_paths(shape):
    for seed in range(10):
        gains = np.random.default_rng(seed).normal(size=shape)
        best = max(every_path(*shape), key=lambda path: sum(gains[place] for place in path))
        assert first_frames(gains) == [
            min(f for t, f in best if t == row) for row in range(shape[0])
        ]


@pytest.mark.parametrize(
    ("candidate", "expected", "may_loop"),
    [
        (Candidate([1, 2] * 40, -1, False), [1, 2], True),
        (Candidate([1, 2] * 40, -1, True), [1, 2] * 40, True),
        (Candidate([1, 2, 2, 1], -1, False), [1, 2, 2, 1], True),
        (Candidate([1, 2, 2, 1], -1, True), [1, 2, 2, 1], False),
    ],
    ids=["it never ends", "it may have been said so", "it has no more room", "it is plain"],
)
def test_only_an_endless_loop_is_cut(monkeypatch, candidate, expected, may_loop):
    head, frames, lengths = random_head(0)
    monkeypatch.setattr(Searcher, "greedy", lambda *_: [candidate])
    (best,) = head.greedy_search(frames[:1], lengths[:1], DecodeConfig())
    assert (best.tokens, best.may_loop) == (expected, may_loop)


@pytest.mark.slow
def test_a_conformer_learns_with_an_attention_head_and_exports_it(tmp_path, manifest):
    data = f"data.train={tone_corpus(tmp_path / 'more', 300, 99)}", f"data.valid={manifest}"
    settings = small_model(*LEARNS_TONES, "model.head=attention", "optim.lr=5e-3")
    run = elocute.train(
        "conformer-tiny", *data, *settings, "data.batch_size=16", out=tmp_path / "run"
    )
    assert elocute.evaluate(run).metrics["wer"] < 0.2
    assert elocute.load(run).transcribe([sing("re fa")], beam=3) == ["re fa"]
    export = elocute.export(run, "onnx", tmp_path / "onnx")
    assert export.record["differences"].keys() == {"features.onnx", "encoder.onnx", "decoder.onnx"}
