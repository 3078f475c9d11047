import copy
import types

import numpy as np
import pytest
import torch

from elocute.engine.optimizers import base
from elocute.engine.optimizers.adafactor import AdafactorConfig
from elocute.engine.optimizers.adamw import AdamWConfig
from elocute.engine.optimizers.base import build_optimizer
from elocute.engine.optimizers.lamb import LambConfig
from elocute.engine.optimizers.muon import MuonConfig
from elocute.engine.optimizers.schedule import learning_rate
from elocute.runtime.errors import ElocuteError
from tests.engine.toy import ToyTask, logged, run_toy


@pytest.mark.parametrize("factor", [1, 0.1])
def test_mlperfs_schedule_at_every_step(factor):
    config = AdamWConfig(
        schedule="exponential", lr=4e-3, warmup_epochs=6, hold_epochs=40, min_lr=1e-5
    )
    for step in range(1, 150 * 7 + 1):
        epoch = (step + 6) // 7
        fraction = (step + 1) / 43 if step < 42 else 1 if step < 46 * 7 else 0.935 ** (epoch - 46)
        expected = max(fraction * 4e-3 * factor, 1e-5)
        assert learning_rate(config, step, 700, 7, factor) == pytest.approx(expected, rel=1e-12)


def test_berts_schedule_at_every_step():
    config = AdamWConfig(schedule="bert", lr=1e-4, warmup_steps=10)
    expected = [1e-4 * (t / 10 if t < 10 else 1 - t / 100) for t in range(100)]
    assert [learning_rate(config, t + 1, 100) for t in range(100)] == pytest.approx(expected)


def trained(model, optimizer):
    for step in range(12):
        inputs = torch.randn(9, 5, generator=torch.Generator().manual_seed(step))
        optimizer.zero_grad()
        (model(inputs) - inputs[:, :2]).square().mean().backward()
        for group in optimizer.param_groups:
            group["lr"] = 0.03
        optimizer.step()
    return model.state_dict()


@pytest.fixture
def model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Tanh(), torch.nn.Linear(7, 2))


LAMB = LambConfig(betas=(0.9, 0.999), eps=1e-9, weight_decay=0.1, decay_vectors=True)


class Stepper(torch.optim.Optimizer):
    """Takes its updates from a function of float64 arrays: the weights and their gradients."""

    def __init__(self, model, updates):
        super().__init__(model.parameters(), {})
        self.updates = updates

    def step(self):
        parameters = self.param_groups[0]["params"]
        arrays = (
            [x.detach().double().numpy() for x in y]
            for y in (parameters, [p.grad for p in parameters])
        )
        for parameter, update in zip(parameters, self.updates(*arrays), strict=True):
            parameter.data += torch.tensor(np.array(update))


def test_lamb_follows_its_formula(model):
    twin, history = copy.deepcopy(model), []

    def updates(weights, gradients):
        history.insert(0, gradients)
        for index, weight in enumerate(weights):
            past, ages = np.array([earlier[index] for earlier in history]), np.arange(len(history))
            first, second = np.average(past, 0, 0.9**ages), np.average(past**2, 0, 0.999**ages)
            direction = first / (np.sqrt(second) + 1e-9) + 0.1 * weight
            yield -0.03 * direction * np.linalg.norm(weight) / np.linalg.norm(direction)

    ours = trained(model, build_optimizer(LAMB, model))
    torch.testing.assert_close(ours, trained(twin, Stepper(twin, updates)))


@pytest.mark.slow
def test_lamb_matches_optax(model):
    twin = copy.deepcopy(model)
    theirs = pytest.importorskip("optax").lamb(0.03, eps=1e-9, weight_decay=0.1)
    states = [theirs.init([p.detach().numpy() for p in twin.parameters()])]

    def updates(weights, gradients):
        changes, states[0] = theirs.update(gradients, states[0], weights)
        return changes

    ours = trained(model, build_optimizer(LAMB, model))
    torch.testing.assert_close(ours, trained(twin, Stepper(twin, updates)))


def test_lamb_without_decay_is_adam(model):
    twin = copy.deepcopy(model)
    ours = build_optimizer(LambConfig(weight_decay=0), model)
    theirs = torch.optim.Adam(twin.parameters(), betas=(0.9, 0.98))
    torch.testing.assert_close(trained(model, ours), trained(twin, theirs))


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs torch's Muon")
def test_muon_is_torchs_muon_for_matrices_and_adamw_for_the_rest(model):
    twin = copy.deepcopy(model)
    start = copy.deepcopy(model.state_dict())
    ours = build_optimizer(MuonConfig(matrices="0", weight_decay=0.1), model)
    first, _, last = twin
    muon = torch.optim.Muon([first.weight], weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    groups = [{"params": [last.weight]}, {"params": [first.bias, last.bias], "weight_decay": 0}]
    adamw = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0.1)
    both = types.SimpleNamespace(
        param_groups=muon.param_groups + adamw.param_groups,
        zero_grad=twin.zero_grad,
        step=lambda: (muon.step(), adamw.step()),
    )
    actual, expected = trained(model, ours), trained(twin, both)
    for name, before in start.items():  # torch's iterates in bfloat16
        assert (actual[name] - expected[name]).norm() < 0.03 * (expected[name] - before).norm()


@pytest.mark.parametrize("lr", [0.02, 0.9])
def test_adafactor_is_torchs_and_goes_on_from_its_state(monkeypatch, lr):
    monkeypatch.setattr(base, "_VALUES_AT_A_TIME", 24)
    torch.manual_seed(0)
    shapes = [(), (4,), (4,), (3, 4), (3, 4), (3, 4), (2, 3, 5), (6, 1)]
    weights = [torch.randn(shape) * index for index, shape in enumerate(shapes)]
    twins = copy.deepcopy(weights)
    ours = AdafactorConfig().build([{"params": weights, "lr": lr, "weight_decay": 0.1}])
    theirs = torch.optim.Adafactor(twins, lr, weight_decay=0.1)
    for step in range(12):
        if step == 6:
            ours.load_state_dict(copy.deepcopy(theirs.state_dict()))
        for index, (weight, twin) in enumerate(zip(weights, twins, strict=True)):
            is_unused = (step + index) % 5 == 0
            size = 10.0 ** (step % 4 - 2 * index)
            twin.grad = None if is_unused else size * torch.randn_like(twin)
            weight.grad = copy.deepcopy(twin.grad)
        ours.step()
        theirs.step()
        torch.testing.assert_close(weights, twins, rtol=1e-4, atol=1e-5)


def test_muon_says_if_it_would_be_adamw(model, capsys):
    with pytest.raises(ElocuteError, match="matches no matrix"):
        build_optimizer(MuonConfig(matrices="hidden"), model)
    build_optimizer(MuonConfig(), model).step()
    assert "all parameters get AdamW's update" in capsys.readouterr().err


def test_a_factor_of_zero_holds_its_parameters(tmp_path):
    before = ToyTask().model.state_dict()
    trainer, _ = run_toy(tmp_path, "optim.lr_factors=[['2', 0]]", "train.max_epochs=3")
    moved = [
        n
        for n, x in trainer.train_step.task.model.state_dict().items()
        if not torch.equal(x, before[n])
    ]
    assert moved == ["0.weight", "0.bias"]
    assert logged(tmp_path)[-1]["step"] == 15
