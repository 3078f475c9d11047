"""`train.minutes`, on a clock that only steps and validations move."""

import pytest

from tests.engine.toy import ToyTask, final_files, logged, run_toy

TIMED = ("train.max_steps=null", "optim.warmup_steps=null", "train.minutes=5")


class SlowToValidate(ToyTask):
    def validate(self, model, shard):
        self.now += 7
        return super().validate(model, shard)


@pytest.mark.parametrize("task", [ToyTask, SlowToValidate])
@pytest.mark.parametrize("seconds_per_step", [0.5, 3])
def test_the_schedule_ends_as_the_time_does(tmp_path, task, seconds_per_step):
    task = task(seconds_per_step=seconds_per_step)
    _, stop = run_toy(tmp_path, *TIMED, task=task)
    assert stop.complete
    assert 0.9 * 300 < task.now <= 300
    rates = [record["lr"] for record in logged(tmp_path) if "lr" in record]
    assert rates[-1] < 0.01 * max(rates)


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
