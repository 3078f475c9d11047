"""A parameter server, which is the trainer, and workers that send it gradients as they go."""

import contextlib
import datetime
import json
import queue
import threading
from collections.abc import Generator
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, distributed

from elocute.engine.config import EngineConfig
from elocute.engine.position import Position
from elocute.engine.step.memory import fit_in_memory
from elocute.engine.step.model_state import Tensors
from elocute.engine.step.precision import LossScale
from elocute.engine.step.step import StepReport, TrainStep
from elocute.runtime.devices import seed_generators
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.task.training import Task

_KEEP_ALIVE_SECONDS = 1.0


class Link:
    """Joins two processes, and outlives any third. Raises RuntimeError once the other is gone."""

    def __init__(
        self, store: distributed.Store, worker: int, is_server: bool, seconds: float
    ) -> None:
        prefixed = distributed.PrefixStore(f"link {worker}", store)
        timeout = datetime.timedelta(seconds=seconds)
        self._peer = int(is_server)
        self._pair: Any = distributed.ProcessGroupGloo(prefixed, 1 - self._peer, 2, timeout)

    def send(self, header: dict[str, Any], tensors: dict[str, Tensor] | None = None) -> None:
        text = json.dumps(header).encode()
        data = bytearray(text + safetensors.torch.save(tensors or {}))
        sizes = torch.tensor([len(text), len(data)])
        for part in (sizes, torch.frombuffer(data, dtype=torch.uint8)):
            self._pair.send([part], self._peer, 0).wait()

    def receive(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        text_size, size = self._received(torch.empty(2, dtype=torch.int64)).tolist()
        data = self._received(torch.empty(size, dtype=torch.uint8))
        text, tensors = (part.numpy().tobytes() for part in data.tensor_split([text_size]))
        return json.loads(text), safetensors.torch.load(tensors)

    def _received(self, into: Tensor) -> Tensor:
        self._pair.recv([into], self._peer, 0).wait()
        return into


class _Weights(NamedTuple):
    step: int
    tensors: Tensors


_Replies = queue.Queue[_Weights | None]  # None tells a worker to stop


class _Gradient(NamedTuple):
    header: dict[str, Any]  # the step of its weights, its losses, its work and its examples' names
    tensors: Tensors  # gradients, and buffers
    reply: _Replies


def _copy_to_cpu(tensors: dict[str, Tensor]) -> Tensors:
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
        store: distributed.Store,
        workers: int,
    ) -> None:
        super().__init__(task, config, position, device)
        self.scale = LossScale(False, device)  # the workers send their gradients unscaled
        self._store: Any = store
        self._workers = workers
        # A worker's number arrives in place of a gradient when that worker is lost.
        self._arrivals: queue.Queue[_Gradient | int] = queue.Queue()

    def _serve(self, worker: int, reply: _Replies) -> None:
        try:
            link = Link(self._store.clone(), worker, True, self._config.parallel.join_seconds)
            while True:
                try:
                    weights = reply.get(timeout=_KEEP_ALIVE_SECONDS)
                except queue.Empty:
                    link.send({"wait": True})
                    continue
                if weights is None:
                    link.send({"stop": True})
                    return
                link.send({"step": weights.step}, weights.tensors)
                self._arrivals.put(_Gradient(*link.receive(), reply))
        except RuntimeError:
            self._arrivals.put(worker)

    def _weights(self) -> _Weights:
        return _Weights(self._position.step, _copy_to_cpu(self.task.model.state_dict()))

    def _may_start(self, worker: int) -> bool:
        delay = self._config.parallel.start_up_delay_steps
        return self._position.step >= worker * (worker + 1) // 2 * delay

    def batches(self, first_step: int) -> Generator[_Gradient, None, None]:
        replies: list[_Replies] = [queue.Queue() for _ in range(self._workers)]
        threads = [
            threading.Thread(target=self._serve, args=pair, daemon=True)
            for pair in enumerate(replies)
        ]
        waiting = list(range(self._workers))
        working: set[int] = set()
        for thread in threads:
            thread.start()
        try:
            while waiting or working:
                # With no one at work, the step that a worker waits for would never come.
                while waiting and (not working or self._may_start(waiting[0])):
                    worker = waiting.pop(0)
                    working.add(worker)
                    log.info("Worker %d starts after step %s.", worker, f"{self._position.step:,}")
                    replies[worker].put(self._weights())
                arrival = self._arrivals.get()
                if isinstance(arrival, int):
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
                thread.join(5 * _KEEP_ALIVE_SECONDS)

    def run(self, batch: _Gradient) -> StepReport:
        lr = self._begin_step()
        header = batch.header
        for name, parameter in self.task.model.named_parameters():
            parameter.grad = batch.tensors[name].to(self.device) if name in batch.tensors else None
        losses = {name: torch.tensor(x, device=self.device) for name, x in header["losses"].items()}
        self.buffers.snapshot()
        self._update(losses, batch)
        (values,) = self.read()
        if values:
            values["staleness"] = self._position.step - 1 - header["step"]
            for name, buffer in self.task.model.named_buffers():
                buffer.copy_(batch.tensors.get(name, buffer))
        return StepReport([values], lr, header["work"])

    def _culprits(self, batch: _Gradient) -> list[str]:
        return list(batch.header["names"])


class WorkerStep(TrainStep[Any]):
    def work_for(self, store: distributed.Store, worker: int) -> None:
        """Takes weights and sends gradients, until the server says to stop."""
        model = self.task.model.train()
        train = self._config.train
        link = Link(store, worker, False, self._config.parallel.join_seconds)
        fit_in_memory(self, self.may_split)
        with contextlib.ExitStack() as stack:
            batches = None
            while True:
                order, weights = link.receive()
                if order.get("stop"):
                    return
                if order.get("wait"):
                    continue
                step = order["step"]
                model.load_state_dict(weights)
                batches = batches or stack.enter_context(contextlib.closing(self.batches(step)))
                seed_generators(train.seed, step + 1, self.device, worker)
                batch = next(batches)
                losses = self._gradient_of(batch)
                header = {"step": step, "losses": losses, "work": self.task.work(batch)}
                tensors = {name: x for name, x in model.named_buffers() if name in weights}
                tensors |= {
                    name: p.grad for name, p in model.named_parameters() if p.grad is not None
                }
                link.send(header | {"names": self.task.names(batch)}, _copy_to_cpu(tensors))

    def _gradient_of(self, batch: Any) -> dict[str, float]:
        while True:
            self.optimizer.zero_grad()
            losses = self._accumulate_within_memory(batch)
            _, square = self._gradients()
            has_backed_off = self.scale.update(torch.stack([losses["loss"], square]))
            if not has_backed_off:
                return {name: loss.item() for name, loss in losses.items()}
