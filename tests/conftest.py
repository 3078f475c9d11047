import atexit
import gc
import os

import pytest
import torch
from filelock import FileLock

from elocute.runtime.lifetime import without_collecting

pytest_plugins = ["pytester", "tests.skips"]
atexit.register(gc.unfreeze)  # or Triton reports as leaked what `small_heap` froze

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when a kernel is defined


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with without_collecting():
        return (yield)


@pytest.fixture(scope="module", autouse=True)
def small_heap():
    """Or the garbage collector visits every imported library, for half a second at a time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["ELOCUTE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives a folder that `make(folder)` has filled, once for all of pytest's workers."""
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent

    def folder_of(name, make):
        folder = root / f"shared-{name}"
        done = root / f"shared-{name}.done"
        with FileLock(root / f"shared-{name}.lock"):
            if not done.exists():
                folder.mkdir(exist_ok=True)
                make(folder)
                done.touch()
        return folder

    return folder_of


@pytest.fixture(scope="session")
def text_file(made_once):
    from tests.corpora import story_file  # not at the top: the loss's tests need no soundfile

    return made_once("text", lambda folder: story_file(folder / "stories.txt")) / "stories.txt"


@pytest.fixture(scope="session")
def manifest(made_once):
    from tests.corpora import tone_corpus

    return made_once("tones", lambda folder: tone_corpus(folder, 42)) / "manifest.jsonl"


@pytest.fixture
def settings(manifest):
    """For a few steps of a small recogniser."""
    from tests.corpora import SMALL_MODEL

    return (f"data.train={manifest}", *SMALL_MODEL, "train.max_steps=6")


@pytest.fixture(scope="session")
def tone_run(made_once, manifest):
    """A transducer that has learnt the tones, and so has its auxiliary CTC head."""
    import elocute
    from tests.corpora import LEARNS_TONES, SMALL_MODEL, tone_corpus

    def make(folder):
        data = f"data.train={tone_corpus(folder / 'more', 300, 99)}", f"data.valid={manifest}"
        elocute.train("conformer-tiny", *data, *SMALL_MODEL, *LEARNS_TONES, out=folder / "run")

    return made_once("tone-run", make) / "run"


@pytest.fixture(scope="session")
def bert_run(made_once, text_file):
    """A language model that has learnt the stories."""
    import elocute
    from tests.corpora import SMALL_BERT

    settings = (*SMALL_BERT, "train.max_steps=300", "optim.lr=5e-3", "model.bert.width=64")

    def make(folder):
        elocute.train("bert-tiny", f"data.train={text_file}", *settings, out=folder)

    return made_once("bert-run", make)


@pytest.fixture
def one_core(monkeypatch):
    """Shards are then indexed in this process, which is large and so slow to fork."""
    monkeypatch.setattr("elocute.runtime.workers.usable_cores", lambda: 1)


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
