"""Audio that goes away during a run."""

import shutil
import signal
import threading
import time

import pytest

import elocute
from elocute.engine import outages, signals
from elocute.runtime.machine import handle_signals
from tests.corpora import SMALL_MODEL
from tests.engine.toy import ToyTask, final_files, logged, run_toy, saved_steps


class After(elocute.Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step(self, state, values):
        if state.step == self.step:
            self.action()


@pytest.fixture
def train(tmp_path, manifest, monkeypatch):
    monkeypatch.setattr(outages, "_RETRY_SECONDS", 0.02)
    shutil.copytree(manifest.parent, tmp_path / "audio")
    settings = f"data.train={tmp_path / 'audio' / manifest.name}", *SMALL_MODEL
    settings += "train.max_steps=16", "train.log_every=1", "train.eval_every=8"

    def run(name, *more, callbacks=()):
        out = tmp_path / name
        return elocute.train("conformer-tiny", *settings, *more, out=out, callbacks=callbacks)

    return run


def assert_same(run, whole):
    assert final_files(run) == final_files(whole)
    assert logged(run) == logged(whole)


@pytest.mark.parametrize("more", ["data.workers=0", "data.workers=2", "data.cache=true"])
def test_a_short_outage_changes_nothing(tmp_path, train, more, capsys):
    def leave():
        (tmp_path / "audio").rename(tmp_path / "away")
        threading.Timer(1, (tmp_path / "away").rename, [tmp_path / "audio"]).start()

    assert_same(train("run", more, callbacks=[After(2, leave)]), train("whole", more))
    assert "The run waits up to 120 s" in capsys.readouterr().err


@pytest.mark.parametrize("step", [3, 8, 16])  # the last two are due to be validated
@pytest.mark.parametrize("ending", ["SIGTERM", "time"])
def test_a_long_outage_stops_the_run_at_its_last_good_step(tmp_path, train, step, ending):
    def leave():
        (tmp_path / "audio").rename(tmp_path / "away")
        if ending == "SIGTERM":
            threading.Timer(0.2, signal.raise_signal, [signal.SIGTERM]).start()

    patience = f"train.data_wait_seconds={600 if ending == 'SIGTERM' else 0.1}"
    with pytest.raises(elocute.ElocuteError, match=f"no audio file .* after step {step},"):
        train("run", patience, callbacks=[After(step, leave)])
    assert saved_steps(tmp_path / "run")[-1] == step
    (tmp_path / "away").rename(tmp_path / "audio")
    assert_same(train("run", patience), train("whole"))


def test_an_emptied_folder_is_an_outage(tmp_path, train):
    def empty():
        for file in (tmp_path / "audio").glob("*.wav"):
            file.unlink()

    with pytest.raises(elocute.ElocuteError, match=r"no audio file .* after step 3,"):
        train("run", "train.data_wait_seconds=0", callbacks=[After(3, empty)])


def test_sigterm_ends_a_read_that_never_returns(tmp_path, monkeypatch):
    def hang(step):
        if step == 7:
            signal.raise_signal(signal.SIGTERM)
            time.sleep(600)

    monkeypatch.setattr(signals, "_LOADING_SECONDS", 0.1)
    stops = pytest.raises(elocute.ElocuteError, match="its next batch has not come")
    with handle_signals([signal.SIGTERM], signal.SIG_IGN), stops:
        run_toy(tmp_path, task=ToyTask(on_step=hang))
    assert saved_steps(tmp_path) == [6]
