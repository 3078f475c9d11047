"""Sizes and types that only a real GPU can run."""

import math

import pytest
import torch

from elocute.loss import _backends, _portable, rnnt_loss, transducer_loss
from tests.loss import oracle
from tests.loss.conftest import needs_gpu

pytestmark = needs_gpu


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize(
    ("dtype", "loss", "gradient"),
    [(torch.float32, 1e-5, 1e-4), (torch.float16, 1e-4, 2e-3), (torch.bfloat16, 1e-3, 2e-2)],
)
def test_a_real_sized_batch(monkeypatch, dtype, loss, gradient, activation):
    monkeypatch.setattr("elocute.loss.triton._backend.WORKSPACE_BYTES", 2**25)  # several chunks
    case = oracle.make_case([244, 230, 227], [96, 40, 71], 640, 1024).to("cuda", dtype)
    assert _backends.backend_for(case.enc) is not _portable
    reference = case.to(dtype=torch.float64)
    expected = oracle.losses(reference.logits(activation), reference, total=oracle.recurse)
    actual = transducer_loss(*case, activation=activation, reduction="none")
    oracle.assert_same(actual, case[:4], expected, reference[:4], loss, gradient)


def test_more_rows_than_a_block_has_threads():
    case = oracle.make_case([300, 50], [1500, 1100], 16, 8).to("cuda")
    reference = case.to(dtype=torch.float64)
    expected = oracle.losses(reference.logits(), reference, total=oracle.recurse)
    oracle.assert_same(transducer_loss(*case, reduction="none"), case[:4], expected, reference[:4])


def test_more_than_2_to_the_31_logits():
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of GPU memory")
    batch, frames, length, classes = 33, 256, 63, 4096
    case = oracle.make_case([frames] * batch, [length] * batch, 32, classes).to("cuda", torch.half)
    targets = case.targets[:1].expand(batch, -1)
    paths = math.comb(frames + length - 1, length)
    expected = [(frames + length) * math.log(classes) - math.log(paths)] * batch
    fused = transducer_loss(*case[:2], case.weight * 0, None, *case[4:], reduction="none")
    assert fused.tolist() == pytest.approx(expected)
    logits = case.enc.new_zeros(batch, frames, length + 1, classes, requires_grad=True)
    losses = rnnt_loss(logits, targets, *case[5:], blank=0, reduction="none")
    assert losses.tolist() == pytest.approx(expected)
    losses.sum().backward()
    assert logits.grad[0].any()
    assert torch.equal(logits.grad[0], logits.grad[-1])
