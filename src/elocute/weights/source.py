"""A model from elsewhere, under this project's names."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from elocute.errors import ElocuteError, listing
from elocute.files import write_atomically
from elocute.messages import log
from elocute.models.wav2vec2 import WAV2VEC2_FILE

LABELS_FILE = "labels.json"
_ESSENTIAL = r"bert\.(?!pooler)|frontend\."
Tensors = dict[str, Tensor]


class Progress(NamedTuple):
    """What it takes to go on training where the source stopped."""

    groups: dict[str, Tensors]  # as in a checkpoint: model, optimizer, ema
    step: int = 0
    epoch: int | None = None  # where given, the step is the end of this epoch

    def fitting(self, model: nn.Module) -> "Progress":
        """Without what belongs to a layer that the model has in another size."""
        own = model.state_dict()
        stored = self.groups["model"].items()
        misfits = tuple(name for name, x in stored if name in own and x.shape != own[name].shape)
        groups = {
            group: {name: x for name, x in tensors.items() if not name.startswith(misfits)}
            for group, tensors in self.groups.items()
        }
        return self._replace(groups=groups)


@dataclass
class Source:
    name: str
    listens: bool
    settings: dict[str, Any]  # the dotted config keys that its weights depend on
    weights: Tensors
    files: dict[str, bytes] = field(default_factory=dict)  # its tokenizer and the like
    origins: dict[str, str] = field(default_factory=dict)  # our names -> its own
    skipped: list[str] = field(default_factory=list)
    recipe: str | None = None  # that describes it, if it can be a run by itself
    progress: Progress | None = None

    @property
    def has_normalizer(self) -> bool:
        return "encoder.normalizer.mean" in self.weights

    @property
    def labels(self) -> Any:
        try:
            return json.loads(self.files.get(LABELS_FILE, "[]"))
        except ValueError:
            raise ElocuteError(f"the {LABELS_FILE} of {self.name} is damaged; restore it") from None

    def copy_frontend(self, folder: Path) -> None:
        if WAV2VEC2_FILE in self.files:
            folder.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / WAV2VEC2_FILE, self.files[WAV2VEC2_FILE])

    def fill(
        self, model: nn.Module, weights: Mapping[str, Tensor] | None = None, replaceable: str = ""
    ) -> None:
        """Loads those of the weights that the model has, and says which layers stay fresh.

        Each layer is loaded whole or not at all. The `replaceable` one may be of another size.
        """
        own = model.state_dict()
        weights = {
            name: x
            for name, x in (self.weights if weights is None else weights).items()
            if name in own and (name.split(".")[0] != replaceable or x.shape == own[name].shape)
        }
        common = own.keys() & weights.keys()
        parts = {name.rpartition(".")[0] for name in common}
        fresh = [name for name in own if name not in weights]
        for name in own:
            theirs = self.origins.get(name, name)
            if name in common and weights[name].shape != own[name].shape:
                raise ElocuteError(
                    f"{self.name}: {theirs} has the shape {list(weights[name].shape)}, but the "
                    f"config and the vocabulary call for {list(own[name].shape)}"
                )
            if name in fresh and (name.rpartition(".")[0] in parts or re.match(_ESSENTIAL, name)):
                raise ElocuteError(f"{self.name} has no tensor for {name}; is it whole?")
        if not common:
            raise ElocuteError(f"{self.name} has none of this model's tensors")
        model.load_state_dict({name: weights[name] for name in common}, strict=False)
        modules = list(dict.fromkeys(".".join(name.split(".")[:-1][:2]) or name for name in fresh))
        new = f"; these are new:{listing(modules)}" if modules else "."
        log.info("%d of %d tensors come from %s%s", len(common), len(own), self.name, new)
