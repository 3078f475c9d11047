"""One optimizer step: micro-batches, precision, clipping, and what to do about NaN."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, Generic, NamedTuple

import torch
from torch import Tensor

from elocute.engine.config import EngineConfig
from elocute.engine.optimizers.schedule import learning_rate
from elocute.engine.parallel.dtensors import local, norms
from elocute.engine.parallel.mesh import ONE_PROCESS, Mesh
from elocute.engine.position import Position
from elocute.engine.step.compiling import eager_mode
from elocute.engine.step.model_state import Buffers, ModelState, Tensors
from elocute.engine.step.precision import (
    LossScale,
    casting_frozen_weights_once,
    choose_dtype,
    needs_loss_scale,
)
from elocute.runtime.devices import seed_generators, upload, without_cudnn_attention
from elocute.runtime.errors import ElocuteError, is_out_of_memory, listing
from elocute.runtime.messages import log
from elocute.scoring.evaluation import Evaluation
from elocute.task.training import Batch, Task, Term

_SCALE_MARGIN = 4  # other batches may have larger gradients
Values = dict[str, float]  # a step's loss, its terms and the gradient's norm; empty if skipped


class Diverged(ElocuteError):
    """Too many steps in a row were skipped."""


class StepReport(NamedTuple):
    read: list[Values]  # of the steps that have been read since the last report, in their order
    lr: float
    work: float
    batch: Any = None  # this process's part
    has_new_split: bool = False  # memory ran out, so there are more micro-batches from now on

    @property
    def values(self) -> Values:
        """This step's, for an observer whose interval is among the step's `read_intervals`."""
        return self.read[-1] if self.read else {}


class _UnreadStep(NamedTuple):
    step: int
    find_culprits: Callable[[], list[str]]
    names: Sequence[str]  # of the losses
    numbers: Tensor  # the losses, the squared norm, this rank's loss, and 1 if the scale backed off


class TrainStep(Generic[Batch]):
    """The host reads each step's losses at once, which costs nothing on a CPU."""

    most_unread = 1  # steps
    read_intervals: Sequence[int] = ()  # at whose multiples a step's report must have its values

    def __init__(
        self,
        task: Task[Batch],
        config: EngineConfig,
        position: Position,
        device: torch.device,
        mesh: Mesh = ONE_PROCESS,
    ) -> None:
        self.task = task
        self.device = device
        self.mesh = mesh
        self._config = config
        self._position = position
        train = config.train
        self.dtype = choose_dtype(train.precision, device)
        self.state = ModelState(task, config, device, mesh, self.dtype)
        self.optimizer = self.state.optimizer_state.optimizer
        self.parameters = self.state.optimizer_state.parameters
        self.buffers = Buffers(task.model)
        self.state_size = config.optim.state_size
        steps = train.gradient_accumulation_steps
        self.may_split = steps == "auto"
        self.micro_batches = 1 if steps == "auto" else steps
        self.scale = LossScale(needs_loss_scale(task.model, self.dtype, device), device)
        self._unread: list[_UnreadStep] = []
        self.skipped_in_a_row = 0
        self._replicas = mesh.across("dp", "fsdp").count
        # Tensor-parallel peers must draw the same dropout.
        self._random_stream = mesh.across("dp", "fsdp", "pp").index
        # Several processes may hold the same part of a total. Only one of them adds it in.
        self._counts_data = (
            mesh.rank_along("tp") == 0 and mesh.rank_along("pp") == mesh.size("pp") - 1
        )
        self._counts_norm = mesh.across("dp", "fsdp", "tp").index == 0
        if train.offload and device.type != "cuda":
            log.warning("train.offload has no effect without a GPU")

    @property
    def has_begun(self) -> bool:
        return self._position.step > 0

    def batches(self, first_step: int) -> Generator[Batch, None, None]:
        return self.task.batches(first_step)

    def run(self, batch: Batch) -> StepReport:
        lr = self._begin_step()
        terms, work = self._global_terms(batch)
        if not terms:
            read = [*self.read(), self._skip(self._position.step, "no example could be used", [])]
            return StepReport(read, lr, work, batch)
        micro_batches = self.micro_batches
        self._update(self._accumulate_within_memory(batch, terms), batch)
        return StepReport(self._read_if_due(), lr, work, batch, self.micro_batches > micro_batches)

    def _accumulate_within_memory(
        self, batch: Batch, terms: dict[str, Term] | None = None
    ) -> Tensors:
        """If memory runs out, the step begins again with twice as many micro-batches.

        Not beside other processes, which are by then waiting for this one's gradients.
        """
        self.buffers.snapshot()
        while True:
            try:
                return self.accumulate(batch, terms)
            except Exception as error:
                examples = len(self.task.names(batch))
                can_split = self.may_split and self.micro_batches < examples
                if self.mesh.devices or not can_split or not is_out_of_memory(error):
                    raise
            # Only here has the error let go of the failed attempt's tensors.
            self.optimizer.zero_grad()
            self.buffers.restore()
            self._seed_step()
            self.micro_batches = min(2 * self.micro_batches, examples)
            message = "memory ran out; each batch is now split into %d micro-batches"
            log.warning(message, self.micro_batches)

    def read(self) -> list[Values]:
        """Waits for the steps that no report has had yet. All processes must call it together."""
        unread, self._unread = self._unread, []
        rows = self._to_host([step.numbers for step in unread]) if unread else []
        return [self._check_step(step, row) for step, row in zip(unread, rows, strict=True)]

    def rehearse(self, batch: Batch) -> None:
        """Does a step's work, but for the update, and leaves the model as it was."""
        terms, _ = self._global_terms(batch)
        if terms:
            with self.buffers.unchanged():
                self.accumulate(batch, terms)["loss"].item()
            self.optimizer.zero_grad()

    def find_loss_scale(self, batch: Batch) -> None:
        """Before a run's first step, which would otherwise be skipped while the scale is too high.

        All processes must call it together. It leaves the model as it was.
        """
        if not self.scale.enabled or self.has_begun or not self.state.strategy.is_whole:
            return
        value = float(self.scale.value)
        while value > 1 and self._overflows(batch):
            value /= 2
            self.scale.load([value, 0])
        self.scale.load([max(min(self.mesh.world.gather(value)) / _SCALE_MARGIN, 1.0), 0])

    def _overflows(self, batch: Batch) -> bool:
        with self.buffers.unchanged():
            loss = self.accumulate(batch)["loss"]
        _, square = self._gradients()
        self.optimizer.zero_grad()
        return bool(loss.isfinite() & ~square.isfinite())

    @torch.no_grad()
    @without_cudnn_attention
    def validate(self) -> Evaluation:
        with contextlib.ExitStack() as stack:
            model, shard = stack.enter_context(self.state.for_validation())
            stack.enter_context(eager_mode(self._config.train.compile))
            if self.device.type == "cuda":
                stack.enter_context(self._autocast())
                if self.state.strategy.is_whole:
                    stack.enter_context(casting_frozen_weights_once(model))
            return self.task.validate(model, shard)

    def _seed_step(self) -> None:
        seed = self._config.train.seed
        seed_generators(seed, self._position.step, self.device, self._random_stream)

    def _begin_step(self) -> float:
        at = self._position
        at.step += 1
        self._seed_step()
        optim = self._config.optim
        has_own_warmup = optim.warmup_steps is not None or optim.warmup_epochs is not None
        if at.warmup_steps is not None and not has_own_warmup:
            optim = optim.model_copy(update={"warmup_steps": at.warmup_steps})
        if at.revisions:
            optim = optim.model_copy(update={"revisions": at.revisions})
        rate = functools.partial(learning_rate, optim, at.step, at.total_steps, at.steps_per_epoch)
        for group in self.optimizer.param_groups:
            group["lr"] = rate(group.get("lr_factor", 1.0))
        return rate()

    def _global_terms(self, batch: Batch) -> tuple[dict[str, Term], float]:
        """The terms that have any count in the global batch, and that batch's work."""
        terms = self.task.terms(batch)
        counts = [self.task.work(batch), *(term.total for term in terms.values())]
        work, *totals = self.mesh.sum_over_ranks(counts if self._counts_data else [0] * len(counts))
        pairs = zip(terms.items(), totals, strict=True)
        return {name: Term(term.weight, total) for (name, term), total in pairs if total}, work

    @without_cudnn_attention  # in the backward pass too, which may compute blocks again
    def accumulate(self, batch: Batch, terms: dict[str, Term] | None = None) -> Tensors:
        """Leaves the gradient in the parameters; returns this process's part of the loss's terms.

        Without the global batch's `terms`, `batch` is taken as all of it.
        """
        strategy = self.state.strategy.unsynced() if terms is None else self.state.strategy
        counts = terms or {name: x for name, x in self.task.terms(batch).items() if x.total}
        wanted = max(self.micro_batches, strategy.fewest_micro_batches)
        micro_batches = list(self.task.split(batch, wanted)) if counts else []
        real = len(micro_batches)
        reported = {}
        if self.mesh.devices and real < wanted:
            # Every process must make the same number of passes, or the others wait for ever.
            # The stand-ins get a weight of 0.
            micro_batches += [self._stand_ins[tuple(self.task.terms(batch))]] * (wanted - real)

        def weigh(index: int, sums: Tensors) -> Tensor:
            means = {name: sums[name].float() / term.total for name, term in counts.items()}
            loss = torch.stack([counts[name].weight * mean for name, mean in means.items()]).sum()
            if torch.is_grad_enabled() and not loss.requires_grad:
                raise ElocuteError(f"train.freeze leaves {', '.join(counts)} nothing to train")
            if index >= real:
                return loss * 0
            reported[index] = torch.stack([loss, *means.values()]).detach()
            # The processes' gradients are averaged, and should be summed.
            return loss * (self.scale.value * self._replicas)

        strategy.backward(micro_batches, weigh, self._forward_context)
        totals = sum(reported.values(), torch.zeros(len(counts) + 1, device=self.device))
        return dict(zip(["loss", *(f"loss_{name}" for name in counts)], totals, strict=True))

    @functools.cached_property
    def _stand_ins(self) -> dict[tuple[str, ...], Batch]:
        """A batch of one example for each kind of batch, by the names of its loss terms."""
        task = self.task
        return {
            tuple(task.terms(x)): task.split(x, len(task.names(x)))[0]
            for x in task.hardest_batches()
        }

    def _gradients(self) -> tuple[list[Tensor], Tensor]:
        """This process's gradients, unscaled, and the squared norm of its stage's gradient."""
        used = [p for p in self.parameters if p.grad is not None]
        gradients = [local(p.grad) for p in used]
        if not used:
            return [], torch.zeros((), device=self.device)
        if self.scale.enabled:
            torch._foreach_mul_(gradients, 1 / self.scale.value)
        squares = norms(gradients, used).square()
        for tied in map(self.task.model.get_parameter, self.state.strategy.tied):
            squares.masked_fill_(upload(torch.tensor([p is tied for p in used]), self.device), 0)
        return gradients, squares.sum()

    @torch.no_grad()
    def _update(self, losses: Tensors, batch: Batch) -> None:
        gradients, square = self._gradients()
        own = torch.stack([*losses.values(), square])
        totals = self._sum_over_ranks(own)
        self._clip_and_apply(gradients, totals)
        self.optimizer.zero_grad()
        numbers = torch.cat([totals, own[:1], self.scale.update(totals)])
        step = self._position.step
        self._unread.append(_UnreadStep(step, self._culprit_finder(batch), list(losses), numbers))

    def _sum_over_ranks(self, losses_and_square: Tensor) -> Tensor:
        if not self.mesh.devices:
            return losses_and_square
        dtype = torch.float64 if losses_and_square.is_cpu else torch.float32
        totals = losses_and_square.to(dtype, copy=True)
        if not self._counts_data:
            totals[:-1].zero_()
        if not self._counts_norm:
            totals[-1].zero_()
        torch.distributed.all_reduce(totals)  # on the device, so the host does not wait
        return totals

    def _clip_and_apply(self, gradients: list[Tensor], totals: Tensor) -> None:
        """`totals` are the losses and the squared norm. If one is not finite, nothing changes."""
        numbers = totals.tolist()
        if not all(map(math.isfinite, numbers)):
            self.buffers.restore()
            return
        norm = math.sqrt(numbers[-1])
        limit = self._config.optim.clip_norm
        if gradients and limit is not None and norm > limit:
            torch._foreach_mul_(gradients, limit / norm)
        self.state.update()

    def _culprit_finder(self, batch: Batch) -> Callable[[], list[str]]:
        return functools.partial(self._culprits, batch)

    def _read_if_due(self) -> list[Values]:
        is_due = any(map(self._position.at_multiple, (self.most_unread, *self.read_intervals)))
        return self.read() if is_due else []

    def _to_host(self, rows: list[Tensor]) -> list[list[float]]:
        """With one wait for the device."""
        numbers = iter(torch.cat(rows).tolist())
        return [list(itertools.islice(numbers, len(row))) for row in rows]

    def _check_step(self, unread: _UnreadStep, numbers: list[float]) -> Values:
        *losses, square, own_loss, has_backed_off = numbers
        values = dict(zip(unread.names, losses, strict=True), grad_norm=math.sqrt(square))
        if all(map(math.isfinite, values.values())):
            self.skipped_in_a_row = 0
            return values
        if has_backed_off:
            return {}
        culprits = []
        is_another_ranks = math.isfinite(own_loss) and not math.isfinite(values["loss"])
        if not is_another_ranks:
            with self.buffers.unchanged():
                culprits = unread.find_culprits()
        return self._skip(unread.step, "the loss or its gradient is not finite", culprits)

    def _skip(self, step: int, reason: str, names: list[str]) -> Values:
        if names or self.mesh.is_rank_zero:
            log.warning("step %d is skipped: %s%s", step, reason, listing(names))
        self.skipped_in_a_row += 1
        if self.skipped_in_a_row >= self._config.train.max_skipped_steps:
            raise Diverged(
                f"{self.skipped_in_a_row} steps in a row were skipped, up to step {step}; the "
                "checkpoints from before them are intact. Lower optim.lr, or mend the audio named "
                "above without changing its length, and resume."
            )
        return {}

    @torch.no_grad()
    @without_cudnn_attention
    def _culprits(self, batch: Batch) -> list[str]:
        """The examples whose loss is not finite even alone; failing that, all of them."""
        names = self.task.names(batch)
        culprits = []
        if not names or not self.state.strategy.is_whole:
            return names
        for single in self.task.split(batch, len(names)):
            # BatchNorm may refuse a batch of one.
            with self._forward_context(), contextlib.suppress(ValueError):
                if not all(x.isfinite() for x in self.task.loss_sums(single).values()):
                    culprits += self.task.names(single)
        return culprits or names

    def _autocast(self) -> contextlib.AbstractContextManager[object]:
        if self.dtype == torch.float32:
            return contextlib.nullcontext()
        return torch.autocast(self.device.type, self.dtype)

    @contextlib.contextmanager
    def _forward_context(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._autocast())
            if self._config.train.offload:
                stack.enter_context(torch.autograd.graph.save_on_cpu(self.device.type == "cuda"))
            yield

    def state_dict(self) -> dict[str, Any]:
        return {
            "scale": self.scale.state(),
            "ema_updates": int(self.state.average.updates) if self.state.average else 0,
            "blend": self.state.blend.share if self.state.blend else 1.0,
            "micro_batches": self.micro_batches,
            "skipped_in_a_row": self.skipped_in_a_row,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scale.load(state["scale"])
        if self.state.average:
            self.state.average.updates = state["ema_updates"]
        if self.state.blend:
            self.state.blend.share = state["blend"]
        if self.may_split:
            self.micro_batches = state["micro_batches"]
        self.skipped_in_a_row = state["skipped_in_a_row"]
