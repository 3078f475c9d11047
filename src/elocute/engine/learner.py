"""One optimizer step: micro-batches, precision, clipping, and what to do about NaN."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, Generic, NamedTuple

import torch
from torch import Tensor

from elocute.config.schema import Config
from elocute.engine.devices import choose_dtype, seed_generators
from elocute.engine.ema import MovingAverage
from elocute.engine.optimizer import build_optimizer, load_optimizer_tensors, optimizer_tensors
from elocute.engine.position import Position
from elocute.engine.schedule import learning_rate
from elocute.engine.task import Batch, Task
from elocute.errors import ElocuteError, listing
from elocute.messages import log

Tensors = dict[str, Tensor]


class Diverged(ElocuteError):
    """Too many steps in a row were skipped."""


class StepReport(NamedTuple):
    values: dict[str, float]  # the loss, its terms and the gradient's norm; empty if skipped
    lr: float
    work: float
    batch: Any = None


class Learner(Generic[Batch]):
    def __init__(
        self, task: Task[Batch], config: Config, position: Position, device: torch.device
    ) -> None:
        self.task, self.device, self._config, self._position = task, device, config, position
        train = config.train
        self.dtype = choose_dtype(train.precision, device)
        self.micro_batches = 1 if train.micro_batches == "auto" else train.micro_batches
        self.optimizer = build_optimizer(config.optim, task.model)
        self.parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.average = None
        if train.ema_decay > 0:
            self.average = MovingAverage(task.model, train)
        self.skipped_in_a_row = 0

    def step(self, batch: Batch) -> StepReport:
        self._position.step += 1
        seed_generators(self._config.train.seed, self._position.step, self.device)
        at = self._position
        where = self._config.optim, at.step, at.total_steps, at.steps_per_epoch
        lr = learning_rate(*where)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(*where, group["lr_factor"])

        losses = self.accumulate(batch)
        values = (
            self._update(losses, batch) if losses else self._skip("no example could be used", [])
        )
        self.optimizer.zero_grad()
        return StepReport(values, lr, self.task.work(batch), batch)

    def accumulate(self, batch: Batch) -> Tensors:
        """Leaves the whole batch's gradient in the parameters; returns the loss and its terms."""
        terms = {name: term for name, term in self.task.terms(batch).items() if term.total}
        totals: Tensors = {}
        for piece in self.task.split(batch, self.micro_batches) if terms else ():
            with self._autocast():
                sums = self.task.loss_sums(piece)
            means = {name: sums[name].float() / term.total for name, term in terms.items()}
            loss = torch.stack([terms[name].weight * mean for name, mean in means.items()]).sum()
            if not loss.requires_grad:
                raise ElocuteError(f"train.freeze leaves {', '.join(terms)} nothing to train")
            self.scaler.scale(loss).backward()
            for name, value in {"loss": loss, **{f"loss_{n}": x for n, x in means.items()}}.items():
                totals[name] = totals.get(name, 0) + value.detach()
        return totals

    def _update(self, losses: Tensors, batch: Batch) -> dict[str, float]:
        self.scaler.unscale_(self.optimizer)
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients)
        numbers = torch.stack([*losses.values(), norm]).tolist()  # one wait for the device
        values = dict(zip([*losses, "grad_norm"], numbers, strict=True))
        if not all(map(math.isfinite, numbers)):
            overflow = math.isfinite(values["loss"]) and self.scaler.get_scale() > 1
            # fp16 finds its scale by overshooting. A bad example is no reason to lower it.
            self.scaler.update(None if overflow else self.scaler.get_scale())
            return (
                {}
                if overflow
                else self._skip("the loss or its gradient is not finite", self._culprits(batch))
            )
        limit = self._config.optim.clip_norm
        if limit is not None and values["grad_norm"] > limit:
            torch._foreach_mul_(gradients, limit / values["grad_norm"])
        self.optimizer.step()
        self.scaler.update()
        if self.average:
            self.average.update()
        self.skipped_in_a_row = 0
        return values

    def _skip(self, reason: str, names: list[str]) -> dict[str, float]:
        log.warning("step %d is skipped: %s%s", self._position.step, reason, listing(names))
        self.skipped_in_a_row += 1
        if self.skipped_in_a_row >= self._config.train.max_skipped_steps:
            raise Diverged(
                f"{self.skipped_in_a_row} steps in a row were skipped, up to step "
                f"{self._position.step}; the checkpoints from before them are intact. Lower "
                "optim.lr, or mend the audio named above without changing its length, and resume."
            )
        return {}

    @torch.no_grad()
    def _culprits(self, batch: Batch) -> list[str]:
        """The examples whose loss is not finite even alone; failing that, all of them."""
        names, culprits = self.task.names(batch), []
        for single in self.task.split(batch, len(names)):
            with self._autocast():
                if not all(x.isfinite() for x in self.task.loss_sums(single).values()):
                    culprits += self.task.names(single)
        return culprits or names

    def _autocast(self) -> contextlib.AbstractContextManager[Any]:
        if self.dtype == torch.float32:
            return contextlib.nullcontext()
        return torch.autocast(self.device.type, self.dtype)

    @contextlib.contextmanager
    def whole_model(self, averaged: bool) -> Iterator[Any]:
        """The model in eval mode, perhaps with the moving average of its weights."""
        with self.average.applied() if self.average and averaged else contextlib.nullcontext():
            try:
                yield self.task.model.eval()
            finally:
                self.task.model.train()

    def tensors(self) -> dict[str, Tensors]:
        """Copies on the CPU, by the name of the file that each group is saved in."""

        def copied(tensors: Tensors) -> Tensors:
            contiguous = torch.contiguous_format
            return {n: x.to("cpu", copy=True, memory_format=contiguous) for n, x in tensors.items()}

        groups = {
            "model": copied(self.task.model.state_dict()),
            "optimizer": copied(optimizer_tensors(self.optimizer)),
        }
        if self.average:
            with self.average.applied():
                groups["ema"] = copied(self.task.model.state_dict())
        return groups

    def state_dict(self) -> dict[str, Any]:
        return {
            "scaler": self.scaler.state_dict(),
            "ema_updates": self.average.updates if self.average else 0,
            "micro_batches": self.micro_batches,
            "skipped_in_a_row": self.skipped_in_a_row,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        if self.average:
            self.average.updates = state["ema_updates"]
        if self._config.train.micro_batches == "auto":
            self.micro_batches = state["micro_batches"]
        self.skipped_in_a_row = state["skipped_in_a_row"]

    def load_tensors(self, groups: dict[str, Tensors]) -> None:
        self.task.model.load_state_dict(groups["model"])
        load_optimizer_tensors(self.optimizer, groups.get("optimizer", {}))
        if self.average:
            self.average.load(groups.get("ema", groups["model"]))
