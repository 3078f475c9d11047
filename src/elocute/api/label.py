"""Labels recordings with a recogniser, so that another can learn from them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from elocute.api.transcribe import DecodeOptions, build_decoder, recognizer_config
from elocute.config.section import revised
from elocute.data.audio.listing import recordings_at
from elocute.data.cache.folder import digest, stamp
from elocute.data.cache.members import file_of
from elocute.io.files import expand_home
from elocute.io.outputs import Outputs, is_stream
from elocute.io.urls import is_url
from elocute.nn.layers import weights_digest
from elocute.run.inputs import recognizer_files
from elocute.run.loading import ModelOrRun, opened, origin_of
from elocute.runtime.errors import ElocuteError
from elocute.speech.tools.corrections import Paths, migrate, read_manifests, update_manifests
from elocute.speech.tools.journal import Journal, header_of
from elocute.speech.tools.labelling import Labeller
from elocute.speech.tools.manifests import Manifests, manifest_paths
from elocute.store.locks import locked


def _language_models(decoding: DecodeOptions) -> list[object]:
    """What tells each from one that is built again under the same name."""
    ngrams, rescore = decoding.get("lm"), decoding.get("rescore")
    identities: list[object] = [stamp(expand_home(ngrams).resolve())[1:]] if ngrams else []
    if rescore is not None:
        with opened(rescore, "cpu") as model:
            identities.append(weights_digest(model))
    return identities


def _journal(path: Path, job: str, overwrite: bool) -> Journal:
    header = header_of(path)
    if header and header["job"] != job and not overwrite:
        raise ElocuteError(
            f"{path} is of another model, or of other options. Choose another --out, or add "
            "--overwrite to start again, without the labels and corrections so far"
        )
    return Journal(path, job)


def label(
    model: ModelOrRun,
    audio: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    min_confidence: float = 0.7,
    max_seconds: float = 15,
    channel: int | None = None,
    overwrite: bool = False,
    **decoding: Unpack[DecodeOptions],
) -> Manifests:
    """Finds the speech in recordings, and lists it as model-labelled utterances in a manifest.

    The same call goes on from where an earlier one was stopped, and labels only what is new.
    The manifests keep other recordings' labels, and all that a person has done to them.

    Args:
        audio: audio or video files, or folders of them.
        out: the manifest.
        min_confidence: an utterance with less, or with `doubts`, goes to a second manifest.
        max_seconds: the longest utterance.
        channel: which one to take, from 0. By default they are averaged.
        overwrite: start again if `out` is not a manifest of `label`'s, or is of another model or
            other options.

    Returns:
        The manifests `kept` and `doubtful`, each with its `path`, `utterances` and `seconds`.
    """
    out, doubtful = manifest_paths(Path(out))
    if is_stream(out):
        raise ElocuteError(f"{out} is a pipe, and labelling has to resume; name a file")
    paths: Paths = {"kept": out, "doubtful": doubtful}
    recordings = recordings_at(
        [str(x) for x in ([audio] if isinstance(audio, str | Path) else audio)]
    )
    if not any(is_url(name) or Path(file_of(name)).exists() for name in recordings):
        raise ElocuteError(f"{''.join(recordings[:1])}: there is no such file or folder")
    journal_file = out.with_name(f"{out.name}.journal")
    reads: list[str | Path] = [*recordings, *recognizer_files(model, decoding)]
    Outputs([out, doubtful, journal_file], reads, overwrite=True)  # no input, whoever wrote it
    if not header_of(journal_file):
        Outputs([out, doubtful, journal_file], overwrite=overwrite)
    with opened(model, language=decoding.get("language")) as recognizer:
        config = recognizer_config(recognizer, "label")
        longest = min(config.decode.segment_seconds, max_seconds)
        config = revised(config, decode=revised(config.decode, segment_seconds=longest))
        decoder = build_decoder(recognizer, config, decoding)
        helpers = _language_models(decoding)
        options = decoder.config.model_dump_json(exclude_defaults=True), decoder.lm_weights, channel
        out.parent.mkdir(parents=True, exist_ok=True)
        with locked(out.with_name(f".{out.name}.lock"), f"another job is writing {out}"):
            job = digest(weights_digest(recognizer), options, helpers)
            journal = _journal(journal_file, job, overwrite)
            if journal.version == 1:
                migrate(journal, paths, min_confidence)
            if journal.has_manifests:
                read_manifests(paths)  # one that cannot be read should not wait for the work
            outputs = Outputs(() if journal.has_manifests else paths.values(), overwrite=overwrite)
            labeller = Labeller(decoder, journal, out, channel)
            names = labeller.label(recordings)
            if not any(name in journal.finished for name in names):
                raise ElocuteError("none of the recordings can be read; see above")
            outputs.check()
            source = origin_of(recognizer).short_name
            manifests = update_manifests(journal, paths, names, min_confidence, source)
    if labeller.unreadable:
        raise ElocuteError(
            f"{labeller.unreadable:,} of {len(recordings):,} recordings are left out; see above. "
            f"The rest are in {manifests.kept}"
        )
    if not manifests.kept.utterances:
        cure = "lower --min-confidence, or" if manifests.doubtful.utterances else "try --no-vad, or"
        raise ElocuteError(
            f"no utterance is kept, and {manifests.doubtful.utterances:,} are doubtful; {cure} "
            "label with a model that knows the language better"
        )
    return manifests
