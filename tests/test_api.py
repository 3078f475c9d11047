"""Whatever a command can do, Python can."""

import inspect
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import yaml

import elocute
from elocute import extend
from elocute.cli import app
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from tests.corpora import SMALL_BERT, SMALL_MODEL, entries_of, topic_table
from tests.engine.toy import final_files

BRIEF = ("conformer-tiny", *SMALL_MODEL, "train.max_steps=3")


def test_each_command_has_its_counterpart():
    methods = {"classify": elocute.TextClassifier, "fill-mask": elocute.MaskedLanguageModel}
    methods |= {"tag": elocute.Tagger, "punctuate": elocute.Punctuator, "answer": elocute.Answerer}
    renamed = {"eval": "evaluate"} | dict.fromkeys(
        ("mlperf-rnnt", "tfasr", "ernie", "launch"), "run_old_program"
    )
    for command in app.registered_commands:
        name = renamed.get(command.name, command.name).replace("-", "_")
        assert callable(getattr(methods.get(command.name, elocute), name))


@pytest.mark.parametrize("module", [elocute, extend])
def test_what_is_public_is_described(module):
    public = {name: getattr(module, name) for name in module.__all__}
    definitions = {k: x for k, x in public.items() if inspect.isclass(x) or inspect.isfunction(x)}
    generated = [k for k, x in definitions.items() if (x.__doc__ or f"{k}(").startswith(f"{k}(")]
    assert generated == []


def in_memory(manifest):
    for entry in entries_of(manifest):
        samples, rate = soundfile.read(entry["audio_filepath"], dtype="float32")
        yield {
            "audio": samples,
            "sample_rate": rate,
            "text": entry["text"],
            "speaker": entry["speaker"],
        }


def test_examples_in_memory_train_as_their_files_do(tmp_path, manifest):
    import datasets

    from_files = elocute.train(*BRIEF, data=manifest, out=tmp_path / "files")
    examples = list(in_memory(manifest))
    for _ in range(2):
        from_arrays = elocute.train(
            *BRIEF, "train.job_steps=2", data=examples, out=tmp_path / "arrays"
        )
    assert final_files(from_arrays) == final_files(from_files)
    entries = entries_of(manifest)
    columns = {key: [entry[key] for entry in entries] for key in ("text", "speaker")}
    columns["audio"] = [
        {"bytes": Path(x["audio_filepath"]).read_bytes(), "path": None} for x in entries
    ]
    dataset = datasets.Dataset.from_dict(columns).cast_column("audio", datasets.Audio())
    from_dataset = elocute.train(*BRIEF, data=dataset, out=tmp_path / "dataset")
    assert final_files(from_dataset) == final_files(from_files)
    assert elocute.evaluate(from_dataset).metrics == elocute.evaluate(from_files).metrics


def test_texts_in_memory(tmp_path, text_file):
    documents = text_file.read_text().split("\n\n")
    settings = ("bert-tiny", *SMALL_BERT, "train.max_steps=2")
    from_file = elocute.train(*settings, data=[text_file], out=tmp_path / "file")
    assert final_files(
        elocute.train(*settings, data=documents, out=tmp_path / "list")
    ) == final_files(from_file)
    rows = [{"text": "rain", "label": "wet"}, {"text": "sun", "label": "dry"}]
    run = elocute.train(
        "text-classifier",
        "train.max_steps=60",
        "optim.lr=0.05",
        data=rows * 8,
        valid_data=rows,
        out=tmp_path / "words",
    )
    assert elocute.evaluate(run).details["confusion"] == [[1, 0], [0, 1]]


def test_evaluate_and_transcribe_give_what_the_commands_print(tone_run, manifest, elocute_cli):
    printed = json.loads(
        elocute_cli("eval", tone_run, "--data", manifest, "--beam", 2, "--json")[1]
    )
    model = elocute.load(tone_run).train()
    result = elocute.evaluate(model, in_memory(manifest), beam=2)
    assert result.metrics == pytest.approx({key: printed[key] for key in result.metrics})
    assert (model.training, model.decode.beam) == (True, 1)
    clip = manifest.parent / "0.wav"
    (transcript,) = elocute.transcribe(tone_run, [clip])
    assert transcript.srt() + "\n" == elocute_cli("transcribe", tone_run, clip, "--srt")[1]
    assert elocute.check(manifest) == json.loads(elocute_cli("check", manifest, "--json")[1])
    with pytest.raises(TypeError, match=r"what elocute\.load returned"):
        elocute.evaluate(torch.nn.Linear(1, 1))


def test_the_callers_random_state_is_left_alone(tmp_path, settings):
    def draws():
        return random.random(), np.random.random(), torch.rand(1).item()

    def seed():
        random.seed(5)
        np.random.seed(5)
        torch.manual_seed(5)

    seed()
    expected = draws()
    seed()
    run = elocute.train("conformer-tiny", *settings, out=tmp_path / "run")
    elocute.evaluate(elocute.load(run))
    elocute.info(run)
    with pytest.raises(elocute.ElocuteError):
        elocute.train("conformer-tiny", *settings, "train.freeze=nothing", out=tmp_path / "failed")
    assert draws() == expected


def test_transcribing_imports_no_training(tone_run, manifest):
    command = ["transcribe", tone_run, manifest.parent / "0.wav"]
    done = subprocess.run(
        [sys.executable, "-v", "-m", "elocute", *command],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = set(re.findall(r"^import '([\w.]+)'", done.stderr, re.MULTILINE))
    assert "elocute.speech.heads.transducer.head" in imported
    training = (
        *("elocute.engine", "elocute.loss", "elocute.text", "elocute.run.launch", "numba"),
        *(
            "elocute.speech.asr.task",
            "elocute.speech.train.feed",
            "elocute.data.audio.augment",
            "elocute.runtime.workers",
        ),
    )
    assert [name for name in imported if name.startswith(training)] == []


@pytest.mark.parametrize("recipe", elocute.recipes())
def test_init_gives_a_short_config_that_is_its_recipe(tmp_path, recipe, elocute_cli):
    file = tmp_path / "mine.yaml"
    assert elocute_cli("init", recipe, "--out", file)[0] == 0
    assert elocute_cli("init", recipe)[1] == file.read_text()
    assert len(file.read_text().splitlines()) < 50
    assert "train" in yaml.safe_load(file.read_text())["data"]
    assert build_config(draft_of(file)) == build_config(draft_of(recipe))
    assert f"{recipe} " in elocute_cli("recipes")[1]
    assert len(elocute.recipes()[recipe]) > 20


def test_info_counts_what_load_gives(tone_run, elocute_cli):
    facts = json.loads(elocute_cli("info", tone_run, "--json")[1])
    weights = elocute.load(tone_run).state_dict()
    assert sum(facts["weights"].values()) == sum(x.numel() for x in weights.values())
    assert facts["components"]["model.head.kind"] == "transducer"
    assert (facts["complete"], facts["checkpoints"][-1], facts["last_validation"]["step"]) == (
        True,
        600,
        600,
    )
    assert re.search(r"best validation +WER [\d.]+%", elocute_cli("info", tone_run)[1])


def test_info_on_another_programs_model(tmp_path, elocute_cli):
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 20}
    model = transformers.BertModel(transformers.BertConfig(**sizes))
    model.save_pretrained(tmp_path)
    assert elocute.info(tmp_path)["weights"] == {"bert": model.num_parameters()}
    assert re.search(r"model.bert.width +8\n", elocute_cli("info", tmp_path)[1])


def test_info_shows_a_strangers_text_as_text(tmp_path, elocute_cli):
    table = topic_table(tmp_path / "t.csv")
    run = elocute.train("text-classifier", "train.max_steps=1", data=table, out=tmp_path / "run")
    (run / "\x1b[2Jnotes").touch()
    assert "\\x1b[2Jnotes" in elocute_cli("info", run)[1]
