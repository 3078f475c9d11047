"""Answers as spans of a passage."""

import json
import re
import string

import numpy as np
import pytest
import torch

import elocute
from elocute.text.answering.config import score_answers
from elocute.text.answering.task import answer_positions
from elocute.text.data.questions import read_questions
from tests.corpora import PHRASES, real_data, write_manifest
from tests.engine.toy import logged
from tests.text.families import saved


def squads_scores(guess, answers):
    """As the paper has it: punctuation and articles are ignored, and the best answer counts."""

    def bag(text):
        bare = "".join(x for x in text.lower() if x not in string.punctuation)
        return re.sub(r"\b(a|an|the)\b", " ", bare).split()

    def f1(ours, theirs):
        shared = sum(min(ours.count(word), theirs.count(word)) for word in set(ours))
        precision, recall = (shared / max(len(x), 1) for x in (ours, theirs))
        return 2 * precision * recall / (precision + recall) if shared else 0

    return max(bag(guess) == bag(x) for x in answers), max(f1(bag(guess), bag(x)) for x in answers)


def questions(count, phrases):
    """Only the dog is ever found. To match any pet with its phrase, a tiny model needs luck."""
    random = np.random.default_rng(count)
    for _ in range(count):
        others = random.choice([PHRASES[0], *PHRASES[3:]], phrases).tolist()
        others.insert(random.integers(phrases + 1), PHRASES[random.integers(1, 3)])
        passage, pet = " . ".join(others), random.choice(["dog", "dog", "owl"])
        found = ["ran home"] * (pet in passage)
        answers = {"text": found, "answer_start": [passage.index(x) for x in found]}
        yield {"question": pet, "context": passage, "answers": answers}


@pytest.mark.parametrize("language", ["en", "zh"])
def test_scores_are_squads(language):
    asked = read_questions([real_data(f"xquad/xquad.{language}.json")])
    random = np.random.default_rng(0)
    spans = [
        np.maximum(x.start + random.integers(-4, 5, 2) + [0, len(x.answers[0])], 0) for x in asked
    ]
    guesses = [x.passage[a:b] or "?!" for x, (a, b) in zip(asked, spans, strict=True)]
    metrics = score_answers(asked, guesses).metrics
    expected = np.mean(
        [squads_scores(guess, x.answers) for x, guess in zip(asked, guesses, strict=True)], 0
    )
    assert len(asked) == 1190
    assert [metrics["exact_match"], metrics["f1"]] == pytest.approx(expected.tolist(), abs=1e-12)
    assert (metrics.get("character_f1", 0) > 0.5) == (language == "zh")


@pytest.mark.parametrize("family", ["Bert", "Roberta", "XLMRoberta"])
def test_windows_are_transformers_and_point_at_the_answer(tmp_path, family):
    _, tokenizer = saved(tmp_path / "hf", family, "ForQuestionAnswering")
    model = elocute.load(
        elocute.convert(tmp_path / "hf", "answer.overlap=20", out=tmp_path / "run")
    )
    path = write_manifest(tmp_path / "a.jsonl", questions(8, phrases=12))
    for question in read_questions([path]):
        windows = list(model.windows(question.text, question.passage))
        settings = {"truncation": "only_second", "max_length": model.max_length, "stride": 20}
        theirs = tokenizer(
            question.text, question.passage, return_overflowing_tokens=True, **settings
        )
        assert [window.row.ids.tolist() for window in windows] == theirs.input_ids
        places = ((x, *answer_positions(question, x)) for x in windows)
        spans = {
            question.passage[x.offsets[a - x.first, 0] : x.offsets[b - x.first, 1]].strip()
            for x, a, b in places
            if a
        }
        assert spans == set(question.answers)


def test_the_loss_is_transformers(tmp_path):
    theirs, tokenizer = saved(tmp_path / "hf", "Bert", "ForQuestionAnswering")
    path = write_manifest(tmp_path / "a.jsonl", questions(4, phrases=1))
    settings = f"data.train={path}", f"model.init={tmp_path / 'hf'}", "data.valid_fraction=0"
    run = elocute.train(
        "question-answering",
        *settings,
        "train.max_steps=1",
        "model.dropout=0",
        out=tmp_path / "run",
    )
    losses = []
    for x in read_questions([path]):
        inputs = tokenizer(x.text, x.passage, return_tensors="pt")
        ends = [x.start, x.start + len(x.answers[0]) - 1] if x.answers else []
        start, end = torch.tensor([[inputs.char_to_token(0, at, 1)] for at in ends] or [[0], [0]])
        losses.append(theirs(**inputs, start_positions=start, end_positions=end).loss.item())
    assert logged(run)[0]["loss"] == pytest.approx(np.mean(losses), rel=1e-5)


def test_it_learns_to_answer_and_to_abstain(tmp_path, bert_run, elocute_cli):
    path = write_manifest(tmp_path / "a.jsonl", questions(300, phrases=9))
    settings = f"data.train={path}", f"model.init={bert_run}", "optim.lr=2e-3", "model.dropout=0"
    run = elocute.train(
        "question-answering", *settings, "train.max_steps=200", out=tmp_path / "run"
    )
    long = write_manifest(tmp_path / "long.jsonl", questions(20, phrases=20))
    assert elocute.evaluate(run, long).metrics["exact_match"] >= 0.9
    passage = " . ".join([*PHRASES[3:] * 8, PHRASES[2], PHRASES[0]])
    out = elocute_cli("answer", run, "dog", "owl", "--passage", passage, "--may-abstain", "--json")[
        1
    ]
    answers = [json.loads(line) for line in out.splitlines()]
    assert [(x["text"], x["start"]) for x in answers] == [
        ("ran home", passage.index("ran")),
        ("", 0),
    ]
    assert [bool(x.text) for x in elocute.load(run).answer([("owl", passage), ("owl", "")])] == [
        True,
        False,
    ]


def test_a_shifted_start_is_mended_and_a_wrong_answer_is_named(tmp_path):
    entry = {"question": "?", "context": "a b a b", "answers": [{"text": "b", "answer_start": 8}]}
    assert read_questions([write_manifest(tmp_path / "a.jsonl", [entry])])[0].start == 6
    with pytest.raises(elocute.ElocuteError, match=r"a\.jsonl:1: the answer 'b' is not in its"):
        read_questions([write_manifest(tmp_path / "a.jsonl", [entry | {"context": "c"}])])
    (tmp_path / "b.json").write_text('{"data": [{"paragraphs": [{"context": "a"}]}]}')
    with pytest.raises(elocute.ElocuteError, match="article 1 is not as in SQuAD"):
        read_questions([tmp_path / "b.json"])
