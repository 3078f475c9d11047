"""The components that the manual shows work as it says."""

import json
import re
import shlex
import signal
import subprocess
import sys
import time

import pytest
import torch

import elocute
from tests.corpora import LEARNS_TONES, small_model
from tests.engine.toy import final_files, logged, saved_steps
from tests.plugins.conftest import FILES, PAGE, forget_plugins

SPEECH = ("conformer-tiny", "data.train=train.jsonl")
COMMANDS = {
    "gru.py": (*SPEECH, "model.encoder=gru", "model.encoder.layers=1"),
    "characters.py": ("characters.yaml",),
    "deep_ctc.py": (*SPEECH, "model.head=deep_ctc", "model.head.hidden_width=32"),
    "smooth.py": (*SPEECH, "loss_terms.smooth.weight=0.1"),
    "sgd.py": (*SPEECH, "optim.name=sgd"),
}
WHOLE_THINGS = ["gru.py", "characters.py"]


def command_for(*plugins):
    recipe, *settings = dict.fromkeys(word for plugin in plugins for word in COMMANDS[plugin])
    return recipe, *(small_model(*settings) if recipe == SPEECH[0] else settings)


def losses(run):
    return [record["loss"] for record in logged(run) if "loss" in record]


def test_each_example_is_a_short_file():
    assert set(COMMANDS) < set(FILES)
    assert max(len(text.splitlines()) for text in FILES.values()) < 60


@pytest.mark.parametrize("block", re.findall(r"```sh\n((?s:.*?))```", PAGE), ids=lambda x: x[14:45])
def test_the_pages_commands_run(block, elocute_cli):
    for line in block.replace("\\\n", "").splitlines():
        _, *command = shlex.split(line)
        brief = ["train.max_steps=3"] if command[0] == "train" else []
        status, _, err = elocute_cli(*command, *brief)
        assert (status, "no effect" in err) == (0, False), err
        forget_plugins()


def test_each_snippet_is_one_of_those_files():
    assert not re.findall(r"```python\n(?!# )", PAGE)


@pytest.mark.thorough
@pytest.mark.parametrize("plugin", ["gru.py", "deep_ctc.py"])
def test_a_recogniser_with_a_users_part_learns(plugin):
    elocute.load_plugin(plugin)
    run = elocute.train(*command_for(plugin), *LEARNS_TONES, "train.max_steps=250", out="run")
    assert elocute.evaluate(run, "train.jsonl").metrics["wer"] < 0.5  # untrained, it is about 1


def test_the_task_learns_and_is_scored_as_its_model_says():
    elocute.load_plugin("characters.py")
    run = elocute.train("characters.yaml", "train.log_every=10", out="run")
    assert losses(run)[-1] < 0.6 * losses(run)[0]
    texts = ["do re", "mi", "fa fa do"]
    result = elocute.evaluate(run, [{"text": text} for text in texts])
    model = elocute.load(run)
    expected = torch.cat([model([text]) for text in texts])
    assert [row["loss"] for row in result.rows] == pytest.approx(expected.tolist(), rel=1e-5)
    assert result.metrics["loss"] == pytest.approx(expected.mean().item(), rel=1e-5)


@pytest.mark.parametrize("plugin", COMMANDS)
def test_a_stopped_run_resumes_to_the_same_bits(plugin):
    elocute.load_plugin(plugin)
    command = (*command_for(plugin), "train.max_steps=6")
    whole = elocute.train(*command, out="whole")
    for _ in range(2):
        parts = elocute.train(*command, "train.job_steps=3", out="parts")
    assert set(final_files(whole)) == {f"{x}.safetensors" for x in ("model", "optimizer", "ema")}
    assert final_files(parts) == final_files(whole)


@pytest.mark.thorough
@pytest.mark.parametrize("plugin", WHOLE_THINGS)
def test_a_killed_run_resumes_to_the_same_bits(plugin, workplace):
    settings = (*command_for(plugin), "train.max_steps=60", "checkpoint.every_steps=7")
    command = [sys.executable, "-m", "elocute", "train", *settings, "--plugin", plugin]
    with subprocess.Popen([*command, "--out", "killed"], stderr=subprocess.DEVNULL) as job:
        while job.poll() is None and not saved_steps("killed"):
            time.sleep(0.01)
        job.kill()
    assert job.returncode == -signal.SIGKILL
    assert 0 < saved_steps("killed")[-1] < 60
    elocute.load_plugin(plugin)
    for name in ("killed", "whole"):
        elocute.train(*settings, out=name)
    assert final_files("killed") == final_files("whole")
    assert logged("killed") == logged("whole")


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("plugins", "strategy"),
    [
        pytest.param(["gru.py"], "ddp", marks=pytest.mark.slow),
        (["characters.py"], "ddp"),
        pytest.param(["characters.py"], "fsdp", marks=pytest.mark.slow),
        (["gru.py", "deep_ctc.py", "smooth.py", "sgd.py"], "fsdp"),
    ],
)
def test_two_processes_give_one_processs_losses(plugins, strategy, workplace):
    source = workplace / "characters.py"  # each process draws its own dropout
    source.write_text(source.read_text().replace("Dropout(0.1)", "Dropout(0.0)"))
    for plugin in plugins:
        elocute.load_plugin(plugin)
    recipe, *settings = command_for(*plugins)
    settings += ["train.max_steps=6", "train.log_every=1", "train.eval_every=0"]
    settings += ["model.dropout=0"] if recipe == "conformer-tiny" else []
    one = elocute.train(recipe, *settings, out="one")
    size = "parallel.dp=2" if strategy == "ddp" else "parallel.fsdp=2"
    two = elocute.train(recipe, *settings, f"parallel.strategy={strategy}", size, out="two")
    assert json.loads((two / "run.json").read_text())["jobs"][0]["layout"] == size[9:]
    assert len(logged(one)) == 7
    for ours, theirs in zip(logged(two), logged(one), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3)
