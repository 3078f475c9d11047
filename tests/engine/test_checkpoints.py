import errno
import os
import random
import shutil
import subprocess
import sys

import pytest
import torch

from elocute.runtime.errors import ElocuteError
from elocute.store import checkpoints, tensor_files
from elocute.store.checkpoints import read_weights
from elocute.store.folder import RunFolder
from elocute.store.locks import locked
from elocute.store.metrics_log import append_record
from elocute.store.selection import select_weights
from tests.engine.toy import ToyTask, final_files, logged, run_toy, saved_steps

EVERYTHING = ("train.ema_decay=0.9", "train.log_every=3", "checkpoint.every_steps=4")
SCORES = {5: 0.3, 10: 0.6, 15: 0.4, 20: 0.5}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_run_in_many_jobs_equals_a_run_in_one(tmp_path, precision):
    settings = (*EVERYTHING, f"train.precision={precision}")
    run_toy(tmp_path / "whole", *settings)
    jobs = 1
    while not run_toy(tmp_path / "parts", *settings, "train.job_steps=7")[1].complete:
        jobs += 1
    assert jobs == 3
    assert final_files(tmp_path / "parts") == final_files(tmp_path / "whole")
    assert logged(tmp_path / "parts") == logged(tmp_path / "whole")


def truncate(path, draw):
    path.write_bytes(path.read_bytes()[: draw.randrange(path.stat().st_size)])


def flip(path, draw):
    data = bytearray(path.read_bytes())
    data[draw.randrange(len(data))] ^= 1 << draw.randrange(8)
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [truncate, flip, lambda path, _: path.unlink()])
def test_damage_to_any_file_costs_only_that_checkpoint(tmp_path, damage, capsys):
    run_toy(whole := tmp_path / "whole", *EVERYTHING)
    files = sorted((whole / "checkpoints/step-00000020").iterdir())
    assert len(files) == 5
    for seed, file in enumerate(files * 4):
        copy = shutil.copytree(whole, tmp_path / str(seed))
        damage(copy / file.relative_to(whole), random.Random(seed))
        capsys.readouterr()
        trainer, _ = run_toy(copy, *EVERYTHING)
        assert trainer.position.job_first_step == 16
        assert "damaged-step-00000020" in capsys.readouterr().err
        assert final_files(copy) == final_files(whole)
        assert logged(copy) == logged(whole)


def test_inference_passes_over_damage_unless_that_step_was_asked_for(tmp_path):
    run_toy(tmp_path, *EVERYTHING)
    folder = RunFolder(tmp_path)
    flip(folder.checkpoints.path(20) / "ema.safetensors", random.Random(0))
    torch.testing.assert_close(select_weights(folder), read_weights(folder.checkpoints.path(16)))
    with pytest.raises(ElocuteError, match="damaged"):
        select_weights(folder, 20)


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch, capsys):
    task, write = ToyTask(), tensor_files.write_synced

    def fill_up(path, data):
        if int(path.parent.name.split("-")[1]) > 8 and path.name == "optimizer.safetensors":
            write(path, data[:1])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, data)

    monkeypatch.setattr(tensor_files, "write_synced", fill_up)
    with pytest.raises(ElocuteError, match=r"step 20 could not be saved.*No space"):
        run_toy(tmp_path, *EVERYTHING, "checkpoint.keep_last=1", task=task)
    assert "step 12 could not be saved" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["step-00000008"]
    monkeypatch.undo()
    assert run_toy(tmp_path, *EVERYTHING)[0].position.job_first_step == 8


def test_a_newer_format_is_refused_and_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "VERSION", 99)
    run_toy(tmp_path)
    monkeypatch.undo()
    with pytest.raises(ElocuteError, match="newer elocute"):
        run_toy(tmp_path)
    assert saved_steps(tmp_path) == [20]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", [20]),
        ("every_steps=6 keep_last=0", [6, 12, 18, 20]),
        ("every_steps=6 keep_last=2", [18, 20]),
        ("every_epochs=2", [10, 20]),
        ("every_seconds=7", [7, 14, 20]),
        ("every_steps=1 keep_last=1 milestones=[1,3]", [5, 15, 20]),
        ("milestones=2 keep_last=1", [10, 20]),
        ("keep_best=1 keep_last=1", [5, 20]),
        ("keep_best=2 keep_last=1", [5, 15, 20]),
        ("keep_best=1 keep_last=1 best_from_epoch=2", [15, 20]),
    ],
)
def test_what_is_saved_and_kept(tmp_path, settings, expected):
    overrides = [f"checkpoint.{setting}" for setting in settings.split()]
    run_toy(tmp_path, *overrides, task=ToyTask(scores=SCORES))
    assert saved_steps(tmp_path) == expected


def test_one_is_kept_for_each_span_of_training_time_across_jobs(tmp_path):
    settings = ("checkpoint.every_seconds=600", "checkpoint.keep_last=2", "train.job_steps=8")
    settings += ("checkpoint.keep_every_hours=0.5",)
    for _ in range(3):
        run_toy(tmp_path, *settings, task=ToyTask(seconds_per_step=601))
    assert saved_steps(tmp_path) == [3, 6, 9, 12, 15, 18, 19, 20]


def test_what_a_running_evaluator_has_yet_to_score_is_kept(tmp_path):
    settings = ("checkpoint.every_steps=4", "checkpoint.keep_last=1", "train.job_steps=4")
    run_toy(tmp_path, *settings)
    folder = RunFolder(tmp_path)
    folder.evaluations.mkdir()
    with locked(folder.evaluator_lock("evaler"), ""):
        append_record(folder.scores_file("evaler"), {"step": 4, "valid_error": 1})
        for _ in range(3):
            run_toy(tmp_path, *settings)
        assert saved_steps(tmp_path) == [8, 12, 16]
    run_toy(tmp_path, *settings)
    assert saved_steps(tmp_path) == [20]


@pytest.mark.parametrize(
    ("checkpoint", "count", "steps"),
    [("last", 3, [10, 15, 20]), ("best", 1, [5]), ("best", 2, [5, 15]), ("15", 2, [10, 15])],
)
def test_averaging(tmp_path, checkpoint, count, steps):
    settings = ("checkpoint.every_steps=5", "checkpoint.keep_last=0")
    run_toy(tmp_path, *settings, task=ToyTask(scores=SCORES))
    folder = RunFolder(tmp_path)
    each = [read_weights(folder.checkpoints.path(step)) for step in steps]
    expected = {name: torch.stack([w[name] for w in each]).mean(0) for name in each[0]}
    torch.testing.assert_close(select_weights(folder, checkpoint, count), expected)
    with pytest.raises(ElocuteError, match="only"):
        select_weights(folder, checkpoint, 5)


def test_the_lock_keeps_out_a_second_trainer_but_dies_with_the_first(tmp_path):
    program = (
        "import sys, pathlib, elocute.store.locks as locks\n"
        "with locks.locked(pathlib.Path(sys.argv[1]), ''): print(flush=True); input()"
    )
    command = [sys.executable, "-c", program, tmp_path / ".lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(ElocuteError, match="another trainer"):
            run_toy(tmp_path)
        holder.kill()
    assert run_toy(tmp_path)[1].complete


def test_another_programs_files_are_not_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(ElocuteError, match="not an elocute run"):
        run_toy(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_run_with_no_whole_checkpoint_is_left_as_it_is(tmp_path):
    run_toy(tmp_path)
    (tmp_path / "checkpoints/step-00000020/optimizer.safetensors").unlink()
    with pytest.raises(ElocuteError, match="no whole checkpoint"):
        run_toy(tmp_path)
    assert logged(tmp_path)[-1]["step"] == 20
    assert select_weights(RunFolder(tmp_path))


def test_going_back_forgets_an_evaluators_later_scores(tmp_path):
    settings = (*EVERYTHING, "reporting_job=evaler", "train.target=0.1")
    run_toy(tmp_path, *settings)
    folder = RunFolder(tmp_path)
    folder.evaluations.mkdir()
    for step, error in ((16, 0.5), (20, 0.0)):
        append_record(folder.scores_file("evaler"), {"step": step, "valid_error": error})
    shutil.rmtree(folder.checkpoints.path(20))
    assert run_toy(tmp_path, *settings)[0].position.step == 20
    assert folder.scores("evaler") == [{"step": 16, "valid_error": 0.5}]
