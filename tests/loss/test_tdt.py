import random

import pytest
import torch

from elocute.loss import (
    _backends,
    _dropout,
    _skipping,
    forced_align,
    measure_skipping,
    tdt_loss,
    transducer_loss,
)
from elocute.loss.cpu import _kept_logits
from tests.loss import oracle
from tests.loss.oracle import assert_same, make_case, with_durations
from tests.loss.test_skipping import KINDS, sharp_case
from tests.loss.test_static import as_on_xla

USUAL = [0, 1, 2, 3, 4]
SHAPES = {
    "ragged": (USUAL, [5, 3, 4], [2, 1, 0]),
    "one frame": (USUAL, [1, 1], [3, 0]),
    "more labels than frames": ([0, 1], [2, 3], [6, 4]),
    "no zero": ([1, 2, 3], [6, 3], [3, 2]),
    "gaps, in no order": ([5, 0, 2], [7, 4], [2, 1]),
    "longer than the utterance": ([0, 1, 9], [3, 2], [2, 0]),
    "just one": ([1], [5, 2], [3, 1]),
}


def tdt_case(durations, frames, lengths, **options):
    return with_durations(make_case(frames, lengths, **options), len(durations))


def check(case, device, durations, activation="relu", total=oracle.recurse_tdt, **options):
    reference, case = case.to(dtype=torch.float64), case.to(device)
    logits = reference.logits(activation)
    expected = oracle.tdt_losses(logits, reference, durations, total=total, **options)
    options |= {"durations": durations, "activation": activation}
    assert_same(tdt_loss(*case, reduction="none", **options), case[:4], expected, reference[:4])


@pytest.mark.parametrize("shape", SHAPES)
def test_value_and_gradients_equal_the_sum_over_paths(device, shape):
    check(tdt_case(*SHAPES[shape]), device, SHAPES[shape][0], total=oracle.enumerate_tdt_paths)


@pytest.mark.parametrize("shape", SHAPES)
def test_as_on_xla(monkeypatch, shape):
    as_on_xla(monkeypatch)
    check(tdt_case(*SHAPES[shape]), "cpu", SHAPES[shape][0], sigma=0.1)


@pytest.mark.parametrize(
    "options", [{"blank": -1, "sigma": 0.05}, {"fastemit": 0.3, "delay_penalty": 0.2}], ids=str
)
def test_options(device, options):
    case = tdt_case(USUAL, [6, 3], [3, 2], blank=options.get("blank", 0))
    check(case, device, USUAL, "tanh", **options)


@pytest.mark.parametrize("seed", range(3))
def test_random_shapes(device, seed):
    draw = random.Random(seed)
    durations = draw.sample([0, 1, *draw.sample(range(2, 9), seed + 1)], seed + 3)
    frames, lengths = ([draw.randint(low, 14) for _ in range(3)] for low in (1, 0))
    sizes = {"width": draw.randint(1, 150), "classes": draw.randint(2, 200)}
    check(tdt_case(durations, frames, lengths, seed=seed, scale=3, **sizes), device, durations)


def test_it_agrees_with_transformers():
    theirs = pytest.importorskip("transformers.loss.loss_tdt").tdt_loss
    case = tdt_case(USUAL, [40, 23, 9], [12, 15, 1], classes=30, blank=-1)
    logits = case.logits().tensor_split([30], 3)
    expected = theirs(*logits, *case[4:], 29, USUAL, sigma=0.02, reduction="none")
    actual = tdt_loss(*case, durations=USUAL, blank=-1, sigma=0.02, reduction="none")
    assert_same(actual, case[:4], expected, case[:4])


def test_a_summed_loss_may_keep_its_logits(monkeypatch):
    monkeypatch.setattr(_kept_logits, "is_worthwhile", lambda *_: True)
    case = tdt_case(USUAL, [12, 7], [4, 3])
    expected = tdt_loss(*case, durations=USUAL, reduction="none").mean()
    assert_same(tdt_loss(*case, durations=USUAL, memory_budget=2000), case[:4], expected, case[:4])


def test_an_utterance_that_no_path_fits(device):
    case = tdt_case([0, 2], [4, 5], [2, 2]).to(device)
    losses = tdt_loss(*case, durations=[0, 2], reduction="none")
    assert losses.isinf().tolist() == [False, True]
    tdt_loss(*case, durations=[0, 2], zero_infinity=True).backward()
    assert case.enc.grad[0].any()
    assert not case.enc.grad[1].any()


def test_padding_is_never_read_and_nan_is_never_hidden(device):
    case = tdt_case(USUAL, [6, 3, 5], [1, 3, 2]).to(device)
    clean = tdt_loss(*case, durations=USUAL, reduction="none")
    with torch.no_grad():
        case.enc[1, 3:] = case.pred[0, 2:] = case.enc[2, 2, 1] = torch.nan
    losses = tdt_loss(*case, durations=USUAL, reduction="none")
    assert torch.equal(losses[:2], clean[:2])
    assert losses[2].isnan()


def test_dropout_reaches_tokens_and_durations_alike(device):
    case = tdt_case(USUAL, [6, 4], [3, 2], width=40)
    reference, case = case.to(dtype=torch.float64), case.to(device)
    torch.manual_seed(5)
    seeds = _dropout.draw_seeds(2, 0.6, case.enc.device).cpu()
    b, t, u = torch.cartesian_prod(*map(torch.arange, (2, 6, 4))).T
    keep = _dropout.keep_mask(seeds[b], t, u, 40, 0.6).view(2, 6, 4, 40)
    hidden = (reference.enc[:, :, None] + reference.pred[:, None]).relu() * keep / 0.4
    expected = oracle.tdt_losses(hidden @ reference.weight.T + reference.bias, reference, USUAL)
    torch.manual_seed(5)
    actual = tdt_loss(*case, durations=USUAL, reduction="none", dropout=0.6)
    assert_same(actual, case[:4], expected, reference[:4])


def test_omega_is_how_often_the_loss_is_the_transducers():
    case = tdt_case(USUAL, [6, 4], [3, 2])
    plain = transducer_loss(*case[:2], case.weight[:-5], case.bias[:-5], *case[4:])
    assert_same(tdt_loss(*case, durations=USUAL, sigma=0.5, omega=1), case[:4], plain, case[:4])
    torch.manual_seed(0)
    losses = torch.stack([tdt_loss(*case, durations=USUAL, omega=0.25) for _ in range(200)])
    assert set(losses.tolist()) == {plain.item(), tdt_loss(*case, durations=USUAL).item()}
    assert 35 < (losses == plain).sum() < 65


@pytest.mark.usefixtures("always")
def test_the_true_error_of_skipping_is_inside_the_reported_bound(monkeypatch):
    errors = []
    for seed in range(6):
        monkeypatch.setattr(_skipping, "REACHES", (10.0 ** (seed % 4), 1))
        case = with_durations(sharp_case(KINDS, seed), 5, seed).to(dtype=torch.float64)
        options = {"durations": USUAL, "skip_forward": True}
        report = measure_skipping(*case, skip_tolerance=[1e-4, 0.9][seed % 2], **options)
        error = tdt_loss(*case, reduction="none", skip_tolerance=0, **options) - report.loss
        assert ((error >= -1e-11) & (error <= report.error_bound + 1e-11)).all()
        errors.append(error)
    assert torch.stack(errors).max() > 1e-4  # so the bound was put to the test


@pytest.mark.usefixtures("always")
def test_skipping_on_every_backend(device):
    case = with_durations(sharp_case(["clear", "loose bounds"], most_frames=14, most_labels=6), 5)
    reference, case = case.to(dtype=torch.float64), case.to(device)
    options = {"durations": USUAL, "skip_forward": True}
    assert measure_skipping(*case, **options).scored[0] < 0.85
    expected = oracle.tdt_losses(reference.logits(), reference, USUAL)
    assert_same(tdt_loss(*case, reduction="none", **options), case[:4], expected, reference[:4])


@pytest.mark.parametrize("durations", [[0, 1, 3], [2, 1]])
def test_forced_alignment_finds_the_best_path(device, durations):
    case = tdt_case(durations, [7, 5, 4, 2], [3, 2, 0, 3], scale=3)
    actual = forced_align(*case.to(device), durations=durations)
    for b, length in enumerate(case.target_lengths.tolist()):
        arcs = oracle.tdt_arc_scores(case.logits().detach(), case, b, durations)
        paths = oracle.tdt_paths(len(arcs[0]), length, durations)
        scored = ((float(oracle.tdt_path_score(*arcs, path)), path) for path in paths)
        score, best = max(scored, default=(-torch.inf, ()))
        frames = [t for t, _, is_label, _ in best if is_label]
        assert actual.frames[b].tolist() == [*frames, *[-1] * (3 - len(frames))]
        assert actual.log_probability[b].item() == pytest.approx(score, rel=1e-5)


def test_the_gpus_self_check_covers_the_durations(interpreted, monkeypatch):
    arguments = interpreted, torch.device("cpu"), torch.float16, [0, 1, 3]
    _backends.self_check(*arguments)
    monkeypatch.setattr(interpreted._Chunks, "add_duration_gradients", lambda *_: None)
    with pytest.raises(ArithmeticError, match="self-check"):
        _backends.self_check(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"durations": []}, "durations must be"),
        ({"durations": [0]}, "durations must be"),
        ({"durations": [1, 1]}, "durations must be"),
        ({"durations": [-1, 1]}, "durations must be"),
        ({"durations": [0, 1.5]}, "durations must be"),
        ({"durations": range(12)}, "its 12 durations use up"),
        ({"durations": range(10)}, "a label must lie in 0 to 1"),
        ({"blank": 7}, "vocabulary of 7"),
        ({"sigma": -1}, "sigma"),
        ({"omega": 2}, "omega"),
    ],
    ids=str,
)
def test_a_wrong_argument_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        tdt_loss(*tdt_case(USUAL, [6, 4], [3, 2]), **{"durations": USUAL} | options)
