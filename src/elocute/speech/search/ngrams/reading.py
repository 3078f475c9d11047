"""An ARPA file -> what scores a recogniser's tokens."""

from pathlib import Path

import torch

from elocute.data.tokenizers.base import Tokenizer
from elocute.runtime.errors import ElocuteError
from elocute.speech.search.fusion import Scorer
from elocute.speech.search.ngrams.arpa import read_arpa
from elocute.speech.search.ngrams.token_scorer import TokenScorer, is_of_tokens
from elocute.speech.search.ngrams.word_scorer import WordScorer


def read_scorer(path: Path, tokenizer: Tokenizer, device: torch.device) -> Scorer:
    ngrams = read_arpa(path)
    try:
        return (TokenScorer if is_of_tokens(ngrams) else WordScorer)(ngrams, tokenizer, device)
    except ValueError as error:
        raise ElocuteError(
            f"{path} cannot be used: {error}. Build one with `elocute lm TEXT --model MODEL`"
        ) from None
