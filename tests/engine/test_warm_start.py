import pytest
import safetensors.torch
import torch

from elocute.engine.config import InitRules
from elocute.run.warm_start import TensorOrigin, freeze, warm_start
from elocute.runtime.errors import ElocuteError
from tests.engine.toy import ToyTask, run_toy


@pytest.fixture
def teacher(tmp_path):
    tensors = {"teacher.weight": torch.ones(1, 8), "teacher.bias": torch.ones(1)}
    safetensors.torch.save_file(tensors, tmp_path / "teacher.safetensors")
    return tmp_path / "teacher.safetensors"


def test_rules_rename_and_ignore_over_several_checkpoints(tmp_path, teacher):
    trained = run_toy(tmp_path / "run")[0].train_step.task.model
    model, fresh = ToyTask().model, ToyTask().model
    sources = {
        tmp_path / "run": InitRules(ignore=["2", r"0\.b"]),
        teacher: InitRules(rules=[(r"2\.(w.*)", "teacher.%s"), (r"2\.weight()", "never%s")]),
    }
    assert warm_start(model, sources) == {
        "0.weight": TensorOrigin(tmp_path / "run", "0.weight"),
        "0.bias": None,
        "2.weight": TensorOrigin(teacher, "teacher.weight"),
        "2.bias": None,
    }
    expected = [trained[0].weight, fresh[0].bias, torch.ones(1, 8), fresh[2].bias]
    assert all(map(torch.equal, model.parameters(), expected))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (("weight", "x"), "match none"),  # anchored at the start
        ((r"2\.(.*)", "student.%s"), "has no student.weight for 2.weight"),
        ((r"0\.(.*)", "teacher.%s"), r"0.weight is \[8, 3\] here"),
        ((r"(2)\.(.*)", "teacher.%s"), "one %s for each group"),
    ],
)
def test_a_rule_that_cannot_be_met_is_refused(teacher, rule, message):
    with pytest.raises(ElocuteError, match=message):
        warm_start(ToyTask().model, {teacher: InitRules(rules=[rule])})


def test_two_sources_for_one_tensor_are_refused(tmp_path):
    run_toy(tmp_path)
    sources = dict.fromkeys([tmp_path, tmp_path / "checkpoints/step-00000020"], InitRules())
    with pytest.raises(ElocuteError, match="from both"):
        warm_start(ToyTask().model, sources)


def test_a_pickle_is_not_opened(tmp_path):
    torch.save(ToyTask().model.state_dict(), tmp_path / "model.pt")
    with pytest.raises(ElocuteError, match="not a safetensors file"):
        warm_start(ToyTask().model, {tmp_path / "model.pt": InitRules()})


def test_frozen_parameters_stay_as_they_are(tmp_path):
    task, fresh = ToyTask(), ToyTask().model
    freeze(task.model, [r"0\."])
    run_toy(tmp_path, "train.ema_decay=0.9", task=task)
    same = list(map(torch.equal, task.model.parameters(), fresh.parameters()))
    assert same == [True, True, False, False]
    for pattern, message in (("encoder", "matches no parameter"), (".", "every parameter")):
        with pytest.raises(ElocuteError, match=message):
            freeze(task.model, [pattern])
