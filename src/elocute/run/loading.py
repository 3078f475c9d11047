"""A run, another program's checkpoint or a hub name -> a model."""

import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from elocute.config.draft import Draft
from elocute.config.keys import settings_of, task_prefix
from elocute.config.trees import first_name
from elocute.importers.base import read_source
from elocute.importers.source import Source
from elocute.nn.meta_device import build_without_weights, take_over
from elocute.nn.size_limit import no_larger_than
from elocute.run.precision import (
    device_for,
    files_read,
    fill_quantized,
    is_quickest_in_int8,
    precision_of,
    prepare_for_inference,
    quantize,
)
from elocute.run.resolve.drafting import draft_of
from elocute.run.resolve.task_configs import build_task_config, task_names
from elocute.runtime.devices import preserve_random_state
from elocute.runtime.errors import ElocuteError, listing, memory_advice
from elocute.runtime.messages import log, only_errors
from elocute.store.baseline import warn_if_worse
from elocute.store.folder import RunFolder
from elocute.store.selection import candidate_steps, select_weights
from elocute.task.config import TaskConfig
from elocute.task.loss_terms import LOSS_TERMS_KEY
from elocute.task.origin import Origin, origin_of, set_origin

ModelOrRun = nn.Module | str | Path
"""What `elocute.load` returned, or a name for it to load."""
LARGE_MODEL = 3 * 10**8  # parameters
_CPU = torch.device("cpu")
_Choice = Callable[[TaskConfig], bool]


@memory_advice("loading the model", "use a smaller model, or a device with more memory")
def load(
    run: str | Path,
    device: str = "cpu",
    checkpoint: str | int = "last",
    average: int = 1,
    task: str | None = None,
    precision: str = "auto",
    language: str | None = None,
    may_quantize: bool = False,
) -> Any:
    """As `elocute.load`. If it `may_quantize`, the precision "auto" is int8 where that suits."""
    target = device_for(precision, device)

    def takes_int8(config: TaskConfig) -> bool:
        if precision == "auto":
            return may_quantize and is_quickest_in_int8(config, target)
        return precision == "int8"

    folder = RunFolder(run)
    if folder.exists():
        model = _load_run(folder, checkpoint, average, task, takes_int8)
    else:
        with files_read() as files:
            source = read_source(str(run), language=language)
        if (str(checkpoint), average, task) != ("last", 1, None):
            raise ElocuteError(f"{run} is no run, so it has no checkpoints or tasks to choose from")
        model = _load_source(source, files, language, takes_int8)
    if precision_of(model) != "int8":
        prepare_for_inference(model, target, precision)
    return model


def _load_run(
    folder: RunFolder, checkpoint: str | int, average: int, task: str | None, takes_int8: _Choice
) -> nn.Module:
    weights = select_weights(folder, checkpoint, average)
    config = model_config(folder, task)
    is_int8 = takes_int8(config)
    with no_larger_than(weights, str(folder)):
        model = build_stored_model(folder, task, config, is_empty=is_int8)
    load_weights(model, weights, folder, task)
    steps = tuple(candidate_steps(folder, checkpoint)[:average])
    set_origin(model, origin_of(model)._replace(steps=steps))
    warn_if_worse(folder, checkpoint)
    if is_int8:
        quantize(model)
    return model


def _load_source(
    source: Source, files: list[Path], language: str | None, takes_int8: _Choice
) -> nn.Module:
    config = _source_config(source)
    is_int8 = takes_int8(config)
    model = _unfilled(source, config, is_empty=is_int8 or _is_large(source))
    set_origin(model, origin_of(model)._replace(language=language))
    if is_int8:
        fill_quantized(model, functools.partial(_fill, model, source), files)
    else:
        _fill(model, source)
    return model


def build_source_model(source: Source) -> nn.Module:
    """The source as it is, with no run around it."""
    model = _unfilled(source, _source_config(source), is_empty=_is_large(source))
    _fill(model, source)
    return model


def _source_config(source: Source) -> TaskConfig:
    if not (source.recipe or source.untouched):
        raise ElocuteError(
            f"{source.name} is an encoder with no head; give it one with "
            f"`elocute train finetune model.init={source.name}`"
        )
    draft = draft_of(source.recipe) if source.recipe else Draft()
    source.configure_run(draft, None)
    return build_task_config(draft, None)


def _is_large(source: Source) -> bool:
    return sum(tensor.numel() for tensor in source.weights.values()) >= LARGE_MODEL


def _unfilled(source: Source, config: TaskConfig, is_empty: bool) -> nn.Module:
    """One that `is_empty` has no weights of its own, and takes over the source's memory."""
    with tempfile.TemporaryDirectory() as scratch, preserve_random_state(), only_errors():
        for name, data in source.run_files(settings_of(config)).items():
            (Path(scratch) / name).write_bytes(data)
        build = functools.partial(config.build_model, Path(scratch))
        with no_larger_than(source.weights, source.name):
            model = build_without_weights(build, _CPU) if is_empty else build()
    if is_empty and not all(name in source.weights for name, _ in model.named_parameters()):
        return _unfilled(source, config, is_empty=False)
    origin = Origin(Path(source.name), config, load, pinned=source.pinned, license=source.license)
    set_origin(model, origin)
    return model.eval()


def _fill(model: nn.Module, source: Source) -> None:
    with only_errors():
        source.fill(model)
    _check_whole(model, source)


def _check_whole(model: nn.Module, source: Source) -> None:
    missing = [name for name in model.state_dict() if name not in source.weights]
    # Many are saved without these, which only pretraining reads. A classifier brings its pooler.
    if needed := [x for x in missing if not x.startswith(("bert.pooler.", "sentence_head."))]:
        raise ElocuteError(
            f"{source.name} lacks weights that its config calls for, so it can only be trained "
            f"further, as model.init:{listing(needed)}"
        )
    if "bert.pooler.weight" in missing:
        log.warning("%s has no pooler, so its `pooled_output` means nothing", source.name)


@contextlib.contextmanager
def open_model(
    model: ModelOrRun, device: str = "auto", language: str | None = None, may_quantize: bool = False
) -> Iterator[Any]:
    """The model in eval mode, for a while. A run is loaded on `device`."""
    if not isinstance(model, nn.Module):
        model = load(model, device, language=language, may_quantize=may_quantize)
    if not model.training:  # nothing is switched, so threads may share it
        yield model
        return
    try:
        with preserve_random_state():
            yield model.eval()
    finally:
        model.train()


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


def build_stored_model(
    folder: RunFolder, task: str | None, config: TaskConfig, is_empty: bool = False
) -> nn.Module:
    build = functools.partial(config.build_model, folder.task_folder(task))
    with preserve_random_state():
        model = (build_without_weights(build, _CPU) if is_empty else build()).eval()
    set_origin(model, Origin(folder.path, config, load, task))
    return model


def load_weights(
    model: nn.Module, weights: dict[str, Tensor], folder: RunFolder, task: str | None
) -> None:
    prefix = f"{task}." if task else ""
    of_task = {
        name.removeprefix(prefix): tensor
        for name, tensor in weights.items()
        if name.startswith(prefix) and not name.startswith(f"{prefix}{LOSS_TERMS_KEY}.")
    }
    take_over(model, of_task)
    try:
        model.load_state_dict(of_task)
    except RuntimeError as error:
        raise ElocuteError(
            f"the weights in {folder} do not fit its config.yaml and tokenizer; undo any edit of "
            f"those. {str(error).splitlines()[1].strip()[:200]}"
        ) from None
