"""No command replaces an input or a stranger's file, and each runs again over its own output."""

import contextlib
import importlib
import inspect
import json
import os
import re
import shutil
import sqlite3
import stat
import threading
from pathlib import Path
from typing import NamedTuple, get_type_hints

import pytest
import typer.main

import elocute
from elocute.cli import app, old_programs
from elocute.compat import commands
from elocute.config.components import EXPORTERS
from elocute.exporters.base import Findings
from elocute.io.outputs import RECORD_FILE, Outputs
from elocute.speech.search.options import DecodeRequest
from tests.corpora import SMALL_MODEL, entries_of, topic_table, write_manifest
from tests.old_configs import MLPERF, TFASR, write_config, write_old_manifests
from tests.text.corpora import TOKENS
from tests.text.families import saved
from tests.voices import tone_voice

SHORT = "train.max_steps=1"
SPEECH = " ".join(("data.train=test.jsonl", *SMALL_MODEL, SHORT))
MLPERF_FLAGS = (
    "--model_config mlperf.yaml --dataset_dir . --train_manifests train.json --val_manifests "
    "valid.json --batch_size 2 --grad_acc 1 --epochs 1 --resume --set model.encoder.width=8"
)


class Case(NamedTuple):
    """`{}` in the command stands for the output's path, and in `file`, for the same."""

    command: str
    inputs: list[str]
    """Paths that make the command write over what it reads."""
    file: str = "{}"
    """One that it writes."""
    is_of_a_run: bool = False
    """A run's own files are its state: the same command resumes, and does not check them."""


MODEL = ["run/config.yaml", "run/run.json", "run/checkpoints/*/*.safetensors", "run/tokenizer.*"]
CORPUS = ["test.jsonl", "long/0.wav", "soft-link", "hard-link", "long/../test.jsonl"]
CASES = {
    "eval --details": Case(
        "eval run --data test.json* --hot-words hot.txt --terms like.txt --plugin plugin.py "
        "--details {}",
        [*CORPUS, *MODEL, "hot.txt", "like.txt", "plugin.py"],
    ),
    "eval --report": Case("eval run --data long --report {}", ["long/0.txt", "long/1.wav"]),
    "compare --report": Case(
        "compare run scored.jsonl --data test.jsonl --report {}",
        ["scored.jsonl", "test.jsonl", "long/0.wav", "run/config.yaml"],
    ),
    "report --out": Case("report run --out {}", [*MODEL, "run/metrics.jsonl"]),
    "transcribe --out": Case(
        "transcribe run long/0.wav --hot-words linked/0.srt --srt --out {}", ["linked"], "{}/0.srt"
    ),
    "align --out": Case(
        "align run long --no-vad --out {}", ["long/0.wav", "long/0.txt", "run/config.yaml"]
    ),
    "align --out, the doubtful": Case(
        "align run a.doubtful.jsonl --no-vad --out {}.jsonl", ["a"], "{}.doubtful.jsonl"
    ),
    "align --out, subtitles": Case(
        "align run long --no-vad --srt --out {}/cut.jsonl", ["linked"], "{}/0.srt"
    ),
    "label --out": Case(
        "label run long --no-vad --min-confidence 0 --hot-words hot.txt --out {}",
        ["long/0.wav", "hot.txt", "run/config.yaml"],
    ),
    "label --out, the doubtful": Case(
        "label run long --no-vad --min-confidence 0 --hot-words hot.txt --out {}.jsonl",
        ["linked"],
        "{}.doubtful.jsonl",
    ),
    "review --to-label-studio": Case(
        "review test.jsonl --to-label-studio {}", ["linked"], "{}/tasks.json"
    ),
    "synthesize --out": Case(
        "synthesize hot.txt --voice tone.onnx --sounds-like like.txt --takes 1 --out {}",
        ["hot.txt", "like.txt", "tone.onnx", "tone.onnx.json"],
    ),
    "lm --out": Case("lm texts hot*.txt test.jsonl --out {}", ["texts/a.txt", "hot.txt", *CORPUS]),
    "init --out": Case("init conformer-tiny --out {}", []),
    "export --out": Case("export bert --format hf --out {}", ["bert", "linked"], "{}/config.json"),
    "export --out, a run": Case(
        "export run --format elocute --out {}", ["run", "linked"], "{}/config.yaml"
    ),
    "export --out, a side file": Case("export bert --format elocute --out {}", [], "{}/vocab.txt"),
    "convert --out": Case("convert bert --out {}", ["bert", "linked"], "{}/vocab.txt"),
    "convert --fluid_params_dir": Case(
        "convert bert --fluid_params_dir {}", ["bert", "linked"], "{}/word_embedding"
    ),
    "train --out": Case(
        f"train text-classifier data.train=topics.csv {SHORT} --out {{}}",
        ["linked"],
        "{}/labels.json",
        is_of_a_run=True,
    ),
    "train --out, from a model": Case(
        f"train text-classifier data.train=topics.csv model.init=bert {SHORT} --out {{}}",
        ["bert"],
        "{}/vocab.txt",
        is_of_a_run=True,
    ),
    "tune --out": Case(
        f"tune study/best.yaml {SPEECH} --search optim.lr=0.1,0.2 --trials 1 --out {{}}",
        ["study"],
        "{}/best.yaml",
    ),
    "demo --out": Case("demo --out {}", [], "{}/corpus/audio/m1-00.wav"),
    "mlperf-rnnt --output_dir": Case(
        f"mlperf-rnnt {MLPERF_FLAGS} --mlperf --output_dir {{}}",
        ["linked"],
        "{}/RNNT.log",
        is_of_a_run=True,
    ),
    "mlperf-rnnt --fb5logger": Case(
        f"mlperf-rnnt {MLPERF_FLAGS} --output_dir mlperf --fb5logger {{}}",
        ["train.json", "mlperf.yaml", "long/0.wav"],
    ),
    "ernie --output_dir": Case(
        "ernie --data_dir texts --vocab_file vocab.txt --ernie_config_file ernie.json "
        "--max_seq_len 16 --global_bsz 2 --micro_bsz 2 --num_train_steps 2 --warmup_steps 1 "
        "--eval_data_path texts --output_dir {}",
        ["."],
        "{}/vocab.txt",
        is_of_a_run=True,
    ),
    "tfasr --config": Case(
        f"tfasr --config {{}}.yml --set {SHORT}", ["linked"], "{}/config.yaml", is_of_a_run=True
    ),
}
# These add to what is there, and have tests of their own below.
APPENDING = {"launch --split_log_path", "launch --log_prefix", "mlperf-rnnt --log_file"}
# Any other argument that can name a file needs a case above.
NOT_OUTPUTS = set(
    """run model source first_model second_model runs recipe audio paths inputs texts questions
    data root hot_word hot_words lm rescore punctuate plugin plugins passage passage_file pair
    model_config init_tf_checkpoint settings overrides set search kinds kind first second
    by job task head language prompt normalizer license checkpoint device precision
    data_dir ernie_config_file eval_data_path init_checkpoint vocab_file exported_feeded_var_names
    exported_fetch_var_names ckpt dataset_dir fb5config train_manifests val_manifests
    files host api_key allow_origin speakers manifest from_label_studio
    terms voices sounds_like current_node_ip""".split()
)
PRINTING = set(
    "answer cache check classify fill-mask info punctuate recipes schema serve tag".split()
)


def text_arguments(name, command):
    """Each one's name in the code, and on the command line."""
    if name not in old_programs.DESCRIPTIONS:
        hints = get_type_hints(inspect.unwrap(command.callback))
        hints |= {key: field.annotation for key, field in DecodeRequest.model_fields.items()}
        flags = command.get_params(command.context_class(command))
        texts = (x for x in flags if re.search(r"\b(str|Path)\b", repr(hints.get(x.name))))
        return [(x.name, x.opts[0]) for x in texts]
    parser = importlib.import_module(f"elocute.compat.{commands._PROGRAMS[name][0].split(':')[0]}")
    actions = (x for x in parser.parser()._actions if x.option_strings and x.nargs != 0)
    texts = (x for x in actions if x.type in (None, str, Path) and not x.choices)
    return [(x.dest, x.option_strings[0]) for x in texts]


def test_every_command_and_output_has_a_case():
    table = typer.main.get_command(app).commands
    covered = {name.partition(",")[0] for name in CASES} | APPENDING
    assert {name.split()[0] for name in covered} == table.keys() - PRINTING
    outputs = {
        f"{name} {flag}"
        for name, command in table.items()
        for variable, flag in text_arguments(name, command)
        if variable not in NOT_OUTPUTS
    }
    assert outputs == covered


def make_world(folder, tone_run, manifest):
    shutil.copytree(tone_run, folder / "run")
    for name in ("long", "texts", "study"):
        (folder / name).mkdir()
    entries = entries_of(manifest)[:3]
    for number, entry in enumerate(entries):
        shutil.copy(entry["audio_filepath"], folder / f"long/{number}.wav")
        (folder / f"long/{number}.txt").write_text(entry["text"])
        entry["audio_filepath"] = f"long/{number}.wav"
    write_manifest(folder / "test.jsonl", entries)
    write_manifest(folder / "a.doubtful.jsonl", entries)
    (folder / "hot.txt").write_text("do re\n")
    (folder / "like.txt").write_text("do=doe\n")
    tone_voice(folder / "tone.onnx")
    (folder / "plugin.py").write_text("# It registers nothing.\n")
    (folder / "texts/a.txt").write_text("w1 w2 w3\nw4 w5\nw6 w7\n\n" * 30)
    (folder / "vocab.txt").write_text("".join(f"{token}\n" for token in TOKENS))
    (folder / "study/best.yaml").write_text("extends: conformer-tiny\n")
    topic_table(folder / "topics.csv")
    saved(folder / "bert", "Bert", "ForPreTraining")
    ernie = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 64}
    (folder / "ernie.json").write_text(json.dumps(ernie | {"max_position_embeddings": 16}))
    sizes = {"enc_n_hid": 8, "pred_n_hid": 8, "joint_n_hid": 8}
    write_config(folder / "mlperf.yaml", MLPERF, {"rnnt": sizes})
    for name in ("out", "linked"):
        sizes = {"dmodel": 8, "num_blocks": 1, "embed_dim": 8, "rnn_units": 8, "joint_dim": 8}
        changes = {"model_config": sizes, "learning_config": {"running_config": {"outdir": name}}}
        write_config(folder / f"{name}.yml", TFASR, changes)


@pytest.fixture
def world(made_once, tone_run, manifest, tmp_path, monkeypatch):
    original = made_once("outputs", lambda folder: make_world(folder, tone_run, manifest))
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "world"))
    monkeypatch.setenv("ELOCUTE_CACHE", str(tmp_path / "cache"))
    Path("soft-link").symlink_to("test.jsonl")
    os.link("test.jsonl", "hard-link")
    write_old_manifests(Path("test.jsonl"), Path(), 0.3)


def snapshot():
    paths = (path for path in Path().rglob("*") if "__pycache__" not in path.parts)
    return {path: path.is_file() and path.read_bytes() for path in paths}


def prepare(name, monkeypatch):
    """What one case alone needs. `linked` holds an input under the name of the case's output."""
    case = CASES[name]
    command = case.command.split()[0]
    linked = {
        "transcribe": "hot.txt",
        "align": "long/0.txt",
        "export": "run/config.yaml" if "export run" in case.command else "bert/config.json",
        "convert": "bert/config.json",
        "mlperf-rnnt": "train.json",
        "label": "hot.txt",
        "review": "test.jsonl",
        "train": "topics.csv",
        "tfasr": "linked.yml",
    }
    if "linked" in case.inputs:
        Path("linked").mkdir()
        os.link(linked[command], case.file.format("linked"))
    if command == "compare":
        elocute.evaluate("run", "test.jsonl", details="scored.jsonl")
    if command == "demo":
        demo = importlib.import_module("elocute.api.demo")
        monkeypatch.setattr(demo, "_HEARD_VOICES", ["m1", "m3"])
        monkeypatch.setattr(demo, "_UNHEARD_VOICES", ["m2"])
        monkeypatch.setattr(demo, "_TAKES", (3, 1))
        monkeypatch.setattr(demo, "_SETTINGS", (*SMALL_MODEL, SHORT))


@pytest.mark.parametrize("name", CASES)
def test_nothing_is_lost(name, world, elocute_cli, monkeypatch):
    case = CASES[name]
    prepare(name, monkeypatch)

    def run(out, *more):
        status, _, err = elocute_cli(*case.command.format(out).split(), *more)
        return status, err

    before = snapshot()
    for pattern in case.inputs:
        path = next(Path().glob(pattern)) if "*" in pattern else pattern
        status, err = run(path, "--overwrite")
        assert (status, snapshot() == before) == (1, True), (path, err)
        assert re.search("is an input|is the model|is a file or a run", err), err

    file = Path(case.file.format("out"))
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("a stranger's")
    before = snapshot()
    status, err = run("out")
    assert (status, "--overwrite" in err, snapshot() == before) == (1, True, True), err

    status, err = run("out", "--overwrite")
    assert (status, file.read_bytes() != b"a stranger's") == (0, True), err
    elocute.cache(clear=True)
    status, err = run("out")
    assert status == 0, err

    if not case.is_of_a_run:
        file.write_bytes(changed := file.read_bytes() + b"\n")
        run("out")
        assert file.read_bytes() == changed


def test_logs_are_added_to(world, elocute_cli):
    Path("log").mkdir()
    Path("script.py").write_text("print('launched')")
    for name in ("log/ajob.log.0", "mine.json"):
        Path(name).write_text("mine\n")
    assert elocute_cli("launch", "--log_prefix", "a", "--nproc_per_node", 1, "script.py")[0] == 0
    assert Path("log/ajob.log.0").read_text() == "mine\nlaunched\n"
    flags = *MLPERF_FLAGS.split(), "--output_dir", "out", "--log_file", "mine.json"
    assert elocute_cli("mlperf-rnnt", *flags)[0] == 0
    assert (Path("mine.json").read_text(), Path("mine.json.1").exists()) == ("mine\n", True)


def test_a_failure_changes_nothing(world, elocute_cli):
    align = "align run long --no-vad --srt --out out/cut.jsonl".split()
    assert elocute_cli(*align)[0] == 0
    for file in Path("long").glob("*.txt"):
        file.write_text("It was the best of times.")
    with contextlib.closing(sqlite3.connect("study/study.db")) as database:
        database.execute("CREATE TABLE mine (x)")
    Path("out/labels.json").write_text("mine")
    before = snapshot()
    for command, message in (
        (" ".join(align), "words were found"),
        (f"train conformer-tiny {SPEECH} data.train=typo --overwrite --out out", "no such file"),
        (f"tune conformer-tiny {SPEECH} --search optim.lr=1,2 --out study", "study.db"),
        ("eval run --data test.jsonl --details a --report ./a", "two outputs"),
        ("eval run --data test.jsonl --details long", "is a folder"),
        ("eval run --data test.jsonl --details hot.txt/a", "is a file"),
        ("label run long --out .", "is a folder"),
    ):
        status, _, err = elocute_cli(*command.split())
        assert (status, message in err, snapshot() == before) == (1, True, True), err


def test_a_folder_of_texts_is_read_whole(world, bert_run, elocute_cli):
    before = snapshot()
    command = "eval", bert_run, "--data", "texts", "--details", "texts/a.txt", "--overwrite"
    status, _, err = elocute_cli(*command)
    assert (status, "is an input" in err, snapshot() == before) == (1, True, True)


def test_exports_have_the_usual_permissions(world):
    previous = os.umask(0o027)
    try:
        files = elocute.export("bert", "hf", "out").files
    finally:
        os.umask(previous)
    assert Path("out/model.safetensors") in files
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o640}


def test_an_edited_card_is_kept_and_a_replaced_models_scores_go(world, bert_run):
    elocute.export("run", "elocute", "out")
    elocute.evaluate("out", "test.jsonl", keep=True)
    elocute.export("run", "elocute", "out")
    assert len(list(Path("out/results").iterdir())) == 1
    elocute.export(bert_run, "elocute", "out")
    assert not list(Path("out/results").iterdir())
    Path("out/README.md").write_text(card := Path("out/README.md").read_text() + "My notes.\n")
    with pytest.raises(elocute.ElocuteError, match=r"README\.md has been changed"):
        elocute.export("run", "elocute", "out")
    assert Path("out/README.md").read_text() == card


def test_pipes_and_stdout_are_written_through(tmp_path, capfd):
    (text := tmp_path / "text.en").write_text("a b c\n")
    expected = elocute.lm(text, tmp_path / "lm.arpa").path.read_text()
    os.mkfifo(pipe := tmp_path / "pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)
    reader.start()
    elocute.lm(text, pipe)
    reader.join()
    os.write(1, b"before\n")
    elocute.lm(text, "/dev/stdout")
    assert (received, pipe.is_fifo()) == ([expected], True)
    assert capfd.readouterr().out == f"before\n{expected}"


def test_what_counts_as_elocutes_own(tmp_path):
    def write(path):
        Outputs([path]).write({path: "ours"})

    (first := tmp_path / "first").mkdir()
    (first / "empty").touch(0o600)  # as mktemp leaves it
    (first / "link").symlink_to("a")
    for name in ("empty", "link", "a", "link"):
        write(first / name)
    assert (first / "link").is_symlink()
    assert stat.S_IMODE((first / "empty").stat().st_mode) == 0o600
    with (first / RECORD_FILE).open("a") as record:
        record.write('{"version": 1, "fi\n')
    moved = first.rename(tmp_path / "moved")
    write(moved / "a")
    with pytest.raises(elocute.ElocuteError, match="not known"):
        write(shutil.copy(moved / "a", moved / "backup"))
    outputs = Outputs([moved / "a", moved / "new"])
    (moved / "a").write_text("edited during the work")
    with pytest.raises(elocute.ElocuteError, match="has been changed"):
        outputs.write({moved / "new": "ours", moved / "a": "ours"})
    assert not (moved / "new").exists()


def test_model_makers_exports(tmp_path, monkeypatch):
    from elocute.model_maker import text_classifier as maker

    def write_graph(self, model, config, folder, options):  # tracing one takes long
        (folder / "model.onnx").write_text("a graph")
        return Findings([], {})

    monkeypatch.setattr(EXPORTERS.get("onnx"), "write", write_graph)
    data = maker.Dataset.from_csv(
        topic_table(tmp_path / "topics.csv"), maker.CSVParams("text", "label")
    )
    hparams = maker.AverageWordEmbeddingHParams(epochs=1, export_dir=str(tmp_path))
    options = maker.TextClassifierOptions(
        maker.SupportedModels.AVERAGE_WORD_EMBEDDING_CLASSIFIER, hparams
    )
    model = maker.TextClassifier.create(data, data, options)
    for name, export in (
        ("labels.txt", lambda **more: model.export_labels(tmp_path, **more)),
        ("saved_model/config.yaml", model.save_model),
        ("model.onnx", lambda **more: model.export_model("model.onnx", **more)),
    ):
        (file := tmp_path / name).parent.mkdir(exist_ok=True)
        file.write_text("mine")
        with pytest.raises(elocute.ElocuteError, match="overwrite=True"):
            export()
        assert file.read_text() == "mine"
        export(overwrite=True)
        export()
        assert file.read_bytes() != b"mine"
