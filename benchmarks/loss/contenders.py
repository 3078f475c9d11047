"""Each contender takes the inputs and gives a function that runs forward and backward once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from benchmarks.loss.shapes import Inputs
from tests.loss import oracle

BAND = 5
Step = Callable[[], tuple[Tensor, ...]]  # the summed loss, then its gradients


def _step(loss: Callable[[], Tensor], *parameters: Tensor) -> Step:
    return lambda: ((value := loss()).detach(), *torch.autograd.grad(value, parameters))


def _joint(x: Inputs, enc: Tensor, pred: Tensor) -> Tensor:
    return functional.linear(functional.dropout((enc + pred).relu_(), x.dropout), x.weight, x.bias)


def _logits(x: Inputs) -> Tensor:
    return _joint(x, x.enc[:, :, None], x.pred[:, None])


def _torchaudio_loss(x: Inputs, logits: Tensor) -> Tensor:
    from torchaudio.functional import rnnt_loss

    # Its float16 path also sums in float16, which is far from exact at these lengths.
    return rnnt_loss(logits.float(), x.targets, x.frames, x.lengths, blank=0, reduction="sum")


def torchaudio(x: Inputs) -> Step:
    return _step(lambda: _torchaudio_loss(x, _logits(x)), *x.parameters)


def _one_at_a_time(x: Inputs, loss: Callable[[Inputs], Tensor]) -> Step:
    def step() -> tuple[Tensor, ...]:
        totals = [x.enc.new_zeros((), dtype=torch.float64), *map(torch.zeros_like, x.parameters)]
        for b in range(len(x.enc)):
            results = _step(partial(loss, x.utterance(b)), *x.parameters)()
            for total, result in zip(totals, results, strict=True):
                total += result
        return tuple(totals)

    return step


def torchaudio_by_utterance(x: Inputs) -> Step:
    return _one_at_a_time(x, lambda one: _torchaudio_loss(one, _logits(one)))


def float64(x: Inputs) -> Step:
    """The yardstick: plain autograd, on the tests' own recursion."""

    def arcs(one: Inputs, enc: Tensor) -> tuple[Tensor, Tensor]:
        scores = _joint(one, enc[:, None], one.pred).log_softmax(2)
        labels = one.targets[0, :, None].long().expand(len(enc), -1, -1)
        return scores[:, :, 0].clone(), scores[:, :-1].gather(2, labels)[:, :, 0]

    def loss(one: Inputs) -> Tensor:
        chunks = one.enc[0].split(max(1, 30_000 // one.pred.shape[1]))
        run = partial(checkpoint, arcs, use_reentrant=False) if len(chunks) > 1 else arcs
        blank, label = map(torch.cat, zip(*(run(one, chunk) for chunk in chunks), strict=True))
        return -oracle.recurse(blank, label, one_per_frame=False)

    return _one_at_a_time(x.to(x.enc.device, torch.float64), loss)


def _fast_rnnt_arguments(x: Inputs) -> dict[str, Any]:
    zeros = torch.zeros_like(x.frames)
    boundary = torch.stack([zeros, zeros, x.lengths, x.frames], 1).long()
    return {
        "symbols": x.targets.long(),
        "termination_symbol": 0,
        "boundary": boundary,
        "reduction": "sum",
    }


def fast_rnnt_exact(x: Inputs) -> Step:
    import fast_rnnt

    return _step(lambda: fast_rnnt.rnnt_loss(_logits(x), **_fast_rnnt_arguments(x)), *x.parameters)


def _simple_logits(x: Inputs) -> list[Tensor]:
    return [functional.linear(side, x.weight, x.bias) for side in (x.enc, x.pred)]


def fast_rnnt_pruned(x: Inputs) -> Step:
    import fast_rnnt

    def loss() -> Tensor:
        common, (am, lm) = _fast_rnnt_arguments(x), _simple_logits(x)
        simple, gradients = fast_rnnt.rnnt_loss_simple(lm, am, return_grad=True, **common)
        ranges = fast_rnnt.get_rnnt_prune_ranges(*gradients, common["boundary"], BAND)
        logits = _joint(x, *fast_rnnt.do_rnnt_pruning(x.enc, x.pred, ranges))
        return fast_rnnt.rnnt_loss_pruned(logits, ranges=ranges, **common) + 0.5 * simple

    return _step(loss, *x.parameters)


def elocute(x: Inputs, **options: Any) -> Step:
    from elocute.loss import transducer_loss

    loss = partial(transducer_loss, *x.arguments, reduction="sum", dropout=x.dropout, **options)
    return _step(loss, *x.parameters)


def elocute_pruned(x: Inputs) -> Step:
    from elocute.loss import pruned_transducer_loss

    def loss() -> Tensor:
        simple_logits = dict(zip(("enc_logits", "pred_logits"), _simple_logits(x), strict=True))
        banded, simple = pruned_transducer_loss(
            *x.arguments, **simple_logits, band=BAND, reduction="sum", dropout=x.dropout
        )
        return banded + 0.5 * simple

    return _step(loss, *x.parameters)


def _ready_logits(x: Inputs) -> Tensor:
    return _logits(x).detach().float().requires_grad_()


def torchaudio_on_logits(x: Inputs) -> Step:
    logits = _ready_logits(x)
    return _step(lambda: _torchaudio_loss(x, logits), logits)


def elocute_on_logits(x: Inputs) -> Step:
    from elocute.loss import rnnt_loss

    logits = _ready_logits(x)
    return _step(lambda: rnnt_loss(logits, *x.arguments[4:], blank=0, reduction="sum"), logits)


def floor(x: Inputs) -> Step:
    """One product over the unpadded nodes, in large chunks, into memory that is mapped already."""
    chunk = min(x.nodes, 2**18 if x.enc.is_cuda else 2**14)
    weight = x.weight.detach()
    hidden = torch.randn(chunk, weight.shape[1]).relu().to(weight)
    logits = weight.new_zeros(chunk, len(weight))
    sizes = [min(chunk, x.nodes - start) for start in range(0, x.nodes, chunk)]

    def step() -> tuple[Tensor, ...]:
        for size in sizes:
            torch.mm(hidden[:size], weight.T, out=logits[:size])
        return ()

    return step


@dataclass(frozen=True)
class Contender:
    prepare: Callable[[Inputs], Step]
    exact: bool = True
    builds_logits: bool = False
    needs: str = "torch"


CONTENDERS = {
    "floor": Contender(floor, exact=False),
    "elocute": Contender(elocute),
    "elocute, memory_budget=0": Contender(partial(elocute, memory_budget=0)),
    "elocute, skip_forward=False": Contender(partial(elocute, skip_forward=False)),
    "elocute, skip_tolerance=0": Contender(partial(elocute, skip_tolerance=0)),
    "torchaudio": Contender(torchaudio, builds_logits=True, needs="torchaudio"),
    "torchaudio, by utterance": Contender(
        torchaudio_by_utterance, builds_logits=True, needs="torchaudio"
    ),
    "fast_rnnt": Contender(fast_rnnt_exact, builds_logits=True, needs="fast_rnnt"),
    "pruned: elocute": Contender(elocute_pruned, exact=False),
    "pruned: fast_rnnt": Contender(fast_rnnt_pruned, exact=False, needs="fast_rnnt"),
    "logits: elocute": Contender(elocute_on_logits, builds_logits=True),
    "logits: torchaudio": Contender(torchaudio_on_logits, builds_logits=True, needs="torchaudio"),
}
