from typing import Annotated

from typer import Argument, Context, Option

from elocute.cli import options
from elocute.runtime.messages import show, show_json


def command(
    context: Context,
    run: options.Model,
    texts: Annotated[list[str], Argument(metavar="TEXT...", help="Each with a [MASK] or more.")],
    top: Annotated[int, Option(min=1, help="Tokens to list for each gap.")] = 5,
    as_json: options.Json = False,
) -> None:
    """Guess the tokens behind [MASK]."""
    model = options.model_with(context, run, "fill_mask", "a pretrained model")
    for text in texts:
        gaps = model.fill_mask(text, top)
        if as_json:
            masks = [[{"token": token, "score": x} for token, x in gap] for gap in gaps]
            show_json({"text": text, "masks": masks})
        else:
            lines = (", ".join(f"{token} {x:.1%}" for token, x in gap) for gap in gaps)
            show("\n  ".join([text, *lines]))
