"""What each release wrote still opens, infers and resumes, and its users' programs still run.

A failure here is a broken promise: mend the code, and leave the stored files as they are. A result
that is corrected on purpose goes in `corrections.py`.
"""

import fnmatch
import itertools
import json
from pathlib import Path

import pytest

from tests.released import corrections, stored

RELEASES = sorted(Path(__file__).parent.glob("v*/"))
PINS = [path for release in RELEASES for path in sorted(release.glob("expected/*.json"))]
RESUMABLE = [path for path in PINS if "command" in json.loads(path.read_text())]
TWO_PROCESSES = "pruned-dp2", "bert-shard2"


def pin_id(path):
    return f"{path.parents[1].name}-{path.stem}"


def pins(*patterns):
    chosen = (pin for pin in RESUMABLE if any(fnmatch.fnmatch(pin_id(pin), x) for x in patterns))
    return [
        pytest.param(pin, marks=[pytest.mark.thorough] if pin.stem in TWO_PROCESSES else [])
        for pin in chosen
    ]


@pytest.fixture
def unpacked(pin, tmp_path, monkeypatch):
    """The run, and what the release made of it."""
    stored.unpack(pin.parents[1], tmp_path)
    monkeypatch.chdir(tmp_path)
    return Path("runs", pin.stem), corrections.corrected(pin_id(pin), json.loads(pin.read_text()))


def assert_as_released(expected, actual, place=""):
    differences = list(stored.differences(expected, actual, place))
    assert not differences, "\n".join(differences[:20])


@pytest.mark.parametrize("pin", PINS, ids=pin_id)
def test_a_run_opens_with_its_parameter_names_and_infers_as_it_did(unpacked):
    run, expected = unpacked
    for index, model in enumerate(expected["models"]):
        assert stored.names_in(run, model["task"]) == model["names"]
        outputs = stored.infer(run, model["kind"], model["task"])
        assert_as_released(model["outputs"], outputs, f"/models/{index}/outputs")


@pytest.mark.parametrize("pin", pins("v0.1.0-*", "*-whisper-lora", "*-timed-ctc"), ids=pin_id)
def test_its_own_config_resumes_a_run_to_the_same_losses(unpacked):
    run, expected = unpacked
    command = ["train", run / "config.yaml", "train.job_steps=null", "--out", run]
    assert_as_released(expected["metrics"], stored.resume(run, command), "/metrics")


@pytest.mark.parametrize("pin", pins("v0.2.0-*"), ids=pin_id)
def test_the_same_command_resumes_to_the_same_losses(unpacked):
    run, expected = unpacked
    assert_as_released(expected["metrics"], stored.resume(run, expected["command"]), "/metrics")


@pytest.mark.parametrize("pin", pins("v0.1.0-words"), ids=pin_id)
def test_a_run_that_kept_no_recipe_does_not_take_todays(unpacked):
    run, expected = unpacked
    command = ["train", "text-classifier", "train.job_steps=null", "--out", run]
    assert_as_released(expected["metrics"], stored.resume(run, command), "/metrics")


@pytest.mark.parametrize("pin", pins("v0.1.0-conformer"), ids=pin_id)
def test_a_run_whose_data_reads_differently_today_is_refused(unpacked, elocute_cli):
    run, _ = unpacked
    (state_file,) = run.glob("checkpoints/*/state.json")
    state_file.write_text(json.dumps(json.loads(state_file.read_text()) | {"data": "as it read"}))
    stored.renew_checksums(run)
    status, _, said = elocute_cli("train", run / "config.yaml", "--out", run)
    assert status == 1 and "model.init" in said
    assert json.loads((run / "run.json").read_text())["version"] == 1


@pytest.mark.thorough
@pytest.mark.parametrize(
    "release", [x for x in RELEASES if (x / "program.py").exists()], ids=lambda path: path.name
)
def test_a_users_program_prints_what_it_did(release, tmp_path):
    stored.unpack(release, tmp_path)
    expected = (release / "program.txt").read_text().splitlines()
    expected = [corrections.LINES.get(line, line) for line in expected]
    actual = stored.run_program(release, tmp_path).splitlines()
    pairs = itertools.zip_longest(expected, actual, fillvalue="")
    changes = [f"was: {old}\nis:  {new}" for old, new in pairs if not stored.lines_agree(old, new)]
    assert not changes, "\n".join(changes[:20])


@pytest.mark.parametrize(
    "release", [x for x in RELEASES if any(x.glob("data/*.journal"))], ids=lambda path: path.name
)
def test_labelling_goes_on_from_a_stored_journal(release, tmp_path, monkeypatch):
    stored.unpack(release, tmp_path)
    monkeypatch.chdir(tmp_path)
    manifest = Path("data/labels.jsonl")
    for path in (manifest, Path("data/labels.jsonl.journal")):  # decoding anew would undo this
        path.write_text(path.read_text().replace('"text": "re"', '"text": "ut"'))
    before = stored.read_lines(manifest)
    stored.run_command("label", "runs/timed-ctc", "data/sounds", "--no-vad", "--out", manifest)
    after = sorted(stored.read_lines(manifest), key=lambda entry: entry["audio_filepath"])
    assert [entry["text"] for entry in after] == ["do"] * 4 + ["mi"] * 4 + ["ut"] * 4
    assert_as_released(before, after[:4] + after[8:])


def test_a_correction_replaces_only_what_it_names():
    expected = {"models": [{"text": "do", "loss": 1.0}], "text": "re"}
    values = {"v1-*": {"/models/*/text": "mi"}}
    assert corrections.corrected("v2-ctc", expected, values) == expected
    right = {"models": [{"text": "mi", "loss": 1.0}], "text": "re"}
    assert corrections.corrected("v1-ctc", expected, values) == right
    with pytest.raises(AssertionError, match="changes nothing"):
        corrections.corrected("v1-ctc", expected, {"v1-ctc": {"/model/0/text": "mi"}})


def test_the_comparison_allows_rounding_and_new_keys_and_nothing_else():
    expected = [{"step": 5, "loss": 2.0, "text": "do", "seconds": None}]
    line = {"step": 5, "loss": 2.001, "text": "do", "seconds": 0.3, "new": 1}
    assert_as_released(expected, [line])
    for change in ({"step": 6}, {"loss": 2.01}, {"loss": float("nan")}, {"text": "re"}):
        assert any(stored.differences(expected, [line | change]))
    assert any(stored.differences(expected, [line, line]))
    assert any(stored.differences(expected, [{"step": 5, "loss": 2.0, "text": "do"}]))
    assert stored.lines_agree("loss: [2.00000, 3]", "loss: [2.00010, 3]")
    assert not stored.lines_agree("loss: [2.00000, 3]", "loss: [2.01000, 3]")
    assert not stored.lines_agree("loss: [2.00000, 3]", "loss: [2.00000, 4]")
