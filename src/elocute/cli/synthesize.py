from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from elocute.cli import options
from elocute.runtime.lifetime import importing
from elocute.runtime.messages import show


def command(
    files: Annotated[
        list[Path],
        Argument(metavar="TEXT...", help="Files with a sentence on each line, or folders of them."),
    ],
    out: Annotated[Path, Option(metavar="MANIFEST", help="What to write, or to go on with.")],
    voices: Annotated[
        list[str] | None,
        Option(
            "--voice",
            metavar="NAME_OR_FILE[:SPEAKER]",
            help="A Piper voice; may be repeated. A language's code lists its voices. "
            "[default: three English ones]",
        ),
    ] = None,
    takes: Annotated[int, Option(min=1, help="Clips of each line in each voice.")] = 2,
    sounds_like: Annotated[
        list[str] | None,
        Option(
            metavar="WORD=SPELLING|FILE",
            help="What the voices read in place of a word, or a file of such; may be repeated.",
        ),
    ] = None,
    seed: Annotated[int, Option(help="The same one gives the same clips.")] = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Speak a text in synthetic voices, to teach a recogniser its words."""
    with importing():
        from elocute.api.synthesize import synthesize

    manifest = synthesize(
        files,
        out,
        voices=voices or (),
        takes=takes,
        sounds_like=sounds_like or (),
        seed=seed,
        overwrite=overwrite,
    )
    show(manifest)
