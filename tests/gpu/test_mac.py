"""When `auto` takes a Mac's GPU, and every family on a simulated one."""

import json

import pytest
import torch
from torch.nn import functional

from benchmarks.gpu.families import FAMILIES
from elocute.engine import placement
from elocute.engine.parallel.environment import Launch
from elocute.runtime import metal
from elocute.runtime.devices import choose_device
from tests.engine.toy import toy_config
from tests.gpu.scripts import needs_simulator, run_script


@pytest.fixture
def mac(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(metal, "has_working_gpu", metal.has_working_gpu.__wrapped__)


@pytest.mark.parametrize(
    ("setting", "launch", "expected"),
    [
        ("train.seed=0", None, "mps"),
        ("train.seed=0", Launch(0, 2, 0, "a", 1), "cpu"),
        ("train.deterministic=true", None, "cpu"),
        ("train.compile=true", None, "cpu"),
    ],
)
def test_auto_takes_the_gpu_for_what_it_can_do(mac, monkeypatch, setting, launch, expected):
    monkeypatch.setattr(metal, "self_check", lambda _: None)
    assert placement.device_for(toy_config(setting), launch).type == expected


def test_a_gpu_that_gives_wrong_numbers_is_left_alone(mac, monkeypatch, caplog):
    attend, factors = functional.scaled_dot_product_attention, iter([1, 1.01])
    monkeypatch.setattr(metal, "self_check", lambda _, check=metal.self_check: check("cpu"))
    assert choose_device("auto").type == "mps"
    monkeypatch.setattr(
        functional, "scaled_dot_product_attention", lambda *x: attend(*x) * next(factors)
    )
    monkeypatch.setattr(metal.log, "propagate", True)
    assert choose_device("auto").type == "cpu"
    assert "attention is off by 1.0e-02" in caplog.text


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mac")
    run_script("on_mac", folder)
    return json.loads((folder / "seen.json").read_text())


@pytest.mark.slow
@needs_simulator
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_trains_and_decodes_with_no_float64_and_no_missing_operator(seen, family):
    assert seen[family]["devices"] == ["mps", "mps"]
    assert not seen[family]["refused"]
    assert seen[family]["loss"] > 0
