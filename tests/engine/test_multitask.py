import numpy as np
import pytest
import torch

from elocute.engine.multitask.schedule import adaptive_weights, task_choices
from elocute.engine.multitask.task import MultiTask
from elocute.runtime.errors import ElocuteError
from elocute.store.objective import Objective
from tests.engine.toy import ToyTask, final_files, logged, run_toy, toy_config

TWO = ("tasks.a.weight=3", "tasks.b.weight=1")


def pair(*overrides):
    task = MultiTask({"a": ToyTask(), "b": ToyTask()}, toy_config(*overrides))
    task.now = 0
    return task


@pytest.mark.parametrize(
    ("schedule", "halfway", "late"),
    [("constant", 0.25, 0.25), ("exponential", 1 / 3, 0.5), ("sigmoid", 0.3, 0.5)],
)
def test_tasks_are_drawn_by_their_weights(schedule, halfway, late):
    settings = (f"multitask.schedule={schedule}", "multitask.alpha=1e-6", "tasks.a.final_weight=1")
    config = toy_config(*TWO, *settings)
    assert task_choices(config, 0).mean() == pytest.approx(0.25, abs=0.02)
    assert task_choices(config, 10_000).mean() == pytest.approx(late, abs=0.02)
    half_life = round(np.log(2) * 1e6 / 4096)
    assert task_choices(config, half_life).mean() == pytest.approx(halfway, abs=0.02)


def test_fixed_schedules():
    turns = toy_config(*TWO, "multitask.schedule=round_robin")
    assert task_choices(turns, 0)[:5].tolist() == [0, 1, 0, 1, 0]
    phases = toy_config("tasks.a.steps=3", "tasks.b.steps=1", "multitask.schedule=sequential")
    assert task_choices(phases, 0)[:6].tolist() == [0, 0, 0, 1, 1, 1]


def test_stages_have_weights_of_their_own():
    stages = "[{steps: 96, weights: {b: 1}}, {steps: 1, weights: {a: 4, b: 1}}]"
    chosen = task_choices(
        toy_config(*TWO, "multitask.schedule=piecewise", f"multitask.stages={stages}"), 0
    )
    assert chosen[:96].all()
    assert chosen[96:].mean() == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(
    ("schedule", "weights"),
    [("adaptive", [1.05 - 0.25, 0.05]), ("inverse_ratio", [1 / 0.3, 1 / 1.05])],
)
def test_adaptive_weights_are_lingvos(schedule, weights):
    settings = "tasks.a.expected=0.8", "tasks.b.expected=0.1", "multitask.power=2"
    config = toy_config(*settings, f"multitask.schedule={schedule}")
    objectives = {"a": Objective("accuracy", False), "b": Objective("wer", True)}
    assert adaptive_weights(config, objectives, {"accuracy": 0.4, "wer": 0.05}) == pytest.approx(
        weights
    )
    assert len(set(adaptive_weights(config, objectives, {}))) == 1


def test_a_task_that_is_done_is_left_alone_after_resuming_too(tmp_path):
    settings = "tasks.a.expected=1e6", "tasks.b.expected=1e-6", "multitask.schedule=adaptive"
    settings += ("multitask.epsilon=1e-9",)
    run_toy(tmp_path / "whole", *settings, task=pair(*settings))
    steps = [x["step"] for x in logged(tmp_path / "whole") if any("a/all" in key for key in x)]
    assert 0 < max(steps) <= 5
    for _ in range(3):
        run_toy(tmp_path / "parts", *settings, "train.job_steps=7", task=pair(*settings))
    assert final_files(tmp_path / "parts") == final_files(tmp_path / "whole")


def test_a_step_trains_the_shared_module_and_its_own_task_only(tmp_path):
    settings = ("tasks.a.steps=20", "tasks.b.steps=5", "multitask.schedule=sequential")
    settings += ("multitask.share=0", "train.ema_decay=0.9")
    task, fresh = pair(*settings), ToyTask().model
    run_toy(tmp_path, *settings, task=task)
    assert task.model["b"][0] is task.model["a"][0]
    same = [list(map(torch.equal, m.parameters(), fresh.parameters())) for m in task.model.values()]
    assert same == [[False] * 4, [False, False, True, True]]
    last = logged(tmp_path)[-1]
    assert last["valid_error"] == (last["valid_a/error"] + last["valid_b/error"]) / 2


def test_it_resumes_exactly(tmp_path):
    settings = (*TWO, "multitask.share=0", "train.ema_decay=0.9")
    run_toy(tmp_path / "whole", *settings, task=pair(*settings))
    for _ in range(3):
        run_toy(tmp_path / "parts", *settings, "train.job_steps=7", task=pair(*settings))
    assert final_files(tmp_path / "parts") == final_files(tmp_path / "whole")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("tasks.b.ema_decay=0.5", "tasks.b.ema_decay is 0.5 but train.ema_decay is 0.0"),
        ("tasks.a.ema_decay_moving_vars=true", "tasks.a.ema_decay_moving_vars"),
        ("multitask.schedule=adaptive", "needs tasks.a.expected"),
        ("multitask.schedule=piecewise", "needs multitask.stages"),
        ("multitask.stages=[{steps: 1, weights: {c: 1}}]", "needs weights above 0, of a, b"),
        ("multitask.share=encoder", "a has no encoder|b has no encoder"),
        ("multitask.schedule=sequential", "needs tasks.a.steps"),
    ],
)
def test_inconsistent_tasks_are_refused(setting, message):
    with pytest.raises(ElocuteError, match=message):
        pair(*TWO, setting)
