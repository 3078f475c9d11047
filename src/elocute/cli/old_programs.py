"""The programs that elocute replaces. Each parses its own flags."""

from typer import Context

OWN_FLAGS = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


def mlperf_rnnt(context: Context) -> None:
    """The MLPerf RNN-T reference's train.py, with its own flags."""
    from elocute.compat.mlperf import parser

    flags = parser().parse_args(context.args)

    from elocute.jobs.old_programs import run_mlperf

    run_mlperf(flags)


def tfasr(context: Context) -> None:
    """TensorFlowASR's train_conformer.py, with its own flags."""
    from elocute.compat.tfasr import parser

    flags = parser().parse_args(context.args)

    from elocute.jobs.old_programs import run_tfasr

    run_tfasr(flags)


def ernie(context: Context) -> None:
    """ERNIE's pretraining on Paddle Fleet, with its own flags."""
    from elocute.compat.ernie import parser

    flags = parser().parse_args(context.args)

    from elocute.jobs.old_programs import run_ernie

    run_ernie(flags)


def launch(context: Context) -> None:
    """Run a command on several GPUs or nodes, with the flags of ERNIE's launcher."""
    from elocute.compat.launcher import parser

    flags = parser().parse_args(context.args)

    from elocute.jobs import launching

    launching.launch(flags)
