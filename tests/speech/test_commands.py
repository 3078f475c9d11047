import json
import re
import shutil
import subprocess
import sys

import pytest
import torch

import elocute
from elocute.cli import app, old_programs
from elocute.store.folder import RunFolder
from elocute.store.metrics_log import read_records
from tests.corpora import SMALL_MODEL, entries_of, tone_corpus, write_manifest
from tests.engine.toy import logged, saved_steps

LEARNS = (
    "train.max_steps=250",
    "optim.lr=1e-2",
    "augment.frequency_masks=0",
    "train.ema_decay=0.9",
)


@pytest.fixture(scope="module")
def run(made_once):
    """A trained run that has been moved, and whose training data is gone."""

    def make(root):
        data = f"data.train={tone_corpus(root / 'corpus', 80)}"
        elocute.train("conformer-tiny", data, *SMALL_MODEL, *LEARNS, out=root / "run")
        shutil.rmtree(root / "corpus")
        (root / "run").rename(root / "moved")

    return made_once("moved-run", make) / "moved"


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return tone_corpus(tmp_path_factory.mktemp("unseen"), 20, seed=1000)


def test_eval_and_transcribe_agree_and_the_model_has_learnt(run, unseen, elocute_cli):
    import jiwer

    status, out, _ = elocute_cli("eval", run, "--data", unseen, "--json")
    scores, entries = json.loads(out), entries_of(unseen)
    assert (status, scores["utterances"]) == (0, 20)
    assert scores["wer"] < 0.15

    paths = [entry["audio_filepath"] for entry in entries]
    lines = list(map(json.loads, elocute_cli("transcribe", run, *paths, "--json")[1].splitlines()))
    assert [line["path"] for line in lines] == paths
    assert (
        jiwer.wer([e["text"] for e in entries], [line["text"] for line in lines]) == scores["wer"]
    )
    assert elocute_cli("transcribe", run, paths[0])[1] == lines[0]["text"] + "\n"


@pytest.mark.parametrize(
    "options",
    [
        "model.head.loss.mode=pruned model.head.loss.band=2 "
        "model.head.loss.topology=standard model.head.loss.fastemit=0.01",
        "model.head.predictor.kind=lstm model.head.joiner.activation=tanh model.aux_heads.ctc=null "
        "data.batch_size=null data.batch_seconds=5",
    ],
)
@pytest.mark.thorough
def test_other_models_and_losses_learn(tmp_path, settings, unseen, options):
    elocute.train(
        "conformer-tiny", *settings, *LEARNS, *options.split(), f"data.valid={unseen}", out=tmp_path
    )
    assert logged(tmp_path)[-1]["valid_wer"] < 0.3


def test_a_run_records_where_it_came_from(run):
    (job,) = json.loads((run / "run.json").read_text())["jobs"]
    assert job["config_files"][0].endswith("conformer-tiny.yaml")
    assert "optim.lr=1e-2" in job["overrides"]
    assert job["versions"]["elocute"] == elocute.__version__
    model = elocute.load(run)
    assert isinstance(model, torch.nn.Module)
    assert not model.training


def test_help_has_every_command_whole_and_no_names_of_types(elocute_cli):
    listed = elocute_cli("--help")[1]
    commands = re.findall(r"^  ([a-z-]+) ", listed.partition("Transcribe:")[2], re.MULTILINE)
    assert sorted(commands) == sorted(x.name for x in app.registered_commands)
    assert "...\n" not in listed.partition("Options:")[2]
    for command in set(commands) - set(old_programs.DESCRIPTIONS):
        assert not re.search(r"<[a-z]|\{[A-Z]", elocute_cli(command, "--help")[1])


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "elocute", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "transcribe" in done.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "pydantic"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train conformer-tiny --out {tmp}/r", "add data.train=PATH"),
        ("train conformer-tiny data.trian=x --out {tmp}/r", "Did you mean data.train?"),
        ("train conformer-tiny data.train={tmp}/none --out {tmp}/r", "none: there is no such file"),
        ("train conformer-tiny data.train={bad} --out {tmp}/r", "bad.jsonl:1: there is no audio"),
        ("train conformer-tiny data.train={good} data.valid={bad} --out {tmp}/r", "bad.jsonl:1"),
        ("train conformer-tiny data.train={good} train.device=gpu --out {tmp}/r", "device 'gpu'"),
        ("train conformer-tiny data.train={good} --out {bad}", "is a file"),
        ("train conformer-tiny data.train={good} --out {bad}/r", "Not a directory"),
        ("eval {tmp} --data {good}", "holds no run"),
        ("eval {run} --data {good} --checkpoint 7", "no checkpoint 7"),
        ("eval {run} --data {good} --task x", "has 1 task"),
        ("eval {run} --follow --job ../x", "cannot name an evaluator"),
        ("transcribe {run} {tmp}/none.wav", "no audio file"),
        ("transcribe {run} {good}", "cannot be decoded"),
        ("report {tmp}", "not an elocute run"),
        ("tune conformer-tiny --search optim.lr=1 --out {tmp}/r", "nothing to choose from"),
        ("tune conformer-tiny --search optim.rl=1..2 --out {tmp}/r", "Did you mean optim.lr?"),
    ],
)
def test_mistakes_get_a_short_error(tmp_path, run, manifest, elocute_cli, command, message):
    bad = write_manifest(tmp_path / "bad.jsonl", [{"audio_filepath": "gone.wav", "text": "do"}])
    words = (word.format(tmp=tmp_path, run=run, good=manifest, bad=bad) for word in command.split())
    status, out, err = elocute_cli(*words)
    assert (status, out) == (1, "")
    assert err.startswith("error: ")
    assert message in err
    assert not list(tmp_path.glob("r/metrics.jsonl"))


def test_a_missing_extra_names_its_install_command(tmp_path, elocute_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "espeakng_loader", None)
    status, _, err = elocute_cli("demo", "--out", tmp_path)
    assert status == 1
    assert "pip install 'elocute[demo]'" in err


def test_a_new_run_can_start_from_a_frozen_encoder(tmp_path, run, settings, capsys):
    rules = f"train.init_from_checkpoint_rules={{{run}: {{rules: [['(encoder.*)', '%s']]}}}}"
    elocute.train("conformer-tiny", *settings, rules, "train.freeze=encoder", out=tmp_path)
    old, new = (elocute.load(folder) for folder in (run, tmp_path))
    torch.testing.assert_close(new.encoder.state_dict(), old.encoder.state_dict(), rtol=0, atol=0)
    rows = [line.split() for line in capsys.readouterr().err.splitlines()]
    assert ["joiner.output.bias", "fresh"] in rows


def test_two_recognisers_share_an_encoder(tmp_path, settings, unseen, elocute_cli):
    tasks = (
        "tasks.pieces.weight=1",
        f"tasks.letters.data.train={unseen}",
        "tasks.letters.tokenizer.kind=characters",
    )
    elocute.train("conformer-tiny", *settings, *tasks, "multitask.share=encoder", out=tmp_path)
    pieces, letters = (elocute.load(tmp_path, task=name) for name in ("pieces", "letters"))
    torch.testing.assert_close(pieces.encoder.state_dict(), letters.encoder.state_dict())
    assert len(pieces.tokenizer) != len(letters.tokenizer)
    scores = json.loads(elocute_cli("eval", tmp_path, "--task", "letters", "--json")[1])
    assert scores["loss"] == pytest.approx(logged(tmp_path)[-1]["valid_letters/loss"])
    followed = json.loads(elocute_cli("eval", tmp_path, "--follow", "--json")[1])
    by_trainer = logged(tmp_path)[-1]
    assert followed == pytest.approx({key: by_trainer[key] for key in by_trainer if key != "epoch"})
    assert "choose one of pieces, letters" in elocute_cli("eval", tmp_path)[2]


@pytest.mark.thorough
def test_an_evaluator_scores_every_checkpoint_despite_retention(tmp_path, settings):
    options = ("train.max_steps=24", "checkpoint.every_steps=2", "train.eval_every=2")
    options = (*settings, *options, "checkpoint.keep_last=1", "checkpoint.keep_best=0")
    elocute.train("conformer-tiny", *options, "train.job_steps=2", out=tmp_path)
    command = [sys.executable, "-m", "elocute", "eval", tmp_path, "--follow", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as evaluator:
        try:
            first = evaluator.stdout.readline()
            elocute.train("conformer-tiny", *options, out=tmp_path)
            printed = [json.loads(line) for line in (first, *evaluator.stdout)]
            assert evaluator.wait(60) == 0
        finally:
            evaluator.kill()
    assert printed == read_records(tmp_path / "evaluations/evaler.jsonl")
    by_trainer = {
        record["step"]: record["valid_loss"] for record in RunFolder(tmp_path).scores("trainer")
    }
    assert {r["step"]: r["valid_loss"] for r in printed} == pytest.approx(by_trainer, rel=1e-4)
    assert len(by_trainer) == 12


@pytest.mark.thorough
def test_tune_finds_the_better_value_prunes_and_resumes(tmp_path, settings, elocute_cli):
    command = ("tune", "conformer-tiny", *settings, "train.max_steps=24", "train.eval_every=8")
    command += ("train.metric=loss", "--search", "optim.lr=log:1e-6..1e-2", "--out", tmp_path)
    command += ("--search", "model.head.predictor.context=1..2")
    assert "continues the search" not in elocute_cli(*command, "--trials", 2)[2]
    status, out, err = elocute_cli(*command, "--trials", 7)
    assert (status, err.count("Trial ")) == (0, 5)
    trials = sorted(tmp_path.glob("trial-*"))
    finished = [trial for trial in trials if saved_steps(trial)[-1] == 24]
    assert 3 <= len(finished) < len(trials) == 7
    best = min(finished, key=lambda t: min(r["valid_loss"] for r in RunFolder(t).scores("trainer")))
    assert out.startswith(f"Best: {best},")
    assert (tmp_path / "best.yaml").read_text() == (best / "config.yaml").read_text()


@pytest.mark.thorough
def test_an_interrupted_trial_goes_on_and_an_evaluator_can_report(tmp_path, settings, elocute_cli):
    command = ("tune", "conformer-tiny", *settings, "reporting_job=evaler", "train.eval_every=0")
    command += ("train.metric=loss", "train.job_steps=4", "--search", "optim.lr=1e-3,1e-2")
    command += ("--trials", 1, "--out", tmp_path)
    assert "continues the search" in elocute_cli(*command)[2]
    status, out, err = elocute_cli(*command)
    assert (status, "Resuming after step 4" in err) == (0, True)
    best = min(r["valid_loss"] for r in RunFolder(tmp_path / "trial-000").scores("evaler"))
    assert f"valid_loss {best:.4g}" in out


def test_a_trial_that_cannot_run_does_not_end_the_search(tmp_path, settings, elocute_cli):
    search = ("--search", "model.encoder.width=8..800", "--trials", 2, "--out", tmp_path)
    status, _, err = elocute_cli("tune", "conformer-tiny", *settings, *search)
    assert (status, err.count("multiple of twice the heads")) == (1, 2)


def test_weights_that_would_change_their_meaning_are_refused(tmp_path, run, manifest, settings):
    entries = [entry | {"text": entry["text"].upper()} for entry in entries_of(manifest)]
    shouted = write_manifest(tmp_path / "shouted.jsonl", entries)
    for message, *overrides in (
        (
            "another vocabulary",
            f"train.init_from_checkpoint_rules={{{run}: null}}",
            f"data.train={shouted}",
        ),
        (
            "same settings",
            "multitask.share=encoder",
            "tasks.a.weight=1",
            "tasks.b.model.encoder.heads=2",
        ),
        (
            "same tokenizer",
            "multitask.share=joiner",
            "tasks.a.weight=1",
            f"tasks.b.data.train={shouted}",
        ),
        ("nothing to train", "train.freeze=a", "tasks.a.weight=1", "tasks.b.weight=1"),
    ):
        with pytest.raises(elocute.ElocuteError, match=message):
            elocute.train("conformer-tiny", *settings, *overrides, out=tmp_path / message)
