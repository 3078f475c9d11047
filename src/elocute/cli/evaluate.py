from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from elocute.cli import decoding, options
from elocute.runtime.errors import ElocuteError
from elocute.runtime.lifetime import importing
from elocute.runtime.messages import show, show_json


def command(
    context: Context,
    run: options.Model,
    settings: options.DataSettings = None,
    data: options.Corpora = None,
    by: options.By = None,
    as_json: options.Json = False,
    details: Annotated[
        Path | None, Option(metavar="FILE", help="Write a JSON line for each example here.")
    ] = None,
    report: options.Report = None,
    audio: options.Audio = False,
    normalize: options.Normalize = False,
    normalizer: options.Normalizer = None,
    terms: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also score these words and phrases, one to a line."),
    ] = None,
    root: options.Root = None,
    allow_commands: options.AllowCommands = False,
    follow: Annotated[
        bool, Option("--follow", help="Score each new checkpoint until the run is complete.")
    ] = False,
    job: Annotated[
        str | None, Option(help="With --follow: the name to file scores under. [default: evaler]")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Score a model on a corpus.

    The loss is of the utterances that are short enough to be decoded whole. --details writes each
    utterance's reference, output, errors and heard language, with the corpus's other fields. A
    field whose name is taken gets the prefix corpus_. --by cuts a measure with many values into
    five ranges.

    A term of --terms matches whole words, or any characters in Chinese, Japanese, Thai and Korean.
    Case and punctuation are ignored, and accents are not. Vampa is found in Vampa's. A term counts
    as right if it is written within ten words of its place, once the two texts are aligned.
    --normalize applies to the terms too. Terms are often private, so their scores are not stored
    with the run.

    Other results are kept in the run's results folder, for its report and model card. A result
    replaces an earlier one only if the weights, the corpus and all options are the same.
    """
    flags, chosen = context.params, decoding.options_of(context)
    is_usual = (flags["checkpoint"], flags["average"], flags["precision"]) == ("last", 1, "auto")
    asks_more = details or "rescore" in chosen or by or terms or report or audio
    if follow and (asks_more or not is_usual):
        raise ElocuteError(
            "--follow scores every checkpoint; leave out --checkpoint, --average, --details, "
            "--rescore, --by, --terms, --report, --audio and --precision"
        )
    if job and not follow:
        raise ElocuteError("--job names a following evaluator; add --follow")

    with importing():
        from elocute.api import evaluate as evaluating
        from elocute.run.report.tables import format_details
        from elocute.scoring.evaluation import format_scores
        from elocute.store.metrics_log import finite, to_json

    scoring: dict[str, Any] = {
        "root": root,
        "settings": settings or (),
        "allow_commands": allow_commands,
        "normalize": normalizer or normalize,
        **chosen,
    }
    if follow:
        scoring |= {"job": job or "evaler", "device": flags["device"], "task": flags["task"]}
        for record in evaluating.follow(run, data or None, **scoring):
            scores = format_scores({key: x for key, x in record.items() if key != "step"})
            show(to_json(record) if as_json else f"step {record['step']:,}: {scores}")
        return
    model = options.model_of(context, run)
    result = evaluating.evaluate(
        model,
        data or None,
        by=by,
        terms=terms,
        keep=True,
        details=details,
        report=report,
        audio=audio,
        overwrite=overwrite,
        **scoring,
    )
    if as_json:
        show_json(finite({**result.metrics, **result.details}))
    else:
        show(f"{format_scores(result.metrics)}\n{format_details(result.details)}")
