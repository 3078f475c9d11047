from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from elocute.cli.options import Overrides
from elocute.errors import ElocuteError


def command(
    source: Annotated[
        str | None, Argument(metavar="SOURCE", help="A checkpoint, a folder or a hub name.")
    ] = None,
    overrides: Overrides = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="The run to make.")] = None,
    model_config: Annotated[
        Path | None,
        Option("--model_config", metavar="YAML", help="The model YAML of an MLPerf checkpoint."),
    ] = None,
    init_tf_checkpoint: Annotated[
        str | None, Option("--init_tf_checkpoint", metavar="PREFIX", help="The same as SOURCE.")
    ] = None,
    fluid_params_dir: Annotated[
        Path | None,
        Option("--fluid_params_dir", metavar="DIR", help="Write a BERT as Paddle's variables."),
    ] = None,
) -> None:
    """Turn a TensorFlow, Paddle, Hugging Face or MLPerf checkpoint into a run."""
    name = source or init_tf_checkpoint
    if not name or (source and init_tf_checkpoint) or not (out or fluid_params_dir):
        raise ElocuteError(
            "write `convert SOURCE --out RUN`, or `convert --init_tf_checkpoint PREFIX "
            "--fluid_params_dir DIR`"
        )
    from elocute.jobs import converting
    from elocute.weights.reading import read_source

    found = read_source(name)
    if out:
        print(converting.to_run(found, out, overrides or [], model_config))
    if fluid_params_dir:
        print(converting.to_fluid(found, fluid_params_dir))
