"""A run folder -> a model."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from elocute.engine.devices import choose_device
from elocute.engine.run_folder import RunFolder
from elocute.engine.selection import select_weights
from elocute.errors import ElocuteError
from elocute.tasks.kinds import kind_of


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
        device: "cpu", "cuda", ..., or "auto".
        checkpoint: "last", "best", or a step.
        average: how many checkpoints to average, going back from that one (or down from the best).
        task: which task's model, if the run has several.
    """
    folder = RunFolder(run)
    model = blank_model(folder, task)
    fill(model, select_weights(folder, checkpoint, average), folder, task)
    return model.to(choose_device(device))


def expect_task(model: Any, run: str | Path, task: str, command: str) -> None:
    if model.config.task != task:
        raise ElocuteError(
            f"{command} needs a run of the task {task}; {run} is of {model.config.task}"
        )


def blank_model(folder: RunFolder, task: str | None) -> Any:
    config = folder.config()
    if task not in (config.tasks or [None]):
        names = ", ".join(config.tasks)
        cure = f"choose one of {names}" if names else "name none"
        raise ElocuteError(f"{folder} has {len(config.tasks) or 1} task(s); for `task`, {cure}")
    own = config.tasks[task] if task else config
    return kind_of(own).blank_model(own, folder.task_folder(task)).eval()


def fill(model: nn.Module, weights: dict[str, Tensor], folder: RunFolder, task: str | None) -> None:
    prefix = f"{task}." if task else ""
    own = {name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)}
    try:
        model.load_state_dict(own)
    except RuntimeError as error:
        raise ElocuteError(
            f"the weights in {folder} do not fit its config.yaml and tokenizer; undo any edit of "
            f"those. {str(error).splitlines()[1].strip()[:200]}"
        ) from None
