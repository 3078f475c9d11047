"""Scores by a field, and whether two of them differ."""

import csv
import json

import jiwer
import numpy as np
import pytest
import scipy.stats

import elocute
from elocute.scoring.comparison import difference_of
from elocute.scoring.groups import groups_of
from tests.corpora import copy_of_run, entries_of, sound_run, write_manifest


def errors(draw, words, rate):
    return np.column_stack([draw.binomial(words, rate), words])


def test_the_interval_is_scipys():
    draw = np.random.default_rng(0)
    words = draw.integers(1, 30, 200)
    first, second = errors(draw, words, 0.2), errors(draw, words, 0.17)
    theirs = scipy.stats.bootstrap(
        (first[:, 0], second[:, 0], words),
        lambda a, b, total, axis: (b - a).sum(axis) / total.sum(axis),
        paired=True,
        method="percentile",
        rng=draw,
    )
    ours = difference_of(first, second, [None] * 200)
    assert ours.interval == pytest.approx(theirs.confidence_interval, abs=1e-3)
    assert ours.p_value == pytest.approx(2 * (theirs.bootstrap_distribution >= 0).mean(), abs=5e-3)


def test_drawing_whole_speakers_keeps_false_alarms_rare():
    draw, words, speakers = np.random.default_rng(1), np.full(400, 20), np.arange(400) % 20
    alarms = np.zeros(2)
    for _ in range(30):  # each model suits other speakers, and neither is better
        first, second = (errors(draw, words, draw.uniform(0.1, 0.4, 20)[speakers]) for _ in "ab")
        alarms += [difference_of(first, second, x).significant for x in (speakers, [None] * 400)]
    assert alarms[0] <= 4 < 10 <= alarms[1]


def test_evals_interval_draws_whole_speakers_as_compare_does(tone_run, manifest):
    """Half of the speakers have an error in every utterance, and the others have none."""
    entry = entries_of(manifest)[0]
    words = len(entry["text"].split())
    model = elocute.load(tone_run)
    widths = []
    for speakers in (10, 40):
        texts = entry["text"], " ".join(["x"] * words)
        examples = [
            entry | {"speaker": f"s{i % speakers}", "text": texts[i % 2]} for i in range(40)
        ]
        low, high = elocute.evaluate(model, examples).details["wer_interval"]
        widths.append(high - low)
    binomial = [np.diff(scipy.stats.binom.interval(0.95, n, 0.5))[0] / n for n in (10, 40)]
    assert widths == pytest.approx(binomial, abs=0.03)


def test_a_handful_of_examples_proves_nothing():
    assert not difference_of(np.array([[5, 5]] * 3), np.array([[0, 5]] * 3), [None] * 3).significant
    assert difference_of(np.array([[1, 5]] * 50), np.array([[1, 5]] * 50), [None] * 50).p_value == 1


def test_groups_are_in_order_and_a_measure_is_cut_into_ranges():
    rows = [{"Age": age} for age in (10, "9", None, 9.0, "")] + [{}]
    assert groups_of(rows, "age") == {"9": [1, 3], "10": [0], "(none)": [2, 4, 5]}
    ranges = groups_of([{"duration": x / 10} for x in range(101)], "duration")
    assert (list(ranges)[:2], len(ranges["2 to 4"])) == (["0 to 2", "2 to 4"], 20)


@pytest.fixture
def entries(manifest):
    """The older speakers' transcripts have a word too many."""
    return [
        x | {"age": 30 if index % 2 else 7, "words": "n/a", "text": x["text"] + " fa" * (index % 2)}
        for index, x in enumerate(entries_of(manifest))
    ]


@pytest.mark.parametrize("name", ["m.jsonl", "m.csv"])
def test_eval_keeps_a_corpus_fields_and_scores_by_them(
    tone_run, entries, tmp_path, elocute_cli, name
):
    write_manifest(tmp_path / "m.jsonl", entries)
    with (tmp_path / "m.csv").open("w", newline="") as file:
        csv.writer(file).writerows([entries[0], *(x.values() for x in entries)])
    command = "eval", tone_run, "--data", tmp_path / name, "--by"
    out = elocute_cli(*command, "age", "--json", "--details", tmp_path / "rows.jsonl")[1]
    rows = list(map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines()))
    assert [(int(x["age"]), int(x["speaker"]), x["corpus_words"]) for x in rows] == [
        (x["age"], x["speaker"], "n/a") for x in entries
    ]
    older = [[row[key] for row in rows[1::2]] for key in ("reference", "text")]
    assert json.loads(out)["groups"]["30"] == {"examples": 21, "wer": jiwer.wer(*older)}
    assert f"30   21        WER {jiwer.wer(*older):.1%}" in elocute_cli(*command, "age")[1]
    assert "no field aeg. Did you mean age?" in elocute_cli(*command, "aeg")[2]


def test_two_settings_are_compared_live_or_from_their_details(
    tone_run, entries, tmp_path, elocute_cli
):
    run, data = (
        copy_of_run(tone_run, tmp_path / "run"),
        write_manifest(tmp_path / "m.jsonl", entries),
    )
    hot = "--second", "hot_word=re :30", "--second", "beam=2"
    live = json.loads(
        elocute_cli("compare", run, run, "--data", data, *hot, "--by", "age", "--json")[1]
    )
    assert (live["significant"], live["resampled"], list(live["groups"])) == (
        True,
        "speakers",
        ["7", "30"],
    )
    assert live["confusions"][0]["output"] == "re"
    for side, flags in (("first", ()), ("second", ("--hot-word", "re :30", "--beam", "2"))):
        out = elocute_cli(
            "eval", run, "--data", data, "--json", "--details", tmp_path / side, *flags
        )[1]
        assert json.loads(out)["wer"] == live[side]
    stored = elocute.compare(tmp_path / "first", tmp_path / "second", by="age")
    assert stored.interval == tuple(live["interval"])
    assert (
        "The first has a significantly lower WER"
        in elocute_cli("compare", run, tmp_path / "second", "--data", data)[1]
    )
    assert "other texts" in elocute_cli("compare", run, tmp_path / "second")[2]
    assert "Did you mean beam?" in elocute_cli("compare", run, run, "--first", "baem=2")[2]
    assert "is not a line that" in elocute_cli("compare", data, tmp_path / "second")[2]
    (tmp_path / "weights.pt").write_text("{}")  # its name makes it a model
    assert "is not a line that" not in elocute_cli("compare", run, tmp_path / "weights.pt")[2]


def test_classifiers_are_compared_too(made_once):
    run = sound_run(made_once)
    comparison = elocute.compare(run, run, run.with_name("sounds"), by="reference")
    accuracy = elocute.evaluate(run, run.with_name("sounds")).metrics["accuracy"]
    assert (comparison.first, comparison.difference) == (pytest.approx(1 - accuracy), 0)
    assert list(comparison.groups) == ["do", "mi", "re"]
