import pytest
import torch

from elocute.loss import forced_align
from tests.loss import oracle


@pytest.mark.parametrize("topology", ["standard", "one_per_frame"])
def test_finds_the_best_of_all_alignments(device, topology):
    case = oracle.make_case([8, 5, 4, 2], [4, 5, 0, 3], scale=3)
    actual = forced_align(*case.to(device), topology=topology)
    one_per_frame = topology == "one_per_frame"
    for b, length in enumerate(case.target_lengths.tolist()):
        arcs = oracle.arc_scores(case.logits().detach(), case, b)
        paths = oracle.alignments(len(arcs[0]), length, one_per_frame)
        scored = ((float(oracle.path_score(*arcs, path, one_per_frame)), path) for path in paths)
        score, best = max(scored, default=(-torch.inf, ()))
        assert actual.frames[b].tolist() == [*best, *[-1] * (5 - len(best))]
        assert actual.log_probability[b].item() == pytest.approx(score, rel=1e-5)
