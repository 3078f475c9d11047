import contextlib
import importlib
import json
import math
import os
import random
import socket
import struct
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

import elocute
from elocute.engine.loggers import tracking
from elocute.engine.loggers.mlflow import MlflowConfig
from elocute.engine.loggers.wandb import WandbConfig
from elocute.runtime.errors import ElocuteError
from elocute.scoring.evaluation import Sample
from tests.corpora import topic_table
from tests.engine.toy import logged

SETTINGS = {
    "optim.lr": 0.1,
    "data.train": [Path("a.jsonl")],
    "tracking_uri": "postgresql://ana:secret@db/runs",
    "odd[key]": "x" * 7000,
}
WORST = [Sample("caf\udce9.wav", "<b>hello</b>", "yellow", 1)]
ENDINGS = [(ValueError, 1, "FAILED"), (KeyboardInterrupt, 255, "KILLED")]


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    """Nothing leaves this machine, or the test's folders. The clients are imported after this."""
    home = tmp_path_factory.mktemp("trackers")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
            patch.delenv(name)
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("DO_NOT_TRACK", "1")
        for kind in ("CACHE", "CONFIG", "DATA"):
            patch.setenv(f"WANDB_{kind}_DIR", str(home / kind.lower()))
        patch.chdir(home)
        yield home


@pytest.fixture
def warnings(monkeypatch):
    lines = []
    monkeypatch.setattr(tracking.log, "warning", lambda text, *args: lines.append(text % args))
    return lines


@pytest.fixture
def uri(home):
    return f"sqlite:///{home}/mlflow.db"


@pytest.fixture
def client(uri):
    return importlib.import_module("mlflow").MlflowClient(uri)


def wandb_logger(project="tests"):
    return WandbConfig(project=project, mode="offline", tags=["tiny"]).build()


def mlflow_logger(experiment, uri, name=None):
    return MlflowConfig(experiment=experiment, tracking_uri=uri, name=name).build()


def run_id(folder, tracker):
    return json.loads((folder / f"{tracker}.json").read_text())["id"]


def two_jobs(make_logger, folder):
    """The second goes back to step 1, as after a kill, and with another rate."""
    with (logger := make_logger()).opened(folder, SETTINGS, 0):
        logger.training({"step": 1, "loss": math.nan})
        logger.training({"step": 2, "loss": 3.0})
    with (logger := make_logger()).opened(folder, SETTINGS | {"optim.lr": 0.2}, 1):
        logger.training({"step": 2, "loss": 2.0, "grad_norm": math.inf})
        logger.validation({"step": 2, "epoch": 1, "valid_wer": 0.5, "valid_top@5": 1}, WORST)


def wandb_records(path):
    """A .wandb file is a LevelDB log of protobuf records, behind a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    data = path.read_bytes()
    at = 7
    message = b""
    while at + 7 <= len(data):
        if (left := -at % 2**15) in range(1, 7):
            at += left
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        message += data[at + 7 : at + 7 + size]
        at += 7 + size
        if kind in (1, 4):  # whole, or the last part
            yield Record.FromString(message)
            message = b""


def wandb_jobs(folder, kind):
    files = sorted(folder.glob("wandb/offline-*/*.wandb"), key=lambda x: x.stat().st_mtime_ns)
    return [[getattr(r, kind) for r in wandb_records(file) if r.HasField(kind)] for file in files]


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.thorough
def test_wandb_keeps_one_run_across_jobs(tmp_path, home, warnings, capfd):
    two_jobs(wandb_logger, tmp_path)
    assert not warnings
    output = capfd.readouterr()
    assert output.out == ""
    assert "wandb:" not in output.err

    runs = [records[0] for records in wandb_jobs(tmp_path, "run")]
    assert [run.run_id for run in runs] == [run_id(tmp_path, "wandb")] * 2
    assert (runs[0].project, runs[0].display_name) == ("tests", tmp_path.name)
    assert runs[0].tags == ["tiny"]
    assert [values(run.config.update)["optim.lr"] for run in runs] == [0.1, 0.2]
    assert "secret" not in str(runs)

    lines = [values(line.item) for job in wandb_jobs(tmp_path, "history") for line in job]
    assert [line["step"] for line in lines] == [1, 2, 2, 2]
    assert math.isnan(lines[0]["train/loss"])
    assert [lines[1]["train/loss"], lines[2]["train/loss"], lines[3]["valid/wer"]] == [3, 2, 0.5]
    axes = {x.glob_name: x.step_metric for x in wandb_jobs(tmp_path, "metric")[0]}
    assert axes["train/*"] == axes["valid/*"] == "step"
    (page,) = tmp_path.glob("wandb/offline-*/files/media/**/*.html")
    assert "&lt;b&gt;hello" in page.read_text()
    assert [end.exit_code for (end,) in wandb_jobs(tmp_path, "exit")] == [0, 0]
    assert not [file for file in home.glob("data/**/*") if file.is_file()]


def test_mlflow_keeps_one_run_across_jobs(tmp_path, uri, client, warnings):
    two_jobs(lambda: mlflow_logger("across", uri), tmp_path)
    assert not warnings
    (run,) = client.search_runs([client.get_experiment_by_name("across").experiment_id])
    assert run.info.run_id == run_id(tmp_path, "mlflow")
    assert (run.info.status, run.info.run_name) == ("FINISHED", tmp_path.name)
    assert (run.data.params["optim.lr"], run.data.tags["changed.optim.lr"]) == ("0.1", "0.2")
    assert run.data.params["data.train"] == '["a.jsonl"]'
    assert "secret" not in str(run.data.params)

    losses = client.get_metric_history(run.info.run_id, "train/loss")
    assert sorted(f"{x.step} {x.value}" for x in losses) == ["1 nan", "2 2.0", "2 3.0"]
    assert (run.data.metrics["train/loss"], run.data.metrics["valid/wer"]) == (2, 0.5)
    text = client.download_artifacts(run.info.run_id, "worst/step-000000002.txt", str(tmp_path))
    assert "reference: <b>hello</b>" in Path(text).read_text()

    with mlflow_logger("across", uri).opened(tmp_path, SETTINGS, 2):
        assert client.get_run(run.info.run_id).info.status == "RUNNING"
    assert client.get_run(run.info.run_id).data.tags["changed.optim.lr"] == "0.1"


@pytest.mark.parametrize(("error", "exit_code", "status"), ENDINGS)
@pytest.mark.thorough
def test_the_status_tells_of_an_exception(error, exit_code, status, tmp_path, uri, client):
    with (
        pytest.raises(error),
        wandb_logger().opened(tmp_path, {}, 0),
        mlflow_logger("tests", uri, "named").opened(tmp_path, {}, 0),
    ):
        raise error
    assert wandb_jobs(tmp_path, "exit")[0][0].exit_code == exit_code
    assert client.get_run(run_id(tmp_path, "mlflow")).info.status == status


@pytest.mark.thorough
def test_global_state_is_left_alone(tmp_path, uri):
    def state():
        streams = sys.stdout, sys.stderr, sys.stdout.write, sys.stderr.write
        return random.getstate(), dict(os.environ), streams, sys.exit, sys.excepthook

    for logger in (wandb_logger(), mlflow_logger("tests", uri)):
        before = state()
        with logger.opened(tmp_path, SETTINGS, 0):
            logger.validation({"step": 1, "valid_wer": 0.5}, WORST)
            assert state()[2] == before[2]
        assert state() == before


@pytest.mark.thorough
def test_the_callers_wandb_run_goes_on(tmp_path, monkeypatch):
    import wandb

    monkeypatch.setattr(sys, "exit", sys.exit)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    (tmp_path / "theirs").mkdir()
    with contextlib.ExitStack() as stack:
        stack.callback(wandb.teardown)
        theirs = stack.enter_context(wandb.init(dir=tmp_path / "theirs", mode="offline"))
        with (logger := wandb_logger()).opened(tmp_path, {}, 0):
            logger.training({"step": 1, "loss": 1.0})
            assert wandb.run is theirs
        wandb.log({"mine": 1})
    (line,) = wandb_jobs(tmp_path / "theirs", "history")[0]
    assert values(line.item)["mine"] == 1


def test_the_callers_mlflow_run_goes_on(tmp_path, uri, client, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with mlflow.start_run() as theirs:
        with (logger := mlflow_logger("tests", None)).opened(tmp_path, {}, 0):
            logger.training({"step": 1, "loss": 1.0})
        assert mlflow.active_run() is theirs
        assert client.get_run(theirs.info.run_id).info.status == "RUNNING"
    assert not client.get_run(theirs.info.run_id).data.metrics
    assert client.get_run(run_id(tmp_path, "mlflow")).data.metrics == {"train/loss": 1}


@pytest.mark.thorough
def test_wandbs_death_costs_one_warning(tmp_path, warnings, monkeypatch):
    monkeypatch.setattr(tracking, "PATIENCE_SECONDS", 3)
    before = set(psutil.Process().children())
    with (logger := wandb_logger()).opened(tmp_path, {}, 0):
        (service,) = set(psutil.Process().children()) - before
        service.kill()
        for step in range(20):
            logger.training({"step": step, "loss": 1.0})
    assert len(warnings) == 1
    with wandb_logger().opened(tmp_path, {}, 0):
        pass
    assert len(warnings) == 1


def test_a_deleted_mlflow_run_costs_one_warning_and_is_replaced(tmp_path, uri, client, warnings):
    with (logger := mlflow_logger("tests", uri)).opened(tmp_path, {}, 0):
        client.delete_run(deleted := run_id(tmp_path, "mlflow"))
        for step in range(5):
            logger.training({"step": step, "loss": 1.0})
    assert len(warnings) == 1
    for gone in (deleted, "0" * 32):
        tracking.write_run_id(tmp_path / "mlflow.json", gone)
        with logger.opened(tmp_path, {}, 5):
            assert run_id(tmp_path, "mlflow") != gone
        assert gone in warnings[-1]


def test_a_tracker_that_hangs_is_not_waited_for(warnings, monkeypatch):
    monkeypatch.setattr(tracking, "PATIENCE_SECONDS", 0.2)
    answer = threading.Event()
    sender = tracking.Sender("Tracker")
    for _ in range(1000):
        sender.send(answer.wait)
    sender.close()
    answer.set()
    assert len(warnings) == 1
    assert "no answer" in warnings[0]


def test_a_tracker_that_comes_back_slowly_gets_the_rest(warnings, monkeypatch):
    monkeypatch.setattr(tracking, "PATIENCE_SECONDS", 0.5)
    ended = threading.Event()
    sender = tracking.Sender("Tracker")
    for call in [lambda: 1 / 0] * 2 + [lambda: time.sleep(0.05)] * 15:
        sender.send(call)
    sender.close(ended.set)
    assert ended.is_set()
    assert len(warnings) == 1


@pytest.mark.thorough
def test_a_tracker_that_cannot_start_gives_the_cure(tmp_path, monkeypatch):
    def refusal(logger):
        with pytest.raises(ElocuteError) as raised, logger.opened(tmp_path, {}, 0):
            pass
        assert "\n" not in str(raised.value)
        assert "secret" not in str(raised.value)
        return str(raised.value)

    assert "check the project" in refusal(wandb_logger("no/slashes"))
    assert "WANDB_SERVICE" not in os.environ
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://ana:secret@db")
    assert "sqlite:///" in refusal(mlflow_logger("tests", None))

    monkeypatch.setattr(tracking, "PATIENCE_SECONDS", 0.5)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert "no answer" in refusal(mlflow_logger("tests", address))


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"version": 2}', "newer elocute"), ('{"version": 1}', "not as elocute"), ("{", "not JSON")],
)
def test_a_bad_id_file_is_refused(text, message, tmp_path):
    (tmp_path / "wandb.json").write_text(text)
    with pytest.raises(ElocuteError, match=message), wandb_logger().opened(tmp_path, {}, 0):
        pass


@pytest.fixture
def train(tmp_path):
    """Trains a small classifier into `tmp_path / "run"`."""
    settings = [f"data.train={topic_table(tmp_path / 't.csv')}", "train.max_steps=6"]
    settings += ["train.log_every=1", "train.eval_every=3"]
    return lambda *more: elocute.train("text-classifier", *settings, *more, out=tmp_path / "run")


def logged_by_step(run, key):
    return {record["step"]: record[key] for record in logged(run) if key in record}


def test_a_run_that_is_stopped_and_resumed_is_one_wandb_run(train, warnings):
    for more in ("train.job_steps=4", "optim.lr=0.02"):
        run = train("loggers=wandb", more)
    assert not warnings
    jobs = [records[0] for records in wandb_jobs(run, "run")]
    assert [job.run_id for job in jobs] == [run_id(run, "wandb")] * 2
    assert values(jobs[1].config.update)["optim.lr"] == 0.02
    lines = [values(line.item) for job in wandb_jobs(run, "history") for line in job]
    for theirs, ours in (("train/loss", "loss"), ("valid/accuracy", "valid_accuracy")):
        sent = [(line["step"], line[theirs]) for line in lines if theirs in line]
        assert sent == list(logged_by_step(run, ours).items())
    assert list(logged_by_step(run, "loss")) == [1, 2, 3, 4, 5, 6]
    assert [end.exit_code for (end,) in wandb_jobs(run, "exit")] == [0, 0]


def test_a_run_that_is_stopped_and_resumed_is_one_mlflow_run(train, uri, client, warnings):
    settings = f"loggers.mlflow.tracking_uri={uri}", "loggers.mlflow.experiment=trained"
    for more in ("train.job_steps=4", "optim.lr=0.02"):
        run = train("loggers=mlflow", *settings, more)
    assert not warnings
    (tracked,) = client.search_runs([client.get_experiment_by_name("trained").experiment_id])
    assert (tracked.info.run_id, tracked.info.status) == (run_id(run, "mlflow"), "FINISHED")
    assert tracked.data.params["train.max_steps"] == "6"
    assert tracked.data.tags["changed.optim.lr"] == "0.02"
    for theirs, ours in (("train/loss", "loss"), ("valid/accuracy", "valid_accuracy")):
        history = client.get_metric_history(tracked.info.run_id, theirs)
        assert sorted((x.step, x.value) for x in history) == list(logged_by_step(run, ours).items())
    assert list(logged_by_step(run, "valid_accuracy")) == [3, 6]


@pytest.mark.parametrize("tracker", ["wandb", "mlflow"])
def test_a_missing_client_names_its_install_command(train, monkeypatch, tracker):
    monkeypatch.setitem(sys.modules, tracker, None)
    with pytest.raises(ElocuteError, match=rf"pip install 'elocute\[{tracker}\]'"):
        train(f"loggers={tracker}")


@pytest.mark.parametrize("address", ["nonsense://ana:secret@db", "nonsense://db?password=secret"])
def test_a_password_in_the_config_is_refused_and_never_written(train, tmp_path, address):
    with pytest.raises(ElocuteError, match="MLFLOW_TRACKING_URI") as raised:
        train(f"loggers.mlflow.tracking_uri={address}")
    assert "secret" not in str(raised.value)
    assert not (tmp_path / "run").exists()


def test_the_address_that_mlflow_prints_has_no_password(uri, client, tmp_path, monkeypatch, capsys):
    def as_for_a_server(*_):
        print("View run at: https://ana:secret@host/#/experiments/1")

    monkeypatch.setattr(type(client), "set_terminated", as_for_a_server)
    with MlflowConfig(tracking_uri=uri).build().opened(tmp_path, {}, 0):
        pass
    out, err = capsys.readouterr()
    assert (out, err.splitlines()[-1]) == ("", "View run at: https://hidden@host/#/experiments/1")
