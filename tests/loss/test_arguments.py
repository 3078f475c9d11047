import pytest
import torch

from elocute.loss import pruned_transducer_loss, rnnt_loss, transducer_loss
from tests.loss.oracle import make_case

CASE = make_case([5, 4], [2, 3])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("enc", torch.zeros(2, 5)),
        ("enc", torch.zeros(2, 0, 12)),
        ("enc", torch.zeros(2, 5, 12, dtype=torch.int64)),
        ("pred", torch.zeros(3, 4, 12)),
        ("pred", torch.zeros(2, 4, 11)),
        ("pred", torch.zeros(2, 4, 12, device="meta")),
        ("weight", torch.zeros(12, 7)),
        ("bias", torch.zeros(8)),
        ("targets", torch.ones(2, 3)),
        ("targets", torch.tensor([[1, 7, 1], [1, 1, 1]])),
        ("targets", torch.tensor([[1, 1, 1], [1, 1, -1]])),
        ("targets", torch.tensor([[0, 1, 1], [1, 1, 1]])),
        ("enc_lengths", [5, 4]),
        ("enc_lengths", torch.tensor([5])),
        ("enc_lengths", torch.tensor([6, 4])),
        ("enc_lengths", torch.tensor([5, 0])),
        ("target_lengths", torch.tensor([2, 4])),
        ("target_lengths", torch.tensor([-1, 3])),
        ("blank", 7),
        ("blank", -8),
        ("activation", "gelu"),
        ("reduction", "average"),
        ("topology", "modified"),
        ("dropout", 1.0),
        ("fastemit", -0.1),
        ("delay_penalty", float("nan")),
        ("skip_tolerance", 1),
        ("memory_budget", -1),
    ],
)
def test_a_wrong_argument_is_named(name, value):
    with pytest.raises(ValueError, match=rf"^{name}\b"):
        transducer_loss(**{**CASE._asdict(), name: value})


def test_lengths_may_not_outrun_pred_or_targets():
    for short in ({"pred": CASE.pred[:, :3]}, {"targets": CASE.targets[:, :2]}):
        with pytest.raises(ValueError, match=r"target_lengths\[1\] is 3; .* 0 to 2"):
            transducer_loss(*CASE._replace(**short))


@pytest.mark.parametrize(
    ("name", "value"),
    [("band", 1), ("enc_logits", torch.zeros(2, 5, 6)), ("pred_logits", torch.zeros(2, 3, 7))],
)
def test_a_wrong_pruning_argument_is_named(name, value):
    simple = {"enc_logits": torch.zeros(2, 5, 7), "pred_logits": torch.zeros(2, 4, 7)}
    with pytest.raises(ValueError, match=rf"^{name}\b"):
        pruned_transducer_loss(*CASE, **{**simple, name: value})


def test_rnnt_loss_uses_its_own_argument_names():
    with pytest.raises(ValueError, match=r"^logit_lengths\[0\] is 5"):
        rnnt_loss(torch.zeros(2, 4, 4, 7), *CASE[4:], blank=0)
    with pytest.raises(ValueError, match=r"^logits must have shape"):
        rnnt_loss(torch.zeros(2, 4, 7), *CASE[4:])
