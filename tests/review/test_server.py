"""What the page's requests do to the manifests."""

import errno
import gzip
import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest
import soundfile

import elocute
from elocute.speech.review.decisions import Decision
from elocute.speech.review.store import Store
from elocute.speech.tools import corrections
from tests.corpora import entries_of, write_manifest
from tests.data.layouts import texts
from tests.review.conftest import heard
from tests.review.servers import reviewing

KEPT, DOUBTFUL = Path("m.jsonl"), Path("m.doubtful.jsonl")


def decide_on(store, rank, *decision):
    with store.current():
        store.decide({store.ranked[rank].id: Decision(*decision)})


def test_decisions_make_a_manifest_to_train_on_and_can_be_taken_back(labels):
    before = KEPT.read_text(), DOUBTFUL.read_text()
    with reviewing(labels) as page:
        do, re, mi, _ = rows = page.rows()
        assert [row["text"][:2] for row in rows] == ["do", "re", "mi", "fa"]
        assert [word["doubtful"] for word in re["words"]] == [False, True, False]
        page.decide(do, "accept", " do\n mi ")
        page.decide(re, "accept")
        page.decide(mi, "reject")
        assert [(x["text"], x.get("review"), "labelled_by" in x) for x in entries_of(KEPT)] == [
            ("fa fa", None, True),
            ("re do mi", "accepted", True),
            ("do mi", "corrected", False),
        ]
        assert [x["review"] for x in entries_of(DOUBTFUL)] == ["rejected"]
        assert [row["text"] for row in page.rows(group="checked", search="DO M")] == [
            "do mi",
            "re do mi",
        ]
    Path("both.jsonl").write_text(KEPT.read_text() + DOUBTFUL.read_text())
    assert texts("both.jsonl") == ["fa fa", "re do mi", "do mi"]
    with reviewing(DOUBTFUL) as page:
        for row in page.rows(group="checked") + page.rows(group="rejected"):
            page.decide(row, "reset")
    after = KEPT.read_text(), DOUBTFUL.read_text()
    assert [sorted(x.splitlines()) for x in after] == [sorted(x.splitlines()) for x in before]


def test_a_manifest_of_ones_own_keeps_its_columns_and_its_odd_lines(here):
    lines = ['{"Path": "0.wav",   "Sentence": "é", "age": 3}', "", "{oops", '{"Path": "1.wav"}']
    KEPT.write_bytes("\r\n".join([*lines, lines[0]]).encode("utf-8-sig"))
    with reviewing(KEPT, root="mon") as page:
        first, untranscribed, again = page.rows()
        assert page.audio(first).status_code == 200
        page.decide(again, "accept", "ü")
        page.decide(page.decide(untranscribed, "accept", "do"), "reset")
    *others, last = KEPT.read_text().splitlines()
    assert others == lines
    assert json.loads(last).items() >= {"Sentence": "ü", "age": 3, "review": "corrected"}.items()
    assert not DOUBTFUL.exists()


def test_a_long_list_comes_in_parts_while_it_is_being_checked(here):
    confidences = np.random.default_rng(0).uniform(size=120).tolist()
    write_manifest(KEPT, [heard("mon/0.wav", f"w{i}", x) for i, x in enumerate(confidences)])
    with reviewing(KEPT) as page:
        rows = page.rows()
        while more := page.rows(after=page.decide(rows[-1], "accept")["id"]):
            rows += more
    assert [row["text"] for row in rows] == [f"w{index}" for index in np.argsort(confidences)]


def test_a_second_tab_cannot_overwrite_unawares(labels):
    with reviewing(labels) as page:
        row = page.rows()[0]
        page.decide(row, "accept", "the first tab's")
        refused = page.send(row, "accept", "the second tab's")
        assert (refused.status_code, refused.json()["row"]["text"]) == (409, "the first tab's")
        for text in (" ", "a\0"):
            assert page.send(refused.json()["row"], "accept", text).status_code == 422
        KEPT.write_text(KEPT.read_text().replace("mon/0.wav", "mon/5.wav"))  # in an editor
        page.decide(refused.json()["row"], "accept", "on purpose")
    assert (texts(KEPT)[-1], "mon/5.wav" in KEPT.read_text()) == ("on purpose", True)


def test_two_servers_lose_nothing(here):
    write_manifest(DOUBTFUL, [heard("mon/0.wav", "do", 0.5, offset=n) for n in range(40)])

    def correct(half):
        store = Store(DOUBTFUL)
        with store.current():
            ids = [x.id for x in store.ranked if x.offset % 2 == half]
        for id_ in ids:
            with store.current():
                store.decide({id_: Decision("accept", f"{store.find(id_).offset:g}")})

    with ThreadPoolExecutor() as threads:
        list(threads.map(correct, (0, 1)))
    assert sorted(int(x["text"]) for x in entries_of(KEPT)) == list(range(40))
    assert not entries_of(DOUBTFUL)


@pytest.mark.parametrize("replaced", [0, 1])
@pytest.mark.parametrize(("rank", "action"), [(0, "accept"), (1, "reject")])
def test_a_failure_between_the_files_loses_no_line(labels, monkeypatch, replaced, rank, action):
    store, replace, calls = Store(labels), Path.replace, []

    def failing(*paths):
        calls.append(paths)
        if len(calls) > replaced:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(*paths)

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(Path, "replace", failing)
        decide_on(store, rank, action)
    with store.current():
        assert len({utterance.recording for utterance in store.ranked}) == 4
        assert sum(utterance.state != "unchecked" for utterance in store.ranked) == replaced


def test_decisions_outlast_every_later_label(here, model, monkeypatch):
    def label(audio, limit, **options):
        elocute.label(model, audio, KEPT, min_confidence=limit, vad=False, **options)

    def reviewed():
        return [[x for x in entries_of(path) if "review" in x] for path in (KEPT, DOUBTFUL)]

    label("mon", 0)
    label("mon", sorted(x["confidence"] for x in entries_of(KEPT))[6])
    store = Store(KEPT)
    for rank, decision in {0: ("accept",), 1: ("accept", "mine"), -1: ("reject",)}.items():
        decide_on(store, rank, *decision)
    expected = reviewed()
    assert list(map(len, expected)) == [2, 1]
    for limit, options in ((0, {}), (1, {}), (0, {"beam": 2, "overwrite": True})):
        label(["mon", "tue"], limit, **options)
        assert (reviewed(), len(entries_of(KEPT) + entries_of(DOUBTFUL))) == (expected, 14)

    write = corrections._write
    with ThreadPoolExecutor() as threads:  # a decision that comes while `label` is writing

        def interrupted(*arguments):
            late = threads.submit(decide_on, store, 5, "accept", "late")
            with pytest.raises(TimeoutError):
                late.result(0.1)
            write(*arguments)

        monkeypatch.setattr(corrections, "_write", interrupted)
        label("mon", 1, beam=2)
    assert "late" in texts(KEPT)


def test_the_audio_is_the_entrys_span_and_channel(here):
    seconds = np.arange(48000) / 16000
    sides = [np.sin(2 * np.pi * 300 * seconds), np.sin(2 * np.pi * 200 * seconds**2)]
    soundfile.write("call.flac", 0.1 * np.stack(sides, 1), 16000)
    entries = [
        {"audio_filepath": "call.flac", "offset": 1, "duration": 0.5, "channel": 1, "text": "a"},
        {"audio_filepath": "gone.wav", "text": "b"},
        {"audio_filepath": "m.jsonl", "text": "c"},
    ]
    with reviewing(write_manifest(KEPT, entries)) as page:
        span, gone, no_audio = map(page.audio, page.rows())
    samples, rate = soundfile.read(io.BytesIO(span.content))
    assert (rate, samples) == (16000, pytest.approx(0.9 * sides[1][16000:24000], abs=1e-3))
    assert "no audio file gone.wav" in gone.json()["detail"]
    assert (no_audio.status_code, "call.flac" in no_audio.text) == (500, False)


def test_only_the_page_can_read_or_write(labels):
    before = KEPT.read_bytes()
    with reviewing(labels) as page, httpx.Client(base_url=page.origin, trust_env=False) as other:
        row = page.rows()[1]
        path = f"/api/utterances/{row['id']}"
        edit = {"action": "reject", "revision": row["revision"]}
        refused = [
            *(other.get(x) for x in ("/api/utterances", path, f"{path}/audio")),
            other.put(path, json=edit, headers={"Authorization": "Bearer None"}),
            other.options(path, headers={"Origin": "http://other.test"}),
            page.http.get(path, headers={"Host": "other.test"}),
        ]
        assert {response.status_code for response in refused} == {403}
        for name in ("/m.jsonl", "/%2e%2e/app.py", "/api/utterances/mon%2F9.wav/audio"):
            assert page.http.get(name).status_code == 404
        front = other.get("/")
    assert "frame-ancestors 'none'" in front.headers["Content-Security-Policy"]
    assert KEPT.read_bytes() == before


def test_what_cannot_be_reviewed_is_named(labels, elocute_cli):
    Path("array.json").write_text(json.dumps(entries_of(KEPT)))
    Path("texts.jsonl").write_text('{"text": "do"}\n')
    Path("m.csv").write_text("audio,text\nmon/0.wav,do\n")
    Path("m.jsonl.gz").write_bytes(gzip.compress(KEPT.read_bytes()))
    Path(shutil.copy(KEPT, "frozen.jsonl")).chmod(0o444)
    for name, message in {
        "array.json": "not JSON lines",
        "m.csv": "not JSON lines",
        "texts.jsonl": "lists no utterance",
        "m.jsonl.gz": "unpack it",
        "frozen.jsonl": "review a copy",
        "nothing.jsonl": "no such file",
        "mon": "is a folder",
    }.items():
        status, _, err = elocute_cli("review", name, "--port", 0)
        assert (status, message in err) == (1, True), err
