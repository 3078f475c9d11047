"""What each release wrote still opens, infers and resumes, and its users' programs still run.

A failure here is a broken promise: mend the code, and leave the stored files as they are.
"""

import itertools
import json
from pathlib import Path

import pytest

from tests.released import stored

RELEASES = sorted(Path(__file__).parent.glob("v*/"))
PINS = [path for release in RELEASES for path in sorted(release.glob("expected/*.json"))]
RESUMABLE = [path for path in PINS if "command" in json.loads(path.read_text())]
# What a release refused, and now works.
NOW_ACCEPTED = {"for_float16: ValueError": "for_float16: accepted"}


def pin_id(path):
    return f"{path.parents[1].name}-{path.stem}"


@pytest.fixture
def unpacked(pin, tmp_path, monkeypatch):
    """The run, and what the release made of it."""
    stored.unpack(pin.parents[1], tmp_path)
    monkeypatch.chdir(tmp_path)
    return Path("runs", pin.stem), json.loads(pin.read_text())


def assert_as_released(expected, actual):
    differences = list(stored.differences(expected, actual))
    assert not differences, "\n".join(differences[:20])


@pytest.mark.parametrize("pin", PINS, ids=pin_id)
def test_a_run_opens_with_its_parameter_names(unpacked):
    run, expected = unpacked
    for model in expected["models"]:
        assert stored.names_in(run, model["task"]) == model["names"]


@pytest.mark.parametrize("pin", PINS, ids=pin_id)
def test_a_run_infers_as_it_did(unpacked):
    run, expected = unpacked
    for model in expected["models"]:
        assert_as_released(model["outputs"], stored.infer(run, model["kind"], model["task"]))


@pytest.mark.parametrize("pin", RESUMABLE, ids=pin_id)
def test_the_same_command_resumes_to_the_same_losses(unpacked):
    run, expected = unpacked
    assert_as_released(expected["metrics"], stored.resume(run, expected["command"]))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_users_program_prints_what_it_did(release, tmp_path):
    stored.unpack(release, tmp_path)
    expected = (release / "program.txt").read_text().splitlines()
    expected = [NOW_ACCEPTED.get(line, line) for line in expected]
    actual = stored.run_program(release, tmp_path).splitlines()
    pairs = itertools.zip_longest(expected, actual, fillvalue="")
    changes = [f"was: {old}\nis:  {new}" for old, new in pairs if not stored.lines_agree(old, new)]
    assert not changes, "\n".join(changes[:20])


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
