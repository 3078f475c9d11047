"""A user's optimizer, whose state the engine saves without knowing it."""

import pytest
import torch

from elocute.config import registry
from elocute.extend import OptimizerConfig
from elocute.runtime.errors import ElocuteError
from tests.engine.toy import final_files, logged, run_toy


class Hoarder(torch.optim.Optimizer):
    """Keeps every kind of value in every place, and each of them affects the update."""

    def __init__(self, groups, damping):
        hyperparameters = {"damping": damping, "floor": torch.tensor(damping / 100)}
        counters = {"calls": 0, "last": None, "ticks": torch.tensor(0), "recent": []}
        super().__init__(groups, hyperparameters | counters | {"dtype": torch.float32})

    @torch.no_grad()
    def step(self):
        self.state["total"] = self.state.get("total", 0) + 1
        for group in self.param_groups:
            group["calls"] += 1
            group["ticks"] = group["ticks"] + 3
            group["recent"] = [*group["recent"][-2:], group["lr"]]
            group["drift"] = 0.9 * group.get("drift", 1.0)
            scale = group["drift"] / group["calls"] + (group["last"] or 0) + sum(group["recent"])
            scale += 1 / group["ticks"] + 1 / self.state["total"] + group["floor"]
            group["last"] = None if group["calls"] % 3 == 0 else 0.1
            for parameter in group["params"]:
                self._update(parameter, scale * group["damping"] * group["lr"])

    def _update(self, parameter, rate):
        state = self.state[parameter]
        if not state:
            # float32 cannot hold these counts.
            counts = torch.full(parameter.shape, 2**40)
            state.update(step=0, lr=1.0, pause=None, phase="warm", counts=counts)
        state["step"] += 1
        state["lr"] *= 0.95
        state["counts"] += parameter.grad > 0
        if state["pause"] is None:
            rate = rate * state["lr"] * len(state["phase"]) / state["step"]
            parameter -= rate * parameter.grad * (1 + state["counts"] % 3)
        state["pause"] = True if state["step"] % 4 == 0 else None
        state["phase"] = "warm" if state["step"] < 5 else "hot"


class HoarderConfig(OptimizerConfig):
    damping: float = 0.1

    def build(self, groups):
        return Hoarder(groups, self.damping)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    registry.register("hoarder")(HoarderConfig)


@pytest.mark.parametrize("job_steps", [3, 4, 7])
def test_a_run_in_many_jobs_equals_a_run_in_one(tmp_path, job_steps):
    run_toy(tmp_path / "whole", "optim.name=hoarder")
    for _ in range(0, 20, job_steps):
        run_toy(tmp_path / "parts", "optim.name=hoarder", f"train.job_steps={job_steps}")
    assert not any(record["skipped_steps"] for record in logged(tmp_path / "whole")[:5])
    assert final_files(tmp_path / "parts") == final_files(tmp_path / "whole")
    assert logged(tmp_path / "parts") == logged(tmp_path / "whole")


def test_a_hyperparameter_that_the_config_changes_wins(tmp_path):
    run_toy(tmp_path, "optim.name=hoarder", "train.job_steps=7")
    changes = "optim.damping=0.05", "optim.weight_decay=0.5"
    trainer, _ = run_toy(tmp_path, "optim.name=hoarder", *changes)
    matrices, vectors = trainer.train_step.optimizer.param_groups
    assert (matrices["weight_decay"], vectors["weight_decay"]) == (0.5, 0)
    for group in (matrices, vectors):
        assert (group["damping"], group["floor"].item()) == (0.05, pytest.approx(0.0005))
        assert (group["calls"], group["ticks"].item()) == (20, 60)
        assert group["ticks"].dtype == torch.int64


def test_state_that_cannot_be_saved_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(Hoarder, "step", lambda self: self.param_groups[0].update(seen={1}))
    with pytest.raises(ElocuteError, match="the optimizer hoarder keeps a set as seen"):
        run_toy(tmp_path, "optim.name=hoarder")
