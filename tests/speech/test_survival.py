import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import elocute
from tests.corpora import entries_of, write_manifest
from tests.engine.toy import final_files, logged, saved_steps

EVERYTHING = ("data.workers=2", "model.head.joiner.dropout=0.1", "train.ema_decay=0.9")


@pytest.mark.thorough
def test_twenty_kills_leave_the_same_bits(tmp_path, settings):
    options = ("train.max_steps=90", "train.log_every=2", "train.eval_every=7")
    options += ("checkpoint.every_steps=2", "checkpoint.keep_last=2")
    command = [
        sys.executable,
        "-m",
        "tests.speech.crash_loop",
        tmp_path,
        *settings,
        *EVERYTHING,
        *options,
    ]
    with (tmp_path / "log").open("w") as log, (tmp_path / "kills").open("w") as kills:
        status = subprocess.call(command, stdout=kills, stderr=log, cwd=Path(__file__).parents[2])
    assert status == 0, (tmp_path / "log").read_text()[-3000:]
    places = (tmp_path / "kills").read_text().splitlines()
    assert len(places) == 20
    assert 3 <= places.count("in a save") <= 17
    killed, whole = tmp_path / "killed", tmp_path / "whole"
    assert len(final_files(whole)) == 3
    assert final_files(killed) == final_files(whole)
    assert logged(killed) == logged(whole)


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, -signal.SIGTERM), (signal.SIGINT, 130)]
)
@pytest.mark.thorough
def test_a_signal_to_the_whole_job_saves_before_it_ends(tmp_path, settings, number, status):
    command = [sys.executable, "-m", "elocute", "train", "conformer-tiny", *settings, *EVERYTHING]
    command += ["train.max_steps=100000", "train.log_every=1", "--out", tmp_path]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as job:
        try:
            next(line for line in job.stderr if line.startswith("step 3/"))
            os.killpg(job.pid, number)
            rest = job.communicate(timeout=60)[1]
        finally:
            job.kill()
    assert job.returncode == status
    assert "Traceback" not in rest
    assert saved_steps(tmp_path)[-1] == logged(tmp_path)[-1]["step"]


def test_resuming_shows_changes_and_refuses_what_cannot_continue(
    tmp_path, manifest, settings, capsys
):
    def train(*more):
        return elocute.train("conformer-tiny", *settings, *more, out=tmp_path / "run")

    config = (train() / "config.yaml").read_text()
    with pytest.raises(elocute.ElocuteError, match=r"model\.encoder\.width: 32 -> 64"):
        train("model.encoder.width=64")
    fewer = write_manifest(tmp_path / "fewer.jsonl", entries_of(manifest)[:-5])
    with pytest.raises(elocute.ElocuteError, match="data is not what"):
        train(f"data.train={fewer}")
    with pytest.raises(elocute.ElocuteError, match="data is not what"):
        train(f"data.valid={fewer}")
    assert (tmp_path / "run/config.yaml").read_text() == config

    moved = write_manifest(tmp_path / "moved.jsonl", entries_of(manifest))
    assert saved_steps(train("train.max_steps=9", f"data.train={moved}"))[-1] == 9
    assert "train.max_steps: 6 -> 9" in capsys.readouterr().err


def test_a_runs_config_repeats_it(tmp_path, settings):
    first = elocute.train("conformer-tiny", *settings, out=tmp_path / "first")
    assert final_files(elocute.train(first / "config.yaml", out=tmp_path / "again")) == final_files(
        first
    )
    other = elocute.train(first / "config.yaml", "train.seed=1", out=tmp_path / "other")
    assert final_files(other) != final_files(first)
