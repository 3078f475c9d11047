"""What only the Triton backend can get wrong, checked without a GPU."""

import os
import subprocess
import sys

import pytest
import torch

from elocute.loss import _backends, transducer_loss
from tests.loss import oracle


def test_utterances_that_straddle_chunks(interpreted, monkeypatch):
    monkeypatch.setattr(interpreted, "WORKSPACE_BYTES", 1)
    case = oracle.make_case([30, 4, 25], [9, 1, 12], width=20, classes=20)
    reference = case.to(dtype=torch.float64)
    expected = oracle.losses(reference.logits(), reference, total=oracle.recurse)
    oracle.assert_same(transducer_loss(*case, reduction="none"), case[:4], expected, reference[:4])


def test_the_self_check_passes_in_float16(interpreted):
    _backends.self_check(interpreted, torch.device("cpu"), torch.float16)


def test_the_self_check_catches_a_wrong_kernel(interpreted, monkeypatch):
    monkeypatch.setattr(interpreted, "_float_product", lambda left, right: 1.1 * left @ right)
    with pytest.raises(ArithmeticError, match="self-check"):
        _backends.self_check(interpreted, torch.device("cpu"), torch.float32)


def test_the_self_check_catches_wrong_bounds(interpreted, monkeypatch):
    monkeypatch.setattr(interpreted, "bound_nodes", interpreted.score_nodes)
    with pytest.raises(ArithmeticError, match="self-check"):
        _backends.self_check(interpreted, torch.device("cpu"), torch.float32, tanh=True)


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.thorough
def test_kernels_compile_ahead_of_time(architecture):
    pytest.importorskip("triton")
    environment = {**os.environ, "TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "tests.loss.compile_ahead", str(architecture)]
    output = subprocess.check_output(command, env=environment, text=True)
    kernels = [line.split() for line in output.splitlines()]
    assert len({name for name, _, _ in kernels}) == 9
    assert max(int(shared) for _, shared, _ in kernels) <= {80: 99, 90: 227}[architecture] * 1024
    products = {name for name, _, tensor_cores in kernels if tensor_cores == "True"}
    assert products == {"score", "bound", "differentiate"}
