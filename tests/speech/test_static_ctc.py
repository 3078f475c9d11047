import torch
from torch.nn import functional

from elocute.data.tokenizers.base import BLANK
from elocute.speech.heads.ctc.paths import static_ctc_loss


def test_xlas_ctc_loss_and_its_gradient_are_torchs():
    torch.manual_seed(0)
    logits = torch.randn(4, 9, 5, dtype=torch.float64, requires_grad=True)
    tokens = torch.tensor([[1, 1, 2, 2], [3, 4, 3, 0], [0, 0, 0, 0], [2, 0, 0, 0]])
    lengths, token_lengths = torch.tensor([9, 5, 4, 1]), torch.tensor([4, 3, 0, 1])
    ours = static_ctc_loss(logits.log_softmax(2), lengths, tokens, token_lengths)
    theirs = functional.ctc_loss(
        logits.log_softmax(2).transpose(0, 1), tokens, lengths, token_lengths, BLANK, "none"
    )
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), logits) for x in (ours, theirs)))
