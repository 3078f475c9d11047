"""The section that says which processes and devices share a run."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from elocute.config.section import Count, OneOrMore, Positive, Section, Size

STRATEGIES = ("off", "one_device", "mirrored", "multi_worker_mirrored", "parameter_server", "tpu")


def check_strategy(name: Any, num_gpus: int) -> str:
    """Returns the name in lower case, or raises the ValueError that Model Maker would."""
    if num_gpus < 0:
        raise ValueError(f"num_gpus cannot be negative, and is {num_gpus}")
    if not isinstance(name, str):
        hint = "; YAML reads an unquoted off as false, so write 'off'" if name is False else ""
        raise ValueError(f"the strategy must be a string, not {name!r}{hint}")
    if (name := name.lower()) not in STRATEGIES:
        raise ValueError(f"unknown strategy {name!r}; choose one of {', '.join(STRATEGIES)}")
    if name in ("off", "one_device") and num_gpus > 1:
        raise ValueError(f"the strategy {name} is for one device, but num_gpus is {num_gpus}")
    return name


def _strategy(name: Any) -> str:
    return "auto" if str(name).lower() == "auto" else check_strategy(name, 0)


class ParallelConfig(Section):
    strategy: Annotated[
        Literal[
            "auto",
            "off",
            "one_device",
            "mirrored",
            "multi_worker_mirrored",
            "parameter_server",
            "tpu",
        ],
        BeforeValidator(_strategy),
    ] = "auto"
    """In any letter case. `auto` joins a launch, or else starts what the degrees need."""
    num_gpus: Count | None = None
    """GPUs on this machine to use. With `one_device` or `mirrored`, 0 means the CPU."""
    devices: Annotated[list[Count], OneOrMore] = []
    """Which GPU each local process takes. If empty, they take them in order."""
    dp: Size | None = None
    """Copies of the model. If null, as many as the processes allow."""
    shard: Size = 1
    """Processes that share each copy's weights and optimizer state, and see different data."""
    tp: Size = 1
    """Processes that share each BERT layer's heads and feed-forward width."""
    pp: Size = 1
    """Pipeline stages, for pretraining."""
    timeout_seconds: Positive = 1800
    """How long a process waits for the others before it fails."""
    start_up_delay_steps: Count = 200
    """`parameter_server`: worker i starts at step i (i + 1) / 2 times this."""
    tpu: str = ""
    """`tpu`: empty or `local`. PJRT drives the chips of the machine that it runs on."""
    tpu_steps_per_loop: Size = 1000
    """`tpu`: the most steps between two readings of the losses by the host."""
    tpu_device_order_mode: Annotated[
        Literal["auto", "ring", "mesh"], BeforeValidator(lambda mode: str(mode).lower())
    ] = "auto"
    """`tpu`: how several chips would be ordered. One is used, so it has no effect."""

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.strategy != "auto":
            check_strategy(self.strategy, max(self.num_gpus or 0, len(self.devices)))
        degrees = self.model_processes * (
            1 if self.strategy == "parameter_server" else self.dp or 1
        )
        if degrees > 1 and self.strategy in ("off", "one_device", "parameter_server", "tpu"):
            raise ValueError(f"the strategy {self.strategy} allows no degree above 1; use mirrored")
        return self

    @property
    def model_processes(self) -> int:
        """Those that hold one copy of the model between them."""
        return self.shard * self.tp * self.pp
