"""Slips in files, flags and configs get a short error; oddities that are no slip just work."""

import json
import os
import re
import shlex
import shutil
import socket
import sys

import pytest
import torch

import elocute
from elocute.engine.parallel.environment import current_launch
from elocute.run.resolve.config import all_possible_keys, build_config
from elocute.run.resolve.drafting import draft_of
from elocute.runtime.errors import ElocuteError
from tests.corpora import (
    SMALL_BERT,
    SMALL_MODEL,
    copy_of_run,
    entries_of,
    topic_table,
    write_manifest,
)

LATIN = os.fsdecode(b"caf\xe9")


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, manifest, text_file, tone_run, bert_run):
    folder = tmp_path_factory.mktemp("mistakes")
    write_manifest(folder / "m.jsonl", entries := entries_of(manifest)[:6])
    write_manifest(folder / "one.jsonl", entries[:1])
    shutil.copy(entries[0]["audio_filepath"], folder / "a.wav")
    shutil.copy(text_file, folder / "s.txt")
    copy_of_run(tone_run, folder / "asr")
    shutil.copytree(bert_run, folder / "bert")
    shutil.copytree(next(tone_run.glob("checkpoints/*")), folder / "lone")
    table = f"data.train={topic_table(folder / 't.csv')}"
    elocute.train("text-classifier", table, "train.max_steps=1", out=folder / "words")
    (folder / "book.xlsx").write_bytes(b"PK\3\4\x14\0")
    (folder / "study").mkdir()
    (folder / "study/study.db").write_text("not a database" * 99)
    torch.save({1: 2}, folder / "numbers.pt")
    return folder


@pytest.fixture
def run(prepared, tmp_path, monkeypatch, elocute_cli):
    """Runs a command line in a copy of the prepared folder."""
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "copy"))
    recipes = {
        "ASR": ["conformer-tiny", "data.train=m.jsonl", *SMALL_MODEL, "train.max_steps=2"],
        "BERT": ["bert-tiny", "data.train=s.txt", *SMALL_BERT, "train.max_steps=2"],
        "WORDS": ["text-classifier", "data.train=t.csv", "train.max_steps=2"],
    }
    return lambda line: elocute_cli(*(x for w in shlex.split(line) for x in recipes.get(w, [w])))


def assert_refused(outcome, message):
    status, _, err = outcome
    assert status == 1
    assert message in err[err.index("error: ") :]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check book.xlsx", "book.xlsx is not a whole workbook"),
        ("transcribe asr study", "study holds no audio files"),
        ("transcribe asr a.wav --srt --out s.txt", "s.txt is a file, where a folder is needed"),
        (f"eval asr --hot-word {LATIN}", "cannot be written"),
        ("align asr one.jsonl --out one.jsonl", "is an input"),
        ("align asr one.jsonl --out .", "is a folder"),
        ("init conformer-tny", "Did you mean conformer-tiny?"),
        ("init bert-tiny --out s.txt", "s.txt exists already"),
        ("info ./nowhere", "no such file or folder"),
        ("export asr --format onx --out o", "Did you mean onnx?"),
        ("transcribe words a.wav", "needs a recogniser; words is a run of the task classify_text"),
        ("eval bert --beam 4", "needs a recogniser"),
        ("train ASR features=wav2vec2 --out o", "name one as model.init"),
        ("convert numbers.pt --out o", "holds no named tensors"),
        ("train ASR model.init=lone --out o", "a checkpoint away from its run"),
        ("train ASR train.first_step=5 --out o", "start after step 5 and end at step 2"),
        ("train ASR multitask.share=['\"\"'] --out o", "at least 1 character"),
        (
            "train ASR model.init=asr train.continue_init=true optim.name=rmsprop --out o",
            "keep the optim.name",
        ),
        ("tune ASR --search optim.lr=1..2 --out study", "study.db cannot be opened"),
        ("launch --master_port 99999 train ASR --out o", "--master_port must be below"),
    ],
    ids=ascii,
)
def test_a_wrong_command(run, line, message):
    assert_refused(run(line), message)


@pytest.mark.parametrize(
    ("file", "text", "line", "message"),
    [
        ("asr/run.json", '{"version": 1}', "report asr", "run.json['jobs'] is not as"),
        ("asr/run.json", '{"version": 1, "jobs": [{}]}', "eval asr --checkpoint best", "scored"),
        ("asr/samples.json", '{"samples": [1]}', "report asr", "samples.json['samples'][0]"),
        ("asr/tokenizer.model", "x", "train ASR model.init=asr --out o", "neither a Sentence"),
        ("asr/rescoring.json", '{"version": 1}', "eval asr --rescore bert", "rescoring.json is"),
        ("bert/token_counts.json", "[1]", "eval bert", "token_counts.json is not as"),
        ("words/labels.json", "{}", "classify words hi", "labels.json is not as"),
        ("words/labels.json", "[", "train WORDS model.init=words --out o", "is damaged"),
        ("words/vocab.txt", "a", "train WORDS --out words", "undo any edit"),
        ("s.txt", "ids\n2 7 3;0 0 0;0 1 2;-1 0 -1;1", "eval bert --data s.txt", "s.txt:1: write"),
        ("params.txt", "", "train params.txt --out o", "it is empty"),
        ("c.yaml", "task: !!timestamp x", "train c.yaml --out o", "not valid YAML"),
    ],
)
def test_a_spoilt_file(run, tmp_path, file, text, line, message):
    (tmp_path / "copy" / file).write_text(text)
    assert_refused(run(line), message)


def test_scoring_a_run_that_held_nothing_out(run):
    assert run("train ASR data.train=one.jsonl --out o")[0] == 0
    assert_refused(run("eval o"), "too little data to hold any out")


def test_lines_of_others_in_the_metrics_are_passed_over(run, tmp_path):
    with (tmp_path / "copy/asr/metrics.jsonl").open("a") as log:
        log.write('{"step": "x"}\n{"step": 2, "valid_wer": "x", "loss": 1e999}\n')
    assert run("report asr --out new/page.html")[:2] == (0, "new/page.html\n")
    assert run("eval asr --checkpoint best")[0] == 0


def test_no_number_is_large_enough_to_overflow():
    numbers = [x for x in all_possible_keys() if type(x.field.default) in (int, float)]
    numbers = [x for x in numbers if not re.search(r"\*|aux_heads|loss_terms", x.key)]
    assert len({number.key for number in numbers}) > 80
    for key, _, choices, _ in numbers:
        draft = draft_of({}, [*(f"{name}={kind}" for name, kind in choices), f"{key}={10**30}"])
        with pytest.raises(ElocuteError, match=rf"{key}(:.* too large| should be (less|16000))"):
            build_config(draft)


@pytest.mark.parametrize(("rank", "port"), [(2, 6170), (0, 99_999)])
def test_impossible_launch_variables(rank, port):
    variables = {"WORLD_SIZE": "2", "MASTER_ADDR": "localhost"}
    with pytest.raises(ElocuteError, match="which cannot be"):
        current_launch(variables | {"RANK": str(rank), "MASTER_PORT": str(port)})


def test_a_node_that_waits_in_vain(run, monkeypatch):
    monkeypatch.setattr("elocute.compat.launch.agent._JOIN_SECONDS", 1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        nodes = f"--node_ips 127.0.0.1,127.0.0.1 --node_id 1 --master_port {deaf.getsockname()[1]}"
        assert_refused(run(f"launch {nodes} train ASR --out o"), "node 0 has not come")


def test_a_bad_recording_costs_only_itself(run, tmp_path):
    (folder := tmp_path / "copy/many").mkdir()
    for name in ("1.wav", "3.wav"):
        shutil.copy("a.wav", folder / name)
    (folder / "2.wav").write_text("not audio")
    status, out, err = run("transcribe asr many --json")
    assert [json.loads(line)["path"] for line in out.splitlines()] == ["many/1.wav", "many/3.wav"]
    assert (status, "many/2.wav cannot be decoded" in err, "1 of 3" in err) == (1, True, True)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_need_not_be_utf_8(run, tmp_path):
    (folder := tmp_path / "copy" / LATIN).mkdir()
    shutil.copy("a.wav", folder / f"{LATIN}.wav")
    (folder / f"{LATIN}.txt").write_text(text := run("transcribe asr a.wav")[1])
    assert run(f"transcribe asr {LATIN}")[1] == text
    assert run(f"align asr {LATIN} --out cut.jsonl")[0] == 0
    assert json.loads(run("eval asr --data cut.jsonl --json")[1])["wer"] == 0
    assert run(f"train ASR data.train={LATIN} data.valid={LATIN} --out o")[0] == 0
    assert run("report o")[0] == run("eval o")[0] == 0


def test_a_character_that_sentencepiece_reserves_is_listed(run, tmp_path):
    write_manifest(tmp_path / "copy/m.jsonl", [{"path": "a.wav", "text": "do \u2585"}])
    status, _, err = run("train ASR --out o")
    assert (status, "'\u2585' x 1" in err) == (0, True)


def test_text_that_the_vocabulary_does_not_know_is_pointed_out(run, tmp_path):
    (tmp_path / "copy/s.txt").write_text("кошка села\n" * 40)
    printed = run("train BERT model.init=bert model.bert.width=64 --out o")[2]
    assert "100% of the training text's tokens" in printed


def test_a_study_may_have_any_name(run, tmp_path):
    assert run("tune ASR --search optim.lr=1e-3..1e-2 --trials 1 --out 'a?b%20'")[0] == 0
    assert (tmp_path / "copy/a?b%20/study.db").stat().st_size
