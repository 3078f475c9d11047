from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from elocute.cli import options
from elocute.runtime.errors import ElocuteError
from elocute.runtime.lifetime import importing
from elocute.runtime.messages import show


def command(
    source: Annotated[
        str | None, Argument(metavar="SOURCE", help="A checkpoint, a folder or a hub name.")
    ] = None,
    overrides: options.Overrides = None,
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
    overwrite: options.Overwrite = False,
    plugins: options.Plugins = None,
) -> None:
    """Turn a TensorFlow, Paddle, Hugging Face or MLPerf checkpoint into a run.

    TensorFlow 1: give the prefix, one of its files, or the folder. PaddleNLP: the .pdparams file,
    which may hold arrays only, or its folder. Paddle Fluid: the folder with a file for each
    variable. The config (bert_config.json, ernie_config.json or config.json) and vocab.txt or
    tokenizer.json are looked for beside the weights and one folder up. Each tensor's old name, new
    name and shape is printed, and so is what is skipped.

    The config's architectures and problem_type say what a head is for. As in transformers, a single
    output is a probability, unless the config calls it a regression or a ranker's raw score. A head
    that the config does not explain is left out, with a warning. For Paddle's checkpoints,
    LayerNorm's epsilon is 1e-5 unless the config states one, and ERNIE 2.0's embedding of task 0 is
    added.

    The checksums of TensorFlow's and torch.save's files are checked. Paddle's files and safetensors
    have none, so only a file that is cut short is noticed.
    """
    name = source or init_tf_checkpoint
    if not name or (source and init_tf_checkpoint) or not (out or fluid_params_dir):
        raise ElocuteError(
            "write `convert SOURCE --out RUN`, or `convert --init_tf_checkpoint PREFIX "
            "--fluid_params_dir DIR`"
        )
    with importing():
        from elocute.api.convert import renaming_table, to_run
        from elocute.importers.base import read_source
        from elocute.store.folder import RunFolder

    model = read_source(name)
    if out:
        to_run(model, RunFolder(out), overrides or [], model_config, overwrite)
        show(renaming_table(model.origins, model.weights, model.skipped))
    if fluid_params_dir:
        from elocute.compat.ernie.fluid_exporter import to_fluid

        show(to_fluid(model, fluid_params_dir, overwrite))
