"""The programs that elocute replaces. Each parses its own flags."""

from typer import Context

from elocute.compat.commands import run_old_program

JOB = "Run an older program's command"
OWN_FLAGS = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
DESCRIPTIONS = {
    "mlperf-rnnt": "The MLPerf RNN-T reference's train.py, with its own flags.",
    "tfasr": "TensorFlowASR's train_conformer.py, with its own flags.",
    "ernie": "ERNIE's pretraining on Paddle Fleet, with its own flags.",
    "launch": "Run a command on several GPUs or nodes, with the flags of ERNIE's launcher.",
}


def command(context: Context) -> None:
    run_old_program(context.info_name or "", context.args)
