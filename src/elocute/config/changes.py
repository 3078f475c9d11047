"""How two configs differ, and which differences a run can resume under."""

import json
import re
from typing import Any, NamedTuple

from elocute.config.schema import Config
from elocute.config.section import flatten

_OTHER_WEIGHTS = "the saved weights would not fit"
_OTHER_ORDER = "the place in the data would be lost"
_BREAKING = {
    r"task|tokenizer\.(?!path).*|features\.(?!on_cpu).*": _OTHER_WEIGHTS,
    r"model\.(?!init|.*dropout$).*|classify\.(model|labels|embedding_width)": _OTHER_WEIGHTS,
    r"pretrain\.sentence_task": _OTHER_WEIGHTS,
    r"loss\.mode|multitask\.share": _OTHER_WEIGHTS,
    r"data\.(batch_size|batch_seconds|buckets|chunk_size|weights|shuffle)": _OTHER_ORDER,
    r"train\.seed|multitask\..*|(final_)?weight|steps": _OTHER_ORDER,
    r"optim\.name|train\.freeze": "the optimizer's state would not fit",
}
# A moved project changes these paths, and resuming reads none.
_READ_ONLY_AT_THE_START = (
    r"(tasks\.[^.]+\.)?(tokenizer\.path|model\.init)|train\.(init_from_checkpoint|continue_init).*"
)


class Change(NamedTuple):
    key: str
    old: Any
    new: Any

    def __str__(self) -> str:
        old, new = (json.dumps(value, ensure_ascii=False) for value in (self.old, self.new))
        too_late = re.fullmatch(_READ_ONLY_AT_THE_START, self.key)
        return f"{self.key}: {old} -> {new}" + (" (no effect once begun)" if too_late else "")

    @property
    def obstacle(self) -> str | None:
        """Why a run cannot continue under this change, or None if it can."""
        key = re.sub(r"^tasks\.[^.]+\.", "", self.key)
        if key == "loss.ctc_weight" and bool(self.old) != bool(self.new):
            return _OTHER_WEIGHTS
        return next((why for keys, why in _BREAKING.items() if re.fullmatch(keys, key)), None)


def settings(config: Config) -> dict[str, Any]:
    return flatten(config.model_dump(mode="json"))


def changes(old: Config, new: Config) -> list[Change]:
    before = settings(old)
    after = settings(new)
    pairs = (Change(key, before.get(key), after.get(key)) for key in before | after)
    return [change for change in pairs if change.old != change.new]
