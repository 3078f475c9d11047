"""Every layout, in real processes, against one process."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import elocute
from tests.corpora import SMALL_BERT, SMALL_MODEL, entries_of, write_manifest
from tests.engine.toy import logged

COMMON = ("model.dropout=0", "train.max_steps=20", "train.log_every=1", "train.eval_every=10")
COMMON += ("train.ema_decay=0.9", "optim.clip_norm=0.3", "optim.lr=3e-3")
BERT_LAYOUTS = {
    2: ["dp=2", "shard=2", "tp=2", "pp=2"],
    4: ["dp=2 shard=2", "shard=2 tp=2", "tp=2 pp=2", "dp=2 pp=2"],
}
CASES = [(name, x) for name in ("adamw", "lamb") for own in BERT_LAYOUTS.values() for x in own]
CASES += [(name, x) for name in ("asr", "nan", "words", "two tasks") for x in ("dp=2", "shard=2")]
CASES += [("narrow", "pp=2"), ("narrow", "shard=2 tp=2"), ("resumed", "tp=2")]


def parallel(layout):
    return [f"parallel.{degree}" for degree in layout.split()]


def launch(folder, processes, runs):
    (folder / "runs.json").write_text(json.dumps({str(out): x for out, x in runs.items()}))
    script = Path(__file__).with_name("many_runs.py")
    command = [sys.executable, "-m", "elocute", "launch", f"--nproc_per_node={processes}"]
    command += [f"--split_log_path={folder / 'log'}", script, folder / "runs.json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def runs(tmp_path_factory, text_file, manifest):
    folder = tmp_path_factory.mktemp("layouts")
    # Five utterances in batches of four, and one to validate on, leave a process with nothing.
    few = [write_manifest(folder / f"{n}.jsonl", entries_of(manifest)[:n]) for n in (5, 1)]
    soundfile.write(folder / "nan.wav", np.full(9000, np.nan), 16_000, "FLOAT")
    spoilt = [*entries_of(manifest)[:9], {"audio_filepath": "nan.wav", "text": "do"}]
    (folder / "t.csv").write_text(
        "text,label\n" + "".join(f"w{i % 7} x{i},{i % 3}\n" for i in range(37))
    )
    bert = ["bert-tiny", f"data.train={text_file}", *SMALL_BERT, *COMMON, "data.batch_size=7"]
    asr = ["conformer-tiny", f"data.train={few[0]}", f"data.valid={few[1]}", *SMALL_MODEL, *COMMON]
    narrow = ("embedding_width=16", "pre_norm=true", "layers=4", "shared_layers=2")
    settings = {
        "adamw": bert,
        "lamb": [*bert, "optim.name=lamb", "optim.lr=2e-2", "train.gradient_accumulation_steps=3"],
        "narrow": [*bert, *(f"model.bert.{x}" for x in narrow), "train.activation_checkpointing=true"],
        "resumed": bert,
        "asr": [*asr, "optim.eps=1e-5"],
        "nan": [
            *asr,
            *("optim.eps=1e-5", "data.batch_size=null", "data.batch_seconds=3"),
            f"data.train={write_manifest(folder / 'spoilt.jsonl', spoilt)}",
        ],
        "words": [
            "text-classifier",
            f"data.train={folder / 't.csv'}",
            *COMMON,
            "train.class_weights=balanced",
        ],
        "two tasks": [
            *asr,
            "optim.eps=1e-5",
            "tasks={a: {}, b: {loss: {ctc_weight: 0}}}",
            "multitask.share=encoder",
        ],
    }
    for processes in (2, 4):
        first = {
            folder / name: [*bert, "parallel.fsdp=2", "train.job_steps=8"]
            for name in ("resumed tp=2", "resumed")
        }
        own = [case for case in CASES if 2 ** len(case[1].split()) == processes]
        # The trailing slash makes a second entry for one folder.
        launch_now = {f"{out}/": x for out, x in first.items() if processes == 2}
        launch(
            folder,
            processes,
            launch_now
            | {folder / f"{name} {x}": [*settings[name], *parallel(x)] for name, x in own},
        )
    for name, own in settings.items():
        elocute.train(*own, out=folder / name)
    return folder


def assert_same_run(found, expected):
    ours, theirs = logged(found), logged(expected)
    assert len(ours) == len(theirs) == 22
    for record, wanted in zip(ours, theirs, strict=True):
        if wanted.get("loss", 0) is None:  # a skipped step
            assert record.pop("loss") is wanted.pop("loss")
        assert record == pytest.approx(wanted, abs=1e-4, rel=1e-4)
        assert record.get("loss", 0) == pytest.approx(wanted.get("loss", 0), abs=1e-4)


@pytest.mark.parametrize(("name", "layout"), CASES)
def test_a_layout_gives_one_processs_losses_and_scores(runs, name, layout):
    assert_same_run(runs / f"{name} {layout}", runs / name)


def test_one_processs_nan_makes_all_skip_the_step(runs):
    skipped = [record.get("skipped_steps") for record in logged(runs / "nan dp=2")]
    assert 0 < skipped.count(1) < 10
    assert all(x.isfinite().all() for x in elocute.load(runs / "nan dp=2").state_dict().values())


def test_a_sharded_run_continues_in_one_process(runs):
    jobs = json.loads((runs / "resumed/run.json").read_text())["jobs"]
    assert [(job["first_step"], job["layout"]) for job in jobs] == [
        (0, "shard=2"),
        (8, "one process"),
    ]
    assert_same_run(runs / "resumed", runs / "adamw")


@pytest.mark.parametrize("layout", ["shard=2 tp=2", "tp=2 pp=2"])
def test_a_sharded_checkpoint_infers_in_one_process(runs, layout):
    assert len(list((runs / f"lamb {layout}").glob("checkpoints/step-00000020/ema-*"))) == 4
    ids = torch.arange(5, 25)[None]
    found, expected = (elocute.load(runs / name)(ids) for name in (f"lamb {layout}", "lamb"))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
