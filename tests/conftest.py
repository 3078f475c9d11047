import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when a kernel is defined


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["ELOCUTE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def text_file(tmp_path_factory):
    from tests.corpora import story_file

    return story_file(tmp_path_factory.mktemp("text") / "stories.txt")


@pytest.fixture(scope="session")
def tone_run(tmp_path_factory, manifest):
    """A recogniser that has learnt the tones."""
    import elocute
    from tests.corpora import LEARNS_TONES, SMALL_MODEL, tone_corpus

    out = tmp_path_factory.mktemp("tone_run")
    train = tone_corpus(tmp_path_factory.mktemp("more"), 300, 99)
    return elocute.train(
        "conformer-tiny",
        f"data.train={train}",
        f"data.valid={manifest}",
        *SMALL_MODEL,
        *LEARNS_TONES,
        out=out,
    )


@pytest.fixture(scope="session")
def bert_run(tmp_path_factory, text_file):
    """A language model that has learnt the stories."""
    import elocute
    from tests.corpora import SMALL_BERT

    settings = (
        f"data.train={text_file}",
        *SMALL_BERT,
        "train.max_steps=300",
        "optim.lr=5e-3",
        "model.bert.width=64",
    )
    return elocute.train("bert-tiny", *settings, out=tmp_path_factory.mktemp("bert_run"))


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
