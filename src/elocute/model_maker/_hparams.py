"""The hyperparameters that all the classifiers share."""

import contextlib
import tempfile
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from elocute.runtime.errors import ElocuteError

# Model Maker's `distribution_strategy`, and the `parallel.strategy` that it stands for.
_STRATEGIES = {
    "off": "single",
    "one_device": "single",
    "mirrored": "ddp",
    "multi_worker_mirrored": "ddp",
    "parameter_server": "parameter_server",
    "tpu": "tpu",
}
# With these, 0 GPUs means the CPU. The others then use whatever GPUs there are.
_COUNTING_GPUS = ("one_device", "mirrored")
_DEFAULT_FOLDERS: set[str] = set()


def _fresh_folder() -> str:
    return str(Path(tempfile.gettempdir()) / f"elocute-{uuid.uuid4().hex[:12]}")


@dataclass(frozen=True)
class Strategy:
    """Which devices train, in Model Maker's terms."""

    strategy: str
    num_gpus: int
    tpu: str

    def scope(self) -> contextlib.AbstractContextManager[None]:
        """Does nothing: `create` applies the strategy itself."""
        return contextlib.nullcontext()


@dataclass
class BaseHParams:
    """A `learning_rate` of 0 picks one that suits the model. `export_dir` is made when needed."""

    learning_rate: float
    batch_size: int
    epochs: int
    steps_per_epoch: int | None = None
    class_weights: Mapping[int, float] | Mapping[str, float] | Literal["balanced"] | None = None
    shuffle: bool = False
    export_dir: str = field(default_factory=_fresh_folder)
    distribution_strategy: str = "off"
    num_gpus: int = 0
    tpu: str = ""

    def __post_init__(self) -> None:
        self.get_strategy()

    def get_strategy(self) -> Strategy:
        """Raises the ValueError that Model Maker would."""
        name, num_gpus = self.distribution_strategy, self.num_gpus
        if num_gpus < 0:
            raise ValueError(f"num_gpus cannot be negative, and is {num_gpus}")
        if not isinstance(name, str):
            hint = "; YAML reads an unquoted off as false, so write 'off'" if name is False else ""
            raise ValueError(f"the strategy must be a string, not {name!r}{hint}")
        name = name.lower()
        if name not in _STRATEGIES:
            raise ValueError(f"unknown strategy {name!r}; choose one of {', '.join(_STRATEGIES)}")
        if name in ("off", "one_device") and num_gpus > 1:
            raise ValueError(f"the strategy {name} is for one device, but num_gpus is {num_gpus}")
        return Strategy(name, num_gpus, self.tpu)


def resolve_hparams(given: BaseHParams | None, default: BaseHParams) -> BaseHParams:
    """Options that are used again get a new folder, unless their user has chosen one."""
    if given and given.export_dir not in _DEFAULT_FOLDERS:
        return given
    hparams = replace(given, export_dir=_fresh_folder(), steps_per_epoch=None) if given else default
    _DEFAULT_FOLDERS.add(hparams.export_dir)
    return hparams


def _weights_by_name(hparams: BaseHParams, labels: list[str]) -> Any:
    if not isinstance(hparams.class_weights, Mapping):
        return hparams.class_weights
    names: dict[Any, str] = dict(enumerate(labels)) | {label: label for label in labels}
    if unknown := [key for key in hparams.class_weights if key not in names]:
        raise ValueError(
            f"class_weights has {unknown[0]!r}, which is neither a place in {labels} nor in it"
        )
    return {names[key]: weight for key, weight in hparams.class_weights.items()}


def _parallel_settings(strategy: Strategy) -> dict[str, Any]:
    if strategy.strategy == "tpu" and strategy.tpu not in ("", "local"):
        raise ElocuteError(
            f"tpu is {strategy.tpu!r}, but XLA reaches only its own machine's chips; run this on "
            "that TPU VM"
        )
    num_gpus: int | None = strategy.num_gpus
    if num_gpus == 0 and strategy.strategy not in _COUNTING_GPUS:
        num_gpus = None
    return {"parallel.strategy": _STRATEGIES[strategy.strategy], "parallel.num_gpus": num_gpus}


def epoch_steps(hparams: BaseHParams, examples: int) -> int:
    return hparams.steps_per_epoch or examples // max(hparams.batch_size, 1)


def settings_of(hparams: BaseHParams, labels: list[str], examples: int) -> dict[str, Any]:
    if examples < hparams.batch_size:
        raise ValueError(
            f"there are {examples} training examples, but batch_size is {hparams.batch_size}"
        )
    steps = hparams.steps_per_epoch = epoch_steps(hparams, examples)
    return {
        "classify.labels": labels,
        "data.batch_size": hparams.batch_size,
        "data.chunk_size": hparams.batch_size,
        "data.shuffle": hparams.shuffle,
        "optim.lr": hparams.learning_rate,
        "optim.lr_factors": [],
        "train.max_steps": steps * hparams.epochs,
        "train.eval_every": steps,
        "classify.class_weights": _weights_by_name(hparams, labels),
        **_parallel_settings(hparams.get_strategy()),
    }
