import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when a kernel is defined


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    from tests.corpora import tone_corpus  # not at the top: the loss's tests need no soundfile

    return tone_corpus(tmp_path_factory.mktemp("tones"), 42)


@pytest.fixture
def elocute_cli(capsys):
    """Runs a command in this process; gives its exit status, stdout and stderr."""
    from elocute.cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main([str(argument) for argument in arguments])
        return exit_.value.code, *capsys.readouterr()

    return run
