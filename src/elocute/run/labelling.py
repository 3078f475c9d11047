"""Labels recordings with a recogniser, so that another can learn from them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from elocute.config.section import revised
from elocute.data.cache import digest, stamp
from elocute.data.listing import recordings_at
from elocute.errors import ElocuteError
from elocute.files import expand_home
from elocute.layers import weights_digest
from elocute.run.decoding import DecodeOptions, build_decoder, recognizer_config
from elocute.run.loading import ModelOrRun, opened, origin_of
from elocute.speech.asr.labelling import Journal, Labeller
from elocute.speech.asr.manifests import Entry, Manifests, write_manifests
from elocute.store.locks import locked


def _language_models(decoding: DecodeOptions) -> list[object]:
    """What tells each from one that is built again under the same name."""
    ngrams, rescore = decoding.get("lm"), decoding.get("rescore")
    identities: list[object] = [stamp(expand_home(ngrams).resolve())[1:]] if ngrams else []
    if rescore is not None:
        with opened(rescore, "cpu") as model:
            identities.append(weights_digest(model))
    return identities


def label(
    model: ModelOrRun,
    audio: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    min_confidence: float = 0.7,
    max_seconds: float = 15,
    channel: int | None = None,
    **decoding: Unpack[DecodeOptions],
) -> Manifests:
    """Finds the speech in recordings, and lists it as model-labelled utterances in a manifest.

    The same call goes on from where an earlier one was stopped, and labels only what is new.

    Args:
        audio: audio or video files, or folders of them.
        out: the manifest.
        min_confidence: an utterance with less goes to a second manifest.
        max_seconds: the longest utterance.
        channel: which one to take, from 0. By default they are averaged.

    Returns:
        The manifests `kept` and `doubtful`, each with its `path`, `utterances` and `seconds`.
    """
    out = Path(out)
    recordings = recordings_at(
        [str(x) for x in ([audio] if isinstance(audio, str | Path) else audio)]
    )
    journal_file = out.with_name(f"{out.name}.journal")
    if out.exists() and not journal_file.exists():
        raise ElocuteError(f"{out} exists, and `label` did not write it; choose another --out")
    with opened(model, language=decoding.get("language")) as recognizer:
        config = recognizer_config(recognizer, "label")
        longest = min(config.decode.segment_seconds, max_seconds)
        config = revised(config, decode=revised(config.decode, segment_seconds=longest))
        decoder = build_decoder(recognizer, config, decoding)
        helpers = _language_models(decoding)
        options = decoder.config.model_dump_json(exclude_defaults=True), decoder.lm_weights, channel
        out.parent.mkdir(parents=True, exist_ok=True)
        with locked(out.with_name(f".{out.name}.lock"), f"another job is writing {out}"):
            journal = Journal(journal_file, digest(weights_digest(recognizer), options, helpers))
            labeller = Labeller(decoder, journal, out, channel)
            entries = labeller.label(recordings)
        source: Entry = {"labelled_by": origin_of(recognizer).short_name}
    heard = (entry | source for entry in entries if entry["text"])
    # A head of the user's may give no confidence, and then only a limit of 0 keeps anything.
    manifests = write_manifests(out, ((x, (x["confidence"] or 0) >= min_confidence) for x in heard))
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
