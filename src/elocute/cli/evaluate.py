from pathlib import Path
from typing import Annotated

from typer import Option

from elocute.cli.options import Average, Checkpoint, Device, Json, Run, TaskName
from elocute.errors import ElocuteError


def command(
    run: Run,
    data: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="A manifest. Without one, the run's validation data."),
    ] = None,
    as_json: Json = False,
    follow: Annotated[
        bool, Option("--follow", help="Score each new checkpoint until the run is complete.")
    ] = False,
    job: Annotated[
        str | None, Option(help="With --follow: the name to file scores under. [default: evaler]")
    ] = None,
    checkpoint: Checkpoint = "last",
    average: Average = 1,
    task: TaskName = None,
    device: Device = "auto",
) -> None:
    """Score a run on a corpus."""
    if follow and (checkpoint, average) != ("last", 1):
        raise ElocuteError("--follow scores every checkpoint; leave out --checkpoint and --average")
    if job and not follow:
        raise ElocuteError("--job names a following evaluator; add --follow")

    from elocute.engine.metrics_log import to_json
    from elocute.engine.run_folder import RunFolder
    from elocute.engine.sinks import format_scores
    from elocute.jobs import evaluating

    if follow:
        for record in evaluating.follow(RunFolder(run), data, job or "evaler", device, task):
            scores = format_scores({key: x for key, x in record.items() if key != "step"})
            print(to_json(record) if as_json else f"step {record['step']:,}: {scores}", flush=True)
        return
    metrics, corpus = evaluating.score_run(RunFolder(run), data, device, checkpoint, average, task)
    if as_json:
        print(to_json({**metrics, "utterances": len(corpus)}))
    else:
        print(f"{format_scores(metrics)} on {corpus}")
