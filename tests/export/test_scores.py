"""An export that is much worse than its model is refused."""

import numpy as np
import pytest
import torch

import elocute
from elocute.config.components import EXPORTERS
from elocute.exporters.base import ExportOptions, Findings
from elocute.exporters.scores import is_much_worse, score_classifier
from elocute.speech.asr.export_scores import Baseline, scored_sample
from elocute.task.origin import origin_of
from tests.corpora import sound_run


@pytest.mark.parametrize(
    ("theirs", "ours", "expected"),
    [
        ([2] * 100, [1] * 100, True),
        ([10] * 3, [0] * 3, True),
        ([1] * 15 + [0] * 85, [0] * 100, False),  # 1.5 points
        ([6] * 100, [5] * 100, False),  # a fifth more
        ([400] + [1] * 99, [1] * 100, False),  # one loop
        ([400] * 100, [1] * 100, True),
        ([3, 0, 0, 0], [0] * 4, False),  # it may be chance
        ([30] * 100, [11] * 100, False),  # the model is no better than wholly wrong
    ],
)
def test_much_worse_is_a_large_rise_that_is_not_chance(theirs, ours, expected):
    assert is_much_worse(theirs, ours, [10] * len(ours)) == expected


def test_a_recogniser_is_judged_by_its_transcripts(tone_run):
    model = elocute.load(tone_run)
    config = origin_of(model).config
    sample = scored_sample(config, ExportOptions(), most=8)
    baseline, findings = Baseline(model, config, sample), Findings()
    baseline.compare("it", [""] * 8, findings)
    assert f"8 of the {sample.total} validation utterances, it: WER 100.0%" in findings.shortfall
    baseline.compare("it", [example.text for example in sample.corpus], findings)
    assert findings.shortfall is None


@pytest.mark.parametrize("shift", [0, 1])
def test_a_classifier_is_judged_by_its_labels(made_once, shift):
    run = sound_run(made_once)
    model, data = elocute.load(run), run.parent / "sounds"
    graph, findings = model.graph(), Findings()

    def classify(inputs):
        scores = graph.module(*inputs.values())[0].detach()
        return scores.roll(shift, 1).numpy(), scores

    score_classifier(model, graph, "it", classify, ExportOptions(data=[data]), findings)
    accuracy = elocute.evaluate(model, data).metrics["accuracy"]
    assert findings.facts["validation"]["PyTorch"]["accuracy"] == pytest.approx(accuracy)
    assert bool(findings.shortfall) == bool(shift)


def test_without_data_ruined_outputs_are_refused_unless_they_are_allowed(
    made_once, manifest, tmp_path, monkeypatch, elocute_cli
):
    def write(self, model, config, folder, options):
        (folder / "model.onnx").write_text("ruined")
        findings = Findings()
        findings.compare("model.onnx", "it", [(np.array([4.0, 0]), torch.tensor([0.0, 4]))], False)
        return findings

    monkeypatch.setattr(EXPORTERS.get("onnx"), "write", write)
    command = "export", sound_run(made_once), "--format", "onnx", "--out", tmp_path / "out"
    assert "much worse than its model" in elocute_cli(*command)[2]
    assert "--data is for" in elocute_cli(*command, "--data", manifest)[2]
    assert not list(tmp_path.iterdir())
    assert "much worse than its model" in elocute_cli(*command, "--allow-worse")[1]
    assert (tmp_path / "out/model.onnx").read_text() == "ruined"
