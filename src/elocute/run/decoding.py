"""What the commands do with a recogniser: transcribe, and cut long recordings."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import cast

from elocute.config.section import revised
from elocute.data.config import AudioDataConfig
from elocute.data.corpus import Corpus
from elocute.data.recordings import Audio, recordings_of
from elocute.errors import ElocuteError
from elocute.run.drafting import Data, paths_of, with_settings
from elocute.run.loading import ModelOrRun, expect_method, opened, origin_of
from elocute.speech.asr.aligning import AlignedManifests, write_utterances
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.decoder import Decoder
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.asr.transcript import Transcript


def recognizer_config(model: Recognizer, purpose: str) -> AsrConfig:
    expect_method(model, "recognize", purpose, "a recogniser")
    return cast(AsrConfig, origin_of(model).config)


def build_decoder(
    model: Recognizer,
    config: AsrConfig,
    rescore: ModelOrRun | None = None,
    rescore_weight: float | None = None,
) -> Decoder:
    if rescore is None:
        if rescore_weight is not None:
            raise ElocuteError("--rescore-weight needs --rescore RUN")
        return model.decoder(config.decode)
    # Tuning the weight brings in scoring, which plain transcribing does without.
    from elocute.speech.asr.rescoring import RESCORING_BEAM, rescorer, tuned_weight

    with opened(rescore, str(model.device)) as language:
        expect_method(language, "pseudo_log_likelihoods", "--rescore", "a pretrained model")
    decode = revised(config.decode, beam=RESCORING_BEAM if config.decode.beam == 1 else None)
    if rescore_weight is None:
        file = origin_of(model).run / "rescoring.json"
        rescore_weight = tuned_weight(model.decoder(decode), language, config.data, file)
    return model.decoder(decode, rescorer(language, rescore_weight))


def transcribe(
    model: ModelOrRun,
    audio: Iterable[Audio],
    *,
    sample_rate: int | None = None,
    channel: int | None = None,
    beam: int | None = None,
    hot_words: Sequence[str] | None = None,
    head: str | None = None,
    language: str | None = None,
    translate: bool | None = None,
    prompt: str | None = None,
    rescore: ModelOrRun | None = None,
    rescore_weight: float | None = None,
) -> list[Transcript]:
    """As `Recognizer.recognize`, and with a language model if one is given.

    Args:
        channel: which one to take, from 0. By default they are averaged.
        rescore: a pretrained model that re-ranks each beam.
        rescore_weight: its weight. If not given, it is tuned on the run's validation data.
    """
    with opened(model, language=language) as recognizer:
        config = recognizer_config(recognizer, "transcribe")
        decode = revised(config.decode, beam=beam, hot_words=hot_words, head=head)
        decode = revised(decode, language=language, translate=translate, prompt=prompt)
        decoder = build_decoder(recognizer, revised(config, decode=decode), rescore, rescore_weight)
        rate = sample_rate or recognizer.sample_rate
        return decoder.from_recordings(recordings_of(audio, rate, channel))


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
