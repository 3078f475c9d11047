import math
import random

import pytest
import torch

from elocute.loss import _dropout, measure_skipping, transducer_loss
from elocute.loss.cpu import _kept_logits
from tests.loss import oracle
from tests.loss.oracle import assert_same, make_case, relative_error

SHAPES = {
    "ragged": ([6, 4, 5], [3, 2, 0]),
    "no labels at all": ([4, 2], [0, 0]),
    "one frame": ([1, 1], [3, 0]),
    "more labels than frames": ([2, 3], [10, 4]),
}


def check(case, device, activation="relu", total=oracle.enumerate_paths, ours=None, **options):
    reference, case = case.to(dtype=torch.float64), case.to(device)
    expected = oracle.losses(reference.logits(activation), reference, total=total, **options)
    for reduction, value in (("none", expected), ("mean", expected.mean())):
        actual = transducer_loss(
            *case, activation=activation, reduction=reduction, **options, **(ours or {})
        )
        assert_same(actual, case[:4], value, reference[:4])


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("shape", SHAPES)
def test_value_and_gradients_equal_the_sum_over_alignments(device, shape, activation):
    check(make_case(*SHAPES[shape]), device, activation)


@pytest.mark.parametrize(
    "options",
    [
        {"blank": 3},
        {"blank": -1},
        {"topology": "one_per_frame"},
        {"fastemit": 0.3},
        {"delay_penalty": 0.2},
        {"topology": "one_per_frame", "delay_penalty": 0.1, "fastemit": 0.1},
    ],
    ids=str,
)
def test_options(device, options):
    check(make_case([6, 3, 5], [3, 3, 0], blank=options.get("blank", 0)), device, **options)


@pytest.mark.parametrize("seed", range(4))
def test_random_shapes(device, seed):
    draw = random.Random(seed).randint
    batch, classes = draw(1, 4), draw(2, 200)
    frames, lengths = ([draw(low, 20) for _ in range(batch)] for low in (1, 0))
    blank = draw(0, classes - 1)
    case = make_case(frames, lengths, draw(1, 150), classes, blank, seed, scale=3)
    check(case, device, ["relu", "tanh"][seed % 2], oracle.recurse, blank=blank)


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("budget", [0, 100, 400_000, 2_000_000, 2**30])
def test_any_memory_budget_and_thread_count(monkeypatch, budget, threads):
    monkeypatch.setattr(_kept_logits, "is_worthwhile", lambda *_: budget > 0)
    case = make_case([90, 30, 25, 70], [30, 8, 0, 21], width=64, classes=200)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        check(case, "cpu", total=oracle.recurse, ours={"memory_budget": budget})
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("topology", ["standard", "one_per_frame"])
def test_the_two_oracles_agree(topology):
    case = make_case(*SHAPES["ragged"]).to(dtype=torch.float64)
    by_rows = oracle.losses(case.logits(), case, topology=topology, total=oracle.recurse)
    torch.testing.assert_close(by_rows, oracle.losses(case.logits(), case, topology=topology))


def test_float64_passes_gradcheck():
    case = make_case([3, 2], [2, 1], width=3, classes=4).to(dtype=torch.float64)
    options = {"activation": "tanh", "reduction": "none", "skip_tolerance": 0}
    assert torch.autograd.gradcheck(lambda *x: transducer_loss(*x, *case[4:], **options), case[:4])


def test_uniform_logits_give_the_closed_form(device):
    frames, length, classes = 40, 15, 50
    case = make_case([frames], [length], classes=classes).to(device)
    loss = transducer_loss(case.enc, case.pred, case.weight * 0, None, *case[4:])
    paths = math.comb(frames + length - 1, length)
    assert loss.item() == pytest.approx((frames + length) * math.log(classes) - math.log(paths))


def test_a_constant_added_to_every_logit_changes_nothing(device):
    case = make_case(*SHAPES["ragged"]).to(device)
    shifted = transducer_loss(*case._replace(bias=case.bias + 100))
    assert_same(shifted, case[:4], transducer_loss(*case), case[:4])


@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_padding_is_never_read_and_gets_no_gradient(device, reduction):
    clean = make_case([6, 3], [1, 3]).to(device)
    dirty = clean.to(device)._replace(targets=clean.targets.clone())
    with torch.no_grad():
        dirty.enc[1, 3:] = dirty.pred[0, 2:] = torch.nan
        dirty.targets[0, 1:] = 10**9
    actual, expected = (transducer_loss(*case, reduction=reduction) for case in (dirty, clean))
    assert_same(actual, dirty[:4], expected, clean[:4], loss=1e-12, gradient=1e-6)
    actual.sum().backward()
    assert not dirty.enc.grad[1, 3:].any()
    assert not dirty.pred.grad[0, 2:].any()


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("topology", ["standard", "one_per_frame"])
def test_a_non_finite_input_spoils_its_own_utterance_only(device, poison, topology):
    case = make_case([6, 5], [3, 2]).to(device)
    with torch.no_grad():
        case.enc[0, 2, 1] = poison
    losses = transducer_loss(*case, reduction="none", topology=topology, zero_infinity=True)
    assert losses.isnan().tolist() == [True, False]
    transducer_loss(*case, topology=topology).backward()
    assert case.weight.grad.isnan().any()


@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_an_utterance_with_no_alignment(device, reduction):
    case = make_case([2, 5], [4, 2]).to(device)
    options = {"topology": "one_per_frame", "reduction": reduction}
    assert transducer_loss(*case, **options).sum() == torch.inf
    second = oracle.Case(case.enc[1:], case.pred[1:], *case[2:4], *(x[1:] for x in case[4:]))
    actual = transducer_loss(*case, zero_infinity=True, **options).sum()
    assert_same(actual, case[:4], transducer_loss(*second, **options).sum(), case[:4])


def test_a_whole_batch_with_no_alignment(device):
    case = make_case([2], [4]).to(device)
    loss = transducer_loss(*case, topology="one_per_frame", zero_infinity=True)
    loss.backward()
    assert loss == 0
    assert not any(x.grad.any() for x in case[:4])


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_dropout_uses_one_mask_in_both_passes(device, activation, reduction):
    case = make_case([6, 4], [3, 2], width=40)
    reference, case = case.to(dtype=torch.float64), case.to(device)
    torch.manual_seed(5)
    seeds = _dropout.draw_seeds(2, 0.6, case.enc.device).cpu()
    b, t, u = torch.cartesian_prod(*map(torch.arange, (2, 6, 4))).T
    keep = _dropout.keep_mask(seeds[b], t, u, 40, 0.6).view(2, 6, 4, 40)
    hidden = getattr(torch, activation)(reference.enc[:, :, None] + reference.pred[:, None])
    expected = oracle.losses(hidden * keep / 0.4 @ reference.weight.T + reference.bias, reference)
    torch.manual_seed(5)
    actual = transducer_loss(*case, activation=activation, reduction=reduction, dropout=0.6)
    assert_same(actual, case[:4], expected.sum_to_size(actual.shape), reference[:4])


def test_dropout_masks_look_independent():
    t, u = torch.cartesian_prod(torch.arange(200), torch.arange(100)).T
    dropped = (~_dropout.keep_mask(torch.full_like(t, 7), t, u, 256, 0.1)).float()
    assert (dropped.mean(0) - 0.1).abs().max() < 0.012
    assert dropped.mean(1).std() == pytest.approx((0.1 * 0.9 / 256) ** 0.5, rel=0.05)
    assert (torch.corrcoef(dropped.T) - torch.eye(256)).abs().max() < 0.05
    for neighbour in (1, 100):
        assert (dropped[neighbour:] * dropped[:-neighbour]).mean() == pytest.approx(0.01, rel=0.03)


@pytest.mark.parametrize("tolerance", [1e-4, 1e-2, 0.5])
def test_the_dropped_gradient_stays_within_its_bound(tolerance):
    """The bias gradient is the sum of the logits' gradients, to which the bound applies."""
    frames, length = 120, 40
    case = make_case([frames], [length], classes=30)
    counts = [measure_skipping(*case, skip_tolerance=x).differentiated for x in (0, tolerance)]
    exact, skipping = (transducer_loss(*case, skip_tolerance=x) for x in (0, tolerance))
    assert exact == skipping
    assert counts[1] < 0.7 * counts[0]
    dense, sparse = (torch.autograd.grad(loss, case.bias)[0] for loss in (exact, skipping))
    assert 0 < (dense - sparse).abs().sum() <= 2 * tolerance * (frames + length)


def test_gradients_scale_with_a_huge_or_tiny_loss_scale(device):
    case = make_case(*SHAPES["ragged"]).to(device)
    losses = transducer_loss(*case, reduction="none").sum()
    plain = torch.autograd.grad(losses, case.enc, retain_graph=True)[0]
    for scale in (2.0**40, 2.0**-100):
        scaled = torch.autograd.grad(losses * scale, case.enc, retain_graph=True)[0]
        assert relative_error(scaled.double() / scale, plain) < 1e-6


def test_strided_inputs_and_int32_lengths(device):
    case = make_case(*SHAPES["ragged"]).to(device)
    strided = (x.transpose(0, -1).contiguous().transpose(0, -1) for x in case[:4])
    actual = transducer_loss(*strided, *(x.int().cpu() for x in case[4:]))
    assert_same(actual, case[:4], transducer_loss(*case), case[:4])


def test_inference_mode():
    case = make_case([90, 70], [30, 21], width=64, classes=200)
    with torch.inference_mode():
        actual = transducer_loss(*(x.clone() for x in case))
    torch.testing.assert_close(actual, transducer_loss(*case))


def test_rounding_does_not_add_up_over_confident_frames():
    case = oracle.make_case([2000], [1], width=8, classes=40)
    with torch.no_grad():
        case.weight[0], case.bias[0] = 1.0, 9.123456
        case.enc.abs_().add_(1)
        case.pred.abs_()
    exact = transducer_loss(*case.to(dtype=torch.float64))
    assert transducer_loss(*case).item() == pytest.approx(exact.item(), abs=1e-4)
