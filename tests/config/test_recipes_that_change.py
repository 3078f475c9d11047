"""The same command resumes a run under the recipe, and the defaults, that it began with."""

import json
import shutil

import pytest
import yaml

import elocute
from elocute.run.recipes import RECIPES
from tests.corpora import topic_table
from tests.engine.toy import final_files


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """The file of `text-classifier`, as a later release might edit it."""
    copy = tmp_path / "text-classifier.yaml"
    shutil.copy(RECIPES["text-classifier"], copy)
    monkeypatch.setitem(RECIPES, "text-classifier", copy)
    monkeypatch.chdir(tmp_path)
    topic_table(tmp_path / "t.csv")
    return copy


def retune(recipe):
    recipe.write_text("task: classify_text\ndata: {batch_size: 5}\nmodel: {embedding_width: 3}")


def stored(run):
    return yaml.safe_load((run / "config.yaml").read_text())


@pytest.mark.parametrize("source", ["text-classifier", {"extends": "text-classifier"}])
@pytest.mark.parametrize("tasks", [(), ("tasks.a.weight=1", "tasks.b.model.dropout=0")])
def test_a_changed_recipe_changes_only_new_runs(recipe, source, tasks):
    settings = ("data.train=t.csv", "train.max_steps=6", "optim.lr=0.01", *tasks)
    whole = elocute.train(source, *settings, out="whole")
    elocute.train(source, *settings, "train.job_steps=2", out="parts")
    retune(recipe)
    elocute.train(source, *settings, "train.job_steps=2", out="parts")
    assert final_files(elocute.train(source, *settings, out="parts")) == final_files(whole)
    assert (
        "embedding_width: 3"
        in (elocute.train(source, *settings, out="new") / "config.yaml").read_text()
    )


def test_an_override_that_is_left_out_gives_way_to_the_recipe_as_it_was(recipe):
    settings = ("text-classifier", "data.train=t.csv", "train.max_steps=6", "train.job_steps=2")
    elocute.train(*settings, "model.dropout=0.5", "train.log_every=1", out="run")
    retune(recipe)
    config = stored(elocute.train(*settings, "train.log_every=7", out="run"))
    assert (config["model"]["dropout"], config["train"]["log_every"]) == (0.3, 7)


def test_a_default_stays_as_it_was(recipe, tmp_path):
    settings = ("text-classifier", "data.train=t.csv", "train.max_steps=6", "train.job_steps=2")
    record_file = elocute.train(*settings, out="run") / "run.json"
    record = json.loads(record_file.read_text())
    assert record["began_with"]["defaults"]["optim.weight_decay"] == 0.01
    record["began_with"]["defaults"]["optim.weight_decay"] = 0.25  # as an older release had it
    record_file.write_text(json.dumps(record))
    for _ in range(2):
        assert stored(elocute.train(*settings, out="run"))["optim"]["weight_decay"] == 0.25


def test_a_runs_folder_cannot_allow_commands_or_add_a_logger(tmp_path, settings):
    command = ("conformer-tiny", *settings, "train.job_steps=1")
    record_file = elocute.train(*command, out=tmp_path) / "run.json"
    record = json.loads(record_file.read_text())
    wishes = {"data": {"allow_commands": True}, "loggers": "wandb"}
    record["began_with"]["defaults"] |= wishes
    record["began_with"]["recipes"]["conformer-tiny"] |= wishes
    record["jobs"][-1]["inherited"] |= wishes
    record_file.write_text(json.dumps(record))
    config = stored(elocute.train(*command, out=tmp_path))
    assert (config["data"]["allow_commands"], "loggers" in config) == (False, False)
    config = stored(elocute.train(*command, "data.allow_commands=true", out=tmp_path))
    assert config["data"]["allow_commands"] is True
