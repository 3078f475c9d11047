"""One transcriber serves every caller: any options, any form of audio, and several threads."""

import copy
import dataclasses
import gc
import io
import json
import os
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import torch

import elocute
from elocute.api.transcribe import transcribe_each
from elocute.speech.decode.transcript import Doubt, restore_punctuation
from elocute.speech.search.ngrams import scorers
from elocute.speech.search.options import DecodeConfig
from tests.corpora import recital_file, sing
from tests.pretrained.models import whisper_folder

CLIPS = [sing(text) for text in ("do re mi", "fa", "mi do fa re")]
COMMANDS = ("transcribe", "eval", "label", "compare", "align")
# Adds one field to the source, as a contributor would, and then asks each command for its help.
WITH_A_NEW_OPTION = """
import importlib.util, pathlib, sys
spec = importlib.util.find_spec("elocute.speech.search.options")
field = '    patience: float = 1.0\\n    "How long the beam waits."\\n'
source = pathlib.Path(spec.origin).read_text().replace("    vad: bool", field + "    vad: bool")
(file := pathlib.Path(sys.argv[1])).write_text(source)
spec = importlib.util.spec_from_file_location(spec.name, file)
options = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(options)
assert options.DecodeConfig(patience=2).patience == 2
assert options.check_options({"patience": "2"}) == {"patience": 2.0}

from elocute.cli import app
for command in sys.argv[2:]:
    app([command, "--help"], standalone_mode=False)
assert "torch" not in sys.modules
"""


@pytest.fixture(scope="module")
def model(tone_run):
    return elocute.load(tone_run)


@pytest.fixture(scope="module")
def arpa(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lm")
    (folder / "text.txt").write_text("do re mi\nmi do fa re\nfa fa\n")
    return elocute.lm(folder / "text.txt", folder / "lm.arpa").path


def test_a_new_option_is_one_field(tmp_path):
    command = [sys.executable, "-c", WITH_A_NEW_OPTION, tmp_path / "options.py", *COMMANDS]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    shown = " ".join(done.stdout.split())
    assert shown.count("--patience N How long the beam waits.") == len(COMMANDS)


def test_every_key_reaches_the_head_from_every_caller(
    model, tone_run, manifest, tmp_path, elocute_cli, monkeypatch
):
    options = {"head": "ctc", "max_tokens": 7, "beam": 3, "hot_words": ["re"], "hot_word_bonus": 1}
    options |= {"whole_seconds": 9, "segment_seconds": 5, "vad": False, "guards": False}
    options |= {"language": "fr", "translate": True, "prompt": "so", "latency_ms": 160}
    assert options.keys() == DecodeConfig.model_fields.keys()
    flags = "--head ctc --max-tokens 7 --beam 3 --hot-word re --hot-word-bonus 1 --whole-seconds 9"
    flags += " --segment-seconds 5 --no-vad --no-guards --language fr --translate --prompt so"
    flags += " --latency-ms 160"
    seen = []

    def refuse(head, config):
        seen.append(config)
        raise elocute.ElocuteError("seen")

    monkeypatch.setattr(type(model.head("ctc")), "check_options", refuse)
    clip, out = manifest.parent / "0.wav", ("--out", tmp_path / "m.jsonl")
    arguments = [clip], [], [clip, *out], [tone_run], [manifest, *out]
    for command, own in zip(COMMANDS, arguments, strict=True):
        assert elocute_cli(command, tone_run, *own, *flags.split())[2] == "error: seen\n"
    for call in (
        lambda: model.recognize(CLIPS, **options),
        lambda: model.transcribe(CLIPS, **options),
        lambda: elocute.transcribe(model, CLIPS, **options),
        lambda: next(elocute.listen(model, CLIPS, **elocute.DecodeOptions(**options))),
    ):
        with pytest.raises(elocute.ElocuteError, match="seen"):
            call()
    assert seen == [DecodeConfig(**options)] * 9
    with pytest.raises(TypeError, match="no argument 'bean'"):
        model.transcribe(CLIPS, bean=2)


def test_options_that_need_a_beam_imply_one(model, arpa, bert_run):
    def beam(nbest=0, **options):
        return model.transcriber.decoder(options, nbest=nbest).config.beam

    lm = {"lm": arpa, "lm_weight": 0.3}
    assert (beam(), beam(hot_words=["re"]), beam(hot_words=["re"], beam=2)) == (1, 4, 2)
    assert (beam(**lm), beam(**lm, head="ctc"), beam(**lm, beam=1)) == (8, 16, 1)
    assert beam(rescore=bert_run, rescore_weight=0.1) == 8
    assert (beam(nbest=1), beam(nbest=5, beam=3), beam(nbest=2, **lm)) == (2, 5, 8)
    with pytest.raises(elocute.ElocuteError, match=r"beam: .* 256"):
        beam(nbest=257)


def test_concurrent_requests_give_what_each_gives_alone(tone_run, made_once, arpa, monkeypatch):
    whisper = made_once("whisper", whisper_folder)
    requests = [
        (tone_run, {}),
        (tone_run, {"lm": arpa, "lm_weight": 0.5}),
        (tone_run, {"lm": arpa, "lm_weight": 2, "head": "ctc"}),
        (tone_run, {"hot_words": ["re fa :4"]}),
        (whisper, {"language": "fr", "max_tokens": 4}),
        (whisper, {"prompt": "do re", "beam": 2, "max_tokens": 5}),
    ]
    alone = [elocute.transcribe(name, CLIPS, **options) for name, options in requests]
    assert len(set(map(repr, alone))) == len(requests)
    models = {name: elocute.load(name) for name in (tone_run, whisper)}
    reads, read_arpa = [], scorers.read_arpa
    monkeypatch.setattr(scorers, "read_arpa", lambda path: reads.append(path) or read_arpa(path))
    # Neither may be called: both are shared with the other threads.
    monkeypatch.setattr(torch.nn.Module, "train", None)
    monkeypatch.setattr(torch, "set_rng_state", None)
    random_state = torch.get_rng_state()

    def serve(request):
        return elocute.transcribe(models[request[0]], CLIPS, **request[1])

    with ThreadPoolExecutor(len(requests)) as pool:
        assert list(pool.map(serve, requests * 2)) == alone * 2
    assert reads == [arpa]
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_language_model_that_is_built_again_is_read_again(model, tmp_path):
    scores = []
    for text in ("do re mi\n", "fa fa\n"):
        (tmp_path / "text.txt").write_text(text)
        file = elocute.lm(tmp_path / "text.txt", tmp_path / "lm.arpa").path
        scores.append(dict(model.recognize(CLIPS[:1], lm=file, lm_weight=0.1)[0].alternatives))
    assert scores[0]["do re mi"] > scores[1]["do re mi"] + 0.1


def test_a_language_model_may_come_through_a_pipe(model, arpa):
    reading, writing = os.pipe()
    with os.fdopen(writing, "wb") as pipe:
        pipe.write(arpa.read_bytes())
    with os.fdopen(reading):
        heard = model.recognize(CLIPS, lm=f"/dev/fd/{reading}", lm_weight=0.5)
    assert heard == model.recognize(CLIPS, lm=arpa, lm_weight=0.5)


def test_a_model_that_has_decoded_can_be_copied_and_is_freed_at_once(tone_run, arpa):
    model = elocute.load(tone_run)
    texts = model.transcribe(CLIPS, lm=arpa, lm_weight=0.1)
    assert copy.deepcopy(model).transcribe(CLIPS, lm=arpa, lm_weight=0.1) == texts
    alive = weakref.ref(model)
    gc.disable()
    try:
        del model
        assert alive() is None
    finally:
        gc.enable()


def test_a_bad_recording_fails_alone_and_nothing_is_decoded_twice(model, tmp_path):
    soundfile.write(tmp_path / "nan.wav", np.full(9000, np.nan), 16_000, "FLOAT")
    bad = [tmp_path / "missing.wav", tmp_path / "nan.wav", b"not audio", np.full(9000, np.inf)]
    rows = []
    with model.encoder.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0]))):
        first, *errors, last = transcribe_each(model, [CLIPS[0], *bad, CLIPS[2]])
    assert (first.text, last.text, rows) == ("do re mi", "mi do fa re", [2])
    names = "missing.wav", "nan.wav", "index 3", "index 4"
    assert [name in str(error) for name, error in zip(names, errors, strict=True)] == [True] * 4
    assert all(isinstance(error, elocute.ElocuteError) for error in errors)


@pytest.mark.parametrize("name", ["short.flac", "short.mp3", "long.wav"])
def test_bytes_and_file_objects_give_what_their_file_gives(model, tmp_path, name):
    path = tmp_path / name
    if name.startswith("long"):
        recital_file(path, 8)
    else:
        soundfile.write(path, np.stack([0 * CLIPS[0], CLIPS[0]], 1), 16_000)
    options = {"whole_seconds": 3, "vad": False, "channel": 0 if "long" in name else 1}
    (expected,) = model.recognize([path], **options)
    assert expected.text
    with path.open("rb") as file:
        for audio in (path.read_bytes(), io.BytesIO(path.read_bytes()), file):
            assert elocute.transcribe(model, [audio], **options) == [expected]


def test_words_and_transcripts_keep_every_field_and_unpack_as_three():
    word = elocute.Word("do", 0.5, 1.0, 0.9)
    assert (*word, word[0], len(word)) == ("do", 0.5, 1.0, "do", 3)
    assert word._replace(text="re").confidence == word._asdict()["confidence"] == 0.9
    assert word != elocute.Word(*word)
    assert "confidence=0.9" in repr(word)
    transcript = elocute.Transcript("do", [word], [], "fr", (Doubt(0, 1, "loop"),))
    assert list(transcript) == ["do", [word], []]
    assert pickle.loads(pickle.dumps(transcript)) == transcript != elocute.Transcript(*transcript)
    assert json.loads(json.dumps(dataclasses.asdict(transcript)))["words"][0]["confidence"] == 0.9

    class Capitals:
        def punctuate(self, texts):
            return [text.title() for text in texts]

    punctuated = restore_punctuation(transcript, Capitals())
    assert punctuated == transcript._replace(text="Do", words=[word._replace(text="Do")])
