import pytest
import torch

import elocute
from elocute.runtime.errors import ElocuteError
from elocute.store.checkpoints import read_checkpoint
from tests.corpora import topic_table
from tests.engine.toy import ToyTask, final_files, logged, run_toy, saved_steps

HOOKS = ("on_start", "on_step", "on_log", "on_validation", "on_save", "on_end")


def on_every_hook(action):
    """A callback that calls `action(hook, state, *arguments)`."""
    callback = elocute.Callback()
    for hook in HOOKS:
        setattr(callback, hook, lambda *arguments, hook=hook: action(hook, *arguments))
    return callback


class StepCounter(elocute.Callback):
    def __init__(self, increment=1):
        self.increment = increment
        self.count = 0

    def on_start(self, state):
        self.count_at_start = self.count

    def on_step(self, state, values):
        self.count += self.increment

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def test_hooks_come_in_order_in_each_job(tmp_path):
    calls = []
    callback = on_every_hook(lambda hook, state, *_: calls.append(f"{hook[3:]} {state.step}"))
    settings = ("train.max_steps=5", "train.log_every=2", "train.eval_every=2", "train.job_steps=3")
    for _ in range(3):  # the third job finds the run complete
        run_toy(tmp_path, *settings, "checkpoint.every_steps=2", callbacks=[callback])
    assert calls == [
        *("start 0", "step 1", "step 2", "log 2", "validation 2", "save 2"),
        *("step 3", "save 3", "end 3"),
        *("start 3", "step 4", "log 4", "validation 4", "save 4"),
        *("step 5", "log 5", "validation 5", "save 5", "end 5"),
    ]


def test_hooks_are_given_what_the_run_logs_and_saves(tmp_path):
    given = {hook: [] for hook in HOOKS}
    callback = on_every_hook(lambda hook, state, *arguments: given[hook].extend(arguments))
    run_toy(tmp_path, task=ToyTask(poisoned=[3]), callbacks=[callback])
    losses = [record["loss"] for record in logged(tmp_path) if "loss" in record]
    assert losses[2] is None
    assert [values.get("loss") for values in given["on_step"]] == losses
    assert [record["loss"] for record in given["on_log"][3:]] == losses[3:]
    assert given["on_validation"] == [x for x in logged(tmp_path) if "valid_error" in x]
    assert [read_checkpoint(path).state["position"]["step"] for path in given["on_save"]] == [20]


@pytest.mark.parametrize(
    ("hook", "asked_at", "stops_at"),
    [("on_step", 7, 7), ("on_validation", 10, 10), ("on_start", 0, 1), ("on_save", 8, 9)],
)
def test_stop_saves_and_the_same_call_continues(tmp_path, hook, asked_at, stops_at):
    def stop_once(called, state, *_):
        if (called, state.step) == (hook, asked_at):
            state.stop()

    run_toy(tmp_path / "whole")
    parts = tmp_path / "parts"
    callbacks = [on_every_hook(stop_once)]
    _, stop = run_toy(parts, "checkpoint.every_steps=8", callbacks=callbacks)
    assert (stop.complete, saved_steps(parts)[-1]) == (False, stops_at)
    assert run_toy(parts, "checkpoint.every_steps=8", callbacks=callbacks)[1].complete
    assert final_files(parts) == final_files(tmp_path / "whole")


def test_save_makes_one_checkpoint_and_goes_on(tmp_path):
    def save_twice(hook, state, *_):
        if (hook, state.step) in (("on_step", 3), ("on_validation", 10)):
            state.save()

    run_toy(tmp_path, "checkpoint.keep_last=0", callbacks=[on_every_hook(save_twice)])
    assert saved_steps(tmp_path) == [3, 10, 20]


def test_each_callback_gets_its_state_back_even_beside_a_new_one(tmp_path):
    class Newcomer(StepCounter):
        pass

    run_toy(tmp_path, "train.job_steps=7", callbacks=[StepCounter(), StepCounter(10)])
    callbacks = [Newcomer(), StepCounter(), StepCounter(10)]
    run_toy(tmp_path, callbacks=callbacks)
    assert [callback.count_at_start for callback in callbacks] == [0, 7, 70]
    assert [callback.count for callback in callbacks] == [13, 20, 200]


def test_a_state_that_cannot_be_saved_is_named(tmp_path):
    with pytest.raises(ElocuteError, match="callback StepCounter cannot be saved"):
        run_toy(tmp_path, callbacks=[StepCounter(torch.ones(1))])


class RandomlyValidated(ToyTask):
    def validate(self, model, shard):
        evaluation = super().validate(model, shard)
        evaluation.metrics["error"] += torch.rand(()).item()
        return evaluation


@pytest.mark.parametrize(
    "meddle",
    [
        lambda model: model.eval()(torch.ones(2, 3)),
        lambda model: model[1].eval(),
        lambda model: torch.rand(5),
        lambda model: torch.manual_seed(1),
    ],
    ids=["eval", "eval of one module", "draws", "seeds"],
)
def test_a_callback_that_tries_things_out_changes_no_bit(tmp_path, meddle):
    callback = on_every_hook(lambda hook, state, *_: meddle(state.model))
    run_toy(tmp_path / "plain", task=RandomlyValidated())
    run_toy(tmp_path / "watched", task=RandomlyValidated(), callbacks=[callback])
    assert final_files(tmp_path / "watched") == final_files(tmp_path / "plain")
    assert logged(tmp_path / "watched") == logged(tmp_path / "plain")


def test_train_takes_callbacks_and_refuses_a_class(tmp_path):
    settings = ("text-classifier", f"data.train={topic_table(tmp_path / 't.csv')}")
    for steps in (2, 5):
        counter = StepCounter()
        elocute.train(
            *settings, f"train.max_steps={steps}", out=tmp_path / "run", callbacks=[counter]
        )
    assert (counter.count_at_start, counter.count) == (2, 5)
    with pytest.raises(TypeError, match=r"instance of elocute\.Callback"):
        elocute.train(*settings, out=tmp_path / "run", callbacks=[StepCounter])
