"""What is in a corpus, and all that is wrong with it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from elocute.config.section import LARGEST, replace_keys
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.checking import CorpusReport, check_corpus
from elocute.data.corpus.corpus import Corpus
from elocute.run.resolve.drafting import Data, paths_of, with_settings
from elocute.runtime.errors import ElocuteError

if TYPE_CHECKING:
    from elocute.run.loading import ModelOrRun


def check(
    data: Data,
    *,
    model: "ModelOrRun | None" = None,
    language: str | None = None,
    root: str | Path | None = None,
    allow_commands: bool = False,
    settings: Sequence[str] = (),
) -> CorpusReport:
    """Decodes a whole speech corpus. Returns what `elocute check --json` prints.

    That has its `examples`, `hours` and the like, and lists of its `problems` and `warnings`.
    `settings` say how to read it, as "data.columns.text=wrd" does. With a recogniser as `model`
    it also has `suspects`: the utterances that are heard otherwise, the most doubtful first.
    """
    if language and model is None:
        raise ElocuteError("--language is for the recogniser that --model names")
    paths = paths_of(data)
    config = AudioDataConfig(open_first=LARGEST, drop_tags=False)
    config = with_settings(replace_keys(config, root=root, allow_commands=allow_commands), settings)
    corpus = Corpus(paths, config, use="any", is_strict=False)
    report, usable = check_corpus(corpus, ", ".join(map(str, paths)))
    if model is not None:
        from elocute.api.transcribe import open_recognizer  # a plain check does without models
        from elocute.speech.tools.suspects import suspects

        options = {"language": language}
        with open_recognizer(model, "--model", options) as recognizer:
            report["suspects"] = suspects(recognizer.transcriber.decoder(options), usable)
    return report
