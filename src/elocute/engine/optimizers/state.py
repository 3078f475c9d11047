"""Any optimizer's state as tensors, under the names of its parameters.

A slot is stored as `PARAMETER.SLOT`. What an optimizer changes in a group is stored with the
group's first parameter. A value that is no tensor is stored as the bytes of its JSON.
"""

import json
from typing import Any

import torch
from torch import Tensor, nn

from elocute.engine.optimizers.base import OptimizerConfig, build_optimizer
from elocute.engine.parallel.dtensors import spread_like
from elocute.errors import ElocuteError

_GROUP = "group:"
_JSON = ":json"
_ENGINES_KEYS = ("params", "lr")


class OptimizerState:
    def __init__(self, config: OptimizerConfig, model: nn.Module) -> None:
        self._config = config
        self.optimizer = build_optimizer(config, model)
        self._names = {parameter: name for name, parameter in model.named_parameters()}
        groups = self.optimizer.param_groups
        self.parameters = [parameter for group in groups for parameter in group["params"]]
        self._first_values = [self._as_tensors(group) for group in groups]

    def _as_tensors(self, slots: dict[str, Any]) -> dict[str, Tensor]:
        tensors = {}
        for slot, value in slots.items():
            if slot in _ENGINES_KEYS:
                continue
            if isinstance(value, Tensor):
                tensors[slot] = value
                continue
            try:
                data = bytearray(json.dumps(value).encode())
            except TypeError:
                raise ElocuteError(
                    f"the optimizer {self._config.name} keeps a {type(value).__name__} as {slot}, "
                    "which cannot be saved; keep tensors, numbers, text, or lists of numbers"
                ) from None
            tensors[slot + _JSON] = torch.frombuffer(data, dtype=torch.uint8)
        return tensors

    def tensors(self) -> dict[str, Tensor]:
        tensors = {}
        for group, first in zip(self.optimizer.param_groups, self._first_values, strict=True):
            for slot, value in self._as_tensors(group).items():
                # Hyperparameters are left out, since a config may change them on resuming.
                is_constant = slot.endswith(_JSON) and slot in first and value.equal(first[slot])
                if not is_constant:
                    tensors[f"{self._names[group['params'][0]]}.{_GROUP}{slot}"] = value
        for parameter in self.parameters:
            slots = self._as_tensors(self.optimizer.state.get(parameter, {}))
            tensors |= {f"{self._names[parameter]}.{slot}": x for slot, x in slots.items()}
        return tensors

    def load(self, tensors: dict[str, Tensor]) -> None:
        indices = {self._names[parameter]: i for i, parameter in enumerate(self.parameters)}
        stored: dict[int, dict[str, Any]] = {}
        for key, tensor in tensors.items():
            name, _, slot = key.rpartition(".")
            if name not in indices:  # it is another pipeline stage's
                continue
            if slot.endswith(_JSON):
                value = json.loads(tensor.numpy().tobytes())
            else:
                value = spread_like(tensor, self.parameters[indices[name]])
            stored.setdefault(indices[name], {})[slot.removesuffix(_JSON)] = value
        self._restore_groups(stored)
        self._restore_slots({index: slots for index, slots in stored.items() if slots})

    def _restore_groups(self, stored: dict[int, dict[str, Any]]) -> None:
        """Takes the groups' values out of `stored`."""
        groups = [group for group in self.optimizer.param_groups for _ in group["params"]]
        for index, slots in stored.items():
            for slot in [slot for slot in slots if slot.startswith(_GROUP)]:
                value = slots.pop(slot)
                if isinstance(value, Tensor):
                    value = value.to(self.parameters[index].device)
                groups[index][slot.removeprefix(_GROUP)] = value

    def _restore_slots(self, stored: dict[int, dict[str, Any]]) -> None:
        if any(not self._config.state_slots <= slots.keys() for slots in stored.values()):
            raise ElocuteError(
                f"train.continue_init: the stored optimizer's state and {self._config.name}'s do "
                "not fit each other; keep the optim.name that model.init was trained with"
            )
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": stored})
        for index, slots in stored.items():  # torch casts every slot to its parameter's type
            parameter = self.parameters[index]
            for slot, value in slots.items():
                if not isinstance(value, Tensor):
                    self.optimizer.state[parameter][slot] = value
                elif value.dtype != parameter.dtype and slot != "step":
                    self.optimizer.state[parameter][slot] = value.to(parameter.device)
