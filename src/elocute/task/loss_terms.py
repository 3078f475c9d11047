"""Loss terms that users add to a built-in task."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from elocute.config.components import LOSS_TERMS
from elocute.config.section import Amount, Component
from elocute.runtime.devices import upload
from elocute.runtime.errors import ElocuteError
from elocute.task.training import Term

LOSS_TERMS_KEY = "loss_terms"  # in the config, and in the names of the terms' parameters


class Outputs(dict[str, Tensor]):
    """What the model has computed, by name."""

    batch: Any
    """The micro-batch that it was given."""


class LossTermConfig(Component):
    """An extra loss term. Register a subclass, and set `loss_terms.NAME.weight`."""

    registry = LOSS_TERMS

    kind: str = ""
    """The registered name. It defaults to the term's own name under `loss_terms`."""
    weight: Amount = 1.0
    """Multiplies the term's mean over the examples of the global batch."""

    def build(self, model: nn.Module) -> nn.Module:
        """The term's own layers, if it has any. They train with the model; inference omits them."""
        return nn.Module()

    def loss(self, outputs: Outputs, model: nn.Module, layers: nn.Module) -> Tensor:
        """The loss of each example in a micro-batch, or their sum.

        Args:
            outputs: what the model has computed, under the names that its task documents.
                `outputs.batch` is the micro-batch.
            model: the whole model.
            layers: what `build` returned.
        """
        raise NotImplementedError


class ExtraTerms:
    """A task's extra terms. Their layers join the model, and so are saved and shared with it."""

    def __init__(self, configs: Mapping[str, LossTermConfig], model: Any) -> None:
        self._configs = configs
        self._model = model
        if configs:
            layers = nn.ModuleDict({name: term.build(model) for name, term in configs.items()})
            model.add_module(LOSS_TERMS_KEY, layers.to(model.device))

    def added_to(self, terms: dict[str, Term], examples: int) -> dict[str, Term]:
        """The task's own `terms`, and these."""
        if taken := terms.keys() & self._configs.keys():
            raise ElocuteError(f"loss_terms: the task has a term {taken.pop()}; use another name")
        return terms | {name: Term(term.weight, examples) for name, term in self._configs.items()}

    def sums(self, micro_batch: Any, /, **tensors: Tensor) -> dict[str, Tensor]:
        if not self._configs:
            return {}
        model = self._model
        outputs = Outputs({name: upload(x, model.device) for name, x in tensors.items()})
        outputs.batch = micro_batch
        return {
            name: term.loss(outputs, model, getattr(model, LOSS_TERMS_KEY)[name]).sum()
            for name, term in self._configs.items()
        }
