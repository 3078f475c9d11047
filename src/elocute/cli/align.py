from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from elocute.cli import options
from elocute.errors import ElocuteError


def command(
    run: options.Run,
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="Long recordings with their transcripts.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The manifest to write.")],
    max_seconds: Annotated[float, Option(min=1, help="The longest utterance.")] = 15,
    max_wer: Annotated[
        float, Option(min=0, help="Set aside what the model hears with more errors than this.")
    ] = 0.5,
    root: options.Root = None,
    allow_commands: options.AllowCommands = False,
    task: options.TaskName = None,
    device: options.Device = "auto",
) -> None:
    """Cut long transcribed recordings into utterances, with a recogniser's help."""
    if out.is_dir() or out.resolve() in [path.resolve() for path in paths]:
        raise ElocuteError(f"--out {out} is a folder or an input; name a new file, as cut.jsonl")
    from elocute.config.data import DataConfig
    from elocute.data.corpus import Corpus
    from elocute.jobs.loading import expect_task, load
    from elocute.tasks.asr.aligning import write_utterances

    model = load(run, device=device, task=task)
    expect_task(model, run, "asr", "align")
    corpus = Corpus(paths, DataConfig(root=root, allow_commands=allow_commands))
    print(write_utterances(model, corpus, out, max_seconds, max_wer))
