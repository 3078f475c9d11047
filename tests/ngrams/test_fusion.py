"""A search with a language model, against KenLM's scores for the texts that it gives."""

import itertools
import json
import math
import re

import kenlm
import pytest
import torch

import elocute
from elocute.data.tokenizers.base import BLANK
from elocute.data.tokenizers.characters import Characters
from elocute.speech.heads.base import Head
from elocute.speech.heads.ctc.greedy import GreedySearch
from elocute.speech.search.fusion import Fusion, Weights
from elocute.speech.search.hot_words import HotWords
from elocute.speech.search.ngrams.arpa import arpa_blocks
from elocute.speech.search.ngrams.kneser_ney import estimate
from elocute.speech.search.ngrams.scorers import read_scorer
from elocute.speech.search.ngrams.sentences import as_tokens
from elocute.speech.search.options import DecodeConfig
from tests.corpora import entries_of, sing
from tests.pretrained.test_attention import let_any_text_end
from tests.speech.test_ctc_search import random_log_probs
from tests.speech.test_transducer import random_model

CPU = torch.device("cpu")
TEXTS = ["ab ab b", "a ab", "b b a ba", "ab a", "aab b"]
LETTERS = Characters("ab ,AB")
LN_10 = math.log(10)


def arpa_of(folder, sentences, order=3):
    (folder / "lm.arpa").write_text("".join(arpa_blocks(estimate(sentences, order))))
    return folder / "lm.arpa"


def fusion_of(path, tokenizer, weights=(0.7, 0.4), phrases=()):
    hot_words = HotWords([(tokenizer.encode(x), 1.5) for x in phrases], len(tokenizer), CPU)
    return Fusion(hot_words, read_scorer(path, tokenizer, CPU), Weights(*weights))


def earned(fusion, tokenizer, tokens):
    state, total = fusion.start(), 0.0
    for token in map(torch.tensor, tokens):
        total += float(fusion.gains(state, torch.eye(len(tokenizer))[token])[token])
        state = fusion.advance(state, token)
    return total + float(fusion.final(state))


@pytest.mark.parametrize("units", ["words", "tokens"])
@pytest.mark.parametrize("text", ["ab a", " ab  ba b ", "AB, aB b,", "aab"])
def test_a_texts_tokens_earn_its_log_probability(tmp_path, units, text):
    split = str.split if units == "words" else as_tokens(LETTERS)
    path = arpa_of(tmp_path, map(split, TEXTS))
    # Otherwise a word might also be an unknown one that is spelt the same.
    path.write_text(re.sub(r"\S+\t<unk>", "-99\t<unk>", path.read_text()))
    plain = " ".join(text.lower().replace(",", "").split())
    expected = 0.7 * LN_10 * kenlm.Model(str(path)).score(" ".join(split(plain)))
    expected += 0.4 * len(plain.split())
    tokens = [x for token in LETTERS.encode(text) for x in (token, BLANK)]
    assert earned(fusion_of(path, LETTERS), LETTERS, tokens) == pytest.approx(expected, abs=1e-4)


def test_an_unknown_word_costs_more_the_longer_it_is(tmp_path):
    fusion = fusion_of(arpa_of(tmp_path, map(str.split, TEXTS)), LETTERS)
    known, short, long = (earned(fusion, LETTERS, LETTERS.encode(x)) for x in ("ab", "bb", "bbbb"))
    assert known > short > long > -10


def test_a_word_is_judged_by_its_history_before_it_is_whole(tmp_path):
    fusion = fusion_of(arpa_of(tmp_path, [["a", "bab"], ["b", "baa"]] * 5), LETTERS)

    def likelier(prefix):
        state = fusion.start()
        for token in LETTERS.encode(prefix):
            state = fusion.advance(state, torch.tensor(token))
        gains = fusion.gains(state, torch.zeros(len(LETTERS)))
        return max("ab", key=lambda letter: gains[LETTERS.encode(letter)])

    assert [likelier("a ba"), likelier("b ba")] == ["b", "a"]


HEADS = {
    "transducer": (),
    "tdt": ("model.head=tdt",),
    "ctc": ("model.head=ctc",),
    "attention": ("model.head=attention",),
}


@pytest.fixture(params=HEADS)
def model(request):
    model = random_model(*HEADS[request.param])
    if request.param == "attention":
        model.attention.embedding.weight[BLANK] = 0  # or it would end at once
    if request.param == "tdt":
        model.tdt.joiner.output.bias[model.tokenizer.unknown] = -50
    return model


def letters_arpa(folder, tokenizer):
    pieces = tokenizer.pieces()[2:]
    return arpa_of(folder, [pieces, pieces[::-1], pieces[:2] * 2, ["\u2581"]])


@torch.no_grad()
def test_a_wide_beam_adds_the_fusion_to_each_score(model, tmp_path, monkeypatch):
    let_any_text_end(monkeypatch)
    tokenizer, head = model.tokenizer, model.head()
    fusion = fusion_of(
        letters_arpa(tmp_path, tokenizer), tokenizer, phrases=[tokenizer.decode([2, 3])]
    )
    inputs = (
        torch.randn(2, 3, 32),
        torch.tensor([3, 2]),
        DecodeConfig(beam=200, max_tokens=3, guards=False),
    )
    plain = head.beam_search(*inputs, Fusion(HotWords([], len(tokenizer), CPU)))
    for before, after in zip(plain, head.beam_search(*inputs, fusion), strict=True):
        expected = {tuple(x.tokens): x.score + earned(fusion, tokenizer, x.tokens) for x in before}
        found = {tuple(x.tokens): x.score for x in after if len(x.tokens) < 3}
        assert len(found) > 5
        assert found == pytest.approx({tokens: expected[tokens] for tokens in found}, abs=1e-3)


@torch.no_grad()
def test_greedy_search_follows_the_weight_in_any_batch(model, tmp_path):
    tokenizer, head, config = (
        model.tokenizer,
        model.head(),
        DecodeConfig(max_tokens=20, guards=False),
    )
    path = arpa_of(tmp_path, [[tokenizer.pieces()[3]] * 30, ["\u2581"]])
    frames, lengths = 3 * torch.randn(3, 20, 32), torch.tensor([20, 7, 0])
    plain = head.greedy_search(frames, lengths, config)
    assert head.fused_search(frames, lengths, config, fusion_of(path, tokenizer, (0, 0))) == plain
    fusion = fusion_of(path, tokenizer, (2, 0))
    fused = head.fused_search(frames, lengths, config, fusion)
    for row, hypothesis in enumerate(fused):
        assert head.fused_search(frames[[row]], lengths[[row]], config, fusion) == [hypothesis]

    def share(hypotheses):
        tokens = [token for x in hypotheses for token in x.tokens]
        return tokens.count(3) / len(tokens)

    assert share(fused) > share(plain)


def test_fused_ctc_gives_the_same_in_chunks(tmp_path):
    fusion = fusion_of(arpa_of(tmp_path, map(str.split, TEXTS)), LETTERS)
    log_probs = random_log_probs(2, 40, len(LETTERS)).float()
    whole = GreedySearch(2, 1, None, fusion).advance(log_probs, torch.tensor([40, 40]))
    search = GreedySearch(2, 1, None, fusion)
    for first, after in itertools.pairwise([0, 1, 1, 8, 9, 30, 40]):
        search.advance(log_probs[:, first:after], torch.tensor([after - first] * 2))
    assert (
        search.hypotheses
        == whole
        != GreedySearch(2, 1, None).advance(log_probs, torch.tensor([40, 40]))
    )


def test_a_model_for_another_recogniser_is_refused(tmp_path):
    for units, reason in (("\u2581the \u2581cat s", "tokens that"), ("xyz zyx", "cannot write")):
        with pytest.raises(elocute.ElocuteError, match=reason):
            read_scorer(arpa_of(tmp_path, [units.split()]), LETTERS, CPU)


@pytest.mark.parametrize("units", ["tokens", "words"])
def test_a_language_model_tips_an_unclear_word(tone_run, tmp_path, elocute_cli, units):
    model, unclear = elocute.load(tone_run), sing("do")[:5600] + 0.85 * sing("mi")[:5600]
    for word in ("do", "mi"):
        (tmp_path / "text.txt").write_text(f"{word.upper()}!\n" * 50 + "re 7\n")
        flags = "--model", tone_run, "--out", tmp_path / "lm.arpa.gz", "--units", units
        _, out, err = elocute_cli("lm", tmp_path / "text.txt", *flags)
        assert f"model of {units}" in out
        assert "cannot write '7'" in err
        options = {"lm": tmp_path / "lm.arpa.gz", "lm_weight": 3, "beam": 4}
        assert elocute.transcribe(model, [unclear], **options)[0].text == word


def test_the_weight_is_tuned_on_validation_data_that_the_model_has_not_seen(
    tone_run, manifest, tmp_path, elocute_cli, monkeypatch
):
    monkeypatch.setattr(Head, "lm_weights", Weights(0.33, 1.1))  # as a plugin's head may have them
    (tmp_path / "more.txt").write_text("do do do do do do\n" * 200)
    texts = manifest, tmp_path / "more.txt"
    _, out, err = elocute_cli("lm", *texts, "--model", tone_run, "--out", tmp_path / "lm.arpa")
    assert f"{len(entries_of(manifest))} sentences are left out" in err
    assert "from 200 sentences" in out

    def scores(*flags):
        _, out, err = elocute_cli("eval", tone_run, "--json", "--beam", "4", *flags)
        return json.loads(out)["wer"], err

    tuned, said = scores("--lm", tmp_path / "lm.arpa")
    assert "On validation data" in said
    assert tuned <= scores()[0] < scores("--lm", tmp_path / "lm.arpa", "--lm-weight", "5")[0]
