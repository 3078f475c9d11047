"""Saves in the background, on disks that fail."""

import shutil
import subprocess
import sys
import threading

import pytest
import safetensors.torch
import torch
from torch import nn

import elocute
from elocute.runtime.errors import ElocuteError
from elocute.store.checkpoints import CheckpointStore, read_weights
from elocute.store.tensor_files import safetensors_blocks
from tests.cluster.hosts import filled, small_disk
from tests.engine.toy import ToyTask, final_files, logged, run_toy, saved_steps


def test_our_tensor_files_are_the_librarys():
    dtypes = torch.uint8, torch.bfloat16, torch.float32, torch.int64, torch.bool, torch.float64
    shapes = (), (0, 3), (5,), (2, 3)
    tensors = {f"{x} {shape}": (9 * torch.rand(shape)).to(x) for x in dtypes for shape in shapes}
    assert b"".join(safetensors_blocks(tensors)) == safetensors.torch.save(tensors)


def test_steps_go_on_during_a_save_and_do_not_reach_into_it(tmp_path, monkeypatch):
    has_gone_on, write = threading.Event(), CheckpointStore.write

    def slow_write(*arguments):
        assert has_gone_on.wait(60)
        write(*arguments)

    run_toy(tmp_path / "short", "train.job_steps=10")
    monkeypatch.setattr(CheckpointStore, "write", slow_write)
    task = ToyTask(on_step=lambda step: step == 15 and has_gone_on.set())
    run_toy(tmp_path / "long", "checkpoint.every_steps=10", task=task)
    actual, expected = (
        read_weights(tmp_path / name / "checkpoints/step-00000010") for name in ("long", "short")
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_checkpoint_that_lacks_a_file_does_not_push_a_whole_one_out(tmp_path):
    settings = "checkpoint.every_steps=4", "checkpoint.keep_last=2"

    def spoil(step):
        if step == 1:
            shutil.copytree(tmp_path / "other/checkpoints", tmp_path / "run/checkpoints")
            (tmp_path / "run/checkpoints/step-00000020/model.safetensors").unlink()

    run_toy(tmp_path / "other")
    run_toy(tmp_path / "run", *settings, "train.job_steps=12", task=ToyTask(on_step=spoil))
    assert saved_steps(tmp_path / "run") == [8, 12, 20]


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_disk_that_is_full_for_a_while_loses_no_line(tmp_path, capsys):
    settings = "checkpoint.every_steps=10", "train.max_steps=80", "train.summary_interval_steps=1"
    run_toy(tmp_path / "whole", *settings)
    with small_disk(tmp_path / "disk", 1) as disk:
        fullness = filled(disk)
        actions = {4: fullness.__enter__, 70: lambda: fullness.__exit__(None, None, None)}
        run_toy(disk / "run", *settings, task=ToyTask(on_step=lambda x: actions.get(x, int)()))
        assert final_files(disk / "run") == final_files(tmp_path / "whole")
        assert logged(disk / "run") == logged(tmp_path / "whole")
    warnings = capsys.readouterr().err
    for name in ("metrics.jsonl", "samples.json"):
        assert f"{disk / 'run' / name}: No space left" in warnings


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_skipped_step_changes_no_buffer(tmp_path, precision):
    class Watching(elocute.Callback):
        def __init__(self):
            self.seen = []

        def on_step(self, state, values):
            self.seen.append((bool(values), [x.clone() for x in state.model.buffers()]))

    task = ToyTask(poisoned=[8, 9])
    task.model.insert(1, nn.BatchNorm1d(8))
    run_toy(tmp_path, f"train.precision={precision}", task=task, callbacks=[watch := Watching()])
    assert sum(not was_taken for was_taken, _ in watch.seen) >= 2
    for (_, before), (was_taken, after) in zip(watch.seen, watch.seen[1:], strict=False):
        assert all(map(torch.equal, before, after)) != was_taken


def test_a_failed_start_leaves_no_stub_and_takes_nothing_of_the_users(tmp_path, settings):
    wrong = "conformer-tiny", *settings, "train.freeze=nothing"
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/vocab.txt").write_text("mine")
    for out in (tmp_path / "new/run", tmp_path / "mine"):
        with pytest.raises(ElocuteError, match="matches no parameter"):
            elocute.train(*wrong, out=out, overwrite=True)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["mine", "vocab.txt"]
    assert (tmp_path / "mine/vocab.txt").read_text() == "mine"


def test_what_a_kill_leaves_is_removed_but_not_what_is_being_written(tmp_path):
    from elocute.io.writing import scratch_folder

    run_toy(tmp_path, "train.job_steps=2")
    program = (
        "import pathlib, sys, elocute.io.writing, elocute.io.writing\n"
        "folder = pathlib.Path(sys.argv[1])\n"
        "with elocute.io.writing.atomic_write(folder / 'config.yaml'):\n"
        "    with elocute.io.writing.scratch_folder(folder, '.export-'): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], **pipes) as writer:
        writer.stdout.readline()
        run_toy(tmp_path, "train.job_steps=2")
        assert len(list(tmp_path.glob(".*"))) == 4
        writer.kill()
    with scratch_folder(tmp_path, ".export-"):
        pass
    assert len(list(tmp_path.glob(".*"))) == 2
    run_toy(tmp_path)
    assert [path.name for path in tmp_path.glob(".*")] == [".lock"]
