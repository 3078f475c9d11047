import random
from collections import Counter

import jiwer
import numpy as np
import pytest

from elocute.data.tokenizers.base import BLANK, uncovered
from elocute.data.tokenizers.stored import read_tokenizer, save_tokenizer, saved_tokenizer
from elocute.data.tokenizers.training import TokenizerConfig, train_tokenizer
from elocute.runtime.errors import ElocuteError
from elocute.scoring.bootstrap import Bootstrap
from elocute.scoring.error_rates import ErrorCounts

TEXTS = ["the cat sat", "", "Straße ½ 你好", "on the <b>mat</b>", "the cat"]
ALPHABET = set("".join(TEXTS))


@pytest.mark.parametrize("kind", ["characters", "bpe", "unigram"])
def test_tokenizers_repeat_and_give_the_text_back(tmp_path, kind):
    config = TokenizerConfig(kind=kind, vocab_size=60)
    first, second = (train_tokenizer(config, TEXTS, ALPHABET | {"ж"}) for _ in range(2))
    assert first.to_bytes() == second.to_bytes()
    save_tokenizer(first, tmp_path)
    tokenizer = saved_tokenizer(tmp_path)
    assert len(tokenizer) <= 60
    for text in [*TEXTS, "ж"]:
        ids = tokenizer.encode(text)
        assert BLANK not in ids
        assert tokenizer.decode(ids) == text
    assert uncovered(tokenizer, Counter("Über 55")) == [("5", 2), ("Ü", 1)]


def test_too_small_a_vocabulary_is_explained():
    needed = len(ALPHABET) + 2
    assert len(train_tokenizer(TokenizerConfig(vocab_size=needed), TEXTS, ALPHABET)) == needed
    with pytest.raises(ElocuteError, match=f"at least {needed}"):
        train_tokenizer(TokenizerConfig(vocab_size=needed - 1), TEXTS, ALPHABET)


@pytest.mark.parametrize(("name", "content"), [("a.model", "x"), ("a.model", ""), ("a.json", "[]")])
def test_a_file_that_is_no_tokenizer(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(ElocuteError, match="neither"):
        read_tokenizer(tmp_path / name)


def test_error_rates_equal_jiwers():
    draw, counts = random.Random(0), ErrorCounts()
    said, heard = (
        [" ".join(draw.choices(["a", "to", "two", "é"], k=draw.randint(0, 6))) for _ in range(200)]
        for _ in range(2)
    )
    for pair in zip(said, heard, strict=True):
        counts.add(*pair)
    total, theirs = counts.total(), jiwer.process_words(said, heard)
    assert (total.wer, total.cer) == (theirs.wer, jiwer.cer(said, heard))
    assert total[:3] == (theirs.substitutions, theirs.deletions, theirs.insertions)


def test_the_interval_is_that_of_resampling_utterances():
    bootstrap = Bootstrap.of(np.array([(index % 5 == 0, 1) for index in range(400)]), [None] * 400)
    margin = 1.96 * (0.2 * 0.8 / 400) ** 0.5
    assert bootstrap.interval() == pytest.approx((0.2 - margin, 0.2 + margin), abs=0.005)


def test_empty_references_count_insertions():
    counts = ErrorCounts()
    counts.add("", "two words")
    assert counts.total().wer == 2
