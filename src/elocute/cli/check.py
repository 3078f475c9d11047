from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from elocute.cli import options
from elocute.runtime.lifetime import importing
from elocute.runtime.messages import show, show_json


def command(
    context: Context,
    paths: Annotated[
        list[Path],
        Argument(metavar="PATH...", help="A corpus in any format, and any data.KEY=VALUE."),
    ],
    as_json: options.Json = False,
    model: Annotated[
        str | None,
        Option(
            "--model", metavar="MODEL", help="List the transcripts that this recogniser doubts."
        ),
    ] = None,
    language: options.Language = None,
    device: options.Device = "auto",
    root: options.Root = None,
    allow_commands: options.AllowCommands = False,
    plugins: options.Plugins = None,
) -> None:
    """Decode a whole corpus, and report its size and every problem. Fails if there is one.

    Warnings, such as for silence, a duplicate, or more text than could be said, do not fail it.
    Many with one cause are shown as one, and --json lists them all.

    With --model, it also lists the utterances that the model hears most unlike their transcripts.
    An utterance's doubt is the share of its letters that would have to change, without case or
    punctuation. From 0.4 it is called probably wrong, which does not fail the check. Prefer a model
    that was not trained on this corpus, since one that was may have learnt its mistakes.
    """
    with importing():
        from elocute.api.check import check
        from elocute.data.corpus.checking import describe

    paths, settings = options.paths_and_settings(paths)
    findings = check(
        paths,
        model=options.model_of(context, model) if model else None,
        language=language,
        root=root,
        allow_commands=allow_commands,
        settings=settings,
    )
    if as_json:
        show_json(findings)
    else:
        show(describe(findings))
    raise Exit(1 if findings["problems"] else 0)
