"""A connection between two processes that outlives the loss of any third."""

import datetime
import json
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, distributed


class Link:
    """Raises RuntimeError once the other end is gone."""

    def __init__(
        self, store: distributed.Store, worker: int, is_server: bool, seconds: float
    ) -> None:
        prefixed = distributed.PrefixStore(f"link {worker}", store)
        timeout = datetime.timedelta(seconds=seconds)
        self._peer = int(is_server)
        self._pair: Any = distributed.ProcessGroupGloo(prefixed, 1 - self._peer, 2, timeout)

    def send(self, header: dict[str, Any], tensors: dict[str, Tensor] | None = None) -> None:
        text = json.dumps(header).encode()
        data = bytearray(text + safetensors.torch.save(tensors or {}))
        sizes = torch.tensor([len(text), len(data)])
        for part in (sizes, torch.frombuffer(data, dtype=torch.uint8)):
            self._pair.send([part], self._peer, 0).wait()

    def receive(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        text_size, size = self._received(torch.empty(2, dtype=torch.int64)).tolist()
        data = self._received(torch.empty(size, dtype=torch.uint8))
        text, tensors = (part.numpy().tobytes() for part in data.tensor_split([text_size]))
        return json.loads(text), safetensors.torch.load(tensors)

    def _received(self, into: Tensor) -> Tensor:
        self._pair.recv([into], self._peer, 0).wait()
        return into
