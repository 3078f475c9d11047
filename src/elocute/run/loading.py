"""A run folder -> a model."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from elocute.config.keys import task_prefix
from elocute.devices import choose_device, preserved_random_state
from elocute.errors import ElocuteError
from elocute.run.task_configs import build_task_config, first_name, task_names
from elocute.store.folder import RunFolder
from elocute.store.selection import select_weights
from elocute.task.config import TaskConfig
from elocute.task.loss_terms import LOSS_TERMS_KEY

ModelOrRun = nn.Module | str | Path
"""What `elocute.load` returned, or a run for it to load."""
_ORIGIN = "_elocute_origin"


class Origin(NamedTuple):
    """Where a model came from. The model itself knows nothing of runs."""

    run: Path
    config: TaskConfig


def set_origin(model: nn.Module, origin: Origin) -> None:
    setattr(model, _ORIGIN, origin)


def origin_of(model: nn.Module) -> Origin:
    if not hasattr(model, _ORIGIN):
        raise TypeError(f"give a run, or what elocute.load returned, not a {type(model).__name__}")
    return getattr(model, _ORIGIN)


def load(
    run: str | Path,
    *,
    device: str = "cpu",
    checkpoint: str | int = "last",
    average: int = 1,
    task: str | None = None,
) -> Any:
    """A run's model, in eval mode, with the moving average of its weights if it kept one.

    Args:
        run: the run's folder.
        device: "cpu", "cuda", ..., or "auto".
        checkpoint: "last", "best", or a step.
        average: how many checkpoints to average, going back from that one (or down from the best).
        task: which task's model, if the run has several.

    Returns:
        An `nn.Module` of the task's own class, such as a `Recognizer`.
    """
    folder = RunFolder(run)
    model = blank_model(folder, task)
    fill(model, select_weights(folder, checkpoint, average), folder, task)
    return model.to(choose_device(device))


@contextlib.contextmanager
def opened(model: ModelOrRun, device: str = "auto") -> Iterator[Any]:
    """The model in eval mode, for a while. A run is loaded on `device`."""
    module = model if isinstance(model, nn.Module) else load(model, device=device)
    was_training = module.training
    try:
        with preserved_random_state():
            yield module.eval()
    finally:
        module.train(was_training)


def expect_method(model: nn.Module, method: str, purpose: str, needed: str) -> None:
    if not hasattr(model, method):
        run, config = origin_of(model)
        raise ElocuteError(f"{purpose} needs {needed}; {run} is a run of the task {config.task}")


def model_config(folder: RunFolder, task: str | None) -> TaskConfig:
    """Without the extra loss terms, which only training uses, so their plugins are not needed."""
    draft = folder.draft()
    names = task_names(draft)
    if task not in names:
        cure = "name none" if None in names else f"choose one of {', '.join(map(str, names))}"
        raise ElocuteError(f"{folder} has {len(names)} task(s); for `task`, {cure}")
    settings = [
        setting
        for setting in draft.settings
        if first_name(setting.key.removeprefix(task_prefix(setting.key))) != LOSS_TERMS_KEY
    ]
    return build_task_config(dataclasses.replace(draft, settings=settings), task)


def blank_model(folder: RunFolder, task: str | None) -> nn.Module:
    with preserved_random_state():
        config = model_config(folder, task)
        model = config.build_model(folder.task_folder(task)).eval()
    set_origin(model, Origin(folder.path, config))
    return model


def fill(model: nn.Module, weights: dict[str, Tensor], folder: RunFolder, task: str | None) -> None:
    prefix = f"{task}." if task else ""
    of_task = {
        name.removeprefix(prefix): tensor
        for name, tensor in weights.items()
        if name.startswith(prefix) and not name.startswith(f"{prefix}{LOSS_TERMS_KEY}.")
    }
    try:
        model.load_state_dict(of_task)
    except RuntimeError as error:
        raise ElocuteError(
            f"the weights in {folder} do not fit its config.yaml and tokenizer; undo any edit of "
            f"those. {str(error).splitlines()[1].strip()[:200]}"
        ) from None
