"""The forward pass that scores few nodes, on lattices that are built to mislead it."""

import random

import pytest
import torch

from elocute.loss import _skipping, forced_align, measure_skipping, transducer_loss
from elocute.loss._fused import prepare_batch
from tests.loss import oracle
from tests.loss.oracle import Case, assert_same

TOPOLOGIES = ["standard", "one_per_frame"]
CLASSES = 40
STRANGER = CLASSES - 1  # a class that no transcript has


def heard(kind, draw, frames, labels):
    """[T, V]: logits that spike where the encoder hears a label."""
    logits = torch.zeros(frames, CLASSES)
    logits[:, 0] = 9
    half = frames // 2

    def say(tokens, start, stop, loudness=18):
        for frame, token in zip(
            sorted(draw.sample(range(start, stop), len(tokens))), tokens, strict=True
        ):
            logits[frame, token] = loudness

    if kind == "two alignments":
        say(labels, 0, half, 9)
        say(labels, half, frames, 9)
    elif kind == "wrong transcript":
        say([draw.randrange(1, CLASSES) for _ in labels], 0, frames)
    elif kind == "late surprise":  # the early alignment leads until its last label
        say(labels[:-1], 0, half, 10)
        say(labels, half, frames, 8)
    else:
        say(labels, 0, frames)
    if kind == "loose bounds":  # the bounds do not see this class
        logits[:, STRANGER] = torch.tensor([draw.choice([0, 5, 14]) for _ in range(frames)])
    return logits


KINDS = ["clear", "two alignments", "wrong transcript", "late surprise", "loose bounds"]


def sharp_case(kinds, seed=0, most_frames=40, most_labels=9):
    """The output layer is nearly the identity, so that `enc + pred` are the logits."""
    draw, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    frames = [draw.randint(2 * most_labels, most_frames) for _ in kinds]
    lengths = [draw.randint(most_labels // 2, most_labels) for _ in kinds]
    targets = torch.randint(1, STRANGER, (len(kinds), most_labels), generator=generator)
    enc = torch.zeros(len(kinds), most_frames, CLASSES)
    for b, kind in enumerate(kinds):
        enc[b, : frames[b]] = heard(kind, draw, frames[b], targets[b, : lengths[b]].tolist())
    pred = torch.randn(len(kinds), most_labels + 1, CLASSES, generator=generator)
    if "late surprise" in kinds:  # which also makes waiting dear, once it has been missed
        b = kinds.index("late surprise")
        pred[b, lengths[b] - 1, STRANGER] += 10
    weight = torch.eye(CLASSES) + 0.01 * torch.randn(CLASSES, CLASSES, generator=generator)
    bias = torch.randn(CLASSES, generator=generator) / 4
    return Case(enc, pred, weight, bias, targets, torch.tensor(frames), torch.tensor(lengths)).to()


def exact_losses(case, **options):
    return oracle.losses(case.logits(), case, total=oracle.recurse, **options)


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize(("dtype", "rounding"), [(torch.float64, 1e-11), (torch.float32, 5e-5)])
def test_the_true_error_is_inside_the_reported_bound(
    monkeypatch, always, topology, dtype, rounding
):
    errors, shares = [], []
    for seed in range(24):
        # A timid first round ends nearer to the limit than the usual one does.
        monkeypatch.setattr(_skipping, "REACHES", (10.0 ** (seed % 4), 1))
        tolerance = [1e-4, 1e-2, 0.9][seed % 3]
        options = {"topology": topology, "delay_penalty": 0.05 * (seed % 5 == 0)}
        case = sharp_case(KINDS, seed)
        report = measure_skipping(
            *case.to(dtype=dtype), skip_tolerance=tolerance, skip_forward=True, **options
        )
        error = exact_losses(case.to(dtype=torch.float64), **options).detach() - report.loss
        assert (error >= -rounding).all()
        assert (error <= report.error_bound + rounding).all()
        assert (report.error_bound <= 1.0001 * tolerance / 10).all()
        errors.append(error)
        shares.append(report.scored)
    assert torch.stack(errors).max() > 1e-3  # so the bound was put to the test
    assert torch.stack(shares)[:, 0].mean() < 0.5


@pytest.mark.parametrize(
    "options",
    [{}, {"topology": "one_per_frame", "fastemit": 0.3}, {"delay_penalty": 0.1}],
    ids=str,
)
def test_value_and_gradients_on_every_backend(device, always, options):
    case = sharp_case(["clear", "loose bounds"], most_frames=16, most_labels=6)
    reference, case = case.to(dtype=torch.float64), case.to(device)
    assert measure_skipping(*case, skip_forward=True).scored[0] < 0.85
    actual = transducer_loss(*case, reduction="none", skip_forward=True, **options)
    assert_same(actual, case[:4], exact_losses(reference, **options), reference[:4])


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_the_bounds_see_the_same_dropout_and_any_blank(device, always, activation):
    case = sharp_case(["clear", "clear"], most_frames=16, most_labels=6)
    gain = 12 if activation == "tanh" else 1
    case = case._replace(
        enc=case.enc / gain,
        pred=case.pred / gain,
        weight=gain * case.weight.roll(-1, 0),
        targets=case.targets - 1,
    ).to(device)
    options = {"blank": -1, "activation": activation, "dropout": 0.05}

    def seeded(function, **more):
        torch.manual_seed(3)
        return function(*case, **options, **more)

    assert seeded(measure_skipping, skip_forward=True).scored.min() < 0.8
    actual, expected = (seeded(transducer_loss, skip_forward=x) for x in (True, False))
    assert_same(actual, case[:4], expected, case[:4])


def test_an_utterance_with_many_classes_is_scored_whole(always):
    case = sharp_case(["clear", "clear"], most_frames=90, most_labels=40)
    case = case._replace(target_lengths=torch.tensor([40, 8]))
    report = measure_skipping(*case)
    assert report.scored[0] == 1 > report.scored[1]
    reference = case.to(dtype=torch.float64)
    actual = transducer_loss(*case, reduction="none")
    assert_same(actual, case[:4], exact_losses(reference), reference[:4])


@pytest.mark.parametrize("poisoned", ["enc", "pred", "weight"])
def test_nan_is_not_skipped(always, poisoned):
    case = sharp_case(["clear"])
    with torch.no_grad():
        getattr(case, poisoned)[(STRANGER, 1) if poisoned == "weight" else (0, 2, 1)] = torch.nan
    assert transducer_loss(*case).isnan()


def widened(case, classes=1024, width=512):
    """The same lattices at a real size: the new classes are unlikely, and the new units idle."""
    enc, pred = (torch.nn.functional.pad(x, (0, width - CLASSES)) for x in case[:2])
    weight = torch.nn.functional.pad(case.weight, (0, width - CLASSES, 0, classes - CLASSES))
    bias = torch.nn.functional.pad(case.bias, (0, classes - CLASSES), value=-4)
    return Case(enc, pred, weight, bias, *case[4:]).to()


def test_it_is_on_by_default_and_goes_dense_where_it_cannot_win():
    case = widened(sharp_case(["clear"] * 2, most_frames=100, most_labels=30))
    assert measure_skipping(*case).scored.max() < 0.35
    for off in {"skip_tolerance": 0}, {"skip_forward": False}:
        assert measure_skipping(*case, **off).scored.min() == 1
    untrained = oracle.make_case([60, 50], [20, 15], width=512, classes=1024)
    assert _skipping.is_untrained(*joiner_and_lattice(untrained))
    assert measure_skipping(*untrained).scored.min() == 1
    first, second = (torch.autograd.grad(transducer_loss(*case), case[:4]) for _ in range(2))
    assert all(map(torch.equal, first, second))


def joiner_and_lattice(case):
    joiner, *sizes = prepare_batch(*case, 0, "relu", 0.0)
    return joiner, joiner.lattice(*sizes)


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("trusts_bounds", [False, True])
def test_forced_alignment_stays_exact(monkeypatch, always, topology, trusts_bounds):
    if trusts_bounds:  # nothing is scored at first, so the best path must be checked
        monkeypatch.setattr(_skipping, "REACHES", (1e30,))
    for seed in range(5):
        case = sharp_case(KINDS, seed)
        actual = forced_align(*case, topology=topology)
        expected = forced_align(*case.to(dtype=torch.float64), topology=topology)
        assert torch.equal(actual.frames, expected.frames)
        torch.testing.assert_close(actual.log_probability, expected.log_probability.float())
