"""What the losses are held against: whole logits and plain sums, with none of our code."""

import itertools
from typing import NamedTuple

import torch


class Case(NamedTuple):
    enc: torch.Tensor
    pred: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor
    targets: torch.Tensor
    enc_lengths: torch.Tensor
    target_lengths: torch.Tensor

    def to(self, device=None, dtype=None):
        floats = (x.detach().to(device, dtype).clone().requires_grad_() for x in self[:4])
        return Case(*floats, *(x.to(device) for x in self[4:]))

    def logits(self, activation="relu"):
        hidden = getattr(torch, activation)(self.enc[:, :, None] + self.pred[:, None])
        return hidden @ self.weight.T + self.bias


def make_case(frames, lengths, width=12, classes=7, blank=0, seed=0, scale=1.0):
    generator = torch.Generator().manual_seed(seed)
    batch = len(frames)

    def normal(*shape):
        return torch.randn(*shape, generator=generator)

    targets = torch.randint(classes - 1, (batch, max(lengths)), generator=generator)
    targets += targets >= blank % classes
    return Case(
        normal(batch, max(frames), width),
        normal(batch, max(lengths) + 1, width),
        normal(classes, width) * scale / width**0.5,
        normal(classes),
        targets,
        torch.tensor(frames),
        torch.tensor(lengths),
    ).to()


def alignments(frames, length, one_per_frame):
    """Every way to give each label a frame."""
    choose = itertools.combinations if one_per_frame else itertools.combinations_with_replacement
    return list(choose(range(frames), length))


def path_score(blank, label, emitted, one_per_frame):
    score = sum(label[t, u] for u, t in enumerate(emitted))
    for t in range(len(blank)):
        if not (one_per_frame and t in emitted):
            score = score + blank[t, sum(frame <= t for frame in emitted)]
    return score


def enumerate_paths(blank, label, one_per_frame):
    paths = alignments(len(blank), label.shape[1], one_per_frame)
    return torch.stack([path_score(blank, label, p, one_per_frame) for p in paths]).logsumexp(0)


def recurse(blank, label, one_per_frame):
    """The same sum a row or a frame at a time, for lattices too large to enumerate."""
    if one_per_frame:
        alpha = blank.new_zeros(1)  # of the rows that can have been reached
        for stay, climb in zip(blank, label, strict=True):
            stays, climbs = alpha + stay[: len(alpha)], alpha[: len(climb)] + climb[: len(alpha)]
            both = stays[1:].logaddexp(climbs[: len(stays) - 1])
            alpha = torch.cat([stays[:1], both, climbs[len(stays) - 1 :]])
        return alpha[-1]
    waited = torch.nn.functional.pad(blank.cumsum(0), (0, 0, 1, 0))
    alpha = waited[:-1, 0]
    for u in range(label.shape[1]):
        alpha = (alpha + label[:, u] - waited[:-1, u + 1]).logcumsumexp(0) + waited[:-1, u + 1]
    return alpha[-1] + blank[-1, -1]


def arc_scores(logits, case, b, blank=0):
    frames, length = int(case.enc_lengths[b]), int(case.target_lengths[b])
    log_probs = logits[b, :frames, : length + 1].log_softmax(2)
    return log_probs[:, :, blank], log_probs[:, torch.arange(length), case.targets[b, :length]]


def losses(
    logits, case, blank=0, topology="standard", fastemit=0, delay_penalty=0, total=enumerate_paths
):
    results = []
    for b in range(len(logits)):
        blanks, labels = arc_scores(logits, case, b, blank)
        labels = labels + fastemit * (labels - labels.detach())
        t = torch.arange(len(blanks), dtype=logits.dtype, device=logits.device)
        labels = labels + delay_penalty * ((len(t) - 1) / 2 - t)[:, None]
        results.append(-total(blanks, labels, topology == "one_per_frame"))
    return torch.stack(results)


def relative_error(actual, expected):
    actual, expected = (x.detach().cpu().double() for x in (actual, expected))
    return float((actual - expected).norm() / expected.norm().clamp_min(1e-30))


def assert_same(actual, inputs, expected, reference, loss=1e-5, gradient=1e-4):
    """Compares values, then gradients under unequal weights, one of them negative."""
    assert relative_error(actual, expected) < loss
    weights = torch.linspace(-0.7, 2.0, actual.numel()).reshape(actual.shape)
    ours = torch.autograd.grad(actual, inputs, weights.to(actual), retain_graph=True)
    theirs = torch.autograd.grad(expected, reference, weights.to(expected), retain_graph=True)
    errors = [relative_error(a, b) for a, b in zip(ours, theirs, strict=True)]
    assert all(error < gradient for error in errors), errors


def tdt_paths(frames, length, durations, t=0, u=0):
    """Every path on from node (t, u), as its arcs: frame, row, whether a label, which duration."""
    for n, duration in enumerate(durations):
        if duration and (t + duration, u) == (frames, length):
            yield [(t, u, False, n)]
        for is_label in (False, True) if t + duration < frames else ():
            if u < length if is_label else duration:
                for rest in tdt_paths(frames, length, durations, t + duration, u + is_label):
                    yield [(t, u, is_label, n), *rest]


def tdt_arc_scores(logits, case, b, durations, blank=0):
    tokens, jumps = logits.tensor_split([-len(durations)], 3)
    return *arc_scores(tokens, case, b, blank), jumps[b].log_softmax(2)


def tdt_path_score(blank, label, jumps, path):
    return sum((label if is_label else blank)[t, u] + jumps[t, u, n] for t, u, is_label, n in path)


def enumerate_tdt_paths(blank, label, jumps, durations):
    paths = tdt_paths(len(blank), label.shape[1], durations)
    return torch.stack([tdt_path_score(blank, label, jumps, p) for p in paths]).logsumexp(0)


def recurse_tdt(blank, label, jumps, durations):
    """The same sum, a node at a time."""
    frames, length = len(blank), label.shape[1]
    arrivals = {(0, 0): [blank.new_zeros(())]}
    for t, u in itertools.product(range(frames), range(length + 1)):
        if (t, u) not in arrivals:
            continue
        onward = torch.stack(arrivals[t, u]).logsumexp(0) + jumps[t, u]
        waits = (onward + blank[t, u]).unbind()
        emits = (onward + label[t, u]).unbind() if u < length else ()
        for n, duration in enumerate(durations):
            if duration:
                arrivals.setdefault((t + duration, u), []).append(waits[n])
            if emits and t + duration < frames:
                arrivals.setdefault((t + duration, u + 1), []).append(emits[n])
    return torch.stack(arrivals[frames, length]).logsumexp(0)


def tdt_losses(
    logits, case, durations, blank=0, sigma=0, fastemit=0, delay_penalty=0, total=recurse_tdt
):
    results = []
    for b in range(len(logits)):
        blanks, labels, jumps = tdt_arc_scores(logits, case, b, durations, blank)
        labels = labels + fastemit * (labels - labels.detach())
        t = torch.arange(len(blanks), dtype=logits.dtype)
        labels = labels + delay_penalty * ((len(t) - 1) / 2 - t)[:, None]
        results.append(-total(blanks, labels, jumps - sigma, durations))
    return torch.stack(results)


def with_durations(case, count, seed=0, scale=1.0):
    generator = torch.Generator().manual_seed(seed)
    width = case.weight.shape[1]
    rows = torch.randn(count, width, generator=generator) * scale / width**0.5
    bias = torch.randn(count, generator=generator)
    return case._replace(
        weight=torch.cat([case.weight, rows]), bias=torch.cat([case.bias, bias])
    ).to()
