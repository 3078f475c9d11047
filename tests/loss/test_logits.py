import inspect

import pytest
import torch

from elocute.loss import rnnt_loss
from tests.loss import oracle
from tests.loss.oracle import assert_same, make_case


def logits_case(device, classes=7, blank=-1):
    case = make_case([6, 1, 5], [3, 3, 0], classes=classes, blank=blank)
    logits = case.logits().detach()
    return case, logits.to(device, copy=True).requires_grad_(), logits.double().requires_grad_()


@pytest.mark.parametrize(("classes", "blank"), [(7, -1), (2500, 0), (2, 1)])
def test_equals_the_sum_over_alignments(device, classes, blank):
    case, logits, reference = logits_case(device, classes, blank)
    actual = rnnt_loss(logits, *case[4:], blank=blank, reduction="none")
    assert_same(actual, [logits], oracle.losses(reference, case, blank), [reference])


def test_log_probabilities_in_place_of_logits(device):
    case, logits, reference = logits_case(device)
    actual = rnnt_loss(logits.log_softmax(3), *case[4:], fused_log_softmax=False)
    assert_same(actual, [logits], oracle.losses(reference, case, -1).mean(), [reference])


def test_clamp_applies_before_the_reduction(device):
    case, logits, reference = logits_case(device)
    rnnt_loss(logits, *case[4:], clamp=0.1).backward()
    oracle.losses(reference, case, -1).sum().backward()
    expected = reference.grad.clamp(-0.1, 0.1).float() / 3
    torch.testing.assert_close(logits.grad.cpu(), expected)


def test_padding_may_hold_anything(device):
    case, logits, reference = logits_case(device)
    with torch.no_grad():
        logits[1, 1:] = logits[2, :, 1:] = torch.nan
    expected = oracle.losses(reference, case, -1).mean()
    assert_same(rnnt_loss(logits, *case[4:]), [logits], expected, [reference])


@pytest.mark.parametrize("options", [{}, {"clamp": 0.05}, {"fused_log_softmax": False}], ids=str)
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_matches_torchaudio(reduction, options):
    peer = pytest.importorskip(
        "torchaudio.functional", reason="runs under make test-slow"
    ).rnnt_loss
    ours, theirs = (
        [(p.name, p.default) for p in inspect.signature(function).parameters.values()]
        for function in (rnnt_loss, peer)
    )
    assert ours == theirs
    case = make_case([20, 13, 9], [4, 7, 1], classes=30, blank=-1)
    logits = case.logits().log_softmax(3).detach().requires_grad_()
    actual, expected = (
        function(logits, *(x.int() for x in case[4:]), reduction=reduction, **options)
        for function in (rnnt_loss, peer)
    )
    assert_same(actual, [logits], expected, [logits])
