"""Arguments and options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from elocute.errors import ElocuteError
from elocute.files import read_lines
from elocute.plugins import load_plugin
from elocute.run.recipes import RECIPES

Recipe = Annotated[
    str,
    Argument(metavar="RECIPE_OR_YAML", help=f"A YAML file, or one of: {', '.join(RECIPES)}."),
]
Overrides = Annotated[
    list[str] | None,
    Argument(metavar="[KEY=VALUE]...", help="Settings, such as data.train=train.jsonl."),
]
DataSettings = Annotated[
    list[str] | None,
    Argument(metavar="[data.KEY=VALUE]...", help="How to read it, as data.columns.text=wrd."),
]
Run = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A run, another program's checkpoint, or a hub name such as openai/whisper-base.",
    ),
]
Json = Annotated[bool, Option("--json", help="Write JSON to stdout.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1, ...")]
Precision = Annotated[str, Option(help="fp32, fp16 or bf16. auto is a half precision on a GPU.")]
Language = Annotated[
    str | None,
    Option(metavar="CODE", help="What is spoken: fr for Whisper, fra for MMS. [default: detected]"),
]
Translate = Annotated[bool, Option("--translate", help="Whisper: write English.")]
Prompt = Annotated[
    str | None, Option(metavar="TEXT", help="Whisper: text that suggests names and a style.")
]
Checkpoint = Annotated[str, Option(help="last, best, or a step.")]
Average = Annotated[int, Option(min=1, help="Average this many of the last or best checkpoints.")]
TaskName = Annotated[str | None, Option(help="Which task's model, if the run has several.")]
Beam = Annotated[int | None, Option(min=1, help="Hypotheses to keep. [default: the run's]")]
HotWords = Annotated[
    list[str] | None, Option("--hot-word", help="A word or phrase to favour; may be repeated.")
]
HotWordsFile = Annotated[Path | None, Option(metavar="FILE", help="Such phrases, one to a line.")]
Rescore = Annotated[
    Path | None, Option(metavar="RUN", help="Re-rank the beam with this pretrained model.")
]
RescoreWeight = Annotated[
    float | None, Option(min=0, help="Its weight. [default: tuned on the validation data]")
]
Root = Annotated[Path | None, Option(metavar="DIR", help="Where relative audio paths start.")]
AllowCommands = Annotated[
    bool, Option("--allow-commands", help="Run the shell commands in a corpus.")
]
Head = Annotated[
    str | None, Option(metavar="KIND", help="Which head decodes, as ctc. [default: the main one]")
]


def _load_plugins(files: list[Path] | None) -> None:
    for file in files or ():
        load_plugin(file)


# Loaded as the options are parsed, so a command need do nothing with it.
Plugins = Annotated[
    list[Path] | None,
    Option(
        "--plugin",
        metavar="FILE",
        help="Run this Python file, which registers components; may be repeated.",
        callback=_load_plugins,
    ),
]


def hot_words_of(phrases: list[str] | None, file: Path | None) -> list[str] | None:
    listed = [line for _, line in read_lines(file) if line.strip()] if file else []
    return [*(phrases or []), *listed] or None


def paths_and_settings(arguments: list[Path]) -> tuple[list[Path], list[str]]:
    """Settings such as `data.suffix=.lab` may stand among a command's paths."""
    settings = [x for x in arguments if re.match(r"data\.[\w.]+=", str(x)) and not x.exists()]
    if len(settings) == len(arguments):
        raise ElocuteError("there are only settings; give the corpus's path too")
    return [x for x in arguments if x not in settings], list(map(str, settings))
