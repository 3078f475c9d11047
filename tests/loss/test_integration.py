"""The losses among the rest of torch: autocast, the compiler, threads and forks."""

import os
import subprocess
import sys
import threading

import pytest
import torch
import torch._functorch.config

from elocute.loss import (
    _backends,
    _portable,
    forced_align,
    pruned_transducer_loss,
    rnnt_loss,
    tdt_loss,
    transducer_loss,
)
from elocute.loss.cpu import _threads
from tests.loss.conftest import needs_gpu
from tests.loss.oracle import Case, assert_same, make_case

# Donated buffers allow one backward pass only, and `assert_same` keeps the graph.
torch._functorch.config.donated_buffer = False

DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def every_loss(*tensors):
    case = Case(*tensors)
    simple = {"enc_logits": case.enc @ case.weight.T, "pred_logits": case.pred @ case.weight.T}
    options = {"fastemit": 0.1, "delay_penalty": 0.1, "zero_infinity": True}
    twice = (torch.cat([x, x]) for x in (case.weight, case.bias))
    return torch.stack(
        [
            transducer_loss(*case),
            transducer_loss(*case, reduction="none", topology="one_per_frame", **options).sum(),
            *pruned_transducer_loss(*case, **simple, band=3),
            rnnt_loss(case.logits(), *case[4:], blank=0),
            forced_align(*case).log_probability.sum(),
            tdt_loss(*case[:2], *twice, *case[4:], durations=range(7), sigma=0.1),
        ]
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(device, dtype):
    case = make_case([9, 7], [4, 2], width=64).to(device)
    with torch.autocast(device, dtype):
        actual = every_loss(case.enc.to(dtype), *case[1:])
    assert actual.dtype == torch.float32
    assert_same(actual, case[:4], every_loss(*case), case[:4], loss=1e-2, gradient=0.1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.thorough
def test_compiles_as_one_graph(device):
    compiled = torch.compile(every_loss, fullgraph=True, dynamic=True, backend="aot_eager")
    for shape in (([9, 6], [4, 2]), ([11, 8, 5], [3, 5, 1])):
        case = make_case(*shape).to(device)
        assert_same(compiled(*case), case[:4], every_loss(*case), case[:4])
    with pytest.raises(ValueError, match="enc_lengths"):
        compiled(*case._replace(enc_lengths=case.enc_lengths + 1))


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=needs_gpu)]
)
def test_compiles_with_inductor(device):
    case = make_case([9, 6], [4, 2]).to(device)
    assert_same(torch.compile(every_loss)(*case), case[:4], every_loss(*case), case[:4])
    dropping = torch.compile(lambda: transducer_loss(*case, dropout=0.5), fullgraph=True)
    assert dropping() != dropping()


@pytest.mark.parametrize("device", DEVICES)
def test_the_same_call_gives_the_same_bits(device):
    case = make_case([200, 150, 90], [40, 55, 7], width=96, classes=300).to(device)
    first, second = (torch.autograd.grad(transducer_loss(*case), case[:4]) for _ in range(2))
    assert all(map(torch.equal, first, second))


@pytest.fixture
def two_threads():
    if _threads._parallel_region() is None:
        pytest.skip("this build of torch has no GNU-style OpenMP")
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_ranges_run_side_by_side_and_come_back_in_order(two_threads):
    both_here = threading.Barrier(2, timeout=30)

    def work(start, stop):
        both_here.wait()
        return start, stop

    assert _threads.map_ranges(work, 11, grain=1) == [(0, 5), (5, 11)]


def test_an_error_on_a_thread_reaches_the_caller(two_threads):
    with pytest.raises(ZeroDivisionError):
        _threads.map_ranges(lambda start, stop: 1 // (stop - 10), 10, grain=1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_data_workers_can_use_the_loss_after_their_parent_has(two_threads):
    case = make_case([90, 70], [30, 21], width=64, classes=200)
    expected = transducer_loss(*case).item()
    loader = torch.utils.data.DataLoader(
        range(2),
        collate_fn=lambda _: transducer_loss(*case).item(),
        num_workers=1,
        multiprocessing_context="fork",
        timeout=120,
    )
    assert list(loader) == pytest.approx([expected] * 2)


def test_a_failed_self_check_falls_back_with_a_warning(monkeypatch):
    pytest.importorskip("triton")

    def fail(*_):
        raise ArithmeticError("the self-check is off by 1")

    monkeypatch.setattr(_backends, "self_check", fail)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    with pytest.warns(RuntimeWarning, match="off by 1.*using plain torch"):
        assert _backends._backend.__wrapped__(torch.device("cuda"), torch.float16) is _portable


def test_an_old_gpu_is_told_why_it_has_no_kernels(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (6, 1))
    with pytest.warns(RuntimeWarning, match="compute capability 7.0, and it has 6.1"):
        assert _backends._backend.__wrapped__(torch.device("cuda"), torch.float16) is _portable


@pytest.mark.thorough
def test_needs_nothing_else_of_elocute():
    program = (
        "import sys, elocute.loss;"
        "print([m for m in sys.modules if m.split('.')[0] in ('pydantic', 'soundfile', 'numba')"
        " or m.startswith('elocute.') and not m.startswith('elocute.loss')])"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.strip() == "[]"
