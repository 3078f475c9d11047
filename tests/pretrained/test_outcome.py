"""Scores by corpus and by language, and what a run tells of them."""

import itertools
import json
import shutil

import jiwer
import numpy as np
import pytest
from huggingface_hub import ModelCard

import elocute
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.corpus import read_corpora, read_scored
from elocute.run.report.outcome import Outcome, PartScores, read_outcome
from elocute.scoring.evaluation import Evaluation, combine, format_scores
from elocute.speech.asr import evaluation
from elocute.speech.decode.transcript import Transcript
from elocute.speech.finetune import timing
from elocute.store.folder import RunFolder
from tests.corpora import copy_of_run, entries_of, write_manifest
from tests.test_report import Page

QUICK = (
    "decode.max_tokens=3",
    "decode.guards=false",
    "decode.beam=1",
    "data.batch_size=4",
    "train.device=cpu",
)
LICENSE = "<b>tones-1.0"


def corpus_file(path, manifest, rows):
    """The manifest's recordings, with other fields."""
    path.parent.mkdir(exist_ok=True)
    return write_manifest(
        path, [x | row for x, row in zip(entries_of(manifest), rows, strict=False)]
    )


@pytest.fixture
def scores_of(whisper, monkeypatch):
    """Evaluates a model that hears the given texts and languages."""

    def score(paths, heard, keeps_style=False, **options):
        model = elocute.load(whisper)
        model.keeps_style = keeps_style
        transcripts = {i: Transcript(text, [], [], code) for i, (text, code) in enumerate(heard)}
        monkeypatch.setattr(evaluation, "decode_corpus", lambda *_: evaluation.Decoded(transcripts))
        return elocute.evaluate(model, paths, **options)

    return score


def test_eval_scores_each_corpus_and_language_by_its_own_rules(scores_of, manifest, tmp_path):
    first = [{"text": "un deux", "language": "fr"}, {"text": "今天天气很好", "language": "zh"}]
    second = [{"text": "trois six sept", "language": "French"}, {"text": "hm"}]
    paths = [
        corpus_file(tmp_path / f"{i}.jsonl", manifest, x) for i, x in enumerate([first, second])
    ]
    heard = [("un deux", "fr"), ("今天天气不好", "zh"), ("trois dix", "en"), ("hm", "en")]
    result = scores_of(paths, heard)
    french, chinese = (result.details["languages"][code] for code in ("fr", "zh"))
    texts = ["un deux", "trois six sept"], ["un deux", "trois dix"]
    rates = {"wer": jiwer.wer(*texts), "cer": jiwer.cer(*texts)}
    assert french == pytest.approx({"examples": 2, **rates, "language_accuracy": 0.5})
    assert list(chinese.items())[1] == ("cer", pytest.approx(1 / 6))
    assert result.details["corpora"]["1.jsonl"]["wer"] == 2 / 4
    assert result.metrics["language_accuracy"] == 2 / 3
    assert result.rows[2]["heard_language"] == "en"
    assert "language_accuracy" not in scores_of(paths, heard, language="fr").metrics
    assert "corpora" not in scores_of(paths[0], heard).details


def test_a_model_that_keeps_its_style_is_scored_in_each_corpus_own(scores_of, manifest, tmp_path):
    plain = corpus_file(tmp_path / "plain.jsonl", manifest, [{"text": "DO RE"}])
    written = corpus_file(tmp_path / "written.jsonl", manifest, [{"text": "Do, re."}])
    heard = [("Do re.", "en")] * 2
    for keeps_style, expected in ((True, [0, 0.5]), (False, [1, 0.5])):
        corpora = scores_of([plain, written], heard, keeps_style).details["corpora"]
        assert [scores["wer"] for scores in corpora.values()] == expected


def test_a_source_is_compared_in_the_style_of_a_model_that_keeps_it(scores_of, manifest, tmp_path):
    plain = corpus_file(tmp_path / "plain.jsonl", manifest, [{"text": "DO RE"}])
    written = corpus_file(tmp_path / "written.jsonl", manifest, [{"text": "Do, re."}])
    files = tmp_path / "source.jsonl", tmp_path / "tuned.jsonl"
    for file, keeps_style in zip(files, (False, True), strict=True):
        scores_of([plain, written], [("Do re.", "en")] * 2, keeps_style, details=file)
    comparison = elocute.compare(*files)
    assert (comparison.first, comparison.second) == (0.25, 0.25)
    files[0].write_text(
        files[0].read_text().replace("Do re.", "Do, re.")
    )  # as a person corrects it
    assert elocute.compare(*files).first == 0


def test_the_loss_is_in_each_utterances_own_language(whisper, manifest, tmp_path):
    model = elocute.load(whisper)

    def loss(*languages):
        rows = [entries_of(manifest)[0] | {"language": code} for code in languages]
        data = write_manifest(tmp_path / f"{''.join(languages)}.jsonl", rows)
        return elocute.evaluate(model, data, max_tokens=1, guards=False).metrics["loss"]

    french, swahili = loss("fr"), loss("sw")
    assert french != pytest.approx(swahili, rel=1e-3)
    assert loss("fr", "sw") == pytest.approx((french + swahili) / 2, rel=1e-4)


def test_the_corpora_of_two_tasks_are_not_averaged():
    corpora = {"/home/a.jsonl": {"wer": 0.25}, "/home/b.jsonl": {"wer": 0.75}}
    metrics = combine(
        dict.fromkeys("xy", Evaluation({"wer": 0.5}, (), {"corpora": corpora}))
    ).metrics
    assert metrics["y/corpus.2.wer"] == 0.75
    assert "corpus.2.wer" not in metrics
    assert format_scores(metrics) == "WER 50.0%, x WER 50.0%, y WER 50.0%"


@pytest.fixture(scope="session")
def bilingual_run(made_once, whisper, manifest):
    def make(folder):
        source = shutil.copytree(whisper, folder / "source")
        (source / "README.md").write_text(f"---\nlicense: other\nlicense_name: {LICENSE}\n---\n")
        paths = [
            corpus_file(folder / user / "train.jsonl", manifest, [{"language": code}] * 8)
            for user, code in (("alice", "fr"), ("bob", "sw"))
        ]
        settings = f"model.init={source}", "train.max_steps=1", "data.valid_fraction=0.25"
        elocute.train("finetune", *settings, *QUICK, data=paths, out=folder / "run")

    return made_once("bilingual-run", make) / "run"


def test_info_the_report_and_the_card_tell_the_same(bilingual_run, tmp_path, elocute_cli):
    run = copy_of_run(bilingual_run, tmp_path / "run")
    outcome = json.loads(elocute_cli("info", run, "--json")[1])["outcome"]
    names = [part["name"] for part in outcome["scores"]]
    assert names == ["", "train.jsonl (1)", "train.jsonl (2)", "fr", "sw"]
    assert (outcome["languages"], outcome["source_license"]) == (["fr", "sw"], LICENSE)
    again = elocute.evaluate(run, keep=True).details["languages"]["sw"]
    assert outcome["scores"][-1]["after"]["cer"] == pytest.approx(again["cer"])

    elocute.export(run, "elocute", tmp_path / "export")
    card = ModelCard.load(tmp_path / "export/README.md")
    assert (card.data.language, card.data.license) == (["fr", "sw"], None)
    assert "<b>" not in card.text
    assert f"data: the language sw |  | WER {again['wer']:.1%}" in card.text
    page = Page(elocute.report(run, examples=False).read_text())
    for text in (elocute_cli("info", run)[1], "\n".join(page.texts), card.text.replace("\\", "")):
        for part in outcome["scores"]:
            assert part["name"] in text
            assert format_scores(part["before"]) in text
            assert format_scores(part["after"]) in text
        assert all(x in text for x in ("fr, sw", LICENSE, "not measured; data.general=PATH"))
        assert "alice" not in text


def test_a_language_that_is_all_of_a_corpus_is_told_once():
    parts = [("corpus", "calls", 0.25), ("corpus", "talks", 0.5)]
    parts += [("language", "fr", 0.25), ("language", "sw", 0.75)]
    scores = [PartScores(kind=kind, name=name, after={"wer": x}) for kind, name, x in parts]
    outcome = Outcome(scores=scores)
    assert outcome.lines()[::2] == [
        "On the corpus calls and the language fr:",
        "On the corpus talks:",
        "On the language sw:",
    ]
    assert [row[-1] for row in outcome.table()] == ["After", "WER 25.0%", "WER 50.0%", "WER 75.0%"]


def test_the_licence_is_carried_through_exports_and_further_runs(
    bilingual_run, whisper, manifest, tmp_path, elocute_cli
):
    elocute.export(bilingual_run, "elocute", tmp_path / "export", license="mit")
    settings = *QUICK, f"data.train={manifest}", "train.max_steps=1", "data.valid_fraction=0"
    source = f"model.init={tmp_path / 'export'}"
    said = elocute_cli("train", "finetune", source, *settings, "--out", tmp_path / "run")[2]
    assert f"The source's licence: mit, {LICENSE}" in said
    converted = elocute.convert(whisper, out=tmp_path / "converted")
    assert elocute.info(converted)["outcome"]["source_license"] == "not stated"


@pytest.mark.parametrize(
    ("share", "before", "after", "note"),
    [
        (0, "WER 10.0%, CER 4.0%", "WER 12.0%, CER 5.0%", ""),
        (0.5, "WER 10.0%, CER 4.0%", "WER 12.0%, CER 5.0%", "50% is model-labelled"),
        (
            1,
            "",
            "differs from the source in 12.0% of words and 5.0% of characters",
            "model-labelled",
        ),
    ],
)
def test_the_general_data_and_the_blend_are_told(
    bilingual_run, tmp_path, share, before, after, note
):
    folder = RunFolder(copy_of_run(bilingual_run, tmp_path / "run"))
    stored = json.loads((folder.path / "run.json").read_text())
    stored["jobs"][-1]["baseline"] |= {"valid_general_wer": 0.1, "valid_general_cer": 0.04}
    (folder.path / "run.json").write_text(json.dumps(stored))
    record = folder.scores("trainer")[-1] | {"valid_general_wer": 0.12, "valid_general_cer": 0.05}
    record |= {"valid_general_model_labelled": share, "valid_blend": 0.6}
    folder.metrics.write_text(json.dumps(record) + "\n")
    outcome = read_outcome(folder)
    assert outcome.table()[-1] == ["General data", "", before, after]
    blend, *others = outcome.notes
    assert "60% of the way from the source" in blend
    assert [note in x for x in others] == [True] * bool(note)


def test_a_sample_for_validation_has_as_many_of_each_corpus(manifest, tmp_path):
    small = corpus_file(tmp_path / "small.jsonl", manifest, [{}] * 2)
    medium = corpus_file(tmp_path / "medium.jsonl", manifest, [{}] * 9)
    config = AudioDataConfig(train=[manifest], valid=[manifest, small, medium], valid_sample=12)
    _, valid = read_corpora(config)
    assert np.bincount(valid.sources).tolist() == [5, 2, 5]
    assert len({example.origin for example in valid}) == 12
    assert list(read_scored(config, [])) == list(valid)
    assert len(read_scored(config, [manifest])) == 42


def test_a_timed_run_scores_both_models_on_what_it_can_afford(
    wav2vec2, manifest, tmp_path, monkeypatch, elocute_cli
):
    monkeypatch.setattr(timing, "monotonic", itertools.count(step=3).__next__)  # for 4 of them
    few = corpus_file(tmp_path / "few.jsonl", manifest, [{"language": "fr"}] * 4)
    data = f"data.train={few}", f"data.valid={manifest}"
    settings = f"model.init={wav2vec2}", "train.minutes=20", "train.max_epochs=1"
    said = elocute_cli("train", "finetune", *QUICK, *data, *settings, "--out", tmp_path / "run")[2]
    assert "data.valid_sample=32" in said  # three scorings of them take 6% of the time
    assert "validating on 32 utterances" in said
    assert "On the validation data, 32 examples:\n  before  WER" in said


def test_a_timed_run_spends_no_validation_on_a_half_taught_model(
    wav2vec2, manifest, tmp_path, elocute_cli
):
    data = f"data.train={manifest}", "data.valid_fraction=0.1", "train.eval_every=0"
    settings = f"model.init={wav2vec2}", *data, "train.minutes=20", "train.max_epochs=1"
    said = elocute_cli("train", "finetune", *settings, "--out", tmp_path)[2]
    assert said.index("train.minutes allows") < said.index(" validation: ")
    assert said.count(" validation: ") == 1
