"""The whole of `finetune` for each published family, on the simulator."""

import math

import pytest

from elocute.store.folder import RunFolder
from elocute.store.metrics_log import read_records
from tests.gpu.finetuning_on_simulator import SOURCES
from tests.gpu.scripts import needs_simulator, run_script

pytestmark = [pytest.mark.thorough, needs_simulator]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    pytest.importorskip("triton")
    folder = tmp_path_factory.mktemp("simulated")
    run_script("finetuning_on_simulator", folder)
    return {name: RunFolder(folder / f"run-{name}") for name in SOURCES}


@pytest.mark.parametrize("name", SOURCES)
def test_the_source_is_scored_tuned_and_scored_again(runs, name):
    step, validation = read_records(runs[name].metrics)
    assert runs[name].baseline()
    assert math.isfinite(step["loss"])
    assert math.isfinite(validation["valid_loss"])


def test_the_sinks_of_a_whisper_that_pads_are_found(runs):
    assert "model.encoder.sinks" in runs["whisper"].jobs()[-1]["chosen"]
