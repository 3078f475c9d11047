import contextlib
import itertools
import shutil
import types

import numpy as np
import pytest
import soundfile
import torch

import elocute
from elocute.data.audio.reading import read_audio
from elocute.data.loader.padding import pad
from elocute.engine.position import Position
from elocute.engine.step.step import TrainStep
from elocute.run.building import build_task
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.store.folder import RunFolder
from tests.corpora import copy_of_run, entries_of, sing, small_model, write_manifest
from tests.engine.toy import final_files, logged
from tests.speech.test_transducer import ENCODERS

CPU = torch.device("cpu")


def make_task(path, *overrides):
    config = build_config(draft_of("conformer-tiny", overrides))
    return build_task(config, RunFolder(path), CPU, sources={}), config


def assert_accumulation_changes_nothing(task, config, batch):
    for parameter in task.model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    train_step = TrainStep(task, config.engine, Position(1, 1), CPU)
    results = []
    for micro_batches in (1, 2, 4):
        train_step.micro_batches = micro_batches
        task.model.zero_grad()
        results.append((train_step.accumulate(batch), [p.grad for p in train_step.parameters]))
    torch.testing.assert_close(results[1:], [results[0]] * 2, rtol=1e-3, atol=1e-4)


def first_batches(task, first, count):
    with contextlib.closing(task.batches(first)) as batches:
        return list(itertools.islice(batches, count))


@pytest.mark.thorough
def test_batches_do_not_depend_on_the_workers_or_the_starting_step(tmp_path, settings):
    alone = first_batches(make_task(tmp_path, *settings)[0], 0, 25)[3:]
    helped = first_batches(make_task(tmp_path, *settings, "data.workers=2")[0], 3, 22)
    assert [batch.examples for batch in alone] == [batch.examples for batch in helped]
    torch.testing.assert_close([b[1:6] for b in alone], [b[1:6] for b in helped], rtol=0, atol=0)


@pytest.mark.parametrize("mode", ["exact", "pruned"])
def test_micro_batches_give_the_whole_batchs_gradient(tmp_path, manifest, settings, mode):
    entries = entries_of(manifest)[:4]
    entries[0]["text"], entries[1]["text"] = "", "do " * 40  # the second is too long for CTC
    data = f"data.train={write_manifest(tmp_path / 'm.jsonl', entries)}"
    options = (
        f"model.head.loss.mode={mode}",
        "model.head.loss.topology=standard",
        "model.head.loss.skip_tolerance=0",
    )
    task, config = make_task(
        tmp_path, *settings, data, *options, "model.dropout=0", "data.valid_fraction=0"
    )
    (batch,) = first_batches(task, 0, 1)
    assert (task.terms(batch)["transducer"].total, task.terms(batch)["ctc"].total) == (4, 3)
    assert_accumulation_changes_nothing(task, config, batch)


def test_awkward_utterances_are_named_and_training_goes_on(tmp_path, manifest, settings, capsys):
    clips = {
        "empty": np.zeros(0),
        "click": np.zeros(800),
        "endless": np.zeros(16_000 * 41),
        "hurried": sing("do"),
        "nan": np.where(np.arange(8000) == 99, np.nan, 0.1),
        "silent": np.zeros(8000),
    }
    entries = entries_of(manifest)[:10]
    for name, samples in clips.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, 16_000, "FLOAT")
        text = {"hurried": "do re " * 20, "silent": ""}.get(name, "do")
        entries.append({"audio_filepath": f"{name}.wav", "text": text})
    data = write_manifest(tmp_path / "m.jsonl", entries)
    options = (f"data.train={data}", f"data.valid={data}", "train.log_every=3")
    elocute.train("conformer-tiny", *settings, *options, out=tmp_path / "run")

    warnings = capsys.readouterr().err.split("warning: ")
    for reason, names in {
        "shorter than": ["empty", "click"],
        "longer than": ["endless"],
        "too short for their text": ["hurried"],
        "have no text": ["silent"],
        "not finite": ["nan"],
        "holds NaN": ["nan"],
    }.items():
        warning = next(text for text in warnings if reason in text)
        assert [name for name in clips if f"/{name}.wav" in warning] == names
    assert [r["skipped_steps"] for r in logged(tmp_path / "run") if "loss" in r] == [1, 1]
    assert logged(tmp_path / "run")[-1]["valid_loss"] > 0
    model = elocute.load(tmp_path / "run")
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())
    assert model.transcribe([tmp_path / "empty.wav", tmp_path / "click.wav"]) == ["", ""]


def test_a_file_that_vanishes_costs_only_itself(tmp_path, manifest, settings, capsys):
    copy = shutil.copytree(manifest.parent, tmp_path / "corpus")
    task, _ = make_task(
        tmp_path, *settings, f"data.train={copy / manifest.name}", "data.valid_fraction=0"
    )
    (copy / "5.wav").unlink()
    assert sum(len(batch.examples) for batch in first_batches(task, 0, 11)) == 41
    assert "manifest.jsonl:6: there is no audio file" in capsys.readouterr().err


def test_characters_that_a_given_tokenizer_lacks_are_listed(tmp_path, manifest, settings, capsys):
    make_task(tmp_path / "first", *settings)
    entries = [entry | {"text": "Ü 55"} for entry in entries_of(manifest)[:3]]
    data = f"data.train={write_manifest(tmp_path / 'm.jsonl', entries)}"
    given = f"tokenizer.path={tmp_path / 'first/tokenizer.model'}"
    make_task(tmp_path / "second", *settings, data, given, "data.valid_fraction=0")
    assert "'5' x 6\n  'Ü' x 3" in capsys.readouterr().err


def test_the_feature_cache_spares_the_audio_and_changes_no_bit(tmp_path, settings, monkeypatch):
    cached = (*settings, "data.cache=true", "train.max_steps=25", "data.valid_fraction=0")
    elocute.train("conformer-tiny", *cached, out=tmp_path / "cold")
    reads = []
    monkeypatch.setattr(
        "elocute.data.loader.batching.read_audio", lambda *x: reads.append(x) or read_audio(*x)
    )
    elocute.train("conformer-tiny", *cached, out=tmp_path / "warm")
    assert len(reads) <= 12  # the hardest batches
    assert final_files(tmp_path / "warm") == final_files(tmp_path / "cold")
    elocute.train("conformer-tiny", *cached, "data.cache=false", out=tmp_path / "plain")
    assert logged(tmp_path / "plain")[-1] == pytest.approx(logged(tmp_path / "cold")[-1], rel=1e-3)


def test_the_feature_cache_leaves_room_on_the_disk(tmp_path, settings, monkeypatch, capsys):
    monkeypatch.setenv("ELOCUTE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        "shutil.disk_usage", lambda _: types.SimpleNamespace(free=2**30, total=2**40)
    )
    elocute.train("conformer-tiny", *settings, "data.cache=true", out=tmp_path / "run")
    assert capsys.readouterr().err.count("under 2 GiB is free") == 1
    assert elocute.cache()["bytes"]["features"] == 0


@pytest.mark.parametrize(("word", "keeps_tokenizer"), [("do", True), ("dö", False)])
def test_fine_tuning_takes_the_shape_and_the_known_tokens(
    tmp_path, manifest, tone_run, word, keeps_tokenizer
):
    entries = [x | {"text": x["text"].replace("do", word)} for x in entries_of(manifest)]
    source = copy_of_run(tone_run, tmp_path / "source")
    settings = [f"data.train={write_manifest(tmp_path / 'm.jsonl', entries)}", "optim.lr=1e-9"]
    settings += [f"model.init={source}", "train.max_steps=2", "train.job_steps=1"]
    elocute.train("conformer-tiny", *settings, out=tmp_path / "run")
    shutil.rmtree(source)  # resuming does not need it
    old = elocute.load(tone_run)
    new = elocute.load(elocute.train("conformer-tiny", *settings, out=tmp_path / "run"))
    assert (new.tokenizer.pieces() == old.tokenizer.pieces()) == keeps_tokenizer
    torch.testing.assert_close(new.encoder.state_dict(), old.encoder.state_dict())
    rows = [model.joiner.output.weight[model.tokenizer.encode("re mi")] for model in (old, new)]
    torch.testing.assert_close(*rows)


def test_a_wav2vec2_encoder_is_transformers_own_and_stays_frozen(tmp_path, settings, elocute_cli):
    import transformers

    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "conv_dim": [4] * 7,
    }
    theirs = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**sizes)).eval()
    theirs.save_pretrained(tmp_path / "hub")
    run = elocute.train(
        "conformer-tiny", *settings, f"model.init={tmp_path / 'hub'}", out=tmp_path / "run"
    )
    shutil.rmtree(tmp_path / "hub")
    clips = [sing("do re"), sing("mi")]
    features, frames = elocute.load(run).features(*pad(clips, torch.float32))
    inputs = transformers.Wav2Vec2FeatureExtractor()(
        clips[1], sampling_rate=16_000, return_tensors="pt"
    )
    expected = theirs.wav2vec2(inputs.input_values).last_hidden_state[0]
    torch.testing.assert_close(features[1, : frames[1]], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("encoder", ["streaming", "lstm", "tfasr"])
def test_each_encoder_takes_steps_in_bf16_and_resumes_exactly(tmp_path, settings, encoder):
    options = small_model(
        *settings,
        *ENCODERS[encoder],
        "train.precision=bf16",
        "train.activation_checkpointing=true",
    )
    options += (f"model.head.predictor.kind={encoder.replace('streaming', 'stateless')}",)
    elocute.train("conformer-tiny", *options, out=tmp_path / "whole")
    for _ in range(2):
        elocute.train("conformer-tiny", *options, "train.job_steps=3", out=tmp_path / "parts")
    assert final_files(tmp_path / "parts") == final_files(tmp_path / "whole")
    assert logged(tmp_path / "whole")[0]["skipped_steps"] == 0
