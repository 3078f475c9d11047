"""Out to Label Studio and back."""

import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
import soundfile

from elocute.speech.review.decisions import Decision
from elocute.speech.review.store import Store
from tests.corpora import entries_of

KEPT, DOUBTFUL = Path("m.jsonl"), Path("m.doubtful.jsonl")


@pytest.fixture
def tasks(labels, elocute_cli):
    assert elocute_cli("review", labels, "--to-label-studio", "out", "--limit", 3)[0] == 0
    return json.loads(Path("out/tasks.json").read_text())


def export(name, tasks, *answers):
    """In Label Studio's layouts. An answer is a text, and any verdict."""
    full, minimal = [], []
    for number, (task, (text, verdict)) in enumerate(zip(tasks, answers, strict=False)):
        result = [{"from_name": "transcription", "value": {"text": [text]}}]
        result += [{"from_name": "verdict", "value": {"choices": [verdict]}}] if verdict else []
        full.append(task | {"id": number, "annotations": [{"result": result}]})
        cells = {"id": number, "transcription": text, "verdict": verdict, "annotation_id": number}
        minimal.append(task["data"] | cells)
    with Path(name).open("w") as file:
        if name.endswith(".csv"):
            table = csv.DictWriter(file, list(minimal[0]))
            table.writeheader()
            table.writerows(minimal)
        else:
            json.dump(minimal if "min" in name else full + tasks[len(full) :], file)
    return name


def outcome():
    return {x["text"]: x.get("review") for x in entries_of(KEPT) + entries_of(DOUBTFUL)}


def test_the_tasks_are_the_most_doubtful_and_fit_the_interface(tasks):
    results = [task["predictions"][0]["result"][0] for task in tasks]
    assert [x["value"]["text"] for x in results] == [["do re"], ["re do mi"], ["mi do"]]
    controls = {x.get("name"): x for x in ElementTree.parse("out/interface.xml").getroot()}
    assert controls[results[0]["from_name"]].get("toName") == results[0]["to_name"]
    shown = {x.get("value")[1:] for x in controls.values() if x.get("value")}
    assert shown <= tasks[0]["data"].keys()
    clip = Path("out", tasks[0]["data"]["audio"].removeprefix("/data/local-files/?d="))
    assert soundfile.info(clip).duration == soundfile.info("mon/3.wav").duration


@pytest.mark.parametrize("name", ["export.json", "min.json", "export.csv"])
def test_submissions_become_decisions(tasks, elocute_cli, name):
    export(name, tasks, ('do, "fa"', None), ("re do mi", None), ("mi do", "Reject"))
    for _ in range(2):
        status, out, _ = elocute_cli("review", KEPT, "--from-label-studio", name)
        assert (status, out) == (0, "m.jsonl: 1 accepted, 1 corrected, 1 rejected\n")
    assert outcome() == {
        "fa fa": None,
        "re do mi": "accepted",
        'do, "fa"': "corrected",
        "mi do": "rejected",
    }


def test_a_later_export_replaces_only_what_came_from_there(tasks, elocute_cli):
    elocute_cli("review", KEPT, "--from-label-studio", export("1.json", tasks, ("first", None)))
    store = Store(KEPT)
    with store.current():
        store.decide({store.ranked[1].id: Decision("accept", "on the page")})
    KEPT.write_text(KEPT.read_text().replace('"mi do"', '"in an editor"'))
    later = export("2.json", tasks, *[("second", None)] * 3)
    status, _, err = elocute_cli("review", KEPT, "--from-label-studio", later)
    assert (status, "item 2: it has been checked" in err, "item 3: its text" in err) == (0, 1, 1)
    assert outcome().keys() == {"second", "on the page", "in an editor", "fa fa"}


def test_a_wrong_export_changes_nothing(tasks, elocute_cli):
    before = outcome()
    foreign = [task | {"data": {"audio": "a.wav"}} for task in tasks]
    others = [task | {"data": task["data"] | {"utterance": "x"}} for task in tasks]
    for name, message in {
        "out/tasks.json": "no task has been submitted",
        export("foreign.json", foreign, ("a", None)): "not made by --to-label-studio",
        export("others.json", others, ("a", None)): "none of its tasks applies",
    }.items():
        status, _, err = elocute_cli("review", KEPT, "--from-label-studio", name)
        assert (status, message in err, outcome()) == (1, True, before), err
