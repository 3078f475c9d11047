from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from elocute.cli import options
from elocute.io.text import read_text
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import show, show_json


def command(
    context: Context,
    run: options.Model,
    questions: Annotated[list[str], Argument(metavar="QUESTION...", help="About the passage.")],
    passage: Annotated[str | None, Option(metavar="TEXT", help="Where the answers are.")] = None,
    passage_file: Annotated[Path | None, Option(metavar="FILE", help="Or a text file.")] = None,
    may_abstain: Annotated[
        bool,
        Option("--may-abstain", help="Allow an empty answer, if the model has learnt to give one."),
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Find the answers to questions in a passage."""
    if bool(passage) == bool(passage_file):
        raise ElocuteError("give either --passage TEXT or --passage-file FILE")
    text = read_text(passage_file) if passage_file else passage
    model = options.model_with(context, run, "answer", "a model of the recipe question-answering")
    answers = model.answer([(question, text) for question in questions], may_abstain=may_abstain)
    for question, answer in zip(questions, answers, strict=True):
        if as_json:
            show_json({"question": question, **answer._asdict()})
        else:
            show(f"{' '.join(answer.text.split())}\t{answer.score:.1%}\t{question}")
