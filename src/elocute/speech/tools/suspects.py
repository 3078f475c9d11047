"""The utterances whose transcripts a recogniser finds hardest to believe."""

from elocute.data.corpus.checking import Suspect
from elocute.data.corpus.corpus import Corpus
from elocute.data.normalizing import PLAIN
from elocute.runtime.progress import progress
from elocute.scoring.error_rates import Errors
from elocute.speech.asr.evaluation import decode_corpus
from elocute.speech.decode.clips import ClipDecoder

_SLACK_CHARACTERS = 5  # so that one wrong letter does not condemn a short transcript


def suspects(decoder: ClipDecoder, corpus: Corpus) -> list[Suspect]:
    """Those that it hears otherwise, by the share of their letters that it would change."""
    found = {}
    with progress("Listening", float(corpus.seconds.sum())) as advance:
        for decoded in decode_corpus(decoder, corpus, with_loss=False):
            for index, transcript in decoded.transcripts.items():
                example = corpus[index]
                written, heard = PLAIN(example.text), PLAIN(transcript.text)
                edits = Errors.between(written, heard).character_edits
                doubt = edits / (max(len(written), len(heard)) + _SLACK_CHARACTERS)
                found[index] = Suspect(
                    origin=example.origin,
                    path=example.audio,
                    text=example.text,
                    heard=transcript.text,
                    doubt=round(doubt, 3),
                )
                advance(float(corpus.seconds[index]))
    ranked = sorted(found, key=lambda index: (-found[index]["doubt"], index))
    return [found[index] for index in ranked if found[index]["doubt"]]
