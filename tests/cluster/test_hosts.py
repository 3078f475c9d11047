"""Ranks on two hosts, with no launcher: what they refuse, and whom they blame."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from elocute.store.metrics_log import read_records
from tests.cluster.hosts import ELOCUTE, two_hosts, wait_until
from tests.corpora import SMALL_BERT
from tests.engine.toy import saved_steps

pytestmark = pytest.mark.thorough


def bert(text_file):
    return ["bert-tiny", f"data.train={text_file}", *SMALL_BERT, "parallel.silence_seconds=3"]


@pytest.fixture(scope="module")
def attempts(tmp_path_factory, text_file):
    """The folder, and each attempt's outcome on each rank."""
    folder = tmp_path_factory.mktemp("attempts")
    fresh, stale = (Path(shutil.copy(text_file, folder / x)) for x in ("fresh.txt", "stale.txt"))
    stale.write_text(stale.read_text()[:-500])
    (folder / "mine").mkdir()
    (folder / "copies").mkdir()
    usual = [*bert(text_file), "train.max_steps=4", "checkpoint.every_steps=1"]
    usual.append("checkpoint.keep_last=0")
    # What rank 0 and rank 1 are given, beside the usual.
    cases = {
        "rate": ({}, {"arguments": [*usual, "optim.lr=0.5"]}),
        "size": ({}, {"variables": {"WORLD_SIZE": "3"}}),
        "data": [{"arguments": [*usual, f"data.train={fresh}"]}] * 2,
        "no data": [{"arguments": [*usual, f"data.train={folder / 'mine/text.txt'}"]}] * 2,
        "folder": [{"out": str(folder / "mine/run")}] * 2,
        "busy": ({"busy": True}, {}),
        "fsync": ({}, {"failing_fsync": 3}),
    }
    shutil.copy(text_file, folder / "mine/text.txt")
    with two_hosts(folder) as hosts:
        hosts[1].mounts |= {fresh: stale, folder / "mine": folder / "copies"}
        for rank, host in enumerate(hosts):
            plan = {
                name: {"arguments": usual, "out": str(folder / name)} | given[rank]
                for name, given in cases.items()
            }
            script = Path(__file__).with_name("attempts.py")
            host.start_rank(sys.executable, script, json.dumps(plan))
        assert [host.job.wait(180) for host in hosts] == [0, 0], [x.output() for x in hosts]
        outputs = [host.output() for host in hosts]
    outcomes = [dict(map(json.loads, re.findall("^outcome (.*)", x, re.M))) for x in outputs]
    return folder, {name: [of_rank[name] for of_rank in outcomes] for name in cases}, outputs


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("rate", r"optim\.lr: [\d.]+ on rank 0, but 0\.5 on rank 1"),
        ("size", "rank 0 was started as one of 2, and rank 1 as one of 3"),
        ("data", "the data .* on rank 0, but .* on rank 1"),
        ("no data", r"mine/text\.txt: there is no such file"),
        ("folder", "mine/run is not the same folder for rank 1"),
    ],
)
def test_a_difference_is_named_on_every_rank_before_the_first_step(attempts, name, message):
    folder, outcomes, _ = attempts
    assert all(re.search(message, outcome) for outcome in outcomes[name]), outcomes[name]
    assert not (folder / name).exists() and not (folder / "mine/run").exists()


def test_a_rank_that_failed_alone_is_named(attempts):
    assert attempts[1]["no data"][0].startswith("rank 1 (on beta) has failed")


def test_a_script_is_shown_no_cpp_stack(attempts):
    assert not any("frame #" in output for output in attempts[2]), attempts[2]


def test_a_busy_rank_is_not_taken_for_lost(attempts):
    assert attempts[1]["busy"] == ["complete"] * 2


def test_a_write_that_fails_on_one_rank_costs_one_checkpoint(attempts):
    folder, outcomes, outputs = attempts
    assert outcomes["fsync"] == ["complete"] * 2
    assert len(saved_steps(folder / "fsync")) == 3
    assert re.search(r"could not be saved \(.*-00001.safetensors: Input/output error", outputs[0])


def as_slurm_task(rank):
    """Of a batch script that has exported WORLD_SIZE, and its own SLURM_PROCID as RANK."""
    step = {"STEP_NUM_TASKS": 2, "STEP_NUM_NODES": 2, "STEP_NODELIST": "alpha,beta"}
    slurm = step | {"JOB_ID": 7, "PROCID": rank, "LOCALID": 0}
    return {f"SLURM_{key}": x for key, x in slurm.items()} | {"WORLD_SIZE": 2, "RANK": 0}


def as_tensorflow_task(rank):
    cluster = {"worker": ["alpha:6170", "beta:6170"]}
    task = {"type": "worker", "index": rank}
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})}


@pytest.mark.parametrize(
    ("fault", "variables", "on_alpha", "on_beta"),
    [
        ("stop", as_slurm_task, r"rank 1 \(on beta\) has been stopped", "rank 1 has lost contact"),
        (
            "cut",
            as_tensorflow_task,
            r"rank 1 \(on beta\) has been silent",
            r"rank 0 \(on alpha\) has been silent",
        ),
    ],
)
def test_a_lost_rank_is_named_and_all_end(tmp_path, text_file, fault, variables, on_alpha, on_beta):
    command = [*ELOCUTE, "train", *bert(text_file), "train.max_steps=100000", "train.log_every=1"]
    command += ["--out", tmp_path / "run"]
    with two_hosts(tmp_path) as (alpha, beta):
        jobs = [host.start(*command, **variables(rank)) for rank, host in enumerate((alpha, beta))]
        wait_until(lambda: read_records(tmp_path / "run/metrics.jsonl"), alpha.output)
        jobs[1].suspend() if fault == "stop" else beta.cable("down")
        assert jobs[0].wait(60)
        if fault == "stop":  # with no launcher to kill it, it ends when it is continued
            jobs[1].resume()
        assert jobs[1].wait(60)
        for host, message in ((alpha, on_alpha), (beta, on_beta)):
            assert re.search(message, host.output()), host.output()
            assert "Traceback" not in host.output() and "frame #" not in host.output()
            wait_until(lambda host=host: not host.processes())


def test_an_interface_that_does_not_reach_the_others_is_explained(tmp_path, text_file):
    command = [*ELOCUTE, "train", *bert(text_file), "--out", tmp_path / "run"]
    with two_hosts(tmp_path) as hosts:
        jobs = [host.start_rank(*command, GLOO_SOCKET_IFNAME="lo") for host in hosts]
        assert all(job.wait(60) for job in jobs)
        printed = "".join(host.output() for host in hosts)
    assert "GLOO_SOCKET_IFNAME" in printed and "Traceback" not in printed
