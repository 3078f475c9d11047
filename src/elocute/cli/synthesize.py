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
    """Speak a text in synthetic voices, to teach a recogniser its words.

    It reads the same files as `elocute lm`. A repeated line is spoken once, and a paragraph is cut
    between its sentences into clips of about 20 s. The clips of names.jsonl go in the folder
    names-audio, as 16 kHz FLAC. Each row has the voice as its speaker, a language, and "synthetic":
    true.

    Each take draws a speed (0.85 to 1.2 times the voice's own), a pitch (up to 2.5 semitones up or
    down), noise (15 to 45 dB below the speech), a peak level (0.15 to 0.9) and the silence around
    it (0.05 to 0.5 s). A clip depends only on its line, its voice and --seed. So after a kill, or
    after you add lines, the same command makes only the missing clips. The clips of removed lines
    stay in the folder.

    A --voice is a name in rhasspy/piper-voices, such as de_DE-thorsten-medium, or your own .onnx
    file with its .onnx.json beside it. A language, such as de, lists its voices and stops. The
    speakers of a voice take turns, unless you name one, as in en_GB-vctk-medium:p239. One command's
    voices must share a language. A voice's phoneme_type must be espeak or text, which leaves out
    Piper's Chinese, Japanese, Thai and Hebrew. Write Arabic with its vowel marks.

    A file for --sounds-like has lines such as `Van Gogh = van go = van goff`, whose spellings take
    turns. A CSV or TSV table with the words in its first column will do. A word is found in any
    case and in possessives. One that is listed in capitals, as US, is found only in capitals.
    """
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
