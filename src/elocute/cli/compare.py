from typing import Annotated, Any

from typer import Argument, Context, Option

from elocute.cli import decoding, options
from elocute.runtime.errors import ElocuteError, suggestion
from elocute.runtime.lifetime import importing
from elocute.runtime.messages import show, show_json

_Model = Annotated[
    str, Argument(metavar="MODEL", help="A model, or the file that eval --details wrote for one.")
]
_OF_LOADING = ("checkpoint", "average", "task", "precision")


def _own_options(context: Context, settings: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those for loading one side's model, and those for decoding with it."""
    from elocute.speech.search.options import DecodeRequest, check_options

    known = ["hot_word", *DecodeRequest.model_fields, *_OF_LOADING]
    given: dict[str, Any] = {}
    for setting in settings:
        key, has_value, value = setting.partition("=")
        key = key.lstrip("-").replace("-", "_")
        if not has_value or key not in known:
            raise ElocuteError(
                f"{setting!r} is not KEY=VALUE with a known key.{suggestion(key, known)} The keys "
                f"are {', '.join(known)}"
            )
        if key in ("hot_word", "hot_words"):
            phrases = [value] if key == "hot_word" else decoding.lines_in(context, value)
            given.setdefault("hot_words", []).extend(phrases)
        elif key == "average" and not value.isdecimal():
            raise ElocuteError(f"{setting}: give a number of checkpoints, such as 5")
        else:
            given[key] = int(value) if key == "average" else value
    loading = {key: given.pop(key) for key in _OF_LOADING if key in given}
    return loading, check_options(given)


def command(
    context: Context,
    first_model: _Model,
    second_model: _Model,
    settings: options.DataSettings = None,
    data: options.Corpora = None,
    by: options.By = None,
    as_json: options.Json = False,
    report: options.Report = None,
    audio: options.Audio = False,
    first: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="An option for the first alone, as checkpoint=best."),
    ] = None,
    second: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="One for the second, as lm=words.arpa; may be repeated."),
    ] = None,
    normalize: options.Normalize = False,
    normalizer: options.Normalizer = None,
    root: options.Root = None,
    allow_commands: options.AllowCommands = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Tell whether two models, or two settings, differ by more than chance.

    Both are scored on one corpus, and a paired bootstrap gives the interval of their difference. A
    star marks a p-value under 0.05. Among many groups, expect one in twenty to get a star by
    chance.

    A decoding flag holds for both sides. --first and --second give one side an option of its own:
    any of those flags, or checkpoint, average, task and precision. A file that `eval --details`
    wrote may stand for a model. Its errors are counted afresh, so you may correct its texts.
    """
    shared = decoding.options_of(context)
    ours, theirs = _own_options(context, first or []), _own_options(context, second or [])
    with importing():
        from elocute.api.compare import compare, is_details_file
        from elocute.run.report.tables import describe_comparison

    def model(name: str, loading: dict[str, Any], own: dict[str, Any]) -> Any:
        if not is_details_file(name):
            spoken = own.get("language", shared.get("language"))
            return options.model_of(context, name, language=spoken, **loading)
        if loading:
            raise ElocuteError(f"{name} was decoded already, so it takes no options")
        return name

    comparison = compare(
        model(first_model, *ours),
        model(second_model, *theirs),
        data or None,
        by=by,
        first_options=ours[1],
        second_options=theirs[1],
        root=root,
        allow_commands=allow_commands,
        settings=settings or (),
        normalize=normalizer or normalize,
        keep=True,
        report=report,
        audio=audio,
        overwrite=overwrite,
        **shared,
    )
    if as_json:
        show_json(comparison.model_dump())
    else:
        show(describe_comparison(comparison))
