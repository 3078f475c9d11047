"""A command imports only what it needs, finds mistakes before torch, and says how far it is."""

import json
import os
import subprocess
import sys

from elocute.runtime import progress
from tests.corpora import entries_of
from tests.pretrained.conftest import whisper  # noqa: F401 (a fixture)

# Runs the command lines that it is given, and prints each one's outcome and the modules so far.
RUNS_COMMANDS = """
import contextlib, io, json, sys
from elocute.cli import main
for line in json.loads(sys.argv[1]):
    with contextlib.redirect_stderr(io.StringIO()) as err, contextlib.redirect_stdout(err):
        try:
            main(line)
        except SystemExit as exit_:
            status = exit_.code
    print(json.dumps([status, err.getvalue(), list(sys.modules)]))
"""
NEEDLESS = """av datasets fsspec httpx httpx2 huggingface_hub.file_download
huggingface_hub.hf_api jinja2 numba onnxruntime pandas pyarrow rich scipy sympy torch._dynamo
transformers triton elocute.compat.mlperf elocute.engine elocute.speech.models.parakeet
elocute.speech.models.wav2vec2 elocute.speech.train elocute.text""".split()


def outcomes(lines, **options):
    command = [sys.executable, "-c", RUNS_COMMANDS, json.dumps(lines, default=str)]
    done = subprocess.run(command, capture_output=True, text=True, check=True, **options)
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_transcribing_imports_only_what_it_needs(whisper, manifest, tmp_path):  # noqa: F811
    """The model is named as on the hub, and is in a cache that another program has filled."""
    home, commit = tmp_path / "models--ana--tones", "0" * 40
    for folder in ("refs", "snapshots"):
        (home / folder).mkdir(parents=True)
    (home / "refs/main").write_text(commit)
    (home / "snapshots" / commit).symlink_to(whisper)
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    line = ["transcribe", "ana/tones", entries_of(manifest)[0]["audio_filepath"]]
    [(status, output, modules)] = outcomes([line], env=environment)
    assert status == 0, output
    assert "elocute.speech.models.whisper.encoder" in modules
    assert set(NEEDLESS) & set(modules) == set()


def test_a_mistake_in_the_arguments_is_reported_before_torch_is_imported(tmp_path):
    for name in ("a.wav", "m.jsonl"):
        (tmp_path / name).touch()
    (tmp_path / "run").mkdir()
    messages = {
        "transcribe run b.wav": "there is no audio file b.wav",
        "transcribe run b.wav c.wav": "b.wav, nor any of the other 1",
        "transcribe ./rum a.wav": "./rum: there is no such file",
        "transcribe run a.wav --beam 0": "beam: ",
        "transcribe run a.wav --bean 2": "--bean",
        "transcribe run a.wav --device gpu": "device 'gpu' cannot be used",
        "transcribe run a.wav --precision half": "precision is 'half'",
        "transcribe run a.wav --checkpoint lats": "no checkpoint lats",
        "transcribe run a.wav --lm words.arpa": "words.arpa: there is no such file",
        "transcribe run a.wav --hot-words words.txt": "words.txt: cannot be read",
        "label run b.wav --out o.jsonl": "there is no audio file b.wav",
        "eval run --data n.jsonl": "n.jsonl: there is no such file",
        "eval run --data m.jsonl --beam 0": "beam: ",
        "compare run ./rum": "./rum: there is no such file",
        "compare run run --first bean=2": "Did you mean beam?",
        "align run m.jsonl --out o.jsonl --beam 0": "beam: ",
        "check m.jsonl n.jsonl data.suffix=.lab": "n.jsonl: there is no such file",
        "lm *.txt --out o.arpa": "*.txt: there is no such file",
        "synthesize lines.txt --out o.jsonl": "lines.txt: there is no such file",
        "export run --format onx --out o": "Did you mean onnx?",
        "info model.nemo": "model.nemo: there is no such file",
        "classify ./rum hello": "./rum: there is no such file",
        "train conformer-tny --out o": "Did you mean conformer-tiny?",
        "train conformer-tiny data.train=n.jsonl --out o": "n.jsonl: there is no such file",
    }
    results = outcomes([line.split() for line in messages], cwd=tmp_path)
    for (line, message), (status, output, modules) in zip(messages.items(), results, strict=True):
        assert status and message in output, (line, output)
        assert "torch" not in modules, line


def run_program(*arguments, **options):
    command = [sys.executable, "-m", "elocute", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def test_a_quick_exit_loses_no_output():
    done = run_program("recipes")
    assert done.returncode == 0
    assert "conformer-tiny" in done.stdout


def test_a_file_that_a_plugin_left_open_is_flushed(tmp_path):
    (tmp_path / "plugin.py").write_text("notes = open('notes', 'w'); notes.write('kept')")
    done = run_program("eval", "run", "--plugin", "plugin.py", "--device", "gpu", cwd=tmp_path)
    assert (done.returncode, (tmp_path / "notes").read_text()) == (1, "kept")


def test_piped_work_prints_a_line_now_and_then(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with progress.progress("Scoring", 200) as advance:
        for _ in range(200):
            now[0] += 1
            advance(1)
    assert capsys.readouterr().err.splitlines() == [
        "Scoring: 5%, about 3 min left",
        "Scoring: 10%, about 3 min left",
        "Scoring: 20%, about 3 min left",
        "Scoring: 40%, about 2 min left",
        "Scoring: 70%, about 60 s left",
    ]
