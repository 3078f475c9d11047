"""Scores a model: once, or as an evaluator that takes a run's checkpoints as they appear."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

from torch import Tensor

from elocute.config.section import revised
from elocute.data.config import AudioDataConfig
from elocute.devices import choose_device
from elocute.errors import ElocuteError
from elocute.messages import log
from elocute.registry import NAME_PATTERN
from elocute.run.decoding import build_decoder, recognizer_config
from elocute.run.drafting import Data, paths_of, with_settings
from elocute.run.loading import ModelOrRun, blank_model, fill, opened, origin_of
from elocute.run.task_configs import task_names
from elocute.speech.asr.evaluation import corpus_scorer
from elocute.speech.asr.normalizers import normalizer_named
from elocute.store.adapters import merged
from elocute.store.checkpoints import DamagedCheckpoint, read_checkpoint
from elocute.store.folder import TRAINER_JOB, RunFolder
from elocute.store.locks import locked
from elocute.store.metrics_log import Record, append_record, drop_records_after, read_records
from elocute.task.config import Scorer
from elocute.task.evaluation import Evaluation, combine

_POLL_SECONDS = 0.5


class _Scoring(NamedTuple):
    """What to score on, and how that differs from the run's own validation."""

    paths: list[Path]
    root: str | Path | None
    allow_commands: bool
    batch_size: int | None
    normalize: bool | str
    settings: Sequence[str]
    decode: dict[str, Any]  # None stands for the run's own value
    rescore: ModelOrRun | None = None
    rescore_weight: float | None = None

    def scorer(self, model: Any) -> Scorer:
        config = origin_of(model).config
        # A stored config is a file like any other, so it cannot allow commands.
        reading = {"root": self.root, "allow_commands": self.allow_commands}
        reading = {key: x for key, x in reading.items() if key in type(config.data).model_fields}
        data = revised(config.data, valid_batch_size=self.batch_size, **reading)
        data = with_settings(data, self.settings)
        is_rescored = self.rescore is not None or self.rescore_weight is not None
        if not (self.normalize or is_rescored or any(self.decode.values())):
            return revised(config, data=data).scorer(model, self.paths)
        asr = recognizer_config(model, "an option such as --beam or --normalize")
        data = cast(AudioDataConfig, data)
        name = "basic" if self.normalize is True else self.normalize
        if name:  # the English normaliser needs the text as written, with its decimal points
            data = revised(data, lowercase=name == "basic", strip_punctuation=name == "basic")
            data = revised(data, drop_tags=True, text_rules=AudioDataConfig().text_rules)
        decode = dict(self.decode)
        if data.lowercase and decode.get("language"):
            data = revised(data, language=decode["language"])
            if not model.head(decode.get("head") or asr.decode.head).languages:
                del decode["language"]  # it is for the scoring alone
        asr = revised(asr, data=data, decode=revised(asr.decode, **decode))
        decoder = build_decoder(model, asr, self.rescore, self.rescore_weight)
        return corpus_scorer(decoder, asr.data, self.paths, normalizer_named(name) if name else str)


def evaluate(
    model: ModelOrRun,
    data: Data | None = None,
    *,
    root: str | Path | None = None,
    allow_commands: bool = False,
    settings: Sequence[str] = (),
    batch_size: int | None = None,
    normalize: bool | str = False,
    beam: int | None = None,
    hot_words: Sequence[str] | None = None,
    head: str | None = None,
    language: str | None = None,
    translate: bool | None = None,
    prompt: str | None = None,
    rescore: ModelOrRun | None = None,
    rescore_weight: float | None = None,
) -> Evaluation:
    """Scores a model. The options from `normalize` on are for recognisers.

    Args:
        model: what `load` takes, or what it returned.
        data: as for `train`. If not given, the run's validation data.
        root: where relative audio paths start.
        allow_commands: run the shell commands in the corpus.
        settings: how to read it, such as "data.columns.text=wrd".
        batch_size: examples scored at a time.
        normalize: ignore case, punctuation and tags in error rates. "english" uses Whisper's
            English normaliser, as papers do.
        beam: hypotheses to keep.
        hot_words: words and phrases to favour.
        head: which head decodes, such as "ctc".
        language: as for `transcribe`, and so are `translate` and `prompt`. It also tells how to
            lower-case.
        rescore: a pretrained model that re-ranks each beam.
        rescore_weight: its weight. If not given, it is tuned on the run's validation data.
    """
    paths = [] if data is None else paths_of(data)
    decode = {"beam": beam, "hot_words": hot_words, "head": head}
    decode |= {"language": language, "translate": translate, "prompt": prompt}
    scoring = _Scoring(paths, root, allow_commands, batch_size, normalize, settings, decode)
    with opened(model, language=language) as module:
        return scoring._replace(rescore=rescore, rescore_weight=rescore_weight).scorer(module)()


def _weights_scorer(
    folder: RunFolder, scoring: _Scoring, device: str, task: str | None
) -> Callable[[dict[str, Tensor]], dict[str, float]]:
    """Weights -> metrics, named as the trainer names them. Without `task`, all tasks count."""
    names = [task] if task else task_names(folder.draft())
    models = {name: blank_model(folder, name).to(choose_device(device)) for name in names}
    scorers = {name: scoring.scorer(model) for name, model in models.items()}

    def metrics(weights: dict[str, Tensor]) -> dict[str, float]:
        results = {}
        for name, model in models.items():
            fill(model, weights, folder, name)
            results[name or ""] = scorers[name]()
        return (results.get("") or combine(results)).metrics

    return metrics


def follow(
    run: str | Path,
    data: Data | None = None,
    *,
    job: str = "evaler",
    device: str = "auto",
    task: str | None = None,
    root: str | Path | None = None,
    allow_commands: bool = False,
    settings: Sequence[str] = (),
    normalize: bool | str = False,
    beam: int | None = None,
    hot_words: Sequence[str] | None = None,
    head: str | None = None,
    language: str | None = None,
    translate: bool | None = None,
    prompt: str | None = None,
) -> Iterator[Record]:
    """Yields each checkpoint's scores, oldest first, until the run is complete.

    The scores are filed in the run under `job`, and the trainer deletes no checkpoint that is
    waiting for them. The other options are those of `load` and `evaluate`.
    """
    paths = [] if data is None else paths_of(data)
    decode = {"beam": beam, "hot_words": hot_words, "head": head}
    decode |= {"language": language, "translate": translate, "prompt": prompt}
    scoring = _Scoring(paths, root, allow_commands, None, normalize, settings, decode)
    return _follow(RunFolder(run), scoring, job, device, task)


def _follow(
    folder: RunFolder, scoring: _Scoring, job: str, device: str, task: str | None
) -> Iterator[Record]:
    if job == TRAINER_JOB or not re.fullmatch(NAME_PATTERN, job):
        raise ElocuteError(f"{job!r} cannot name an evaluator; use a name such as evaler_dev")
    if not folder.config_file.exists():
        log.info("Waiting for a run to start in %s.", folder)
    while not folder.config_file.exists() or not folder.jobs():
        time.sleep(_POLL_SECONDS)
    folder.evaluations.mkdir(exist_ok=True)
    scores_file = folder.scores_file(job)
    store = folder.checkpoints

    def scored_up_to() -> int:  # read afresh, since a trainer that goes back drops scores
        return max((record["step"] for record in read_records(scores_file)), default=0)

    with locked(
        folder.evaluator_lock(job), f"{job} is following {folder} already; use another --job"
    ):
        if done := scored_up_to():
            log.info("%s has scored up to step %d already; another --job starts afresh.", job, done)
        drop_records_after(scores_file, done)
        metrics = _weights_scorer(folder, scoring, device, task)
        damaged = set()
        while True:
            steps = store.steps()
            done = scored_up_to()
            for step in [step for step in steps if step > done] or steps[-1:]:
                try:
                    wanted = ("ema", "model") if step > done else ()
                    state, groups = read_checkpoint(store.path(step), wanted)
                except DamagedCheckpoint as error:
                    if step not in damaged:
                        log.warning("%s; that checkpoint is passed over", error)
                    damaged.add(step)
                    continue
                for weights in groups.values():
                    record = {
                        "step": step,
                        **{f"valid_{k}": x for k, x in metrics(merged(weights)).items()},
                    }
                    append_record(scores_file, record)
                    yield record
                if state["complete"] and not folder.is_training() and step == store.steps()[-1]:
                    return
            time.sleep(_POLL_SECONDS)
