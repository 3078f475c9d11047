"""A task that is no recogniser, and a clock that only steps move."""

import itertools

import torch
from torch import nn

from elocute.engine.step.step import TrainStep
from elocute.engine.trainer import Trainer
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.scoring.evaluation import Evaluation, Sample
from elocute.store.folder import RunFolder
from elocute.store.metrics_log import read_records
from elocute.store.selection import newest_whole_checkpoint
from elocute.task.training import Task, Term

BASE = {
    "optim": {"lr": 0.05, "warmup_steps": 4},
    "train": {"max_steps": 20, "log_every": 1, "eval_every": 5},
    "checkpoint": {"every_seconds": None, "keep_best": 0},
}


def toy_config(*overrides):
    return build_config(draft_of(BASE, overrides)).engine


class ToyTask(Task):
    """Regression, with a second term on the rows whose first input is positive."""

    steps_per_epoch, work_unit, can_validate, fingerprint = 5, "rows", True, "toy"
    metrics = {"error": "min", "accuracy": "max"}

    def __init__(self, dropout=0.2, scores=None, poisoned=(), on_step=None, seconds_per_step=1):
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(dropout), nn.Linear(8, 1))
        self.scores, self.poisoned, self.on_step = scores, poisoned, on_step
        self.step, self.now, self.seconds_per_step = 0, 0.0, seconds_per_step

    def batch(self, step):
        rows = torch.randn(7, 3, generator=torch.Generator().manual_seed(step))
        if step in self.poisoned:
            rows[2, 1] = torch.nan
        return rows, [f"row {i} of step {step}" for i in range(7)]

    def batches(self, first_step):
        for self.step in itertools.count(first_step + 1):
            self.now += self.seconds_per_step
            if self.on_step:
                self.on_step(self.step)
            yield self.batch(self.step)

    def hardest_batches(self):
        return [self.batch(0)]

    def terms(self, batch):
        return {"all": Term(1.0, len(batch[0])), "some": Term(0.5, int((batch[0][:, 0] > 0).sum()))}

    def split(self, batch, count):
        parts = torch.arange(len(batch[0])).tensor_split(count)
        return [(batch[0][part], [batch[1][i] for i in part]) for part in parts if len(part)]

    def loss_sums(self, micro_batch):
        errors = self.model(micro_batch[0])[:, 0] - micro_batch[0].sum(1)
        return {"all": errors.square().sum(), "some": errors[micro_batch[0][:, 0] > 0].abs().sum()}

    def names(self, batch):
        return batch[1]

    def validate(self, model, shard):
        error = self.loss_sums(self.batch(-1))["all"].item()
        error = self.scores[self.step] if self.scores else error
        return Evaluation({"error": error, "accuracy": 1 - error}, [Sample("x", "a", "b", 1)])


def run_toy(path, *overrides, task=None, callbacks=(), make_step=TrainStep, validation_seconds=0):
    """Trains or resumes; gives the trainer and why it stopped."""
    task = task or ToyTask()
    folder = RunFolder(path)
    config = build_config(draft_of(BASE, overrides))
    with folder.claim():
        trainer = Trainer(
            task,
            config.engine,
            folder,
            torch.device("cpu"),
            settings=config.settings(),
            callbacks=callbacks,
            clock=lambda: task.now,
            make_step=make_step,
        )
        trainer.validation.seconds = validation_seconds
        if checkpoint := newest_whole_checkpoint(folder):
            trainer.restore(checkpoint)
        best = {"objective": trainer.objective, "after_step": trainer.best_after_step}
        folder.begin_job(config.to_yaml(), config.beginnings(), {"best": best})
        return trainer, trainer.run()


def saved_steps(path):
    return RunFolder(path).checkpoints.steps()


def logged(path):
    """The log without its timings."""
    records = read_records(RunFolder(path).metrics)
    return [{key: x for key, x in record.items() if "second" not in key} for record in records]


def final_files(path):
    folder = RunFolder(path).checkpoints.path(saved_steps(path)[-1])
    return {file.name: file.read_bytes() for file in folder.glob("*.safetensors")}
