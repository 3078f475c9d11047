"""Unpacks a release's stored runs, and observes them through public calls only.

`pin.py` records these observations under the release; the tests repeat them under today's code.
"""

import contextlib
import hashlib
import io
import json
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import soundfile
import torch

import elocute
from elocute.cli import main

ROOT = "{root}"  # stands for the work folder in every stored file
TEXT_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml")
CLIPS = ("data/tones/valid-1.flac", "data/tones/valid-2.flac")
TEXTS = ("well, the cat sat down", "Rain fell all night, unheard")
RECORDED_AT = 1_700_000_000  # a label journal knows a recording by its size and its time
DECIMAL = re.compile(r"(-?\d+\.\d+(?:e[-+]\d+)?)")


def replace_text(folder, old, new):
    for path in folder.rglob("*"):
        if path.suffix in TEXT_SUFFIXES:
            path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))


def renew_checksums(folder):
    for sums in folder.rglob("SHA256SUMS"):
        names = [line.split()[1] for line in sums.read_text().splitlines()]
        digests = [hashlib.sha256((sums.parent / name).read_bytes()).hexdigest() for name in names]
        sums.write_text("".join(f"{x}  {name}\n" for x, name in zip(digests, names, strict=True)))


def set_times(folder):
    for path in folder.rglob("*.flac"):
        os.utime(path, (RECORDED_AT, RECORDED_AT))


def unpack(release, root):
    """Makes `root` what the release would have left, had it worked there."""
    for part in ("data", "runs"):
        shutil.copytree(release / part, root / part)
    replace_text(root, ROOT, str(root))
    renew_checksums(root)
    set_times(root / "data")


def run_command(*arguments):
    """Gives its stdout."""
    stdout = io.StringIO()
    try:
        with contextlib.redirect_stdout(stdout):
            main([str(argument) for argument in arguments])
    except SystemExit as end:
        assert not end.code, f"elocute {arguments} ended with status {end.code}"
    return stdout.getvalue()


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def is_timing(key):
    return key.endswith(("seconds", "per_second"))


def names_in(run, task):
    model = elocute.load(run, task=task)
    return {
        "parameters": sorted(name for name, _ in model.named_parameters()),
        "state": sorted(model.state_dict()),  # init rules match buffers too
    }


def _frames(model):
    clips = [torch.from_numpy(soundfile.read(path, dtype="float32")[0]) for path in CLIPS]
    audio = torch.nn.utils.rnn.pad_sequence(clips, batch_first=True)
    frames, lengths = model(audio, torch.tensor([len(clip) for clip in clips]))
    # Every third frame keeps the files small. What lies in the padding is not promised.
    kept = [row[:length:3].tolist() for row, length in zip(frames, lengths, strict=True)]
    return {"shape": list(frames.shape), "lengths": lengths.tolist(), "every_third": kept}


def _recogniser(model):
    return {
        "frames": _frames(model),
        "transcripts": model.transcribe(CLIPS),
        "words": [[list(word) for word in result.words] for result in model.recognize(CLIPS)],
        # By text, so that two that tie may change places; the beam's tail is the least stable.
        "alternatives": [dict(x.alternatives[:2]) for x in model.recognize(CLIPS, beam=4)],
    }


def _streaming_recogniser(model):
    stream = model.stream(soundfile.info(CLIPS[1]).samplerate)
    so_far = [stream.accept(block) for block in soundfile.blocks(CLIPS[1], blocksize=1600)]
    text = stream.finish()
    words = [list(word) for word in stream.words]
    return _recogniser(model) | {"stream": {"so_far": so_far, "text": text, "words": words}}


def _whisper(model):
    clips = [f"data/{entry['audio_filepath']}" for entry in read_lines(Path("data/taught.jsonl"))]
    return _recogniser(model) | {"taught": model.transcribe(clips)}


def _language_model(model):
    ids = torch.tensor([model.vocabulary.row(TEXTS[0], max_length=16)])
    output = model(ids, torch.zeros_like(ids), torch.ones_like(ids))
    (gap,) = model.fill_mask("the cat [MASK] down .", top=1000)
    return {
        "row": ids[0].tolist(),
        "sequence_output": output.sequence_output[0].tolist(),
        "pooled_output": output.pooled_output[0].tolist(),
        "fill_mask": dict(gap),  # every token, so that their order does not matter
    }


def _text_classifier(model):
    return {"scores": [result.scores for result in model.classify(list(TEXTS))]}


def _scorer_of_pairs(model):
    return {"scores": [result.score for result in model.classify([TEXTS, TEXTS[::-1]])]}


def _tagger(model):
    return {"tags": model.tag_words([text.split() for text in TEXTS])}


def _punctuator(model):
    return {"texts": model.punctuate(["the cat sat down birds sing", "rain fell all night"])}


def _answerer(model):
    return {"answers": [[x.text, x.score] for x in model.answer([("what", x) for x in TEXTS])]}


def _audio_classifier(model):
    return {"frames": _frames(model), "scores": [x.scores for x in model.classify(list(CLIPS))]}


# Each kind of model -> what is asked of it, and the corpus that it is scored on.
PROBES = {
    "recogniser": (_recogniser, "data/valid.jsonl"),
    "streaming recogniser": (_streaming_recogniser, "data/valid.jsonl"),
    "whisper": (_whisper, "data/spelt-valid.jsonl"),
    "language model": (_language_model, "data/held-out.txt"),
    "text classifier": (_text_classifier, "data/topics.csv"),
    "classifier of several labels": (_text_classifier, "data/lists.csv"),
    "scorer of pairs": (_scorer_of_pairs, "data/pairs.csv"),
    "tagger": (_tagger, "data/animals.conll"),
    "punctuator": (_punctuator, "data/prose.txt"),
    "answerer": (_answerer, "data/questions.jsonl"),
    "audio classifier": (_audio_classifier, "data/sounds"),
}


def infer(run, kind, task):
    probe, corpus = PROBES[kind]
    with torch.no_grad():
        outputs = probe(elocute.load(run, task=task))
    choice = ["--task", task] if task else []
    scores = run_command("eval", run, "--data", corpus, "--json", "--device", "cpu", *choice)
    return outputs | {"eval": json.loads(scores)}


def resume(run, command):
    """Gives the whole log, with None for each timing."""
    run_command(*command)
    lines = read_lines(run / "metrics.jsonl")
    return [{key: None if is_timing(key) else x for key, x in line.items()} for line in lines]


def run_program(release, root):
    """Gives its stdout. It has a process of its own, as a user's program does."""
    source = str(Path(elocute.__file__).parents[1])
    environment = os.environ | {"PYTHONPATH": source, "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, release / "program.py"]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert not done.returncode, f"{done.stdout[-1000:]}\n{done.stderr[-4000:]}"
    return done.stdout


def differences(expected, actual, place=""):
    """Mappings may gain keys, floats may differ as between CPUs, and None stands for any value."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            if key in actual:
                yield from differences(value, actual[key], f"{place}/{key}")
            else:
                yield f"{place}/{key} is missing"
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            yield from differences(*pair, f"{place}/{index}")
    elif not _agree(expected, actual):
        yield f"{place} was {expected!r}, and is {actual!r}"


def _agree(expected, actual):
    if isinstance(expected, float) and isinstance(actual, int | float):
        return math.isclose(expected, actual, rel_tol=1e-3, abs_tol=1e-4)
    return expected is None or expected == actual


def lines_agree(expected, actual):
    """Printed lines must be equal, but for the tolerance on their decimal numbers."""

    def parts(line):
        return [float(x) if index % 2 else x for index, x in enumerate(DECIMAL.split(line))]

    return not any(differences(parts(expected), parts(actual)))
