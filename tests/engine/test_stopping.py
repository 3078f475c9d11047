import signal

import pytest

from elocute.runtime.errors import ElocuteError
from elocute.store.folder import RunFolder
from elocute.store.metrics_log import append_record
from tests.engine.toy import ToyTask, logged, run_toy, saved_steps

SCORES = {5: 1.0, 10: 0.9, 15: 0.95, 20: 0.9, 25: 0.91, 30: 0.5, 35: 0.6, 40: 0.7}


@pytest.mark.parametrize(
    ("settings", "step", "complete"),
    [
        ("max_steps=12 epochs=1", 12, True),
        ("max_steps=null epochs=3", 15, True),
        ("job_steps=7", 7, False),
        ("enqueue_max_steps=7", 7, False),
        ("enqueue_max_steps=-1", 40, True),
        ("job_epochs=2", 10, False),
        ("job_seconds=8.5", 9, False),
        ("target=0.9", 10, True),
        ("target=0.45 metric=accuracy", 30, True),
        ("early_stop.window=10", 25, True),
        ("early_stop.window=10 early_stop.metric=accuracy", 25, True),
        ("early_stop.window=10 early_stop.tolerance=0.2", 20, True),
        ("early_stop.window=5 early_stop.min_steps=30", 40, True),
    ],
)
def test_where_each_rule_stops(tmp_path, settings, step, complete):
    overrides = [f"train.{setting}" for setting in f"max_steps=40 {settings}".split()]
    _, stop = run_toy(tmp_path, *overrides, task=ToyTask(scores=SCORES | {12: 1}))
    assert (saved_steps(tmp_path), stop.complete) == ([step], complete)


def test_job_limits_count_from_the_jobs_start(tmp_path):
    for setting in ("job_steps=3", "job_epochs=1", "job_seconds=4", "job_epochs=2"):
        run_toy(tmp_path, f"train.{setting}", "checkpoint.keep_last=0")
    assert saved_steps(tmp_path) == [3, 5, 9, 15]


def test_early_stopping_remembers_across_jobs_and_stays_stopped(tmp_path):
    settings = ("train.max_steps=40", "train.early_stop.window=10", "train.job_steps=12")
    ends = [run_toy(tmp_path, *settings, task=ToyTask(scores=SCORES))[0] for _ in range(4)]
    assert [trainer.position.step for trainer in ends] == [12, 24, 25, 25]


def test_an_evaluators_scores_feed_early_stopping(tmp_path):
    folder = RunFolder(tmp_path)

    def evaluator(step):  # two steps behind
        folder.evaluations.mkdir(exist_ok=True)
        if step - 2 in SCORES:
            record = {"step": step - 2, "valid_error": SCORES[step - 2]}
            append_record(folder.scores_file("evaler_dev"), record)

    settings = ("train.max_steps=40", "train.early_stop.window=10", "train.early_stop.job=evaler")
    run_toy(tmp_path, *settings, "train.eval_every=0", task=ToyTask(on_step=evaluator))
    assert saved_steps(tmp_path) == [27]


@pytest.mark.parametrize(
    ("settings", "message"),
    [("metric=wer", "reports error, accuracy"), ("target=1 eval_every=0", "needs validation")],
)
def test_a_rule_that_could_never_fire_is_refused(tmp_path, settings, message):
    with pytest.raises(ElocuteError, match=message):
        run_toy(tmp_path, *(f"train.{setting}" for setting in settings.split()))


@pytest.mark.parametrize(
    ("number", "expected"), [(signal.SIGTERM, [7]), (signal.SIGINT, [7]), (signal.SIGUSR1, [7, 20])]
)
def test_signals_save_at_the_end_of_the_step(tmp_path, number, expected):
    before = signal.getsignal(number)
    run_toy(tmp_path, task=ToyTask(on_step=lambda step: step == 7 and signal.raise_signal(number)))
    assert saved_steps(tmp_path) == expected
    assert signal.getsignal(number) is before


def test_the_last_step_is_logged_and_validated_once(tmp_path):
    for _ in range(2):
        run_toy(tmp_path, "train.max_steps=12", "train.log_every=5")
    steps = [(record["step"], "loss" in record) for record in logged(tmp_path)]
    assert steps == [(step, is_training) for step in (5, 10, 12) for is_training in (True, False)]


def test_tensorboard_gets_what_the_log_gets(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for _ in range(2):
        run_toy(
            tmp_path, "train.summary_interval_steps=4", "train.log_every=4", "train.job_steps=10"
        )
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for tag, key in (("train/grad_norm", "grad_norm"), ("valid/error", "valid_error")):
        expected = {record["step"]: record[key] for record in logged(tmp_path) if key in record}
        assert {e.step: e.value for e in events.Scalars(tag)} == pytest.approx(expected)


def test_a_signal_in_the_last_step_is_not_swallowed(tmp_path):
    task = ToyTask(on_step=lambda step: step == 20 and signal.raise_signal(signal.SIGTERM))
    _, stop = run_toy(tmp_path, task=task)
    assert (stop.complete, stop.signal_number) == (True, signal.SIGTERM)
