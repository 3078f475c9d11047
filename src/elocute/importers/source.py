"""A model from elsewhere, under this project's names."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from elocute.config.draft import Author, Draft
from elocute.importers.accounting import refuse_strays
from elocute.nn.meta_device import take_over
from elocute.runtime.errors import ElocuteError, listing
from elocute.runtime.messages import log

LABELS_FILE = "labels.json"
BLOCKS = "model.encoder.blocks"
Tensors = dict[str, Tensor]


class Progress(NamedTuple):
    """What it takes to go on training where the source stopped."""

    groups: dict[str, Tensors]  # as in a checkpoint: model, optimizer, ema
    step: int = 0
    epoch: int | None = None  # where given, the step is the end of this epoch

    def fitting(self, model: nn.Module) -> "Progress":
        """Without what belongs to a layer that the model has in another size."""
        wanted = model.state_dict()
        stored = self.groups["model"].items()
        misfits = tuple(
            name for name, x in stored if name in wanted and x.shape != wanted[name].shape
        )
        groups = {
            group: {name: x for name, x in tensors.items() if not name.startswith(misfits)}
            for group, tensors in self.groups.items()
        }
        return self._replace(groups=groups)


@dataclass
class Source:
    """Weights to start a run from, with what they need of its config."""

    name: str
    """What messages call it."""
    is_speech: bool
    """Whether it is a speech model, and not a text model."""
    settings: dict[str, Any]
    """The dotted config keys that its weights depend on."""
    weights: Tensors
    """Under elocute's names."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Its tokenizer and the like, by file name."""
    origins: dict[str, str] = field(default_factory=dict)
    """For each of elocute's names, the tensor's name in the checkpoint."""
    skipped: list[str] = field(default_factory=list)
    """The checkpoint's tensors that are not used."""
    recipe: str | None = None
    """The recipe that describes it, if it can be a run by itself."""
    required: dict[str, Any] = field(default_factory=dict)
    """Settings that a run must have to start from it."""
    essential: str | None = None
    """A pattern of the model's tensors that it must supply, and of its own that must be loaded."""
    untouched: dict[str, Any] = field(default_factory=dict)
    """Further settings under which it runs as it is, which a new run may choose again."""
    pinned: str | None = None
    """For a model from the hub, its name with its commit."""
    license: str | None = None
    """What its model card states, such as "apache-2.0"."""
    useful_blocks: int | None = None
    """For a bare encoder, whose lower blocks a run may take alone: those that best tell sounds
    apart."""
    as_front_end: "Source | None" = None  # the same model, to be put before another encoder
    parts: "tuple[Source, ...]" = ()  # `model.init` and a head's own source, if it joins them
    progress: Progress | None = None
    """The optimizer's state and the step, for `train.continue_init`."""

    @property
    def labels(self) -> Any:
        try:
            return json.loads(self.files.get(LABELS_FILE, "[]"))
        except ValueError:
            raise ElocuteError(f"the {LABELS_FILE} of {self.name} is damaged; restore it") from None

    def lowest_blocks(self, count: int) -> "Source":
        """Without the weights of its encoder's other blocks."""
        whole = self.settings[BLOCKS]
        if count > whole:
            raise ElocuteError(f"{BLOCKS} is {count}, but {self.name} has only {whole}")
        above = tuple(f"encoder.blocks.{index}." for index in range(count, whole))
        weights = {name: x for name, x in self.weights.items() if not name.startswith(above)}
        return replace(self, settings=self.settings | {BLOCKS: count}, weights=weights)

    def configure_run(self, draft: Draft, model_config: Path | None) -> None:
        """Turns a draft of its recipe into that of a run that is this model and no more."""
        if model_config:
            raise ElocuteError(
                "--model_config is for checkpoints of the MLPerf RNN-T; leave it out"
            )
        draft.update(self.settings | self.untouched, self.name, author=Author.RUN)

    def run_files(self, settings: Mapping[str, Any]) -> Mapping[str, bytes]:
        """The files of such a run, whose config has these settings."""
        return self.files

    def _refuse_unwanted(self, wanted: Mapping[str, Tensor]) -> None:
        """A run may do without a whole part, such as a head, but not without some of a part."""
        if not self.essential:
            return
        parts = {name.split(".")[0] for name in wanted}
        unwanted = (name for name in self.weights if name not in wanted)
        strays = [x for x in unwanted if x.split(".")[0] in parts and re.match(self.essential, x)]
        refuse_strays(self.name, [self.origins.get(name, name) for name in strays])

    def fill(
        self, model: nn.Module, weights: Mapping[str, Tensor] | None = None, replaceable: str = ""
    ) -> None:
        """Loads those of the weights that the model has, and says which layers stay fresh.

        Each layer is loaded whole or not at all. The `replaceable` one may be of another size.
        """
        wanted = model.state_dict()
        self._refuse_unwanted(wanted)
        given = {
            name: tensor
            for name, tensor in (self.weights if weights is None else weights).items()
            if name in wanted
            and (name.split(".")[0] != replaceable or tensor.shape == wanted[name].shape)
        }
        given_layers = {name.rpartition(".")[0] for name in given}
        for name, tensor in wanted.items():
            is_essential = self.essential and re.match(self.essential, name)
            if name not in given and (is_essential or name.rpartition(".")[0] in given_layers):
                raise ElocuteError(f"{self.name} has no tensor for {name}; is it whole?")
            if name in given and given[name].shape != tensor.shape:
                raise ElocuteError(
                    f"{self.name}: {self.origins.get(name, name)} has the shape "
                    f"{list(given[name].shape)}, but the config and the vocabulary call for "
                    f"{list(tensor.shape)}"
                )
        if not given:
            raise ElocuteError(f"{self.name} has none of this model's tensors")
        take_over(model, given)
        model.load_state_dict(given, strict=False)
        fresh = list(dict.fromkeys(_module_of(name) for name in wanted if name not in given))
        ending = f"; these are new:{listing(fresh)}" if fresh else "."
        log.info("%d of %d tensors come from %s%s", len(given), len(wanted), self.name, ending)


def _module_of(tensor_name: str) -> str:
    """Two levels deep at most."""
    return ".".join(tensor_name.split(".")[:-1][:2]) or tensor_name
