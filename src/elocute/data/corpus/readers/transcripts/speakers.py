"""Speakers' names, which transcripts write before what is said: `Ann Doe: Hello.`

A name leaves the text and becomes the utterance's speaker. It may be written as `<v Ann>`, `Ann
Doe:`, `>> ANN:`, `[SPEAKER_01]:` or `(speaker 0)`. The marks `>>` and `-` before a turn are removed
too.

Speech has colons too, so the whole file decides. What stands before a colon is a name if:

- it is a role, such as `Speaker 2`, or is in capitals;
- it is capitalised like a name, and recurs or begins the file; or
- nearly every cue has one, as in a meeting's transcript.

English lead-ins, such as `Note:` and `Step 1:`, stay. In a file that begins with a name, each name
holds until the next. Plain text loses names only if it is laid out as a dialogue.
"""

import itertools
import re
from collections import Counter
from typing import NamedTuple

import regex

from elocute.data.corpus.readers.transcripts.cues import Cue
from elocute.data.corpus.readers.transcripts.markup import is_speech
from elocute.data.words import join_words, split_words

_DASH = r"[-\u2010\u2013\u2014](?!\d)"
# A turn begins a line, or follows `>>` or the end of a sentence.
_BETWEEN_TURNS = regex.compile(
    rf"\n|(?<!>)(?=>>)|(?<=[.?!]) (?={_DASH})"
    r"|(?<=[?!]|\w{4}\.) (?=\p{Lu}[\p{Lu}\d .]{1,30}: )"
)
_MARK = re.compile(rf"(?:>>+|{_DASH})\s*")
_LABEL = re.compile(
    r"\((?P<number>speaker [\d?]+)\)\s*"  # whisper.cpp's
    r"|(?P<name>[^:\uff1a?!]{1,100}?) ?(?::(?![\d/])|\uff1a)\s*"
)
_REMARK = re.compile(r"\([^()]*\)")  # as (he/him) or (V.O.)
_ROLE = re.compile(
    r"(unknown )?(speaker|spkr?|sprecher|locuteur|hablante|participant|interview(er|ee)|narrator"
    r"|\u8bf4\u8bdd\u4eba|\u8a71\u8005)[ _-]?(\d+|[a-z?])?|[sp]\d+",
    re.I,
)
_PARTICLES = frozenset("al bin da de del der di dos du la le of van von y & - | /".split())
# What comes before a colon in speech: a word alone, a heading with its number, or a clause.
_LEAD_INS = """also answer attention breaking but caution conclusion example fact finally first hint
important listen look next note notice now okay problem question quote reason remember result second
so third tip translation update warning yes""".split()
_HEADINGS = """breaking chapter exercise lesson number option part question rule section step
tip""".split()
_OF_CLAUSES = frozenset("are i is said says this was".split())
_MOST_WORDS = 4  # of a name, without its titles
_MOST = 0.8  # of the cues
_OFTEN = 0.2
_MANY_CUES = 8


class _Turn(NamedTuple):
    text: str
    is_marked: bool  # as a new speaker's, by `>>` or a dash
    label: str = ""  # what stands before its colon
    said: str = ""  # what follows that


def _turn(text: str) -> _Turn:
    mark = _MARK.match(text)
    text = text[mark.end() :] if mark else text
    if not (match := _LABEL.match(text)):
        return _Turn(text, bool(mark))
    label = (match["number"] or match["name"]).strip("[]*_ ")
    return _Turn(text, bool(mark), label, text[match.end() :].removeprefix("**"))


def _turns(cue: Cue) -> list[_Turn]:
    return [_turn(text.strip()) for text in _BETWEEN_TURNS.split(cue.text) if text.strip()]


def _words(label: str) -> list[str]:
    return _REMARK.sub(" ", label).replace(",", " ").split()


def _is_spoken(label: str) -> bool:
    words = _words(label.lower().partition(",")[0])
    is_heading = len(words) == 2 and words[0] in _HEADINGS
    return is_heading or " ".join(words) in _LEAD_INS or not _OF_CLAUSES.isdisjoint(words)


def is_like_a_name(label: str) -> bool:
    words = _words(label)
    is_short = len(split_words(_REMARK.sub(" ", label).partition(",")[0])) <= _MOST_WORDS + 2
    is_capitalized = all(not word.islower() or word in _PARTICLES for word in words)
    return bool(words) and words[0][0].isalpha() and is_short and is_capitalized


def _names_in_a_meeting(labels: list[str]) -> set[str]:
    """Where nearly every cue has a label, it may be whatever a person typed as their name."""
    counts = Counter(label for label in labels if label and not _is_spoken(label))
    if len(labels) < 2 or counts.total() < _MOST * len(labels):
        return set()
    is_repeated = any(a == b for a, b in itertools.pairwise(labels) if a)
    is_sure = is_repeated or len(labels) >= _MANY_CUES or not any(map(is_like_a_name, counts))
    if is_sure and counts.total() == len(labels):
        return set(counts)
    most_words = _MOST_WORDS if is_sure else 1
    return {x for x, count in counts.items() if count > 1 or len(_words(x)) <= most_words}


def _names(cues: list[list[_Turn]]) -> set[str]:
    turns = [turn for cue in cues for turn in cue if turn.label and not _is_spoken(turn.label)]
    counts = Counter(turn.label for turn in turns)
    anything = _names_in_a_meeting([cue[0].label for cue in cues])
    likely = set(filter(is_like_a_name, counts))
    total = sum(counts[label] for label in likely)
    opens = cues[0][0].label in likely | anything or bool(_ROLE.fullmatch(cues[0][0].label))
    marked = {turn.label for turn in turns if turn.is_marked}

    def is_name(label: str) -> bool:
        if label.lower() == label.upper():  # with no capitals, its look tells little
            return opens and total > 1
        is_shouted = " ".join(_words(label)).isupper() and len(label) > 1
        is_habit = counts[label] > 1 or total >= max(2, _OFTEN * len(cues))
        return opens or is_shouted or is_habit or label in marked

    return anything | set(filter(_ROLE.fullmatch, counts)) | set(filter(is_name, likely))


def with_speakers(cues: list[Cue]) -> list[Cue]:
    """Moves names out of the text, and removes the marks of turns. Each cue becomes one line."""
    turns = list(map(_turns, cues))
    spoken = [own for cue, own in zip(cues, turns, strict=True) if own and is_speech(cue.text)]
    names = _names(spoken) if spoken else set()
    # A file that names its first speaker names each new one. A film's names only those unseen.
    names_last = bool(spoken) and spoken[0][0].label in names
    current = None
    named = []
    for cue, own in zip(cues, turns, strict=True):
        speakers = set()
        for turn in own:
            if turn.label in names or turn.is_marked:
                current = turn.label if turn.label in names else None
            speakers.add(current)
        text = join_words((x.said if x.label in names else x.text).strip() for x in own)
        speaker = cue.speaker or (speakers.pop() if len(speakers) == 1 else None)
        named.append(cue._replace(text=text, speaker=speaker))
        current = current if names_last else None
    return named


def is_dialogue(lines: list[Cue]) -> bool:
    """Whether a text with no times is laid out in speakers' turns."""
    labels = [turn.label for line in lines for turn in _turns(line)]
    if not labels or _is_spoken(labels[0]):
        return False
    is_one_of_several = is_like_a_name(labels[0]) and sum(map(is_like_a_name, labels)) > 1
    return is_one_of_several or bool(_ROLE.fullmatch(labels[0]))
