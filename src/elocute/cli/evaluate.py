from pathlib import Path
from typing import Annotated, Any

from typer import Option

from elocute.cli import options
from elocute.errors import ElocuteError
from elocute.files import write_result
from elocute.messages import show, show_json


def command(
    run: options.Model,
    settings: options.DataSettings = None,
    data: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="A corpus. Without one, the run's validation data."),
    ] = None,
    as_json: options.Json = False,
    details: Annotated[
        Path | None, Option(metavar="FILE", help="Write a JSON line for each example here.")
    ] = None,
    normalize: Annotated[
        bool, Option("--normalize", help="Ignore case and punctuation in error rates.")
    ] = False,
    normalizer: Annotated[
        str | None,
        Option(metavar="NAME", help="Normalise so: basic, or english, Whisper's, as papers do."),
    ] = None,
    beam: options.Beam = None,
    hot_word: options.HotWords = None,
    hot_words: options.HotWordsFile = None,
    rescore: options.Rescore = None,
    rescore_weight: options.RescoreWeight = None,
    root: options.Root = None,
    allow_commands: options.AllowCommands = False,
    follow: Annotated[
        bool, Option("--follow", help="Score each new checkpoint until the run is complete.")
    ] = False,
    job: Annotated[
        str | None, Option(help="With --follow: the name to file scores under. [default: evaler]")
    ] = None,
    head: options.Head = None,
    language: options.Language = None,
    translate: options.Translate = False,
    prompt: options.Prompt = None,
    checkpoint: options.Checkpoint = "last",
    average: options.Average = 1,
    task: options.TaskName = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    plugins: options.Plugins = None,
) -> None:
    """Score a model on a corpus."""
    if follow and (checkpoint, average, details, rescore, precision) != (
        "last",
        1,
        None,
        None,
        "auto",
    ):
        raise ElocuteError(
            "--follow scores every checkpoint; leave out --checkpoint, --average, --details, "
            "--rescore and --precision"
        )
    if job and not follow:
        raise ElocuteError("--job names a following evaluator; add --follow")

    from elocute.run import evaluating
    from elocute.run.loading import load
    from elocute.run.report.details import format_details
    from elocute.store.metrics_log import finite, to_json
    from elocute.task.evaluation import format_scores

    scoring: dict[str, Any] = {
        "root": root,
        "settings": settings or (),
        "allow_commands": allow_commands,
        "normalize": normalizer or normalize,
        "beam": beam,
        "hot_words": options.hot_words_of(hot_word, hot_words),
        "head": head,
        "language": language,
        "translate": translate or None,
        "prompt": prompt,
    }
    if follow:
        job = job or "evaler"
        for record in evaluating.follow(
            run, data or None, job=job, device=device, task=task, **scoring
        ):
            scores = format_scores({key: x for key, x in record.items() if key != "step"})
            show(to_json(record) if as_json else f"step {record['step']:,}: {scores}")
        return
    model = load(
        run,
        device=device,
        checkpoint=checkpoint,
        average=average,
        task=task,
        precision=precision,
        language=language,
    )
    result = evaluating.evaluate(
        model, data or None, rescore=rescore, rescore_weight=rescore_weight, **scoring
    )
    if details:
        write_result(details, "".join(f"{to_json(dict(row))}\n" for row in result.rows))
    if as_json:
        show_json(finite({**result.metrics, **result.details}))
    else:
        show(f"{format_scores(result.metrics)}\n{format_details(result.details)}")
