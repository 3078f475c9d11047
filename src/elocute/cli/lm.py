from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option

from elocute.cli import options
from elocute.runtime.lifetime import importing
from elocute.runtime.messages import show


def command(
    context: Context,
    paths: Annotated[
        list[Path],
        Argument(
            metavar="TEXT_OR_CORPUS...",
            help="Text with a sentence on each line, or speech corpora and any data.KEY=VALUE.",
        ),
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The ARPA file to write.")],
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="The recogniser that it is for.")
    ] = None,
    order: Annotated[
        int | None, Option(min=1, help="The longest n-gram. [default: 4 words, or 6 tokens]")
    ] = None,
    prune: Annotated[
        int, Option(min=0, help="Leave out 3-grams and longer that occur no more often than this.")
    ] = 0,
    units: Annotated[
        Literal["auto", "words", "tokens"],
        Option(help="auto is tokens if the recogniser has word pieces."),
    ] = "auto",
    root: options.Root = None,
    allow_commands: options.AllowCommands = False,
    task: options.TaskName = None,
    overwrite: options.Overwrite = False,
    plugins: options.Plugins = None,
) -> None:
    """Build an n-gram language model, for --lm.

    A text file has a sentence on each line, and may be compressed; data.format=text forces that
    reading. Of JSON lines or a table, the column `text` or `sentence` is read, or the one that
    data.columns.text names. Of subtitles or a speech corpus, what is spoken is read. A folder with
    no recordings gives its tables; or else its .txt files and subtitles; or else all but a README
    and a licence. If it has training and test texts, only the training ones are read.

    The estimate is interpolated modified Kneser-Ney, as KenLM's, and --prune N is KenLM's --prune 0
    0 N. KenLM's usual build reads orders up to 6. An --out that ends in .gz is compressed.

    With --model, the text takes the recogniser's case, and loses the marks that it never writes. A
    sentence with other characters, such as figures, is left out with a warning. Tokens as units let
    unseen words be scored by their parts. A file of words suits any recogniser of the language.
    """
    with importing():
        from elocute.api.lm import lm

    paths, settings = options.paths_and_settings(paths)
    written = lm(
        paths,
        out,
        model=options.model_of(context, model) if model else None,
        order=order,
        prune=prune,
        units=units,
        root=root,
        allow_commands=allow_commands,
        settings=settings,
        overwrite=overwrite,
    )
    show(written)
