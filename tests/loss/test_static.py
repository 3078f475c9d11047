"""XLA's way to the losses, taken on the CPU."""

import pytest

from elocute.loss import _static, pruned_transducer_loss
from tests.loss.oracle import assert_same, make_case
from tests.loss.test_fused import SHAPES, check
from tests.loss.test_pruned import TOPOLOGIES, simple_logits


def as_on_xla(monkeypatch):
    monkeypatch.setattr(_static, "is_needed", lambda _: True)


@pytest.mark.parametrize("shape", SHAPES)
def test_value_and_gradients_equal_the_sum_over_alignments(monkeypatch, shape):
    as_on_xla(monkeypatch)
    check(make_case(*SHAPES[shape]), "cpu")


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_options(monkeypatch, topology):
    as_on_xla(monkeypatch)
    options = {"topology": topology, "blank": 3, "delay_penalty": 0.1, "fastemit": 0.1}
    check(make_case([6, 3, 5], [3, 3, 0], blank=3), "cpu", "tanh", **options)


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_the_pruned_loss_is_that_of_the_kernels(monkeypatch, topology):
    case = make_case([9, 6, 7], [4, 3, 0])
    logits = simple_logits(case)
    inputs = [*case[:4], *logits.values()]

    def total():
        return sum(pruned_transducer_loss(*case, **logits, band=2, topology=topology))

    expected = total()
    as_on_xla(monkeypatch)
    assert_same(total(), inputs, expected, inputs)
