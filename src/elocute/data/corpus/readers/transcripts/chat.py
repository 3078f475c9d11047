"""CHAT, the format of CHILDES and TalkBank. Rustling says which of its words are heard.

The text is what can be heard: fillers, false starts and repeats stay, and `(be)cause` is `cause`.
Codes, corrections and CHAT's punctuation are removed. `xxx`, `yyy` and `www` become the tag
`[unintelligible]`. An utterance without a bullet is left out, with a warning. A file with no
bullets at all is one text.
"""

import re

from elocute.data.corpus.readers.transcripts.cues import Cue, TranscriptFile
from elocute.data.corpus.readers.transcripts.markup import is_speech
from elocute.runtime.errors import ElocuteError, gist
from elocute.runtime.messages import log

_TIER = re.compile(r"(?m)^(\*[^\s:]+:|[%@][^:\n]+:)[ \t]*")
_MAIN_TIER = re.compile(r"\*\w+:\t")
_CONTINUATION = re.compile(r"(?m)^ +(?=\S)")
# A bullet. Older ones name the recording first, and a copy from the editor shows it as a dot.
_BULLET = re.compile(
    r"[\x15\u2022\u00b7](?:%[^\x15\n]*?_)?(\d{1,12})_(\d{1,12})-?[\x15\u2022\u00b7]"
)
_OTHER_SPEAKER = re.compile(r"&\*\w+:")  # of a word that is thrown in
_OWN_LANGUAGE = re.compile(r"\[- (\w+)\]")
_EVENT = re.compile(r"(?<!\S)&[={}]\S*|(?<!\S)\+\S*|(?<!\S)[.?!,;\u2021\u201e](?!\S)")
_UNCLEAR = re.compile(r"(?<!\S)(?:xxx?|yyy?|www)(?!\S)")
# Of lengthening, stress, pitch, pace and voice.
_PROSODY = re.compile(
    "[:^\u00b0\u02c8\u02cc\u2047\u204e\u2190-\u21ff\u2206\u2207\u221e\u222c\u222e\u2219\u2248\u224b"
    "\u2260\u2261\u2308-\u230b\u2581\u2594\u25c9\u263a\u264b\u00a7]"
)


def is_chat(lines: list[str]) -> bool:
    has_header = any(line.strip() in ("@UTF8", "@Begin") for line in lines[:5])
    return has_header or bool(_MAIN_TIER.match(lines[0]))


def _spoken(audible: str) -> str:
    """CHAT's stops and commas are codes that every utterance must have, and no punctuation."""
    words = _PROSODY.sub("", _EVENT.sub("", audible))
    return _UNCLEAR.sub("[unintelligible]", re.sub("[+_]", " ", words))


def _parse(file: TranscriptFile) -> list[tuple[Cue, list[tuple[str, str]]]]:
    """Each utterance without times, and its bullets."""
    from rustling.chat import CHAT

    text = _CONTINUATION.sub("\t", _TIER.sub("\\1\t", _OTHER_SPEAKER.sub("", file.text)))
    text = _BULLET.sub("\x15\\1_\\2\x15", text)
    try:
        chat = CHAT.from_strs([text], parallel=False, strict=False, mor_tier=None, gra_tier=None)
        utterances = [(x, x.audible or "") for x in chat.utterances() if x.participant]
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in Rust is no Exception
        reason = f"it cannot be read as CHAT ({gist(error)}); check it with CLAN"
        raise ElocuteError(f"{file.path}: {reason}") from None
    main_language = next(iter(chat.languages(by_file=True)[0]), None)
    origins = [origin for origin, line in file.lines() if line.startswith("*")]
    if len(origins) != len(utterances) or not origins:
        raise ElocuteError(f"{file.path}:1: begin each utterance with its speaker, as *CHI:")
    parsed = []
    for origin, (utterance, audible) in zip(origins, utterances, strict=True):
        written = utterance.annotated or ""
        language = own[1] if (own := _OWN_LANGUAGE.search(written)) else main_language
        cue = Cue(origin, 0, None, _spoken(audible), utterance.participant, language)
        parsed.append((cue, _BULLET.findall((utterance.tiers or {}).get(cue.speaker or "", ""))))
    return parsed


def read_chat(file: TranscriptFile) -> list[Cue]:
    parsed = _parse(file)
    cues = [
        cue._replace(start=int(bullets[0][0]) / 1000, end=int(bullets[-1][1]) / 1000)
        for cue, bullets in parsed
        if bullets
    ]
    untimed = [cue for cue, bullets in parsed if not bullets and is_speech(cue.text)]
    if untimed and not cues:
        return [untimed[0]._replace(text=" ".join(cue.text for cue in untimed), speaker=None)]
    if untimed:
        message = "%s: it has no bullet to give its times; %s such utterance(s) are left out"
        log.warning(message, untimed[0].origin, f"{len(untimed):,}")
    return cues
