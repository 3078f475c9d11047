"""Arguments and options that several commands share."""

import functools
import inspect
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Context, Option
from typer.core import TyperCommand

from elocute.cli.arguments import check_arguments, is_data_setting
from elocute.cli.help import usage_of, write_parameters
from elocute.config.plugins import load_plugin
from elocute.io.outputs import already_read
from elocute.run.recipes import RECIPES
from elocute.runtime.errors import ElocuteError
from elocute.runtime.lifetime import importing

Recipe = Annotated[
    str, Argument(metavar="RECIPE_OR_YAML", help=f"A YAML file, or one of: {', '.join(RECIPES)}.")
]
Overrides = Annotated[
    list[str] | None,
    Argument(metavar="[KEY=VALUE]...", help="Settings, such as data.train=train.jsonl."),
]
DataSettings = Annotated[
    list[str] | None,
    Argument(metavar="[data.KEY=VALUE]...", help="How to read it, as data.columns.text=wrd."),
]
Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A run, another program's checkpoint, or a hub name such as openai/whisper-base.",
    ),
]
Texts = Annotated[list[str], Argument(metavar="TEXT...", help="Texts; - for each line of stdin.")]
Json = Annotated[bool, Option("--json", help="Write JSON to stdout.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1, mps, ...")]
Precision = Annotated[
    str, Option(help="fp32, fp16, bf16 or int8. auto is the quickest that suits the model.")
]
Language = Annotated[
    str | None,
    Option(metavar="CODE", help="What is spoken: fr for Whisper, fra for MMS. [default: detected]"),
]
Checkpoint = Annotated[str, Option(help="last, best, or a step.")]
Average = Annotated[int, Option(min=1, help="Average this many of the last or best checkpoints.")]
TaskName = Annotated[str | None, Option(help="Which task's model, if the run has several.")]
Normalize = Annotated[
    bool, Option("--normalize", help="Ignore case and punctuation in error rates.")
]
Normalizer = Annotated[
    str | None,
    Option(metavar="NAME", help="Normalise so: basic, or english, Whisper's, as papers do."),
]
Corpora = Annotated[
    list[Path] | None,
    Option("--data", metavar="PATH", help="A corpus. Without one, the run's validation data."),
]
By = Annotated[
    str | None, Option(metavar="KEY", help="Also score by this field, such as speaker or age.")
]
Report = Annotated[
    Path | None, Option(metavar="FILE", help="Write a page about it, with the worst examples.")
]
Audio = Annotated[
    bool, Option("--audio/--no-audio", help="Put the sound of those examples in that page.")
]
Recordings = Annotated[
    list[str], Argument(metavar="AUDIO...", help="Audio or video files, or folders.")
]
Channel = Annotated[
    int | None, Option(min=0, help="Take this channel, from 0. [default: their mean]")
]
Srt = Annotated[bool, Option("--srt", help="Write SRT subtitles.")]
Vtt = Annotated[bool, Option("--vtt", help="Write WebVTT subtitles.")]
Root = Annotated[Path | None, Option(metavar="DIR", help="Where relative audio paths start.")]
AllowCommands = Annotated[
    bool, Option("--allow-commands", help="Run the shell commands in a corpus.")
]
Head = Annotated[
    str | None, Option(metavar="KIND", help="Which head, as ctc. [default: the main one]")
]
Overwrite = Annotated[
    bool,
    Option(
        "--overwrite",
        help="Replace files that elocute did not write, or that were changed. Never an input.",
    ),
]


def _load_plugins(context: Context, files: list[Path] | None) -> None:
    context.with_resource(already_read(files or ()))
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


Flags = dict[str, tuple[Any, Any]]  # each parameter's annotation, and its default


class Command(TyperCommand):
    """Checks its arguments before it runs."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return usage_of(self.get_params(ctx))

    def format_options(self, ctx: Any, formatter: Any) -> None:
        write_parameters(self.get_params(ctx), ctx, formatter)

    def invoke(self, ctx: Any) -> Any:
        check_arguments(ctx.params)
        return ctx.invoke(self.callback, **{x.name: ctx.params[x.name] for x in self.params})


class ModelCommand(Command):
    """Also has the flags that say how its model is loaded, which `model_of` reads."""

    def shared_flags(self) -> Flags:
        return {
            "checkpoint": (Checkpoint, "last"),
            "average": (Average, 1),
            "task": (TaskName, None),
            "device": (Device, "auto"),
            "plugins": (Plugins, None),
        }

    @functools.cached_property
    def _shared_parameters(self) -> list[Any]:
        """typer makes them from a signature. It waits until now, so `elocute --help` is quick."""

        def command() -> None: ...

        parameters = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value, annotation=kind)
            for name, (kind, value) in self.shared_flags().items()
        ]
        vars(command)["__signature__"] = inspect.Signature(parameters)
        app = typer.Typer(add_completion=False)
        app.command()(command)
        return typer.main.get_command(app).params

    def get_params(self, ctx: Any) -> list[Any]:
        *own, help_flag = super().get_params(ctx)
        return [*own, *self._shared_parameters, help_flag]


def model_of(context: Context, name: str, **instead: Any) -> Any:
    """Loaded as the command's options ask."""
    with importing():
        from elocute.run.loading import load
        from elocute.runtime.machine import return_freed_memory, reusing_freed_memory
        from elocute.runtime.spinning import sharing_cores

    keys = ("device", "checkpoint", "average", "task", "precision", "language")
    given = {key: context.params[key] for key in keys if key in context.params}
    model = load(name, may_quantize="precision" in given, **given | instead)
    return_freed_memory()  # what reading the model needed
    context.with_resource(sharing_cores())
    context.with_resource(reusing_freed_memory())
    return model


def model_with(context: Context, name: str, method: str, needed: str) -> Any:
    """As `model_of`. One without that method is refused, as it is not what is `needed`."""
    model = model_of(context, name)
    from elocute.task.origin import expect_method

    expect_method(model, method, str(context.info_name), needed)
    return model


def subtitle_kinds(srt: bool, vtt: bool) -> list[str]:
    return [kind for kind, is_wanted in (("srt", srt), ("vtt", vtt)) if is_wanted]


def paths_and_settings(arguments: list[Path]) -> tuple[list[Path], list[str]]:
    settings = list(filter(is_data_setting, arguments))
    if len(settings) == len(arguments):
        raise ElocuteError("there are only settings; give the corpus's path too")
    return [x for x in arguments if x not in settings], list(map(str, settings))
