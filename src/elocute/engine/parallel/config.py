"""The section that says which processes and devices share a run."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from elocute.config.marks import among
from elocute.config.section import Count, OneOrMore, Positive, Section, Size

_JOIN_SECONDS = 1800
_ON_TPU = among("strategy", "tpu")
_IN_ANY_CASE = BeforeValidator(lambda name: str(name).lower())


class ParallelConfig(Section):
    strategy: Annotated[
        Literal["auto", "single", "ddp", "fsdp", "parameter_server", "tpu"], _IN_ANY_CASE
    ] = "auto"
    """How the processes train together. `auto` joins a launch, or else starts as many processes as
    the sizes below need."""
    num_gpus: Count | None = None
    """GPUs on this machine to use. With `single`, `ddp` or `fsdp`, 0 means the CPU."""
    devices: Annotated[list[Count], OneOrMore] = []
    """Which GPU each local process takes. If empty, they take them in order."""
    dp: Size | None = None
    """Data-parallel copies of the model. If null, as many as the processes allow."""
    fsdp: Size = 1
    """Processes that share each copy's weights and optimizer state, and see different data.
    With the strategy `fsdp`, 1 means all the processes that the other sizes leave."""
    tp: Size = 1
    """Tensor-parallel processes, which share each BERT layer's heads and feed-forward width."""
    pp: Size = 1
    """Pipeline stages, for pretraining."""
    silence_seconds: Annotated[Positive, Field(ge=2)] = 30
    """The run stops when a rank has been stopped, or cut off, for this long. A busy one is not."""
    timeout_seconds: Positive | None = None
    """How long a process waits for others that are alive. If null: 30 minutes for them to start,
    and after that without limit."""
    start_up_delay_steps: Annotated[Count, among("strategy", "parameter_server")] = 200
    """`parameter_server`: worker i starts at step i (i + 1) / 2 times this."""
    tpu: Annotated[str, _ON_TPU] = ""
    """`tpu`: empty or `local`. PJRT drives the chips of the machine that it runs on."""
    tpu_steps_per_loop: Annotated[Size, _ON_TPU] = 1000
    """`tpu`: the most steps between two readings of the losses by the host."""
    tpu_device_order_mode: Annotated[Literal["auto", "ring", "mesh"], _IN_ANY_CASE, _ON_TPU] = (
        "auto"
    )
    """`tpu`: the chips' order. `ring` makes each a neighbour of the next, `mesh` goes row by row,
    and `auto` keeps the runtime's."""

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        gpus = max(self.num_gpus or 0, len(self.devices))
        if self.strategy == "single" and gpus > 1:
            raise ValueError(f"the strategy single is for one device, but num_gpus is {gpus}")
        replicas = 1 if self.strategy == "parameter_server" else self.dp or 1
        is_divided = replicas * self.model_processes > 1
        if is_divided and self.strategy in ("single", "parameter_server", "tpu"):
            raise ValueError(
                f"the strategy {self.strategy} allows no size above 1; use ddp or fsdp"
            )
        return self

    @property
    def join_seconds(self) -> float:
        return self.timeout_seconds or _JOIN_SECONDS

    @property
    def model_processes(self) -> int:
        """How many processes hold one copy of the model between them."""
        return self.fsdp * self.tp * self.pp

    @property
    def shards_over_the_rest(self) -> bool:
        """Whether FSDP takes all the processes that the other sizes leave."""
        return self.strategy == "fsdp" and self.fsdp == 1
