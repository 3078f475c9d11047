import torch
from torch import nn

from elocute.nn.meta_device import build_without_weights, materialize


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(300, 200)
        self.block = nn.Linear(200, 200)
        self.output = nn.Linear(200, 300)
        self.output.weight = self.embedding.weight
        self.register_buffer("positions", torch.arange(3.0), persistent=False)


def bytes_held(model):
    return sum(p.untyped_storage().nbytes() for p in model.parameters())


def test_a_model_without_weights_holds_only_the_blocks_that_are_materialized():
    model = build_without_weights(Tied, torch.device("cpu"))
    assert [p.shape for p in model.parameters()] == [p.shape for p in Tied().parameters()]
    assert model.output.weight is model.embedding.weight
    assert model.positions.tolist() == [0, 1, 2]
    assert bytes_held(model) == 4 * 4
    assert model.block(torch.ones(200)).isnan().all()
    materialize(model.block)
    assert bytes_held(model) == bytes_held(Tied().block) + 2 * 4
