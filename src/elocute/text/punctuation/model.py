"""A tagger whose tags are punctuation and capitals."""

import itertools
from collections.abc import Iterable, Sequence

from elocute.data.normalizing import lower_case
from elocute.data.words import word_spans
from elocute.text.data.punctuation import apply_tag, case_and_mark, split_punctuation, spoken_form
from elocute.text.model import as_list
from elocute.text.tagging.model import Tagger


def _bare(written: str) -> str:
    """As the training text had it. A recogniser's tag, such as `<unk>`, is no word."""
    if written[:1] + written[-1:] in ("<>", "[]"):
        return ""
    return spoken_form(split_punctuation(written)[1])


def _rewritten(written: str, tag: str) -> str:
    """Quotes and apostrophes stay, and the marks that it had give way."""
    opening, word, closing = split_punctuation(written)
    kept = "".join(x for x in closing if x in "'\u2019\"\u201d)")
    case, mark = case_and_mark(tag)
    return opening + apply_tag(lower_case(word), case) + kept + mark


def _replace_words(text: str, offsets: list[tuple[int, int]], words: list[str]) -> str:
    parts = []
    previous_end = 0
    for (start, end), word in zip(offsets, words, strict=True):
        parts += [text[previous_end:start], word]
        previous_end = end
    return "".join(parts) + text[previous_end:]


class Punctuator(Tagger):
    """Restores the punctuation and the capitals of bare text, such as a recogniser writes."""

    def punctuate_words(self, texts: Iterable[Sequence[str]]) -> list[list[str]]:
        """For texts that are lists of words, each word as it should be written."""
        texts = [as_list(words) for words in as_list(texts)]
        bare_texts = [list(filter(None, map(_bare, words))) for words in texts]
        tags = itertools.chain.from_iterable(self.tag_words(bare_texts))
        return [[_rewritten(x, next(tags)) if _bare(x) else x for x in words] for words in texts]

    def punctuate(self, texts: Iterable[str]) -> list[str]:
        """Each text, with its spacing as it was."""
        texts = as_list(texts)
        offsets = [word_spans(text) for text in texts]
        words = [[text[a:b] for a, b in spans] for text, spans in zip(texts, offsets, strict=True)]
        return list(map(_replace_words, texts, offsets, self.punctuate_words(words)))
