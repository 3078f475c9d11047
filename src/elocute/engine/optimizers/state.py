"""Any optimizer's state as tensors, under the names of its parameters.

A slot is stored as `PARAMETER.SLOT`. What an optimizer changes in a group is stored with the
group's first parameter, and what it keeps in `state` under a name with the first of all. A value
that is not a tensor is stored as the bytes of its JSON.
"""

import json
from typing import Any

import torch
from torch import Tensor, nn

from elocute.engine.optimizers.base import OptimizerConfig, build_optimizer
from elocute.engine.parallel.dtensors import shard_like
from elocute.runtime.errors import ElocuteError

_GROUP = "group:"
_GLOBAL = "global:"
_JSON = ":json"
_ENGINES_KEYS = ("params", "lr")


def _fingerprint(value: Any) -> str | None:
    """Shows whether a group's value has changed. None for an array, which is always state."""
    if isinstance(value, Tensor) and value.dim():
        return None
    return json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else repr(x))


def _fingerprints(group: dict[str, Any]) -> dict[str, str | None]:
    return {key: _fingerprint(value) for key, value in group.items() if key not in _ENGINES_KEYS}


def _take_prefixed(slots: dict[str, Any], prefix: str, device: torch.device) -> dict[str, Any]:
    """Removes the slots that have the prefix, and returns them without it."""
    taken = {}
    for slot in [slot for slot in slots if slot.startswith(prefix)]:
        value = slots.pop(slot)
        taken[slot.removeprefix(prefix)] = value.to(device) if isinstance(value, Tensor) else value
    return taken


class OptimizerState:
    def __init__(self, config: OptimizerConfig, model: nn.Module) -> None:
        self._config = config
        self.optimizer = build_optimizer(config, model)
        self._names = {parameter: name for name, parameter in model.named_parameters()}
        groups = self.optimizer.param_groups
        self.parameters = [parameter for group in groups for parameter in group["params"]]
        self._first_fingerprints = [_fingerprints(group) for group in groups]

    def _as_tensors(self, prefix: str, slots: dict[str, Any]) -> dict[str, Tensor]:
        tensors = {}
        for slot, value in slots.items():
            if isinstance(value, Tensor):
                tensors[prefix + slot] = value
                continue
            try:
                data = bytearray(json.dumps(value).encode())
            except TypeError:
                raise ElocuteError(
                    f"the optimizer {self._config.name} keeps a {type(value).__name__} as {slot}, "
                    "which cannot be saved; keep tensors, numbers, text, or lists of numbers"
                ) from None
            tensors[prefix + slot + _JSON] = torch.frombuffer(data, dtype=torch.uint8)
        return tensors

    def tensors(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for group, first in zip(self.optimizer.param_groups, self._first_fingerprints, strict=True):
            # What has not changed is a hyperparameter, which the config may set anew on resuming.
            changed = {
                key: group[key]
                for key, fingerprint in _fingerprints(group).items()
                if fingerprint is None or fingerprint != first.get(key)
            }
            tensors |= self._as_tensors(f"{self._names[group['params'][0]]}.{_GROUP}", changed)
        state: dict[Any, Any] = self.optimizer.state
        named = {key: value for key, value in state.items() if isinstance(key, str)}
        tensors |= self._as_tensors(f"{self._names[self.parameters[0]]}.{_GLOBAL}", named)
        for parameter in self.parameters:
            tensors |= self._as_tensors(f"{self._names[parameter]}.", state.get(parameter, {}))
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
                value = shard_like(tensor, self.parameters[indices[name]])
            stored.setdefault(indices[name], {})[slot.removesuffix(_JSON)] = value
        groups = [group for group in self.optimizer.param_groups for _ in group["params"]]
        named: dict[Any, Any] = {}
        for index, slots in stored.items():
            device = self.parameters[index].device
            groups[index].update(_take_prefixed(slots, _GROUP, device))
            named |= _take_prefixed(slots, _GLOBAL, device)
        self._restore_slots({index: slots for index, slots in stored.items() if slots})
        self.optimizer.state.update(named)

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
