"""What a transcript shows that nobody says: styling, and descriptions of sounds.

A segment is left out of training and of error rates if it has no text, only tags such as `[Music]`
and `<sil>`, or `ignore_time_segment_in_scoring`. The last holds in manifests too. In captions,
labels and a recogniser's output, descriptions such as `(laughs)` become tags, and `♪` is removed.
An aside in parentheses, within a sentence, stays.
"""

import html
import re

from elocute.data.example import clean_text
from elocute.data.normalizing import tags_in, without_tags

WORD_TIME = re.compile(r"<\d{1,4}:[\d:.]{1,12}>")
_STYLE = re.compile(
    r"<rt>.{0,200}?</rt>|</?(?:[bisuvc]|font|ruby|rt|lang|span|em|strong|mark)\b[^>]{0,200}>"
    rf"|{WORD_TIME.pattern}|\{{\\[^}}]{{0,2000}}\}}",
    re.I,
)
_COLOUR_OR_NUL = re.compile(r"\x1b\[[\d;]*m|\0")
_LINE_BREAK = re.compile(r"\n|<br ?/?>", re.I)
_UNSEEN = re.compile("[\u200b\u200e\u200f\u202a-\u202e]")
_ENCLOSED = re.compile(
    r"(?<![A-Za-z])(?:[\[\u3010](?P<sure>[^\[\]\u3010\u3011]{1,200})[\]\u3011]"
    r"|[(\uff08](?P<round>[^()\uff08\uff09]{1,200})[)\uff09]|\*(?P<starred>\w[^*]{0,50})\*)"
    r"(?![A-Za-z])"
)
_SOUND = re.compile(
    r"\b(applau|laugh|chuckl|giggl|music|cough|sigh|gasp|groan|grunt|sniff|sobs|sobbing|cheer"
    r"|scoff|clears|inaudible|unintelligible|indistinct|crosstalk|silence|noise|pause)",
    re.I,
)
_NOTES = re.compile("[\u2669-\u266c\U0001f3b5\U0001f3b6]")
# What aligners and annotators write for a stretch that has no speech, or none to be scored.
_NO_SPEECH = ("sil", "sp", "spn", "<p:>", "<p>", "xxx")
_ASIDE_WORDS = 6  # in parentheses that begin a sentence, more than these are spoken


def tidied(text: str) -> str:
    """Without a terminal's colours, and with the no-break spaces of a web page as plain ones."""
    return _COLOUR_OR_NUL.sub("", text).replace("\u00a0", " ")


def plain_lines(styled: str) -> list[str]:
    lines = (html.unescape(_STYLE.sub("", line)) for line in _LINE_BREAK.split(styled))
    return list(filter(None, (clean_text(_UNSEEN.sub("", line)) for line in lines)))


def is_highlighted(styled: str) -> bool:
    """Whether only some of its words are styled, as the one that is being said is."""
    pieces = [piece for piece in _STYLE.split(styled) if piece.strip()]
    return len(pieces) > 1 and not WORD_TIME.search(styled)


def _describes_a_sound(match: re.Match[str]) -> bool:
    """Parentheses may also hold an aside, and asterisks a word that is stressed."""
    inside = match[match.lastgroup or 0]
    is_short = len(inside.split()) <= _ASIDE_WORDS
    if match["sure"] or match[0] == match.string or (is_short and _SOUND.search(inside)):
        return True
    before = match.string[max(match.start() - 2, 0) : match.start()].strip()
    opens_sentence = not before or before[-1] in ".?!)]\u3002"
    return bool(match["round"]) and is_short and (opens_sentence or inside.isupper())


def with_sounds_as_tags(text: str) -> str:
    """`(laughs)` -> `[laughs]`, for `data.drop_tags` to judge. A long description is removed."""

    def as_tag(match: re.Match[str]) -> str:
        if not _describes_a_sound(match):
            return match[0]
        tag = f"[{match[match.lastgroup or 0].strip()}]"
        return tag if tags_in(tag) == [tag] else " "

    return clean_text(_ENCLOSED.sub(as_tag, clean_text(_NOTES.sub(" ", text))))


def is_unscored(text: str) -> bool:
    """NIST's mark, which stays in the manifests that are made from STM files, as TED-LIUM's."""
    return text[:30].lower() == "ignore_time_segment_in_scoring"


def is_speech(text: str) -> bool:
    is_marked = text in _NO_SPEECH or is_unscored(text)
    return not is_marked and any(map(str.isalnum, without_tags(text)))
