from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Context, Option

from elocute.cli import options
from elocute.runtime.errors import ElocuteError, suggestion
from elocute.runtime.messages import show, show_json

if TYPE_CHECKING:
    from elocute.api.transcribe import DecodeOptions

_Model = Annotated[
    str, Argument(metavar="MODEL", help="A model, or the file that eval --details wrote for one.")
]
_OF_LOADING = ("checkpoint", "average", "task", "precision")


def _own_options(
    context: Context, settings: list[str] | None
) -> tuple[dict[str, Any], "DecodeOptions"]:
    """Those for loading one side's model, and those for decoding with it."""
    from pydantic import TypeAdapter, ValidationError

    from elocute.api.transcribe import DecodeOptions

    known = [*DecodeOptions.__annotations__, *_OF_LOADING]
    given: dict[str, Any] = {}
    for setting in settings or ():
        key, has_value, value = setting.partition("=")
        key = key.lstrip("-").replace("-", "_")
        if not has_value or key not in (*known, "hot_word"):
            raise ElocuteError(
                f"{setting!r} is not KEY=VALUE with a known key.{suggestion(key, known)} The keys "
                f"are hot_word, {', '.join(known)}"
            )
        try:
            if key.startswith("hot_word"):
                phrases = [value] if key == "hot_word" else options.phrases_in(context, value)
                given["hot_words"] = [*given.get("hot_words", ()), *phrases]
            elif key in ("beam", "translate", "vad", "lm_weight", "lm_bonus", "rescore_weight"):
                given[key] = TypeAdapter(DecodeOptions.__annotations__[key]).validate_python(value)
            else:
                given[key] = TypeAdapter(int if key == "average" else str).validate_python(value)
        except ValidationError as error:
            raise ElocuteError(f"{setting}: {error.errors()[0]['msg'].lower()}") from None
    loading = {key: given.pop(key) for key in _OF_LOADING if key in given}
    return loading, cast(DecodeOptions, given)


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
    beam: options.Beam = None,
    language: options.Language = None,
    root: options.Root = None,
    allow_commands: options.AllowCommands = False,
    task: options.TaskName = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
    plugins: options.Plugins = None,
) -> None:
    """Tell whether two models, or two settings, differ by more than chance."""
    from elocute.api.compare import compare, is_details_file
    from elocute.run.report.tables import describe_comparison

    def model(name: str, loading: dict[str, Any], decoding: "DecodeOptions") -> Any:
        if not is_details_file(name):
            spoken = decoding.get("language", language)
            return options.model_of(context, name, language=spoken, **loading)
        if loading:
            raise ElocuteError(f"{name} was decoded already, so it takes no options")
        return name

    ours, theirs = _own_options(context, first), _own_options(context, second)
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
        **options.decoding_of(context),
    )
    if as_json:
        show_json(comparison.model_dump())
    else:
        show(describe_comparison(comparison))
