"""Scores a model: once, or as an evaluator that takes a run's checkpoints as they appear."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Unpack, cast

import torch
from torch import Tensor, nn

from elocute.api.transcribe import DecodeOptions, build_decoder, recognizer_config
from elocute.config.registry import NAME_PATTERN
from elocute.config.section import revised
from elocute.data.config import AudioDataConfig
from elocute.io.outputs import Outputs
from elocute.run.inputs import recognizer_files
from elocute.run.loading import ModelOrRun, blank_model, fill, opened, origin_of
from elocute.run.report.page import result_page
from elocute.run.report.results import Result, Scores, keep_result, source_of
from elocute.run.report.sharing import corpus_names, describe_options
from elocute.run.resolve.drafting import Data, paths_of, with_settings
from elocute.run.resolve.task_configs import task_names
from elocute.runtime.devices import PRECISIONS, choose_device
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.scoring.groups import group_scores
from elocute.scoring.normalizers import normalizer_named
from elocute.speech.asr.evaluation import corpus_scorer
from elocute.store.adapters import merged
from elocute.store.checkpoints import DamagedCheckpoint, read_checkpoint
from elocute.store.folder import TRAINER_JOB, RunFolder
from elocute.store.locks import locked
from elocute.store.metrics_log import (
    Record,
    append_record,
    drop_records_after,
    read_records,
    to_json,
)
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
    decoding: DecodeOptions  # None stands for the run's own value

    def scorer(self, model: Any) -> Scorer:
        config = origin_of(model).config
        # A stored config is a file like any other, so it cannot allow commands.
        reading = {"root": self.root, "allow_commands": self.allow_commands}
        reading = {key: x for key, x in reading.items() if key in type(config.data).model_fields}
        data = revised(config.data, valid_batch_size=self.batch_size, **reading)
        data = with_settings(data, self.settings)
        if not self.normalize and all(x is None for x in self.decoding.values()):
            return revised(config, data=data).scorer(model, self.paths)
        asr = recognizer_config(model, "an option such as --beam or --normalize")
        data = cast(AudioDataConfig, data)
        name = "basic" if self.normalize is True else self.normalize
        if name:  # the English normaliser needs the text as written, with its decimal points
            data = revised(data, lowercase=name == "basic", strip_punctuation=name == "basic")
            data = revised(data, drop_tags=True, text_rules=AudioDataConfig().text_rules)
        decode = self.decoding.copy()
        if data.lowercase and decode.get("language"):
            data = revised(data, language=decode["language"])
            if not model.head(decode.get("head") or asr.decode.head).languages:
                del decode["language"]  # it is for the scoring alone
        asr = revised(asr, data=data)
        decoder = build_decoder(model, asr, decode)
        return corpus_scorer(decoder, asr.data, self.paths, normalizer_named(name) if name else str)


def evaluate(
    model: ModelOrRun,
    data: Data | None = None,
    *,
    root: str | Path | None = None,
    allow_commands: bool = False,
    settings: Sequence[str] = (),
    batch_size: int | None = None,
    by: str | None = None,
    keep: bool = False,
    details: str | Path | None = None,
    report: str | Path | None = None,
    audio: bool = False,
    overwrite: bool = False,
    normalize: bool | str = False,
    **decoding: Unpack[DecodeOptions],
) -> Evaluation:
    """Scores a model. The options from `normalize` on are for recognisers.

    Args:
        model: what `load` takes, or what it returned.
        data: as for `train`. If not given, the run's validation data.
        root: where relative audio paths start.
        allow_commands: run the shell commands in the corpus.
        settings: how to read it, such as "data.columns.text=wrd".
        batch_size: examples scored at a time.
        by: a field of the corpus, such as "speaker". `details["groups"]` then scores each value.
        keep: store the scores in the model's run, for its report and model card. The command does.
        details: a file to write, with a JSON line about each example.
        report: a page to write about the scores and the worst examples.
        audio: put the sound of those examples in that page.
        overwrite: replace `details` and `report` even if elocute did not write them, or they
            have been changed.
        normalize: ignore case, punctuation and tags in error rates. "english" uses Whisper's
            English normaliser, as papers do.
        decoding: `DecodeOptions`. Its `language` also tells how to lower-case.
    """
    if audio and not report:
        raise ElocuteError("--audio is for the page that --report writes")
    paths = [] if data is None else paths_of(data)
    scoring = _Scoring(paths, root, allow_commands, batch_size, normalize, settings, decoding)
    with (
        Outputs([details, report], recognizer_files(model, decoding), overwrite) as outputs,
        opened(model, language=decoding.get("language")) as module,
    ):
        score = scoring.scorer(module)
        outputs.check()  # now that the corpus's files are known
        result = score()
        origin = origin_of(module)
    groups = {"by": by, "groups": group_scores(result.rows, by)} if by else {}
    result = result._replace(details={**result.details, **groups})
    texts = {}
    if details:
        texts[Path(details)] = "".join(f"{to_json(dict(row))}\n" for row in result.rows)
    if keep or report:
        interval = result.details.get("wer_interval")
        options = {"normalize": normalize, **decoding, "precision": _narrow_precision(module)}
        stored = Result(
            data=corpus_names(paths),
            source=source_of(paths, root, settings),
            options=describe_options(options, settings),
            task=origin.task,
            steps=origin.steps,
            scores=Scores(metrics=result.metrics, interval=interval, worst=result.worst, **groups),
        )
        if keep:
            keep_result(stored, origin.run)
        if report:
            texts[Path(report)] = result_page(stored, origin.short_name, audio=audio)
    outputs.write(texts)
    return result


def _narrow_precision(model: nn.Module) -> str | None:
    """None for float32, in which a model ships."""
    dtypes = {parameter.dtype for parameter in model.parameters()} - {torch.float32}
    return next((name for name, dtype in PRECISIONS.items() if dtype in dtypes), None)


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
    **decoding: Unpack[DecodeOptions],
) -> Iterator[Record]:
    """Yields each checkpoint's scores, oldest first, until the run is complete.

    The scores are filed in the run under `job`, and the trainer deletes no checkpoint that is
    waiting for them. The other options are those of `load` and `evaluate`.
    """
    paths = [] if data is None else paths_of(data)
    if decoding.get("rescore") or (decoding.get("lm") and decoding.get("lm_weight") is None):
        raise ElocuteError(
            "--follow tunes no weights: it takes no --rescore, and --lm-weight with --lm"
        )
    scoring = _Scoring(paths, root, allow_commands, None, normalize, settings, decoding)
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
