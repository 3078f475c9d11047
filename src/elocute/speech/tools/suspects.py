"""The utterances whose transcripts a recogniser finds hardest to believe."""

from elocute.data.corpus.checking import Suspect
from elocute.data.corpus.corpus import Corpus
from elocute.data.normalizing import PLAIN
from elocute.scoring.error_rates import Errors
from elocute.speech.asr.evaluation import decode_corpus
from elocute.speech.decode.clips import ClipDecoder

_SLACK_CHARACTERS = 5  # so that one wrong letter does not condemn a short transcript


def suspects(decoder: ClipDecoder, corpus: Corpus) -> list[Suspect]:
    """Those that it hears otherwise, by the share of their letters that it would change."""
    found: list[Suspect] = []
    transcripts = decode_corpus(decoder, corpus, with_loss=False).transcripts
    for index in sorted(transcripts):
        example, text = corpus[index], transcripts[index].text
        written, heard = PLAIN(example.text), PLAIN(text)
        edits = Errors.between(written, heard).character_edits
        doubt = round(edits / (max(len(written), len(heard)) + _SLACK_CHARACTERS), 3)
        suspect = Suspect(
            origin=example.origin, path=example.audio, text=example.text, heard=text, doubt=doubt
        )
        if doubt:
            found.append(suspect)
    return sorted(found, key=lambda suspect: -suspect["doubt"])
