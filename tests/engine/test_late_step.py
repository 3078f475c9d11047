"""The step of a GPU, run on the CPU, against the step that reads every loss at once."""

import pytest
import torch
from safetensors.torch import load

from elocute import Callback
from elocute.engine.step import late_step, precision
from elocute.engine.step.late_step import LateStep
from elocute.engine.step.step import Diverged
from tests.engine.toy import ToyTask, final_files, logged, run_toy, saved_steps

RARELY = ("train.log_every=7", "train.max_steps=24", "train.eval_every=0", "optim.clip_norm=2")


def both_ways(tmp_path, *settings, poisoned=(), **options):
    tasks = [ToyTask(poisoned=poisoned) for _ in range(2)]
    run_toy(tmp_path / "prompt", *RARELY, *settings, task=tasks[0])
    run_toy(tmp_path / "late", *RARELY, *settings, task=tasks[1], make_step=LateStep, **options)
    return [task.model.state_dict() for task in tasks]


def assert_same_logs(tmp_path):
    for late, prompt in zip(logged(tmp_path / "late"), logged(tmp_path / "prompt"), strict=True):
        assert late == pytest.approx(prompt, rel=1e-4)


@pytest.mark.parametrize(
    "optimizer",
    ["name=adamw", "name=muon matrices=0", "name=rmsprop", "name=adafactor", "name=lamb"],
)
def test_it_skips_and_logs_the_same_steps(tmp_path, capsys, optimizer):
    settings = (f"optim.{setting}" for setting in optimizer.split())
    prompt, late = both_ways(tmp_path, *settings, poisoned=[1, 12, 13, 23])
    torch.testing.assert_close(late, prompt)
    assert_same_logs(tmp_path)
    assert capsys.readouterr().err.count("row 2 of step 12") == 2


@pytest.mark.parametrize("ramps", [True, False])
def test_the_moving_average_skips_the_same_steps(tmp_path, ramps):
    both_ways(tmp_path, "train.ema_decay=0.6", f"train.ema_ramp={ramps}", poisoned=[1, 12, 23])
    late, prompt = (
        next(load(data) for name, data in final_files(tmp_path / x).items() if "ema" in name)
        for x in ("late", "prompt")
    )
    torch.testing.assert_close(late, prompt)


def test_a_batch_too_large_to_keep_has_all_its_examples_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(late_step, "_MOST_KEPT_BYTES", 0)
    run_toy(tmp_path, *RARELY, task=ToyTask(poisoned=[12]), make_step=LateStep)
    said = capsys.readouterr().err
    assert "step 12 is skipped" in said
    assert "row 1 of step 12" in said and "row 2 of step 12" in said


def test_lamb_keeps_its_weights_and_moments_through_a_bad_step(tmp_path):
    states = []
    for job in range(2):
        settings = "optim.name=lamb", "optim.weight_decay=0.1", f"train.job_steps={1 if job else 4}"
        trainer, _ = run_toy(tmp_path, *settings, task=ToyTask(poisoned=[5]), make_step=LateStep)
        groups = trainer.train_step.state.tensors().values()
        states.append({k: x for group in groups for k, x in group.items() if "step" not in k})
    assert trainer.position.step == 5
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_fp16s_scale_follows_the_same_rule(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(precision, "_STEPS_BEFORE_DOUBLING", 3)
    prompt_weights, late_weights = both_ways(tmp_path, "train.precision=fp16")
    assert sum(record.get("skipped_steps", 0) for record in logged(tmp_path / "late")) > 2
    assert "warning" not in capsys.readouterr().err
    assert_same_logs(tmp_path)
    torch.testing.assert_close(late_weights, prompt_weights, atol=1e-3, rtol=0)


@pytest.mark.parametrize("dtype", ["fp32", "fp16"])
def test_a_run_that_stops_between_reads_resumes_to_the_same_bits(tmp_path, dtype):
    settings = (*RARELY, "train.ema_decay=0.9", f"train.precision={dtype}")
    run_toy(tmp_path / "whole", *settings, task=ToyTask(poisoned=[8]), make_step=LateStep)
    for _ in range(3):
        task = ToyTask(poisoned=[8])
        run_toy(tmp_path / "parts", *settings, "train.job_steps=9", task=task, make_step=LateStep)
    assert final_files(tmp_path / "parts") == final_files(tmp_path / "whole")
    assert logged(tmp_path / "parts") == logged(tmp_path / "whole")


def test_a_callback_gets_each_steps_own_values(tmp_path):
    class Watcher(Callback):
        has_loss = []

        def on_step(self, state, values):
            self.has_loss.append("loss" in values)

    both_ways(tmp_path, poisoned=[3], callbacks=[Watcher()])
    assert Watcher.has_loss == [step != 3 for step in range(1, 25)]


def test_divergence_pushes_out_no_good_checkpoint(tmp_path):
    settings = "checkpoint.every_steps=3", "checkpoint.keep_last=1", "train.max_skipped_steps=9"
    with pytest.raises(Diverged, match="up to step 13;"):
        run_toy(
            tmp_path, *RARELY, *settings, task=ToyTask(poisoned=range(5, 99)), make_step=LateStep
        )
    assert saved_steps(tmp_path)[0] == 3
