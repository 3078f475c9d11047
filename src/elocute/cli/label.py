from pathlib import Path
from typing import Annotated

from typer import Context, Option

from elocute.cli import options
from elocute.runtime.messages import show


def command(
    context: Context,
    run: options.Model,
    audio: options.Recordings,
    out: Annotated[Path, Option(metavar="MANIFEST", help="What to write, or to go on with.")],
    min_confidence: Annotated[
        float, Option(min=0, max=1, help="Set aside the utterances that have less.")
    ] = 0.7,
    max_seconds: Annotated[float, Option(min=1, help="The longest utterance.")] = 15,
    channel: options.Channel = None,
    beam: options.Beam = None,
    hot_word: options.HotWords = None,
    hot_words: options.HotWordsFile = None,
    lm: options.Lm = None,
    lm_weight: options.LmWeight = None,
    lm_bonus: options.LmBonus = None,
    vad: options.Vad = None,
    head: options.Head = None,
    language: options.Language = None,
    prompt: options.Prompt = None,
    checkpoint: options.Checkpoint = "last",
    average: options.Average = 1,
    task: options.TaskName = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    overwrite: Annotated[
        bool,
        Option("--overwrite", help="Start again if --out is not label's, or is another model's."),
    ] = False,
    plugins: options.Plugins = None,
) -> None:
    """Turn unlabelled recordings into a manifest of model-labelled utterances."""
    from elocute.api.label import label

    manifests = label(
        options.model_of(context, run),
        audio,
        out,
        min_confidence=min_confidence,
        max_seconds=max_seconds,
        channel=channel,
        overwrite=overwrite,
        **options.decoding_of(context),
    )
    show("\n".join(map(str, manifests)))
