"""Cutting long transcribed recordings into utterances."""

from collections.abc import Sequence
from pathlib import Path

from elocute.config.section import revised
from elocute.data.config import AudioDataConfig
from elocute.data.corpus import Corpus
from elocute.errors import ElocuteError
from elocute.run.decoding import recognizer_config
from elocute.run.drafting import Data, paths_of, with_settings
from elocute.run.loading import ModelOrRun, opened
from elocute.speech.asr.aligning import AlignedManifests, write_utterances


def align(
    model: ModelOrRun,
    data: Data,
    out: str | Path,
    *,
    max_seconds: float = 15,
    max_wer: float = 0.5,
    root: str | Path | None = None,
    allow_commands: bool = False,
    settings: Sequence[str] = (),
) -> AlignedManifests:
    """Cuts long transcribed recordings into utterances, and lists them in the manifest `out`.

    Args:
        data: the recordings with their transcripts, as a corpus in any format.
        max_seconds: the longest utterance.
        max_wer: an utterance that the model hears with more errors goes to a second manifest.
        root: where relative audio paths start.
        allow_commands: run the shell commands in the corpus.
        settings: how to read it, such as "data.suffix=.lab".

    Returns:
        The manifests `kept` and `doubtful`, each with its `path`, `utterances` and `seconds`.
    """
    out = Path(out)
    paths = paths_of(data)
    if out.is_dir() or out.resolve() in [path.resolve() for path in paths]:
        raise ElocuteError(f"--out {out} is a folder or an input; name a new file, as cut.jsonl")
    with opened(model) as recognizer:
        config = recognizer_config(recognizer, "align")
        reading = revised(
            AudioDataConfig(drop_tags=False), root=root, allow_commands=allow_commands
        )
        corpus = Corpus(paths, with_settings(reading, settings), use="any")
        return write_utterances(
            recognizer.decoder(config.decode), corpus, out, max_seconds, max_wer
        )
