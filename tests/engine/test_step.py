import copy
import math

import pytest
import torch

from elocute.engine.config import TrainConfig
from elocute.engine.optimizers.schedule import learning_rate
from elocute.engine.position import Position
from elocute.engine.step.ema import MovingAverage
from elocute.engine.step.model_state import Buffers
from elocute.engine.step.step import Diverged, TrainStep
from elocute.runtime.errors import ElocuteError
from tests.engine.toy import ToyTask, final_files, logged, run_toy, saved_steps, toy_config


def train_step_for(task, *overrides):
    return TrainStep(task, toy_config(*overrides), Position(20, 5), torch.device("cpu"))


@pytest.mark.parametrize("micro_batches", [1, 2, 3, 50])
def test_steps_equal_a_plain_loop_however_the_batch_is_split(tmp_path, micro_batches):
    settings = (
        "optim.clip_norm=2",
        "optim.weight_decay=0.1",
        f"train.gradient_accumulation_steps={micro_batches}",
    )
    trainer, _ = run_toy(tmp_path, *settings, task=ToyTask(dropout=0))

    plain = ToyTask(dropout=0)
    weights, biases = ([getattr(x, name) for x in plain.model[::2]] for name in ("weight", "bias"))
    groups = [{"params": weights, "weight_decay": 0.1}, {"params": biases, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98))
    for step in range(1, 21):
        for group in groups:
            cosine = (1 + math.cos(math.pi * (step - 5) / 16)) / 2
            group["lr"] = 0.05 * (step / 4 if step <= 4 else cosine)
        rows = plain.batch(step)[0]
        errors = plain.model(rows)[:, 0] - rows.sum(1)
        (errors.square().mean() + 0.5 * errors[rows[:, 0] > 0].abs().mean()).backward()
        torch.nn.utils.clip_grad_norm_(plain.model.parameters(), 2)
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(trainer.train_step.task.model.state_dict(), plain.model.state_dict())


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("constant", [0.5, 1, 1, 1]),
        ("linear", [0.5, 1, 0.6, 0.208]),
        ("cosine", [0.5, 1, 0.6, 0.2002]),
        ("inverse_sqrt", [0.5, 1, (10 / 61) ** 0.5, (10 / 110) ** 0.5]),
    ],
)
def test_schedules(schedule, expected):
    settings = ("optim.lr=1", "optim.min_lr=0.2", "optim.warmup_steps=10")
    config = toy_config(f"optim.schedule={schedule}", *settings).optim
    rates = [learning_rate(config, step, 110) for step in (5, 10, 61, 110)]
    assert rates == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_learns(tmp_path, precision, capsys):
    trainer, _ = run_toy(tmp_path, f"train.precision={precision}", "train.max_steps=80")
    assert trainer.scores("trainer")[-1]["valid_error"] < 0.5
    assert "warning" not in capsys.readouterr().err  # finding the loss scale is no fault


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_non_finite_step_changes_nothing_and_names_the_example(capsys, precision):
    task = ToyTask(poisoned=[13])
    train_step = train_step_for(task, "train.ema_decay=0.9", f"train.precision={precision}")
    for step in range(1, 13):
        train_step.run(task.batch(step))
    before, scale = train_step.state.tensors(), train_step.scale.value
    assert before["optimizer"]
    assert train_step.run(task.batch(13)).values == {}
    torch.testing.assert_close(train_step.state.tensors(), before, rtol=0, atol=0)
    assert train_step.scale.value == scale
    warning = capsys.readouterr().err
    assert "row 2 of step 13" in warning
    assert "row 1" not in warning


def test_too_many_skips_end_the_run_with_its_good_checkpoint(tmp_path):
    settings = ("train.max_skipped_steps=5", "checkpoint.every_steps=2", "checkpoint.keep_last=1")
    with pytest.raises(Diverged, match="5 steps in a row"):
        run_toy(tmp_path, *settings, task=ToyTask(poisoned=[2, 4, *range(7, 20)]))
    assert saved_steps(tmp_path) == [6]
    assert [r["step"] for r in logged(tmp_path) if r.get("skipped_steps")] == [2, 4, 7, 8, 9, 10]


@pytest.mark.parametrize("covers_buffers", [False, True])
def test_the_moving_average_follows_its_formula(covers_buffers):
    model = torch.nn.BatchNorm1d(2)
    average = MovingAverage(model, TrainConfig(ema_decay=0.5, ema_decay_moving_vars=covers_buffers))
    expected = copy.deepcopy(model.state_dict())
    for t in range(15):
        model(torch.randn(4, 2)).square().sum().backward()
        for parameter in model.parameters():
            parameter.data += torch.randn(2)
        average.update()
        decay = min(0.5, (1 + t) / (10 + t))
        for name, value in model.state_dict().items():
            covered = name in ("weight", "bias") or (covers_buffers and "running" in name)
            expected[name] = (
                decay * expected[name] + (1 - decay) * value if covered else value.clone()
            )
    live = copy.deepcopy(model.state_dict())
    with average.applied():
        torch.testing.assert_close(model.state_dict(), expected)
    torch.testing.assert_close(model.state_dict(), live, rtol=0, atol=0)


def test_validation_scores_the_average(tmp_path):
    trainer, _ = run_toy(tmp_path, "train.ema_decay=0.9")
    task, tensors = ToyTask(dropout=0), trainer.train_step.state.tensors()
    errors = {}
    for group in ("ema", "model"):
        task.model.load_state_dict(tensors[group])
        errors[group] = task.validate(task.model, None).metrics["error"]
    assert trainer.scores("trainer")[-1]["valid_error"] == errors["ema"] != errors["model"]


class Hungry(ToyTask):
    most_rows = 2

    def loss_sums(self, micro_batch):
        if len(micro_batch[0]) > self.most_rows and torch.is_grad_enabled():
            torch.empty(2**60, dtype=torch.uint8)
        return super().loss_sums(micro_batch)


def test_auto_finds_a_split_that_fits_and_keeps_it_on_resuming(tmp_path):
    trainer, _ = run_toy(
        tmp_path, "train.gradient_accumulation_steps=auto", "train.job_steps=3", task=Hungry()
    )
    assert trainer.train_step.micro_batches == 4
    assert (
        run_toy(tmp_path, "train.gradient_accumulation_steps=auto")[0].train_step.micro_batches == 4
    )


class Squeezed(ToyTask):
    """From step 7 on, a micro-batch of over two rows fails, after its backward pass has begun."""

    def loss_sums(self, micro_batch):
        if self.step >= 7 and len(micro_batch[0]) > 2 and torch.is_grad_enabled():
            super().loss_sums(micro_batch)["all"].backward()
            raise torch.OutOfMemoryError("CUDA out of memory")
        return super().loss_sums(micro_batch)


def test_a_step_that_runs_out_of_memory_is_split_and_gives_the_same_weights(tmp_path, capsys):
    tasks = ToyTask(dropout=0), Squeezed(dropout=0)
    for name, task in zip("ab", tasks, strict=True):
        run_toy(tmp_path / name, task=task)
    torch.testing.assert_close(*(task.model.state_dict() for task in tasks))
    assert "now split into 4 micro-batches" in capsys.readouterr().err
    with pytest.raises(torch.OutOfMemoryError):
        run_toy(tmp_path / "c", "train.gradient_accumulation_steps=2", task=Squeezed())


def test_a_run_that_dies_after_a_split_resumes_exactly_even_with_more_memory(tmp_path):
    def die(step):
        if step == 9:
            raise KeyError

    run_toy(tmp_path / "whole", task=Squeezed())
    with pytest.raises(KeyError):
        run_toy(tmp_path / "parts", task=Squeezed(on_step=die))
    run_toy(tmp_path / "parts")
    run_toy(tmp_path / "asked", "train.job_steps=6")
    run_toy(tmp_path / "asked", "train.gradient_accumulation_steps=4")
    whole, parts, asked = (final_files(tmp_path / x) for x in ("whole", "parts", "asked"))
    assert whole == parts == asked


@pytest.mark.parametrize("is_good", [True, False])
def test_buffers_of_any_type_are_put_back_after_a_bad_step_only(is_good):
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.BatchNorm1d(3))
    model.register_buffer("replaced", torch.arange(6.0).view(2, 3).T)
    before = copy.deepcopy(model.state_dict())
    buffers = Buffers(model)
    buffers.snapshot()
    model(torch.randn(4, 3))
    model.replaced = model.replaced + math.inf
    after = copy.deepcopy(model.state_dict())
    buffers.restore_unless(torch.tensor(is_good))
    torch.testing.assert_close(model.state_dict(), after if is_good else before, rtol=0, atol=0)


def test_what_cannot_fit_is_named_before_the_first_step(tmp_path):
    task = Hungry()
    with pytest.raises(ElocuteError, match=r"(?s)gradient_accumulation_steps=auto.*row 0"):
        run_toy(tmp_path, "train.gradient_accumulation_steps=1", task=task)
    task.most_rows = 0
    with pytest.raises(ElocuteError, match=r"lower data\.max_seconds"):
        run_toy(tmp_path, "train.gradient_accumulation_steps=auto", task=task)
    assert task.step == 0


def test_validation_that_does_not_fit_costs_no_training(tmp_path, capsys):
    task = ToyTask()
    task.validate = lambda *_: torch.empty(2**60, dtype=torch.uint8)
    assert run_toy(tmp_path, task=task)[1].complete
    assert "step 5 is not validated" in capsys.readouterr().err
