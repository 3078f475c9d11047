import random

import pytest
import torch

from elocute.loss import pruned_transducer_loss, transducer_loss
from tests.loss import oracle
from tests.loss.oracle import assert_same, make_case

TOPOLOGIES = ["standard", "one_per_frame"]


def simple_logits(case, seed=1, scale=1.0):
    generator = torch.Generator().manual_seed(seed)
    return {
        name: (scale * torch.randn(*like.shape[:2], len(case.weight), generator=generator))
        .to(like)
        .requires_grad_()
        for name, like in (("enc_logits", case.enc), ("pred_logits", case.pred))
    }


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_the_simple_loss_is_the_exact_loss_of_added_logits(device, topology):
    case = make_case([6, 4, 5], [3, 2, 0])
    reference, case = case.to(dtype=torch.float64), case.to(device)
    ours, theirs = simple_logits(case), simple_logits(reference)
    with torch.no_grad():
        ours["enc_logits"][1, 4:] = ours["pred_logits"][2, 1:] = torch.nan
    _, actual = pruned_transducer_loss(*case, **ours, band=2, reduction="none", topology=topology)
    logits = theirs["enc_logits"][:, :, None] + theirs["pred_logits"][:, None]
    expected = oracle.losses(logits, reference, topology=topology)
    assert_same(actual, list(ours.values()), expected, list(theirs.values()))


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_a_band_as_tall_as_the_lattice_is_exact(device, topology):
    case = make_case([9, 6], [4, 3]).to(device)
    actual, _ = pruned_transducer_loss(*case, **simple_logits(case), band=5, topology=topology)
    assert_same(actual, case[:4], transducer_loss(*case, topology=topology), case[:4])


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_the_band_always_holds_a_path_and_bounds_the_loss_from_above(topology):
    draw = random.Random(0).randint
    for seed in range(60):
        frames = [draw(1, 12) for _ in range(4)]
        lengths = [draw(0, 25 if topology == "standard" else count) for count in frames]
        case = make_case(frames, lengths, seed=seed)
        options = {"topology": topology, "reduction": "none"}
        simple = simple_logits(case, seed, scale=6)
        actual, _ = pruned_transducer_loss(*case, **simple, band=draw(2, 4), **options)
        assert actual.isfinite().all()
        assert (actual >= transducer_loss(*case, **options) - 1e-4).all()


def test_the_band_follows_the_simple_joiner():
    """With both joiners sure of the same late alignment, a narrow band loses nothing."""
    frames, length, classes = 40, 8, 9
    enc = torch.zeros(1, frames, classes)
    enc[..., 0] = 8
    enc[0, torch.arange(length) + 30, torch.arange(length) + 1] = 12
    pred = 20 * (torch.eye(classes).roll(1, 1)[None] - 1)
    pred[..., 0] = 0
    rest = (torch.arange(1, 9)[None], torch.tensor([frames]), torch.tensor([length]))
    case = (enc + 20, pred, torch.eye(classes), None, *rest)
    actual, simple = pruned_transducer_loss(*case, enc_logits=enc, pred_logits=pred, band=3)
    assert actual.item() == pytest.approx(simple.item(), abs=0.01)
    misled, _ = pruned_transducer_loss(*case, enc_logits=enc.roll(-28, 1), pred_logits=pred, band=3)
    assert misled > actual + 10
