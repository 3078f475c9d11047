"""On XLA's CPU back end, in the environment that `make test-slow` makes for it."""

import os

import pytest

import elocute
from tests.corpora import SMALL_BERT
from tests.engine.toy import logged

pytestmark = pytest.mark.slow


def test_xla_trains_as_the_cpu_does_and_seldom_compiles(tmp_path, text_file):
    os.environ.setdefault("PJRT_DEVICE", "CPU")
    metrics = pytest.importorskip("torch_xla.debug.metrics")
    settings = [f"data.train={text_file}", *SMALL_BERT, "model.dropout=0", "train.max_steps=60"]
    settings += ["train.log_every=20", "optim.lr=1e-2", "train.ema_decay=0.9"]
    tpu = ["parallel.strategy=TPU", "parallel.tpu_steps_per_loop=7"]
    elocute.train("bert-tiny", *settings, *tpu, out=tmp_path / "xla")
    assert metrics.metric_data("CompileTime")[0] < 20
    elocute.train("bert-tiny", *settings, out=tmp_path / "cpu")
    losses, expected = (
        [x.get("loss", x.get("valid_loss")) for x in logged(tmp_path / name)]
        for name in ("xla", "cpu")
    )
    assert losses == pytest.approx(expected, abs=5e-3)
    assert losses[2] < losses[0] - 0.3
    elocute.train("bert-tiny", *settings, "train.max_steps=62", out=tmp_path / "xla")
    assert logged(tmp_path / "xla")[-1]["step"] == 62
