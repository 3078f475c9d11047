"""On four devices of XLA's CPU back end, in the environment that `make test-slow` makes for it."""

import os

import pytest

import elocute
from elocute.engine.placement import chip_order
from tests.corpora import SMALL_BERT, SMALL_MODEL, sound_folder
from tests.engine.toy import logged

COMMON = ("model.dropout=0", "train.max_steps=24", "train.log_every=1", "train.eval_every=12")
COMMON += ("train.ema_decay=0.9", "optim.lr=3e-3", "optim.eps=1e-5")
TPU = ("parallel.strategy=TPU", "parallel.tpu_steps_per_loop=7")


@pytest.fixture
def programs(monkeypatch):
    """Gives a list that grows by each micro-batch's shapes, and the programs compiled for it."""
    monkeypatch.setenv("PJRT_DEVICE", os.environ.get("PJRT_DEVICE", "CPU"))
    monkeypatch.setenv("CPU_NUM_DEVICES", "4")
    metrics = pytest.importorskip("torch_xla.debug.metrics")
    import torch_xla

    from elocute.engine.step.xla import XlaStep
    from elocute.nn.static_shapes import by_rows
    from elocute.speech.asr.task import RecognitionTask
    from elocute.speech.train import encoding
    from elocute.text.data import rows

    steps, shapes, run, loss_sums = [], [], XlaStep.run, RecognitionTask.loss_sums

    def spreading(tensor, device):
        spread = by_rows(tensor, device)
        if device.type == "xla":
            assert "devices=[4" in torch_xla._XLAC._get_xla_sharding_spec(spread)
            shapes.append(spread.shape)
        return spread

    def summing(self, batch):
        shapes.append(batch.tokens.shape)
        return loss_sums(self, batch)

    def running(self, batch):
        shapes.clear()
        before = metrics.counter_value("UncachedCompile") or 0
        report = run(self, batch)
        steps.append((tuple(shapes), metrics.counter_value("UncachedCompile") - before))
        return report

    monkeypatch.setattr(rows, "by_rows", spreading)
    monkeypatch.setattr(encoding, "by_rows", spreading)
    monkeypatch.setattr(RecognitionTask, "loss_sums", summing)
    monkeypatch.setattr(XlaStep, "run", running)
    yield steps
    assert set(metrics.executed_fallback_ops()) <= {"aten::_local_scalar_dense"}  # reads a loss


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bert", "accumulating", "recogniser", "pruned", "classifier"])
def test_four_chips_train_as_one_cpu_does(tmp_path, text_file, manifest, programs, name):
    bert = ["bert-tiny", f"data.train={text_file}", *SMALL_BERT]
    recogniser = ["conformer-tiny", f"data.train={manifest}", *SMALL_MODEL, "data.batch_size=6"]
    recogniser.append("optim.name=adamw")
    pruned = "model.head.loss.mode=pruned", "model.head.loss.topology=standard"
    settings = {
        "bert": bert,
        "accumulating": [*bert, "train.gradient_accumulation_steps=2"],
        "recogniser": recogniser,
        "pruned": [*recogniser, *pruned, "model.aux_heads.ctc=null"],
        "classifier": [
            "audio-classifier",
            f"data.train={sound_folder(tmp_path)}",
            *SMALL_MODEL[:3],
        ],
    }[name] + list(COMMON)
    elocute.train(*settings, *TPU, "train.job_steps=20", out=tmp_path / "xla")
    seen = set()
    for step, (shapes, compiled) in enumerate(programs, 1):
        # The first two steps also compile the update, without the optimizer's state and with it.
        new = shapes not in seen
        assert step <= 2 or compiled <= new * (2 if name == "accumulating" else 1), programs
        seen.add(shapes)
    assert len(seen) < 10
    elocute.train(*settings, *TPU, out=tmp_path / "xla")
    elocute.train(*settings, out=tmp_path / "cpu")
    worst = 0
    for record, expected in zip(logged(tmp_path / "xla"), logged(tmp_path / "cpu"), strict=True):
        assert record == pytest.approx(expected, abs=1e-4, rel=1e-4)
        worst = max(worst, abs(record.get("loss", 0) - expected.get("loss", 0)))
    print(f"{name}: {len(seen)} shapes; the losses differ by {worst:.1e} at most")
    assert worst < 1e-4


@pytest.mark.parametrize(("columns", "rows"), [(2, 2), (2, 4), (4, 4)])
def test_the_order_of_the_chips(columns, rows):
    places = [(x, y, 0) for x in range(columns) for y in range(rows)]
    chips = [{"coords": place} for place in places]
    ring = [places[index] for index in chip_order(chips, "ring")]
    assert sorted(ring) == places
    for (x, y, _), (next_x, next_y, _) in zip(ring, ring[1:] + ring[:1], strict=True):
        assert abs(x - next_x) + abs(y - next_y) == 1
    mesh = [places[index] for index in chip_order(chips, "mesh")]
    assert mesh == [(x, y, 0) for y in range(rows) for x in range(columns)]
    assert chip_order(chips, "auto") == list(range(len(chips)))
