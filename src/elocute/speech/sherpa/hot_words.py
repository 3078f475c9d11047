"""`bpe.vocab`, by which sherpa-onnx splits a hot word into tokens.

It takes the pieces whose scores have the highest sum. That is how a unigram model splits. But the
scores of a BPE model are only the ranks of its merges, and their sum favours other pieces than
the recogniser writes, so the hot word would never be matched.
"""

import itertools
import math
from pathlib import Path
from typing import Any

from elocute.data.tokenizers.base import Tokenizer
from elocute.data.tokenizers.piece_lists import Role, is_bpe, pieces_of
from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.data.words import is_mostly_unspaced
from elocute.io.writing import write_lines

_FILE_NAME = "bpe.vocab"
# It prunes before it adds a bonus, so a phrase must get into the beam unaided. Its default is 4.
_ACTIVE_PATHS = 16
_STEEPNESS = 10  # with more, float32 would lose the last merges beside the first


def _merge_scores(ranked: list[str]) -> dict[str, float]:
    """Each piece scores the merges that make it, and an earlier merge is worth far more."""
    worth = {x: math.exp(-_STEEPNESS * rank / len(ranked)) for rank, x in enumerate(ranked)}
    scores = {}
    for piece in ranked:
        parts, score = list(piece), 0.0
        while len(parts) > 1:
            gains = [worth.get(left + right, 0) for left, right in itertools.pairwise(parts)]
            best = gains.index(max(gains))
            parts[best : best + 2] = [parts[best] + parts[best + 1]]
            score += gains[best]
        scores[piece] = score
    return scores


def vocabulary_lines(tokenizer: Tokenizer) -> list[str]:
    if not isinstance(tokenizer, WordPieces):
        return [f"{piece}\t0" for piece in tokenizer.pieces()[1:]]
    pieces = pieces_of(tokenizer)
    scores = {piece.text: piece.score for piece in pieces}
    if is_bpe(tokenizer):
        merged = (piece.text for piece in pieces if piece.role == Role.NORMAL)
        scores |= _merge_scores(sorted(merged, key=lambda text: -scores[text]))
    return [f"{text}\t{score:.9g}" for text, score in scores.items()]


def write_vocabulary(tokenizer: Tokenizer, folder: Path) -> dict[str, Any]:
    """Returns the arguments that sherpa-onnx needs beside `hotwords_file`."""
    write_lines(folder / _FILE_NAME, vocabulary_lines(tokenizer))
    # Otherwise it puts a space before each phrase.
    is_unspaced = is_mostly_unspaced(tokenizer.pieces())
    return {
        "decoding_method": "modified_beam_search",
        "max_active_paths": _ACTIVE_PATHS,
        "modeling_unit": "cjkchar+bpe" if is_unspaced else "bpe",
        "bpe_vocab": _FILE_NAME,
    }
