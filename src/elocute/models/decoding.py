"""Encoder frames -> tokens."""

import torch
from torch import Tensor

from elocute.data.tokenizers import BLANK
from elocute.models.transducer import Transducer


@torch.no_grad()
def greedy_search(
    model: Transducer, encoded: Tensor, lengths: Tensor, max_symbols_per_frame: int, unknown: int
) -> list[list[int]]:
    """Takes the likeliest symbol at each turn, for all utterances at once.

    The `unknown` token counts as blank, as it does in sherpa-onnx.
    """
    joiner = model.joiner
    blanks = lengths.new_full((len(encoded),), BLANK)
    predicted, state = model.predictor.step(blanks, None)
    pred = joiner.from_predictor(predicted)
    turns = [blanks]
    for t, enc in enumerate(joiner.from_encoder(encoded).unbind(1)):
        emitting = t < lengths
        for _ in range(max_symbols_per_frame):
            token = joiner(enc, pred).argmax(1)
            emitting = emitting & (token != BLANK) & (token != unknown)
            rows = emitting.nonzero()[:, 0]
            if not len(rows):
                break
            turns.append(token.where(emitting, BLANK))
            predicted, state[rows] = model.predictor.step(token[rows], state[rows])
            pred[rows] = joiner.from_predictor(predicted)
    return [[token for token in row if token != BLANK] for row in torch.stack(turns, 1).tolist()]
