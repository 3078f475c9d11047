"""A tagger whose tags are punctuation and capitals."""

from collections.abc import Iterable, Sequence

from elocute.data.normalizing import lower_case
from elocute.data.words import word_spans
from elocute.text.data.punctuation import as_heard, case_and_mark, parts_of, spelt
from elocute.text.language import listed
from elocute.text.tagging.model import Tagger


def _bare(written: str) -> str:
    """As the training text had it. A recogniser's tag, such as `<unk>`, is no word."""
    return "" if written[:1] + written[-1:] in ("<>", "[]") else as_heard(parts_of(written).word)


def _rewritten(written: str, tag: str) -> str:
    """Quotes and apostrophes stay, and the marks that it had give way."""
    opening, word, closing = parts_of(written)
    kept = "".join(x for x in closing if x in "'\u2019\"\u201d)")
    case, mark = case_and_mark(tag)
    return opening + spelt(lower_case(word), case) + kept + mark


class Punctuator(Tagger):
    """Restores the punctuation and the capitals of bare text, such as a recogniser writes."""

    def punctuate_words(self, texts: Iterable[Sequence[str]]) -> list[list[str]]:
        """For texts that are lists of words, each word as it should be written."""
        texts = [listed(words) for words in listed(texts)]
        tags = self.tag_words([list(filter(None, map(_bare, words))) for words in texts])
        return [
            [_rewritten(word, next(own)) if _bare(word) else word for word in words]
            for words, own in zip(texts, map(iter, tags), strict=True)
        ]

    def punctuate(self, texts: Iterable[str]) -> list[str]:
        """Each text, with its spacing as it was."""
        texts = listed(texts)
        places = list(map(word_spans, texts))
        words = [[text[a:b] for a, b in spans] for text, spans in zip(texts, places, strict=True)]
        written = []
        for text, spans, new in zip(texts, places, self.punctuate_words(words), strict=True):
            ends = [0, *(end for _, end in spans)]
            parts = (
                text[end:start] + x for end, (start, _), x in zip(ends, spans, new, strict=False)
            )
            written.append("".join(parts) + text[ends[-1] :])
        return written
