import contextlib
import itertools
import shutil

import numpy as np
import pytest
import soundfile
import torch

import elocute
from elocute.engine.learner import Learner
from elocute.engine.position import Position
from elocute.engine.run_folder import RunFolder
from elocute.jobs.configs import draft_of
from elocute.jobs.preparing import build_task
from tests.corpora import entries_of, sing, write_manifest
from tests.engine.toy import logged

CPU = torch.device("cpu")


def make_task(path, *overrides):
    config = draft_of("conformer-tiny", overrides).build()
    return build_task(config, RunFolder(path), CPU, is_new=True), config


def first_batches(task, first, count):
    with contextlib.closing(task.batches(first)) as batches:
        return list(itertools.islice(batches, count))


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
    options = (f"loss.mode={mode}", "loss.topology=standard", "loss.skip_tolerance=0")
    task, config = make_task(
        tmp_path, *settings, data, *options, "model.dropout=0", "data.valid_share=0"
    )
    (batch,) = first_batches(task, 0, 1)
    assert (task.terms(batch)["transducer"].total, task.terms(batch)["ctc"].total) == (4, 3)
    for parameter in task.model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    learner, results = Learner(task, config, Position(1, 1), CPU), []
    for learner.micro_batches in (1, 2, 4):
        task.model.zero_grad()
        results.append((learner.accumulate(batch), [p.grad for p in learner.parameters]))
    torch.testing.assert_close(results[1:], [results[0]] * 2, rtol=1e-3, atol=1e-4)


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
        tmp_path, *settings, f"data.train={copy / manifest.name}", "data.valid_share=0"
    )
    (copy / "5.wav").unlink()
    assert sum(len(batch.examples) for batch in first_batches(task, 0, 11)) == 41
    assert "manifest.jsonl:6: there is no audio file" in capsys.readouterr().err


def test_characters_that_a_given_tokenizer_lacks_are_listed(tmp_path, manifest, settings, capsys):
    make_task(tmp_path / "first", *settings)
    entries = [entry | {"text": "Ü 55"} for entry in entries_of(manifest)[:3]]
    data = f"data.train={write_manifest(tmp_path / 'm.jsonl', entries)}"
    given = f"tokenizer.path={tmp_path / 'first/tokenizer.model'}"
    make_task(tmp_path / "second", *settings, data, given, "data.valid_share=0")
    assert "'5' x 6\n  'Ü' x 3" in capsys.readouterr().err
