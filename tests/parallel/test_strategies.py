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
from tests.corpora import SMALL_BERT, entries_of, small_model, write_manifest
from tests.engine.toy import logged

COMMON = ("model.dropout=0", "train.max_steps=8", "train.log_every=1", "train.eval_every=4")
COMMON += ("optim.name=adamw", "train.ema_decay=0.9", "optim.clip_norm=0.3", "optim.lr=3e-3")
CASES = [("adamw", "fsdp=2")]
# LAMB asks more of a layout than AdamW does, since it needs each tensor's norm.
CASES += [("lamb", x) for x in ("dp=2", "fsdp=2", "tp=2", "pp=2")]
CASES += [("lamb", x) for x in ("dp=2 fsdp=2", "fsdp=2 tp=2", "tp=2 pp=2", "dp=2 pp=2")]
CASES += [
    (name, x) for name in ("asr", "ctc", "nan", "words", "two tasks") for x in ("dp=2", "fsdp=2")
]
CASES += [(name, x) for name in ("lstm", "batch norm", "fp16") for x in ("dp=2", "fsdp=2")]
# These processes take their steps as they would beside GPUs.
CASES += [("late nan", "dp=2"), ("late nan", "fsdp=2")]
CASES += [("late muon", x) for x in ("fsdp=2", "tp=2", "pp=2")]
CASES += [("tags", "dp=2"), ("attention", "fsdp=2"), ("resumed", "fsdp=2 tp=2")]
CASES += [("narrow", "pp=2"), ("narrow", "fsdp=2 tp=2"), ("resumed", "tp=2")]
# Each strategy's settings, its processes, and the layout that they should come to.
STRATEGIES = {
    "strategy=ddp": (2, "dp=2"),
    "strategy=fsdp": (2, "fsdp=2"),
    "strategy=fsdp fsdp=2": (4, "dp=2 fsdp=2"),
}
CASES += [("adamw", settings) for settings in STRATEGIES]

# fp16 rounds each rank's sums; BatchNorm's running variance is corrected by each rank's count.
ROUGH = {"fp16": 2e-2, "batch norm": 2e-2}

pytestmark = pytest.mark.thorough


def parallel(layout):
    return [f"parallel.{setting}" for setting in layout.split()]


def processes_of(layout):
    return STRATEGIES[layout][0] if layout in STRATEGIES else 2 ** len(layout.split())


def launch(folder, processes, runs):
    (folder / "runs.json").write_text(json.dumps({str(out): x for out, x in runs.items()}))
    script = Path(__file__).with_name("many_runs.py")
    ours = ["elocute", "launch", f"--split_log_path={folder / 'log'}"]
    launcher = ours if processes == 2 else ["torch.distributed.run", "--standalone"]
    command = [sys.executable, "-m", *launcher, f"--nproc_per_node={processes}"]
    command += [script, folder / "runs.json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def runs(made_once, text_file, manifest):
    return made_once("layouts", lambda folder: train_all(folder, text_file, manifest))


def train_all(folder, text_file, manifest):
    # Five utterances in batches of four, and one to validate on, leave a process with nothing.
    few = [write_manifest(folder / f"{n}.jsonl", entries_of(manifest)[:n]) for n in (5, 1)]
    soundfile.write(folder / "nan.wav", np.full(9000, np.nan), 16_000, "FLOAT")
    spoilt = [*entries_of(manifest)[:9], {"audio_filepath": "nan.wav", "text": "do"}]
    (folder / "t.csv").write_text(
        "text,label\n" + "".join(f"w{i % 7} x{i},{i % 3}\n" for i in range(37))
    )
    (folder / "t.conll").write_text(
        "".join(f"w{i % 7}\tO\n" * (i % 3) + f"x{i % 5}\tB-{i % 2}\n\n" for i in range(37))
    )
    bert = ["bert-tiny", f"data.train={text_file}", *SMALL_BERT, *COMMON, "data.batch_size=7"]

    def asr(*settings):
        data = f"data.train={few[0]}", f"data.valid={few[1]}"
        return ["conformer-tiny", *data, *COMMON, *small_model("optim.eps=1e-5", *settings)]

    narrow = ("embedding_width=16", "pre_norm=true", "layers=4", "shared_layers=2")
    settings = {
        "adamw": bert,
        "lamb": [*bert, "optim.name=lamb", "optim.lr=2e-2", "train.gradient_accumulation_steps=3"],
        "narrow": [
            *bert,
            *(f"model.bert.{x}" for x in narrow),
            "train.activation_checkpointing=true",
        ],
        "resumed": bert,
        "asr": asr(),
        "ctc": asr("model.head=ctc"),
        "attention": asr("model.head=attention", f"data.valid={few[0]}"),
        "lstm": asr(
            "model.encoder=lstm", "model.encoder.layers=[1,1]", "model.head.predictor=lstm"
        ),
        # Each rank has statistics of its own, so each gets what one process would: the same audio.
        "batch norm": asr(
            *("optim.eps=1e-3", "model.encoder=tfasr", "model.encoder.head_width=8"),
            *("augment.speeds=1", "augment.time_masks=0", "augment.frequency_masks=0"),
            f"data.train={write_manifest(folder / 'same.jsonl', entries_of(manifest)[:1] * 4)}",
            "train.ema_decay_moving_vars=true",
        ),
        "fp16": [*bert, "train.precision=fp16"],
        "nan": asr(
            *("data.batch_size=null", "data.batch_seconds=3"),
            f"data.train={write_manifest(folder / 'spoilt.jsonl', spoilt)}",
        ),
        "words": [
            "text-classifier",
            f"data.train={folder / 't.csv'}",
            *COMMON,
            "classify.class_weights=balanced",
        ],
        "tags": [
            *("text-tagger", f"data.train={folder / 't.conll'}", *COMMON),
            *("data.valid_fraction=0.2", "model.bert.width=16"),
        ],
        "two tasks": asr(
            "tasks={a: {}, b: {model: {aux_heads: {ctc: null}}}}",
            "multitask.share=encoder",
        ),
    }
    settings["late nan"] = settings["nan"]
    settings["late muon"] = [*bert, "optim.name=muon", "train.gradient_accumulation_steps=2"]
    first_job = [*bert, "parallel.fsdp=2", "train.job_steps=3"]
    for processes in (2, 4):
        jobs = {}
        if processes == 2:  # the trailing slash makes a second entry for one folder
            jobs = {f"{folder / name}/": first_job for name in ("resumed tp=2", "resumed")}
        else:
            resumed = "resumed fsdp=2 tp=2"
            jobs = {f"{folder / resumed}/": [*first_job, "parallel.fsdp=4"]}
        for name, layout in CASES:
            if processes_of(layout) == processes:
                jobs[folder / f"{name} {layout}"] = [*settings[name], *parallel(layout)]
        launch(folder, processes, jobs)
    for name, arguments in settings.items():
        elocute.train(*arguments, out=folder / name)


def assert_same_run(actual, expected, within=1e-4):
    ours, theirs = logged(actual), logged(expected)
    assert len(ours) == len(theirs) == 10
    for record, wanted in zip(ours, theirs, strict=True):
        if wanted.get("loss", 0) is None:  # a skipped step
            assert record.pop("loss") is wanted.pop("loss")
        assert record == pytest.approx(wanted, abs=within, rel=within)
        assert record.get("loss", 0) == pytest.approx(wanted.get("loss", 0), abs=within)


@pytest.mark.parametrize(("name", "layout"), CASES)
def test_a_layout_gives_the_losses_and_scores_of_one_process(runs, name, layout):
    assert_same_run(runs / f"{name} {layout}", runs / name, ROUGH.get(name, 1e-4))


@pytest.mark.parametrize("settings", STRATEGIES)
def test_a_strategy_lays_out_the_processes_of_a_launch(runs, settings):
    (job,) = json.loads((runs / f"adamw {settings}/run.json").read_text())["jobs"]
    assert job["layout"] == STRATEGIES[settings][1]


def test_fsdp_reduces_as_often_with_three_micro_batches_as_with_one(runs):
    once, thrice = ((runs / f"{x} fsdp=2/reductions.txt").read_text() for x in ("adamw", "lamb"))
    assert once == thrice != "0"


def test_a_nan_in_one_process_makes_all_skip_the_step(runs):
    skipped = [record.get("skipped_steps") for record in logged(runs / "nan dp=2")]
    assert 0 < skipped.count(1) < 5
    assert all(x.isfinite().all() for x in elocute.load(runs / "nan dp=2").state_dict().values())


def test_a_sharded_run_continues_in_one_process(runs):
    jobs = json.loads((runs / "resumed/run.json").read_text())["jobs"]
    assert [(job["first_step"], job["layout"]) for job in jobs] == [
        (0, "fsdp=2"),
        (3, "one process"),
    ]
    assert_same_run(runs / "resumed", runs / "adamw")


@pytest.mark.parametrize("layout", ["fsdp=2 tp=2", "tp=2 pp=2"])
def test_a_sharded_checkpoint_infers_in_one_process(runs, layout):
    assert len(list((runs / f"lamb {layout}").glob("checkpoints/step-00000008/ema-*"))) == 4
    ids = torch.arange(5, 25)[None]
    actual, expected = (elocute.load(runs / name)(ids) for name in (f"lamb {layout}", "lamb"))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
