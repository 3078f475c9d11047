"""A parameter server, which is the trainer, and workers that send it gradients as they go."""

import contextlib
import queue
import threading
from collections.abc import Generator
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed

from elocute.devices import seed_generators
from elocute.engine.config import EngineConfig
from elocute.engine.memory import fit_in_memory
from elocute.engine.parallel.links import Link
from elocute.engine.position import Position
from elocute.engine.step import StepReport, Tensors, TrainStep
from elocute.errors import ElocuteError
from elocute.messages import log
from elocute.task.training import Task

_HEARTBEAT_SECONDS = 1.0


class _Gradient(NamedTuple):
    facts: dict[str, Any]
    tensors: Tensors  # gradients, and buffers
    reply: "queue.Queue[tuple[int, Tensors] | None]"


def _copied(tensors: dict[str, Tensor]) -> Tensors:
    return {
        n: x.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for n, x in tensors.items()
    }


class ServerStep(TrainStep[Any]):
    """Its batches are the workers' gradients. Only the trainer's thread touches the model."""

    def __init__(
        self,
        task: Task[Any],
        config: EngineConfig,
        position: Position,
        device: torch.device,
        store: Any,
        workers: int,
    ) -> None:
        super().__init__(task, config, position, device)
        self._store = store
        self._workers = workers
        # A number says that that worker is lost.
        self._arrivals: queue.Queue[_Gradient | int] = queue.Queue()

    def _serve(self, worker: int, reply: "queue.Queue[tuple[int, Tensors] | None]") -> None:
        try:
            link = Link(self._store.clone(), worker, True, self._config.parallel.timeout_seconds)
            while True:
                try:
                    order = reply.get(timeout=_HEARTBEAT_SECONDS)
                except queue.Empty:
                    link.send({"wait": True})
                    continue
                if order is None:
                    link.send({"stop": True})
                    return
                link.send({"step": order[0]}, order[1])
                self._arrivals.put(_Gradient(*link.receive(), reply))
        except RuntimeError:
            self._arrivals.put(worker)

    def _weights(self) -> tuple[int, Tensors]:
        return self._position.step, _copied(self.task.model.state_dict())

    def batches(self, first_step: int) -> Generator[_Gradient, None, None]:
        replies: list[queue.Queue[Any]] = [queue.Queue() for _ in range(self._workers)]
        threads = [
            threading.Thread(target=self._serve, args=pair, daemon=True)
            for pair in enumerate(replies)
        ]
        waiting = list(range(self._workers))
        delay = self._config.parallel.start_up_delay_steps
        working: set[int] = set()
        for thread in threads:
            thread.start()
        try:
            while waiting or working:
                # With no one at work, the step that a worker waits for would never come.
                while waiting and (
                    not working or waiting[0] * (waiting[0] + 1) // 2 * delay <= self._position.step
                ):
                    working.add(worker := waiting.pop(0))
                    log.info("Worker %d starts after step %s.", worker, f"{self._position.step:,}")
                    replies[worker].put(self._weights())
                if isinstance(arrival := self._arrivals.get(), int):
                    log.warning("worker %d is lost; the others go on", arrival)
                    waiting = [x for x in waiting if x != arrival]
                    working = working - {arrival}
                    continue
                yield arrival
                arrival.reply.put(self._weights())
            raise ElocuteError(
                "every worker is lost; the same command resumes from the last checkpoint"
            )
        finally:
            for reply in replies:
                reply.put(None)
            for thread in threads:
                thread.join(5 * _HEARTBEAT_SECONDS)

    def run(self, batch: _Gradient) -> StepReport:
        lr = self._begin_step()
        facts = batch.facts
        self.scale.value = 1.0  # each worker scales its own loss, and sends the gradient unscaled
        for name, parameter in self.task.model.named_parameters():
            parameter.grad = batch.tensors[name].to(self.device) if name in batch.tensors else None
        losses = {name: torch.tensor(x, device=self.device) for name, x in facts["losses"].items()}
        if values := self._update(losses, batch):
            values["staleness"] = self._position.step - 1 - facts["step"]
            for name, buffer in self.task.model.named_buffers():
                buffer.copy_(batch.tensors.get(name, buffer))
        self.optimizer.zero_grad()
        return StepReport(values, lr, facts["work"], skipped=int(not values))

    def _culprits(self, batch: _Gradient) -> list[str]:
        return list(batch.facts["names"])


class WorkerStep(TrainStep[Any]):
    def work_for(self, store: distributed.Store, worker: int) -> None:
        """Until the server says to stop."""
        model = self.task.model.train()
        train = self._config.train
        link = Link(store, worker, False, self._config.parallel.timeout_seconds)
        fit_in_memory(self, may_split=train.gradient_accumulation_steps == "auto")
        with contextlib.ExitStack() as stack:
            batches = None
            while not (message := link.receive())[0].get("stop"):
                if (step := message[0].get("step")) is None:
                    continue
                model.load_state_dict(message[1])
                batches = batches or stack.enter_context(contextlib.closing(self.batches(step)))
                seed_generators(train.seed, step + 1, self.device, worker)
                losses = self._gradient_of(batch := next(batches))
                facts = {"step": step, "losses": losses, "work": self.task.work(batch)}
                tensors = {name: x for name, x in model.named_buffers() if name in message[1]}
                tensors |= {
                    name: p.grad for name, p in model.named_parameters() if p.grad is not None
                }
                link.send(facts | {"names": self.task.names(batch)}, _copied(tensors))

    def _gradient_of(self, batch: Any) -> dict[str, float]:
        while True:
            self.optimizer.zero_grad()
            losses = self.accumulate(batch)
            _, square = self._gradients()
            if square.isfinite() or not losses["loss"].isfinite() or not self.scale.back_off():
                self.scale.after_good_step()
                return {name: loss.item() for name, loss in losses.items()}
