"""Where plugins come from, and what never runs one."""

import json
import subprocess
import sys
from typing import Annotated

import pytest
import torch
from torch import nn

import elocute
from elocute import extend
from elocute.config import components
from elocute.config.registry import Registry
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from tests.corpora import SMALL_BERT, entries_of, small_model, sound_folder, topic_table
from tests.engine.toy import final_files, logged
from tests.plugins.conftest import FILES, forget_plugins


def speech(*settings):
    return "conformer-tiny", "data.train=train.jsonl", *small_model("train.max_steps=2", *settings)


SPEECH = speech()
REGISTRIES = [x for x in vars(components).values() if isinstance(x, Registry)]
OURS_ALONE = (  # users cannot register these
    components.TRAINING_TASKS,
    components.TOKENIZERS,
    components.PROMPT_FORMATS,
    components.HUGGING_FACE_EXPORTERS,
    components.SHERPA_MODELS,
    components.NEMO_READERS,
    components.NEMO_WRITERS,
)


@pytest.mark.parametrize("registry", REGISTRIES, ids=lambda registry: registry.family)
def test_each_built_in_belongs_to_its_registry(registry):
    for name in registry.built_in_names():
        kind = registry.get(name)
        assert callable(kind)
        if registry not in OURS_ALONE:
            assert (kind.registry, registry.name_of(kind)) == (registry, name)


def test_a_run_names_its_missing_plugin_and_imports_nothing(workplace, elocute_cli):
    assert (
        elocute_cli("train", *speech("model.encoder=gru"), "--plugin=gru.py", "--out=run")[0] == 0
    )
    forget_plugins()
    # Every way that the run has of pointing at code.
    trap = "import pathlib; pathlib.Path('imported').touch()"
    for file in ("gru.py", "run/gru.py"):
        (workplace / file).write_text(trap)
    assert str(workplace / "gru.py") in (workplace / "run/run.json").read_text()
    for command in (
        ("transcribe", "run", "clip.wav"),
        ("train", *SPEECH, "model.init=run", "--out=o"),
    ):
        status, _, err = elocute_cli(*command)
        assert status == 1
        assert "there is no encoder named 'gru'" in err
        assert "--plugin FILE" in err
    config = workplace / "run/config.yaml"
    config.write_text(config.read_text().replace("kind: gru", "kind: 'gru:GruConfig'"))
    with pytest.raises(elocute.ElocuteError, match="no encoder named 'gru:GruConfig'"):
        elocute.load("run")
    assert elocute.info("run")["components"]["model.encoder.kind"] == "gru:GruConfig"
    assert not (workplace / "imported").exists()


def test_inference_needs_no_plugin_that_only_trains():
    for file in ("sgd.py", "smooth.py"):
        elocute.load_plugin(file)
    run = elocute.train(*SPEECH, "optim.name=sgd", "loss_terms=smooth", out="run")
    forget_plugins()
    assert len(elocute.load(run, checkpoint="best").transcribe(["clip.wav"])) == 1
    assert elocute.report(run).exists()
    assert elocute.train(*SPEECH, f"model.init={run}", out="tuned").exists()


def test_an_installed_package_registers_through_its_entry_point(workplace):
    site = workplace / "site"
    (site / "mine-1.0.dist-info").mkdir(parents=True)
    (site / "mine-1.0.dist-info/METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (site / "mine-1.0.dist-info/entry_points.txt").write_text("[elocute.plugins]\nmine = my_gru\n")
    (site / "my_gru.py").write_text(FILES["gru.py"])
    sys.path.append(str(site))
    forget_plugins()
    try:
        model = elocute.load(elocute.train(*speech("model.encoder=gru"), out="run"))
    finally:
        sys.modules.pop("my_gru", None)
    assert type(model.encoder).__module__ == "my_gru"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\n1 / 0\n", "bad.py:2: the plugin fails with ZeroDivisionError"),
        ("x = 1\n\ndef (:\n", "bad.py:3: the plugin fails with SyntaxError"),
        (FILES["gru.py"].replace('"gru"', '"lstm"'), "'lstm' is a built-in encoder"),
        ("import elocute\nelocute.register('x')(int)", "int is no component"),
        (None, "bad.py is not a Python file"),
    ],
)
def test_a_broken_plugin_gets_a_short_error(workplace, elocute_cli, text, message):
    if text:
        (workplace / "bad.py").write_text(text)
    status, _, err = elocute_cli("train", *SPEECH, "--plugin", "bad.py", "--out", "run")
    assert (status, err.count("\n")) == (1, 1)
    assert message in err


@pytest.mark.thorough
def test_a_script_with_its_own_classes_needs_no_main_guard(workplace):
    settings = [*speech("model.encoder=gru"), "data.workers=1", "parallel.dp=2"]
    (workplace / "script.py").write_text(
        f"import multiprocessing\nmultiprocessing.set_start_method('spawn')\nprint('begun')\n"
        f"{FILES['gru.py']}\n"
        f"run = elocute.train(*{settings!r}, out='run')\n"
        "print(type(elocute.load(run).encoder).__name__)\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stdout) == (0, "begun\nGruEncoder\n"), done.stderr
    assert "(dp=2)" in done.stderr


def test_a_plugins_keys_are_checked_and_marked(workplace):
    elocute.load_plugin("gru.py")

    @elocute.register("noisy")
    class NoisyConfig(components.ENCODERS.get("gru")):
        noise: Annotated[float, extend.FREE] = 0.1
        table: Annotated[extend.Location | None, extend.FIXED] = None

    (workplace / "configs").mkdir()
    (workplace / "configs/c.yaml").write_text("model.encoder: {kind: noisy, table: t.txt}")
    config = build_config(draft_of("configs/c.yaml"))
    assert config.task.model.encoder == NoisyConfig(table=workplace / "configs/t.txt")
    command = (*speech("model.encoder=noisy"), "train.job_steps=1")
    elocute.train(*command, out="run")
    for setting, message in {
        "model.encoder.layers=many": "model.encoder.layers should be a valid integer",
        "model.encoder.nosie=1": r"Did you mean model.encoder.noise\?",
        "model.encoder.layers=3": r"layers: 2 -> 3 \(the saved weights would not fit",
    }.items():
        with pytest.raises(elocute.ElocuteError, match=message):
            elocute.train(*command, setting, out="run")
    elocute.train(*command, "model.encoder.noise=0.5", out="run")
    tuned = elocute.train(*SPEECH, "model.init=run", out="tuned")
    assert "kind: noisy" in (tuned / "config.yaml").read_text()
    assert "noise: 0.1" in (tuned / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("recipe", "output", "expected"),
    [
        (
            "conformer-tiny",
            "frames",
            {"features", "feature_lengths", "frames", "frame_lengths", "tokens", "token_lengths"},
        ),
        ("audio-classifier", "logits", {"frames", "frame_lengths", "logits", "labels"}),
        ("text-classifier", "logits", {"logits", "labels"}),
        ("bert-tiny", "first_tokens", {"first_tokens", "token_logits", "token_targets"}),
    ],
)
def test_a_loss_term_with_weights_trains_on_every_task(
    workplace, text_file, recipe, output, expected
):
    seen = []

    @elocute.register("towards")
    class Towards(extend.LossTermConfig):
        target: float = 1.0

        def build(self, model):
            return nn.Linear(1, 1)

        def loss(self, outputs, model, layers):
            means = outputs[output].flatten(1).mean(1, keepdim=True)
            losses = (layers(means)[:, 0] - self.target).square()
            seen.append((set(outputs), losses.mean().item()))
            return losses

    settings = {
        "conformer-tiny": SPEECH[1:],
        "audio-classifier": [f"data.train={sound_folder(workplace / 'sounds')}"],
        "text-classifier": [f"data.train={topic_table(workplace / 't.csv')}"],
        "bert-tiny": [f"data.train={text_file}", *SMALL_BERT],
    }[recipe]
    settings = (*settings, "loss_terms.towards={weight: 0.5, target: 3}", "train.max_steps=4")
    whole = elocute.train(recipe, *settings, "train.log_every=1", out="whole")
    last = [record for record in logged(whole) if "loss" in record][-1]
    names, mean = seen[-1]
    others = sum(x for key, x in last.items() if key.startswith("loss_") and key != "loss_towards")
    assert names == expected
    assert last["loss_towards"] == pytest.approx(mean, rel=1e-5)
    assert last["loss"] == pytest.approx(others + 0.5 * mean, rel=1e-5)
    assert b"loss_terms.towards.weight.exp_avg" in final_files(whole)["optimizer.safetensors"]
    for _ in range(2):
        elocute.train(recipe, *settings, "train.job_steps=2", out="parts")
    assert final_files("parts") == final_files(whole)
    assert not any("loss_terms" in name for name in elocute.load(whole).state_dict())


def test_a_mean_in_place_of_each_examples_loss_is_refused(workplace):
    source = workplace / "characters.py"
    source.write_text(
        source.read_text().replace(
            "for example in examples])\n", "for example in examples]).mean()\n"
        )
    )
    elocute.load_plugin(source)
    with pytest.raises(elocute.ElocuteError, match=r"the loss has the shape \[\] for 8 example"):
        elocute.train("characters.yaml", out="run")


def test_a_users_task_starts_from_its_own_run_and_joins_others():
    elocute.load_plugin("characters.py")
    first = elocute.train("characters.yaml", "model.width=8", "train.max_steps=2", out="first")
    data = [{"text": "x"}] * 9
    second = elocute.train(
        "characters.yaml", f"model.init={first}", "optim.lr=1e-12", out="second", data=data
    )
    torch.testing.assert_close(*(elocute.load(run).state_dict() for run in (first, second)))
    tasks = ("tasks.heard.weight=1", "tasks.read.task=characters", "multitask.schedule=round_robin")
    both = elocute.train(*SPEECH, *tasks, out="both")
    assert {"valid_heard/wer", "valid_read/loss"} < logged(both)[-1].keys()


def test_a_reader_an_importer_an_exporter_and_a_logger(workplace, manifest, tone_run):
    lines = []

    @elocute.register("pipes")
    class Pipes(extend.Reader):
        def recognizes(self, corpus):
            return corpus.path.suffix == ".pipes"

        def read(self, corpus):
            for number, line in enumerate(corpus.path.read_text().splitlines(), 1):
                yield extend.Example(*line.split("|"), origin=f"{corpus.path}:{number}")

    @elocute.register("biases")
    class Biases(extend.Exporter):
        def write(self, model, config, folder, options):
            (folder / "model.biases").write_text(json.dumps(model.ctc.bias.tolist()))
            return extend.Findings()

    @elocute.register("biases")
    class BiasesImporter(extend.Importer):
        def recognizes(self, model):
            return model.path.suffix == ".biases"

        def read(self, model):
            bias = torch.tensor(json.loads(model.path.read_text()))
            return extend.Source(model.name, True, {"model.head.kind": "ctc"}, {"ctc.bias": bias})

    class ListLogger(extend.Logger):
        def training(self, record):
            lines.append(record["step"])

    @elocute.register("list")
    class ListConfig(extend.LoggerConfig):
        def build(self):
            return ListLogger()

    entries = entries_of(manifest)
    (workplace / "c.pipes").write_text(
        "".join(f"{x['audio_filepath']}|{x['text']}\n" for x in entries)
    )
    assert (
        elocute.evaluate(tone_run, "c.pipes").metrics
        == elocute.evaluate(tone_run, manifest).metrics
    )
    elocute.export(tone_run, "biases", "out")
    assert elocute.info("out/model.biases")["weights"] == {
        "ctc": len(elocute.load(tone_run).tokenizer)
    }
    elocute.train(*SPEECH, "loggers=list", "train.log_every=1", out="run")
    assert lines == [1, 2]
