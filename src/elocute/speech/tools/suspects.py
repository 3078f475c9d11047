"""The utterances whose transcripts a recogniser finds hardest to believe."""

from typing import Any

from elocute.data.corpus.corpus import Corpus
from elocute.data.normalizing import PLAIN
from elocute.runtime.progress import progress
from elocute.scoring.error_rates import Errors
from elocute.speech.asr.evaluation import decode_corpus
from elocute.speech.decode.clips import ClipDecoder

_SLACK_CHARACTERS = 5  # so that one wrong letter does not condemn a short transcript


def suspects(decoder: ClipDecoder, corpus: Corpus) -> list[dict[str, Any]]:
    """Those that it hears otherwise, by the share of their letters that it would change."""
    found: list[tuple[int, dict[str, Any]]] = []
    with progress("Listening", float(corpus.seconds.sum())) as advance:
        for decoded in decode_corpus(decoder, corpus, with_loss=False):
            for index, transcript in decoded.transcripts.items():
                example = corpus[index]
                written, heard = PLAIN(example.text), PLAIN(transcript.text)
                edits = Errors.between(written, heard).character_edits
                doubt = edits / (max(len(written), len(heard)) + _SLACK_CHARACTERS)
                texts = {"text": example.text, "heard": transcript.text}
                place = {"origin": example.origin, "path": example.audio}
                found.append((index, place | texts | {"doubt": round(doubt, 3)}))
                advance(float(corpus.seconds[index]))
    found.sort(key=lambda pair: (-pair[1]["doubt"], pair[0]))
    return [suspect for _, suspect in found if suspect["doubt"]]
