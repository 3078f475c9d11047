"""Starting, losing and restarting processes, all on loopback."""

import contextlib
import json
import os
import re
import signal
import socket
import sys
import time

import psutil
import pytest
import torch

import elocute
from elocute.engine import placement
from elocute.engine.parallel.environment import Launch, current_launch
from elocute.engine.parallel.mesh import AXES, mesh_shape
from elocute.engine.placement import processes_to_start
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.runtime.errors import ElocuteError
from elocute.store.metrics_log import read_records
from tests.corpora import SMALL_BERT
from tests.engine.toy import final_files, logged, saved_steps

ELOCUTE = [sys.executable, "-m", "elocute"]


@pytest.fixture
def bert(text_file):
    return ["bert-tiny", f"data.train={text_file}", *SMALL_BERT, "train.log_every=1"]


@pytest.fixture
def start(tmp_path):
    """Starts a command; whatever is left of it ends with the test."""
    jobs = []

    def run(*command, **variables):
        with (tmp_path / f"output{len(jobs)}").open("w") as log:
            environment = os.environ | {"OMP_NUM_THREADS": "1"} | variables
            jobs.append(psutil.Popen([*map(str, command)], stdout=log, stderr=log, env=environment))
        jobs[-1].output = (tmp_path / f"output{len(jobs) - 1}").read_text
        return jobs[-1]

    yield run
    for job in jobs:
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in (*job.children(recursive=True), job):
                process.kill()
            job.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, job):
    deadline = time.monotonic() + 180
    while not condition():
        assert job.poll() is None, job.output()
        assert time.monotonic() < deadline, job.output()
        time.sleep(0.02)


def wait_for_step(run, step, job):
    wait_until(lambda: len(read_records(run / "metrics.jsonl")) >= step, job)


def assert_gone(processes):
    _, alive = psutil.wait_procs(processes, timeout=5)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def assert_loopback_only(processes):
    sockets = [
        x for process in processes for x in process.net_connections() if x.status == "LISTEN"
    ]
    assert {x.laddr.ip for x in sockets} == {"127.0.0.1"}


def test_train_starts_a_second_process_and_gives_the_losses_of_one(tmp_path, bert):
    settings = [*bert, "model.dropout=0", "train.max_steps=4"]
    alone = elocute.train(*settings, "parallel.strategy=single", out=tmp_path / "single")
    ddp = "parallel.strategy=ddp", "parallel.dp=2"
    together = elocute.train(*settings, *ddp, out=tmp_path / "ddp")
    assert json.loads((together / "run.json").read_text())["jobs"][0]["layout"] == "dp=2"
    assert len(logged(together)) == 5
    for record, expected in zip(logged(together), logged(alone), strict=True):
        assert record == pytest.approx(expected, abs=1e-4, rel=1e-4)


@pytest.mark.thorough
def test_two_agents_restart_to_an_unbroken_runs_weights(tmp_path, bert, start):
    settings = [*bert, "train.max_steps=150", "checkpoint.every_steps=10", "train.ema_decay=0.9"]
    flags = ["--node_ips=127.0.0.1,127.0.0.1", f"--master_port={free_port()}", "--max_restarts=1"]
    flags += [f"--split_log_path={tmp_path}", "train", *settings, "--out", tmp_path / "killed"]
    agents = [start(*ELOCUTE, "launch", f"--node_id={node}", *flags) for node in (0, 1)]
    wait_for_step(tmp_path / "killed", 25, agents[0])
    assert_loopback_only([x for agent in agents for x in (agent, *agent.children())])
    agents[1].children()[0].kill()
    assert [agent.wait(180) for agent in agents] == [0, 0], agents[0].output()

    jobs = json.loads((tmp_path / "killed/run.json").read_text())["jobs"]
    assert [job["first_step"] > 0 for job in jobs] == [False, True]
    seed = f"train.seed={jobs[0]['inherited']['train.seed']}"
    whole = start(*ELOCUTE, "train", *settings, seed, "parallel.dp=2", "--out", tmp_path / "whole")
    assert whole.wait(180) == 0, whole.output()
    assert len(final_files(tmp_path / "whole")) == 6
    assert final_files(tmp_path / "killed") == final_files(tmp_path / "whole")
    assert logged(tmp_path / "killed") == logged(tmp_path / "whole")


@pytest.mark.slow
def test_torchrun_restarts_in_a_store_that_has_the_dead_ranks_keys(tmp_path, bert, start):
    run = tmp_path / "run"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--max-restarts=1"]
    settings = [*bert, "train.max_steps=150", "checkpoint.every_steps=10", "--out", run]
    job = start(*torchrun, "--nproc-per-node=2", "-m", "elocute", "train", *settings)
    wait_for_step(run, 25, job)
    assert_loopback_only(job.children())
    job.children()[1].kill()
    assert job.wait(180) == 0, job.output()
    assert len(json.loads((run / "run.json").read_text())["jobs"]) == 2
    assert [x["step"] for x in logged(run) if "loss" in x] == list(range(1, 151))


FAILS_ONCE_WHEN_TOLD = """
import os, pathlib, sys, time
here = pathlib.Path(__file__).parent
(here / "started").touch()
while not (here / "fail").exists():
    time.sleep(0.02)
sys.exit(os.environ["TORCHELASTIC_RESTART_COUNT"] == "0")
"""


@pytest.mark.thorough
def test_a_restart_is_lost_neither_to_a_taken_port_nor_to_a_caller_that_died(tmp_path, start):
    (tmp_path / "script.py").write_text(FAILS_ONCE_WHEN_TOLD)
    address = "127.0.0.1", free_port()
    flags = ["--node_ips=127.0.0.1,127.0.0.1", f"--master_port={address[1]}", "--max_restarts=1"]
    flags += ["--split_log_path=", tmp_path / "script.py"]
    agents = [start(*ELOCUTE, "launch", f"--node_id={node}", *flags) for node in (0, 1)]
    wait_until((tmp_path / "started").exists, agents[0])
    assert_loopback_only(agents)
    with pytest.raises(OSError, match="in use"):
        socket.create_server(address).close()
    socket.create_connection(address).close()
    (tmp_path / "fail").touch()
    for agent in agents:
        assert agent.wait(60) == 0, agent.output()


@pytest.mark.thorough
@pytest.mark.parametrize("victim", ["rank 1", "rank 0", "signal"])
def test_local_processes_end_together(tmp_path, bert, start, victim):
    ddp = ["parallel.strategy=ddp", "parallel.num_gpus=2", "train.max_steps=100000"]
    command = [*ELOCUTE, "train", *bert, *ddp, "--out", tmp_path / "run"]
    job = start(*command, TORCH_CPP_LOG_LEVEL="WARNING")  # as under a user's script
    wait_for_step(tmp_path / "run", 3, job)
    (child,) = job.children()
    assert_loopback_only([job, child])
    (child if victim == "rank 1" else job).send_signal(
        signal.SIGTERM if victim == "signal" else signal.SIGKILL
    )
    assert job.wait(30) != 0
    assert_gone([child])
    assert "Traceback" not in job.output() and "frame #" not in job.output()
    if victim == "rank 1":
        assert re.search(r"rank 1 \(on .*\) was killed.* has lost contact", job.output())
    if victim == "signal":
        assert elocute.load(tmp_path / "run", checkpoint=logged(tmp_path / "run")[-1]["step"])


@pytest.mark.thorough
@pytest.mark.parametrize("launcher", [["launch", "--split_log_path="], ["--local-rank=0"]])
def test_sigusr1_never_kills_and_saves_once_it_can(tmp_path, bert, start, launcher):
    run = tmp_path / "run"
    command = [*ELOCUTE, *launcher, "train", *bert, "train.max_steps=100000", "--out", run]
    job = start(*command, WORLD_SIZE="8")  # which one process has only inherited
    # Until then it is only Python starting.
    wait_until(lambda: any("libtorch" in x.path for x in job.memory_maps()), job)
    wait_until(lambda: job.send_signal(signal.SIGUSR1) or saved_steps(run), job)
    job.terminate()
    assert job.wait(60) in (128 + signal.SIGTERM, -signal.SIGTERM)
    assert saved_steps(run)[-1] == logged(run)[-1]["step"]


@pytest.mark.parametrize(
    ("variables", "visible", "expected"),
    [
        ({"SLURM_LOCALID": "3", "SLURM_GPUS_PER_TASK": "1"}, 1, 0),
        ({"SLURM_LOCALID": "3"}, 1, 0),
        ({"SLURM_LOCALID": "3"}, 8, 3),
        ({"SLURM_LOCALID": "3"}, 2, None),
        ({"SLURM_LOCALID": "0", "SLURM_GPUS_PER_TASK": "1"}, 1, None),  # torchrun, within srun
    ],
)
def test_which_gpu_a_slurm_task_takes(monkeypatch, variables, visible, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(
        placement, "choose_device", lambda x: torch.device(x.replace("auto", "cuda"))
    )
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    refusal = pytest.raises(ElocuteError, match="more processes")
    with refusal if expected is None else contextlib.nullcontext():
        assert placement.device_for(engine_config(""), Launch(3, 8, 3, "a", 1)).index == expected


@pytest.mark.thorough
def test_a_launch_reports_the_failure_and_gives_all_one_seed(tmp_path, start):
    (tmp_path / "script.py").write_text(
        "import os, pathlib, sys, time\n"
        "print(sys.argv[1:], *map(os.getenv, ('PADDLE_TRAINERS_NUM', 'FLAGS_selected_gpus')))\n"
        "ready = pathlib.Path(__file__).with_name(str(os.getppid()))\n"
        "if os.environ['PADDLE_TRAINER_ID'] == '0':\n    ready.touch()\n    time.sleep(600)\n"
        "while not ready.exists():\n    time.sleep(0.05)\n"
        "sys.exit('the disk is on fire')\n"
    )
    flags = [f"--split_log_path={tmp_path}", "--log_prefix=a_", "--selected_gpus=3,5"]
    for _ in range(2):
        job = start(*ELOCUTE, "launch", *flags, tmp_path / "script.py", "--random_seed=-1", "$$")
        assert job.wait(60) == 1
        assert "process 1 ended with status 1" in job.output()
        assert "the disk is on fire" in job.output()
    seed = (tmp_path / "a_random_seed").read_text()
    for rank, gpu in enumerate((3, 5)):
        line = f"['$$', '--random_seed', '{seed}'] 2 {gpu}"
        assert (tmp_path / f"a_job.log.{rank}").read_text().count(line) == 2


@pytest.mark.thorough
def test_a_parameter_server_outlives_a_worker(tmp_path, bert, start):
    cluster = {"ps": [f"127.0.0.1:{free_port()}"], "worker": ["127.0.0.1:1", "127.0.0.1:2"]}
    settings = [*bert, "parallel.strategy=parameter_server", "parallel.start_up_delay_steps=20"]
    server, first, second = (
        start(
            *(*ELOCUTE, "train", *settings, "train.max_steps=300", "--out", tmp_path / "run"),
            TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}}),
        )
        for kind, index in (("ps", 0), ("worker", 0), ("worker", 1))
    )
    metrics = tmp_path / "run/metrics.jsonl"
    wait_until(lambda: any(x.get("staleness") for x in read_records(metrics)), server)
    first.kill()
    assert (server.wait(180), second.wait(30)) == (0, 0), server.output()
    assert "Worker 1 starts after step 20." in server.output()
    assert "worker 0 is lost" in server.output()
    *steps, scores = logged(tmp_path / "run")
    assert [x["step"] for x in steps] == list(range(1, 301))
    assert not any(x["staleness"] for x in steps[:20])
    assert scores["valid_mlm_loss"] < scores["valid_unigram_loss"] - 1
    assert elocute.load(tmp_path / "run", checkpoint=300).fill_mask("[MASK]")


@pytest.mark.parametrize(
    ("settings", "processes"),
    [
        ("", 1),
        ("strategy=Single num_gpus=1", 1),
        ("strategy=ddp num_gpus=0", 1),
        ("strategy=ddp num_gpus=4 tp=2", 4),
        ("fsdp=2 tp=2", 4),
        ("dp=3 pp=2", 6),
        ("strategy=single", 1),
        ("strategy=ddp num_gpus=3", 3),
        ("strategy=DDP num_gpus=2", 2),
        ("strategy=fsdp num_gpus=4", 4),
        ("strategy=fsdp num_gpus=4 dp=2", 4),
        ("strategy=fsdp fsdp=2", 2),
        ("strategy=parameter_server dp=2", 3),
    ],
)
def test_how_many_processes_start(settings, processes):
    assert processes_to_start(engine_config(settings)) == processes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("strategy=single num_gpus=2", "num_gpus is 2"),
        ("strategy=single tp=2", "no size above 1"),
        ("strategy=single fsdp=2", "no size above 1"),
        ("strategy=fsdp num_gpus=3 fsdp=2", "there are 3 processes"),
        ("strategy=Ring", "parallel.strategy should be 'auto', .* not 'ring'"),
        ("strategy=mirrored", "parallel.strategy should be 'auto', .* not 'mirrored'"),
        ("num_gpus=-1", "greater than or equal to 0"),
        ("num_gpus=3 tp=2", "there are 3 processes"),
        ("strategy=tpu tpu=grpc://host:8470", "on that TPU VM"),
    ],
)
def test_impossible_combinations(tmp_path, bert, settings, message):
    with pytest.raises(ElocuteError, match=message):
        elocute.train(*bert, *(f"parallel.{x}" for x in settings.split()), out=tmp_path)


def engine_config(settings):
    overrides = [f"parallel.{setting}" for setting in settings.split()]
    return build_config(draft_of("bert-tiny", overrides)).engine


@pytest.mark.parametrize(
    ("settings", "dp", "fsdp"),
    [
        ("", 8, 1),
        ("strategy=ddp", 8, 1),
        ("strategy=ddp fsdp=2", 4, 2),
        ("strategy=fsdp", 1, 8),
        ("strategy=fsdp fsdp=2", 4, 2),
        ("strategy=fsdp dp=2", 2, 4),
        ("strategy=fsdp tp=2", 1, 4),
    ],
)
def test_how_eight_processes_are_laid_out(settings, dp, fsdp):
    sizes = dict(zip(AXES, mesh_shape(engine_config(settings).parallel, 8), strict=True))
    assert (sizes["dp"], sizes["fsdp"]) == (dp, fsdp)


@pytest.mark.parametrize(
    ("name", "device"), [("auto", "meta"), ("single", "cpu"), ("ddp", "cpu"), ("fsdp", "cpu")]
)
def test_what_no_gpus_means_under_each_strategy(monkeypatch, name, device):
    monkeypatch.setattr(placement, "choose_device", lambda _: torch.device("meta"))
    assert placement.device_for(engine_config(f"strategy={name} num_gpus=0"), None).type == device


@pytest.mark.parametrize("name", ["ddp", "fsdp"])
def test_no_gpus_starts_one_process_on_a_machine_that_has_some(monkeypatch, name):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    assert processes_to_start(engine_config(f"strategy={name} num_gpus=0")) == 1
    assert processes_to_start(engine_config(f"strategy={name}")) == 4


@pytest.mark.parametrize("name", ["single", "tpu"])
def test_a_strategy_for_one_process_refuses_a_launch(name):
    with pytest.raises(ElocuteError, match="is for one process, and 2 were launched"):
        placement.check_launch(engine_config(f"strategy={name}"), Launch(0, 2, 0, "127.0.0.1", 1))


SRUN = {"PROCID": "9", "STEP_NUM_TASKS": "16", "LOCALID": "1", "JOB_ID": "12345"}
SRUN = {f"SLURM_{key}": x for key, x in (SRUN | {"STEP_NODELIST": "gpu[03-04,9],x"}).items()}
SBATCH = {"SLURM_NTASKS": "16", "SLURM_PROCID": "0"}
EXPORTED = {"WORLD_SIZE": "16", "MASTER_ADDR": "head", "MASTER_PORT": "7"}
TORCHRUN = EXPORTED | {"RANK": "3", "LOCAL_RANK": "3", "TORCHELASTIC_RUN_ID": "none"}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (SRUN, Launch(9, 16, 1, "gpu03", 22_345)),
        (SRUN | {"WORLD_SIZE": "16"}, Launch(9, 16, 1, "gpu03", 22_345)),
        (SRUN | EXPORTED, Launch(9, 16, 1, "head", 7)),
        (SRUN | EXPORTED | {"RANK": "9"}, Launch(9, 16, 1, "head", 7)),
        (SRUN | EXPORTED | {"RANK": "0"}, Launch(9, 16, 1, "head", 7)),  # the batch script's own
        (SRUN | {"SLURM_STEP_NUM_NODES": "1"}, Launch(9, 16, 1, "127.0.0.1", 22_345)),
        (SRUN | TORCHRUN, Launch(3, 16, 3, "head", 7)),
        (SRUN | EXPORTED | {"WORLD_SIZE": "64", "RANK": "40"}, Launch(40, 64, 0, "head", 7)),
        (TORCHRUN | {"LOCAL_WORLD_SIZE": "16"}, Launch(3, 16, 3, "127.0.0.1", 7)),
        (SBATCH, None),
        (SBATCH | EXPORTED, None),
        (SRUN | EXPORTED | {"SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"}, None),
    ],
)
def test_a_launch_is_recognised(variables, expected):
    assert current_launch(variables) == expected


def test_what_is_typed_in_slurms_terminal_runs_alone(monkeypatch):
    variables = SRUN | {"SLURM_PTY_PORT": "5", "SLURM_TASK_PID": "1"}
    monkeypatch.setattr("os.isatty", lambda descriptor: True)
    assert current_launch(variables) is None
    monkeypatch.setattr("os.isatty", lambda descriptor: False)  # an srun that was typed there
    assert current_launch(variables).processes == 16


def test_tf_config_is_recognised():
    cluster = {"worker": ["a:2", "b:1", "b:2"], "chief": ["a:1"]}
    tf_config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 2}})
    assert current_launch({"TF_CONFIG": tf_config}) == Launch(3, 4, 1, "a", 1)
    with pytest.raises(ElocuteError, match="TF_CONFIG should look like"):
        current_launch({"TF_CONFIG": "{}"})
