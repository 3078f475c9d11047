"""Scores two models, or two ways to decode, on one corpus, and compares them."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from elocute.api.evaluate import evaluate
from elocute.io.outputs import Outputs
from elocute.run.inputs import recognizer_files
from elocute.run.loading import ModelOrRun, open_model
from elocute.run.report.page import result_page
from elocute.run.report.results import Result, keep_result, source_of
from elocute.run.report.sharing import corpus_names, describe_options
from elocute.run.resolve.drafting import Data, paths_of
from elocute.runtime.errors import ElocuteError
from elocute.scoring.comparison import Comparison, comparison_of, read_details
from elocute.scoring.groups import Row
from elocute.speech.search.options import DecodeOptions, check_options
from elocute.task.origin import origin_of

_CHECKPOINT_SUFFIXES = {".nemo", ".pt", ".pth", ".ckpt", ".bin", ".h5", ".pdparams"}


class _Side(NamedTuple):
    name: str
    rows: Sequence[Row]
    run: Path | None = None


def is_details_file(model: ModelOrRun) -> bool:
    if not isinstance(model, str | Path):
        return False
    return Path(model).is_file() and Path(model).suffix.lower() not in _CHECKPOINT_SUFFIXES


def _side(model: ModelOrRun, own: DecodeOptions, shared: dict[str, Any]) -> _Side:
    if is_details_file(model):
        if own:
            raise ElocuteError(f"{model} was decoded already, so it takes no options")
        return _Side(str(model), read_details(Path(str(model))))
    arguments: dict[str, Any] = {**shared, **own}
    with open_model(model, language=arguments.get("language"), may_quantize=True) as module:
        origin = origin_of(module)
        name = f"{origin.name} {describe_options(own)}".strip()
        return _Side(name, evaluate(module, **arguments).rows, origin.run)


def compare(
    first: ModelOrRun,
    second: ModelOrRun,
    data: Data | None = None,
    *,
    by: str | None = None,
    first_options: DecodeOptions | None = None,
    second_options: DecodeOptions | None = None,
    root: str | Path | None = None,
    allow_commands: bool = False,
    settings: Sequence[str] = (),
    normalize: bool | str = False,
    keep: bool = False,
    report: str | Path | None = None,
    audio: bool = False,
    overwrite: bool = False,
    **decoding: Any,
) -> Comparison:
    """Says whether two recognisers, or two classifiers, differ by more than chance.

    The arguments that are not described here are as for `evaluate`.

    Args:
        first: a model, or the file that `elocute eval --details` wrote for one. So is `second`.
        first_options: `DecodeOptions` for it alone, such as `{"beam": 8}`. So are `second_options`.
    """
    paths = [] if data is None else paths_of(data)
    decoding = check_options(decoding)
    shared: dict[str, Any] = {"data": paths or None, "root": root, "settings": settings}
    shared |= {"allow_commands": allow_commands, "normalize": normalize, **decoding}
    if is_details_file(first) and is_details_file(second) and any(shared.values()):
        raise ElocuteError("both were scored already; leave out --data and the options of scoring")
    if audio and not report:
        raise ElocuteError("--audio is for the page that --report writes")
    first_options = check_options(first_options or {})
    second_options = check_options(second_options or {})
    reads = itertools.chain(
        recognizer_files(first, {**decoding, **first_options}),
        recognizer_files(second, {**decoding, **second_options}),
    )
    with Outputs([report], reads, overwrite) as outputs:
        # With `by`, a field that the corpus lacks is refused before the second model is run.
        ours = _side(first, first_options, shared | {"by": by})
        theirs = _side(second, second_options, shared)
        outputs.check()
    comparison = comparison_of(ours.rows, theirs.rows, (ours.name, theirs.name), by)
    options = describe_options({"normalize": normalize or None, **decoding}, settings)
    source = source_of(paths, root, settings)
    result = Result(data=corpus_names(paths), source=source, options=options, comparison=comparison)
    if keep:
        for run in filter(None, {ours.run, theirs.run}):
            keep_result(result, run)
    if report:
        outputs.write({Path(report): result_page(result, audio=audio)})
    return comparison
