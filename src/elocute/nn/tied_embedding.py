"""An embedding that is the output layer too."""

from torch import Tensor, nn
from torch.nn import functional


class TiedEmbedding(nn.Embedding):
    def logits(self, states: Tensor, first_rows: int | None = None) -> Tensor:
        """In float32, for all tokens or only the first ones."""
        weight = self.weight[:first_rows] if first_rows else self.weight
        return functional.linear(states, weight).float()
