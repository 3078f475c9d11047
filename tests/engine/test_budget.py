"""`train.minutes`, on a clock that only steps and validations move."""

import itertools
import json
import math
import random
import shutil

import pytest

import elocute
from elocute.engine import saving
from elocute.engine.optimizers.schedule import learning_rate
from elocute.store.folder import RunFolder
from tests.engine.toy import ToyTask, final_files, logged, run_toy, saved_steps, toy_config

TIMED = ("train.max_steps=null", "optim.warmup_steps=null", "train.minutes=5")


@pytest.fixture(autouse=True)
def instant_saves(monkeypatch):
    monkeypatch.setattr(saving, "monotonic", lambda: 0.0)


class SlowToValidate(ToyTask):
    def validate(self, model, shard):
        self.now += 7
        return super().validate(model, shard)


class Uneven(SlowToValidate):
    """One step in seven takes four times as long, and the machine's speed changes at a time."""

    def __init__(self, factor, at_seconds, seed=0):
        super().__init__(on_step=self.draw_pace)
        self.factor, self.at_seconds, self.random = factor, at_seconds, random.Random(seed)

    def draw_pace(self, _):
        speed = self.factor if self.now > self.at_seconds else 1
        self.seconds_per_step = speed * self.random.choice([1] * 6 + [4])


class AwaitsSaves(elocute.Callback):
    def on_save(self, state, checkpoint):
        pass


def rates_of(path):
    return [record["lr"] for record in logged(path) if "lr" in record]


@pytest.mark.parametrize("task", [ToyTask, SlowToValidate])
@pytest.mark.parametrize("seconds_per_step", [0.5, 3])
def test_the_schedule_ends_as_the_time_does(tmp_path, task, seconds_per_step):
    task = task(seconds_per_step=seconds_per_step)
    _, stop = run_toy(tmp_path, *TIMED, task=task)
    assert stop.complete
    assert 0.95 * 300 < task.now <= 300
    rates = rates_of(tmp_path)
    assert rates[-1] < 0.01 * max(rates)


@pytest.mark.parametrize(("factor", "at_seconds"), [(1.2, 200), (0.7, 150), (2, 450)])
def test_uneven_steps_on_a_machine_whose_speed_changes_end_on_time(tmp_path, factor, at_seconds):
    task = Uneven(factor, at_seconds)
    run_toy(tmp_path, *TIMED, "train.minutes=10", "train.eval_every=150", task=task)
    assert task.now == pytest.approx(600, rel=0.03)
    rates = rates_of(tmp_path)
    decay = rates[rates.index(max(rates)) :]
    assert decay == sorted(decay, reverse=True)
    assert decay[-1] < 0.01 * decay[0]


@pytest.mark.parametrize("estimate", [0, 14])
def test_time_is_left_for_the_closing_validations_and_the_last_save(
    tmp_path, monkeypatch, estimate
):
    monkeypatch.setattr(saving, "monotonic", itertools.count(step=20).__next__)
    task = SlowToValidate(seconds_per_step=2)
    settings = *TIMED, "train.eval_every=0", "train.blend=[0.2,0.4,0.6,0.8]"
    run_toy(tmp_path, *settings, task=task, callbacks=[AwaitsSaves()], validation_seconds=estimate)
    assert task.now + 20 == pytest.approx(300, rel=0.03)


@pytest.mark.parametrize(
    ("schedule", "shape"),
    [("linear", lambda x: 1 - x), ("cosine", lambda x: math.cos(math.pi * x / 2) ** 2)],
)
def test_a_revision_spreads_the_rest_of_the_decay_over_the_steps_left(schedule, shape):
    settings = f"optim.schedule={schedule}", "optim.lr=1", "optim.warmup_steps=10"
    optim = toy_config(*settings, "optim.revisions=[[5,999],[60,110]]").optim
    rates = [learning_rate(optim, step, 80) for step in range(11, 81)]
    shares = [i / 100 for i in range(50)] + [0.5 + i / 40 for i in range(20)]
    assert rates == pytest.approx(list(map(shape, shares)))


def test_a_revised_run_can_be_repeated_and_resumes_from_its_last_revision(tmp_path):
    timed, counted, killed = (tmp_path / name for name in ("timed", "counted", "killed"))
    settings = *TIMED, "train.eval_every=0", "checkpoint.keep_last=0"
    run_toy(timed, *settings, task=Uneven(1.5, 120))
    last = RunFolder(timed).checkpoints.path(saved_steps(timed)[-1])
    budget = json.loads((last / "state.json").read_text())["budget"]
    assert len(budget["revisions"]) > 1
    assert saved_steps(timed)[:-1] == [step for step, _ in budget["revisions"]]

    plan = (f"optim.{key}={budget[key]}" for key in ("warmup_steps", "revisions"))
    run_toy(counted, "train.eval_every=0", f"train.max_steps={budget['steps']}", *plan)
    shutil.copytree(timed, killed, ignore=shutil.ignore_patterns(last.name))
    run_toy(killed, *settings, task=ToyTask(seconds_per_step=9))
    assert final_files(timed) == final_files(counted) == final_files(killed)


def test_a_slow_rehearsal_does_not_decide_the_length(tmp_path):
    task = ToyTask(seconds_per_step=3)
    calls = []

    def warm_up(_):
        calls.append(_)
        task.seconds_per_step = 3 if len(calls) < 4 else 1

    task.on_step = warm_up
    run_toy(tmp_path, *TIMED, task=task)
    assert 0.9 * 300 < task.now <= 300


def test_it_is_the_run_of_that_many_steps_and_resumes_on_a_slower_machine(tmp_path):
    trainer, _ = run_toy(tmp_path / "timed", *TIMED)
    at = trainer.position
    plan = f"train.max_steps={at.total_steps}", f"optim.warmup_steps={at.warmup_steps}"
    run_toy(tmp_path / "counted", *plan)
    assert not run_toy(tmp_path / "parts", *TIMED, "train.job_steps=40")[1].complete
    run_toy(tmp_path / "parts", *TIMED, task=ToyTask(seconds_per_step=9))
    assert final_files(tmp_path / "timed") == final_files(tmp_path / "counted")
    assert final_files(tmp_path / "timed") == final_files(tmp_path / "parts")


def test_a_job_that_ends_before_the_total_is_fixed_hands_on_its_time(tmp_path):
    first, second = ToyTask(), ToyTask()
    run_toy(tmp_path, *TIMED, "train.job_steps=20", task=first)
    assert run_toy(tmp_path, *TIMED, task=second)[1].complete
    assert 0.9 * 300 < first.now + second.now <= 300


def test_max_epochs_shortens_the_schedule_and_too_little_time_still_gives_a_step(tmp_path):
    assert run_toy(tmp_path / "a", *TIMED, "train.max_epochs=4")[0].position.total_steps == 20
    assert run_toy(tmp_path / "b", *TIMED, "train.minutes=0.01")[0].position.step == 1
