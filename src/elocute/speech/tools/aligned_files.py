"""The manifests and the subtitles that `align` writes."""

from collections.abc import Sequence
from pathlib import Path

from elocute.data.corpus.corpus import Corpus
from elocute.data.example import Example
from elocute.data.words import join_words, split_words
from elocute.io.outputs import Outputs
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.speech.decode.subtitles import to_subtitles
from elocute.speech.tools.aligning import Utterance
from elocute.speech.tools.manifests import Entry, as_lines, path_from

_LEAST_KEPT = 0.1  # of the words
_FEWEST_JUDGED = 10  # words; a good model may miss all of fewer


def entry_of(example: Example, utterance: Utterance, out: Path) -> Entry:
    return {
        "audio_filepath": path_from(out, example.audio),
        "offset": round(utterance.start, 3),
        "duration": round(utterance.end - utterance.start, 3),
        "text": utterance.text,
        "speaker": example.speaker,
        **({} if example.channel is None else {"channel": example.channel}),
        "wer": round(utterance.wer, 3),
        "words": [word.record() for word in utterance.words],
    }


def subtitle_files(corpus: Corpus, kinds: Sequence[str], folder: Path) -> dict[Path, str]:
    """Each with its recording."""
    stems = {example.audio: Path(example.audio).stem for example in corpus}
    if len(set(stems.values())) < len(stems):
        raise ElocuteError("two of the recordings have one name, and so would their subtitles")
    return {folder / f"{stem}.{kind}": audio for audio, stem in stems.items() for kind in kinds}


def subtitles_of(utterances: list[Utterance], path: Path) -> str:
    timed = sorted((x for x in utterances if x.words), key=lambda x: x.start)
    words = [word for utterance in timed for word in utterance.words]
    text = join_words(utterance.text for utterance in timed)
    return to_subtitles(words, path.suffix == ".vtt", text)


def check_enough_kept(
    good: list[Entry], doubtful: list[Entry], path: Path, outputs: Outputs
) -> None:
    """A failure leaves the doubtful at `path` to be looked at, unless that would replace a file."""
    kept, rest = (sum(len(split_words(x["text"])) for x in some) for some in (good, doubtful))
    total = kept + rest
    if kept > _LEAST_KEPT * total:
        log.info("%s of the %s words are kept.", f"{kept:,}", f"{total:,}")
        return
    fails = total >= _FEWEST_JUDGED
    whereabouts = "nothing is written" if fails and path.exists() else f"the rest are in {path}"
    advice = (
        f"only {kept:,} of the {total:,} words were found in the audio; {whereabouts}. Check that "
        "each text is its recording's. Align with a model that knows the language, such as "
        "openai/whisper-small with --language, or raise --max-wer"
    )
    if not fails:
        log.warning("%s", advice)
        return
    if not path.exists():
        outputs.write({path: as_lines(doubtful)})
    raise ElocuteError(advice)
