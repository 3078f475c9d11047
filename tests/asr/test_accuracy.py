"""The accuracy that docs/performance.md reports, on real speech and in the demo."""

import json
import re

import pytest

from tests.corpora import real_data, write_manifest

pytestmark = pytest.mark.slow


@pytest.fixture
def wer_after_training(tmp_path, elocute_cli):
    def run(train, test, *overrides):
        out = tmp_path / "-".join(["run", *overrides])
        elocute_cli("train", "conformer-tiny", f"data.train={train}", *overrides, "--out", out)
        return json.loads(elocute_cli("eval", out, "--data", test, "--json")[1])["wer"]

    return run


def test_an4_exact_and_pruned(wer_after_training):
    manifests = real_data("an4/train.jsonl"), real_data("an4/test.jsonl")
    exact = wer_after_training(*manifests)
    assert exact <= 0.10
    assert wer_after_training(*manifests, "loss.mode=pruned") <= exact + 0.02


def digits_manifest(folder, part):
    files = sorted(real_data(f"digits/{part}").glob("*/*.flac"))
    entries = [{"audio_filepath": str(file), "text": file.parent.name} for file in files]
    return write_manifest(folder / f"{part}.jsonl", entries)


def test_digits(tmp_path, wer_after_training):
    assert wer_after_training(*(digits_manifest(tmp_path, x) for x in ("train", "test"))) <= 0.10


def test_demo(tmp_path, elocute_cli):
    status, out, _ = elocute_cli("demo", "--out", tmp_path)
    assert (status, "synthetic" in out) == (0, True)
    assert float(re.search(r"^WER ([\d.]+)%$", out, re.MULTILINE)[1]) <= 10
