import re
from pathlib import Path

import pytest

from elocute.config.changes import changes
from elocute.config.loading import schema_keys
from elocute.errors import ElocuteError
from elocute.run.drafting import draft_of, resolve
from elocute.run.recipes import RECIPES
from tests.config import reference


def load(source, *overrides):
    return draft_of(source, overrides).build()


def test_files_extend_recipes_and_overrides_win(tmp_path, monkeypatch):
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/base.yaml").write_text(
        "extends: conformer-tiny\noptim: {lr: 1e-4, eps: 1E-6}\ndata: {train: a.jsonl}"
    )
    (tmp_path / "configs/mine.yaml").write_text("extends: base.yaml\nmodel.encoder.blocks: 7")
    monkeypatch.chdir(tmp_path)
    config = load("configs/mine.yaml", "optim.lr=3e-3", "data.valid=odd #1: [x].jsonl")
    assert (config.optim.lr, config.optim.eps, config.model.encoder.blocks) == (3e-3, 1e-6, 7)
    assert config.model.encoder.width == load("conformer-tiny").model.encoder.width
    assert config.data.train == [tmp_path / "configs/a.jsonl"]
    assert config.data.valid == [tmp_path / "odd #1: [x].jsonl"]


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_resolved_config_reads_back_the_same(tmp_path, recipe, encoding):
    rules = r"train.init_from_checkpoint_rules={a.b: [[['(.*)', 'x.%s']], ['y']]}"
    config = load(
        recipe, "data.train=ü.jsonl", "tasks.a.weight=2", "tasks.b.model.dropout=0", rules
    )
    (tmp_path / "config.yaml").write_text(config.to_yaml(), encoding, newline="\r\n")
    assert load(tmp_path / "config.yaml") == config
    assert config.tasks["b"].model.encoder == config.model.encoder


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optim.lrr=1", "command line: unknown key optim.lrr. Did you mean optim.lr?"),
        ("trian.epochs=1", "unknown key trian.epochs. Did you mean train.epochs?"),
        ("train.batch_size=4", "Did you mean data.batch_size?"),
        ("lr=1", "Did you mean optim.lr?"),
        ("tasks.a.wieght=1", "Did you mean tasks.a.weight?"),
        ("optim.lr=fast", "optim.lr should be a valid number"),
        ("optim.lr=nan", "optim.lr should be a finite number"),
        ("train.ema_decay=1", "train.ema_decay should be less than 1"),
        ("train.gradient_accumulation_steps=0", "train.gradient_accumulation_steps should be greater than 0, not '0'"),
        ("model=3", "model is a section"),
        ("model.encoder.heads=5", "multiple of twice the heads (5)"),
        ("train.freeze=(", "is not a regular expression"),
        ("augment.speeds=[1,", "not valid YAML"),
        ("epochs", "write key=value"),
    ],
)
def test_a_wrong_override_is_explained(override, message):
    with pytest.raises(ElocuteError, match=re.escape(message)):
        load("conformer-tiny", override)


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "optim:\n  lr: 1\n  beats: 2",
            "c.yaml:3: unknown key optim.beats. Did you mean optim.betas?",
        ),
        ("train:\n\tseed: 1", "c.yaml:2: not valid YAML"),
        ("train: {seed: 1}\ntrain: {epochs: 2}", "c.yaml:2: train is set on line 1 too"),
        ("a: !!python/object/apply:os.getcwd []", "c.yaml:1: not valid YAML"),
        ("- 1", "c.yaml:1: a config holds"),
        ("extends: c.yaml", "break the loop"),
        ("extends: conformer-tny", "Did you mean conformer-tiny?"),
        ("a: &a [*a]", "too large"),
        pytest.param(LAUGHS, "too large", id="aliases"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(ElocuteError, match=re.escape(message)):
        load(tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("override", "allowed"),
    [
        ("train.max_steps=9", True),
        ("optim.lr=1", True),
        ("model.joiner.dropout=0.2", True),
        ("loss.ctc_weight=0.01", True),
        ("loss.ctc_weight=0", False),
        ("model.encoder.blocks=9", False),
        ("data.batch_size=3", False),
        ("train.seed=4", False),
        ("tokenizer.vocab_size=9", False),
    ],
)
def test_which_changes_a_run_can_resume_under(override, allowed):
    (change,) = changes(load("conformer-tiny"), load("conformer-tiny", override))
    assert (change.key, change.obstacle is None) == (override.partition("=")[0], allowed)


def test_yes_and_numbers_may_be_labels_and_switches_still_take_yes(tmp_path):
    text = "classify:\n\xa0 labels:\xa0[yes, off, 7]\ndata: {cache: yes}\nparallel: {strategy: off}"
    (tmp_path / "c.yaml").write_text(text)
    config = load(tmp_path / "c.yaml", "train.class_weights={yes: 2, 7: 3}")
    assert (config.classify.labels, config.data.cache) == (["yes", "off", "7"], True)
    assert (config.train.class_weights, config.parallel.strategy) == ({"yes": 2, "7": 3}, "off")


def test_the_reference_page_is_current():
    assert all(field.description for field in schema_keys().values())
    page = Path(__file__).parents[2] / "docs/config.md"
    assert page.read_text() == reference.render(), "run `make docs`"


@pytest.mark.parametrize(
    ("overrides", "remark"),
    [
        ("data.batch_seconds=9", "data.batch_seconds has no effect, since data.batch_size is 8"),
        ("train.early_stop.tolerance=1", "since train.early_stop.window is 0"),
        ("tasks.a.loss.band=3 tasks.b.weight=2", "tasks.a.loss.band has no effect"),
        ("model.dropout=0 tasks.a.model.dropout=0.2 tasks.b.model.dropout=0.3", "every task sets"),
        ("data.batch_seconds=9 data.batch_size=null model.dropout=0 train.max_steps=5", ""),
    ],
)
def test_a_setting_without_effect_says_so(capsys, overrides, remark):
    resolve("conformer-tiny", overrides.split())
    warnings = capsys.readouterr().err.splitlines()
    assert [remark in line for line in warnings] == [True] * bool(remark)
