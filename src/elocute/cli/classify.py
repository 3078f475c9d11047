from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from elocute.cli import options
from elocute.cli.inputs import results_of
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import show, show_json

if TYPE_CHECKING:
    from elocute.classification.classes import Prediction


def _paired(firsts: list[str], seconds: list[str]) -> list[tuple[str, str]]:
    if 1 in (len(firsts), len(seconds)):
        return [(first, second) for first in firsts for second in seconds]
    if len(firsts) != len(seconds):
        raise ElocuteError("give one --pair for each text, one for all, or several for one text")
    return list(zip(firsts, seconds, strict=True))


def _verdict(prediction: "Prediction", kind: str) -> str:
    scores = prediction.scores
    if kind == "score":
        return "\t".join(f"{score:.4g}" for score in scores.values())
    labels = prediction.labels if kind == "multi_label" and len(scores) > 1 else [prediction.label]
    percentages = (f"{scores[label]:.1%}" for label in labels)
    return f"{','.join(labels)}\t{','.join(percentages)}"


def command(
    context: Context,
    run: options.Model,
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Texts, or recordings.")],
    pair: Annotated[
        list[str] | None, Option(metavar="TEXT", help="The second text of a pair; may be repeated.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Label or score texts, pairs of texts, or audio files."""
    from elocute.data.listing import recordings_at

    model = options.model_with(context, run, "classify", "a classifier")
    from elocute.task.origin import expect_method

    given: list[Any] = recordings_at(inputs) if hasattr(model, "sample_rate") else inputs
    problem = getattr(model, "problem", None)
    if pair:
        expect_method(model, "pair_row", "--pair", "a text classifier")
        given = _paired(inputs, pair)
    if problem and problem.pairs and not pair:
        raise ElocuteError(f"{run} was trained on pairs of texts; add --pair TEXT")
    if problem and problem.pairs is False and pair:
        raise ElocuteError(f"{run} was trained on single texts; leave --pair out")
    kind = problem.kind if problem else "single_label"
    for each, prediction in results_of(model.classify, given):
        if as_json:
            several = {"labels": prediction.labels} if kind == "multi_label" else {}
            show_json({"input": each, **prediction._asdict(), **several})
        else:
            shown = "\t".join(each) if pair else each
            show(f"{_verdict(prediction, kind)}\t{shown}")
