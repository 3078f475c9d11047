"""From an encoder's frames to a language model's embeddings, and a loss that teaches that."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from elocute.nn.layers import length_mask
from elocute.nn.packing import Packing
from elocute.runtime.devices import upload
from elocute.speech.heads.ctc.paths import ctc_loss, shortest_path

_BLANK_LEAD = 1.0  # over all the tokens together, for a frame of zeros


class Projector(nn.Module):
    """Puts `stack` frames side by side, and takes them through two layers."""

    def __init__(self, width: int, stack: int, inner_width: int, output_width: int) -> None:
        super().__init__()
        self.stack = stack
        self.hidden = nn.Linear(stack * width, inner_width)
        self.output = nn.Linear(inner_width, output_width)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths + self.stack - 1) // self.stack

    def project(self, stacked: Tensor) -> Tensor:
        return self.output(functional.gelu(self.hidden(stacked)))

    def forward(self, frames: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The lengths stay where they are, which may be the host."""
        batch, count, width = frames.shape
        is_real = length_mask(upload(lengths, frames.device), count)
        frames = frames.where(is_real[:, :, None], 0)
        stacks = count // self.stack + 1  # never none, and the same rule for every length
        padded = functional.pad(frames, (0, 0, 0, stacks * self.stack - count))
        stacked = padded.reshape(batch, stacks, self.stack * width)
        return self.project(stacked), self.output_lengths(lengths)


def embedding_ctc_losses(
    frames: Tensor, counts: Sequence[int], texts: Sequence[list[int]], embedding: Tensor
) -> Tensor:
    """Each utterance's CTC loss, where a token's logit is a frame's product with its embedding.

    It draws the frames towards the tokens that are spoken, which a language model can already copy
    from its prompt. Blank has a constant logit. A text with too few frames has a loss of 0.
    """
    packing = Packing(counts, frames.device, frames.shape[1])
    logits = functional.linear(packing.pack(frames), embedding.detach()).float()
    blank = logits.new_full((len(logits), 1), math.log(len(embedding)) + _BLANK_LEAD)
    totals = logits.logsumexp(1, keepdim=True).logaddexp(blank)
    # torch's loss gets only the batch's own tokens. What the others take is added afterwards.
    rows = [torch.tensor(text, dtype=torch.int64) for text in texts]
    used, columns = pad_sequence(rows, batch_first=True).unique(return_inverse=True)
    own = torch.cat([blank, logits.index_select(1, upload(used, logits.device))], 1)
    lengths = torch.tensor(counts)
    fits = lengths >= torch.tensor([shortest_path(text) for text in texts])
    text_lengths = torch.tensor([len(text) for text in texts]).where(fits, 0)
    among_used = ctc_loss(packing.pad(own.log_softmax(1)), lengths, columns + 1, text_lengths)
    to_others = packing.pad(totals[:, 0] - own.logsumexp(1)).sum(1)
    return (among_used.to(logits.device) + to_others) * upload(fits, logits.device)
