"""A small model of each family, and the first steps of its training on any device."""

import contextlib
import copy
import importlib.util
import itertools
import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch import Tensor

from elocute.engine.parallel.mesh import ONE_PROCESS
from elocute.engine.step.step import TrainStep, Values
from elocute.nn.recurrent import LSTM
from elocute.run.launch import STEP_CLASSES
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.run.starting import start_trainer
from elocute.runtime.messages import only_errors
from elocute.store.folder import RunFolder

_LOSS_SCALE = 64.0
_WORDS = ("do", "re", "mi", "fa")
_COMMON = ("data.batch_size=4", "data.valid_fraction=0", "model.dropout=0")
_COMMON += ("optim.warmup_steps=0", "train.gradient_accumulation_steps=1")
_SPEECH = ("data.train={speech}", "data.workers=0", "data.cache=false")
# Its heads are 12 wide, which the flash kernel does not take as they are.
_ENCODER = ("model.encoder.blocks=2", "model.encoder.width=48")
_CONFORMER = ("conformer-tiny", *_SPEECH, *_ENCODER, "optim.name=adamw")
_BERT = ("model.bert.width=32", "data.max_length=32", "tokenizer.vocab_size=100")
RECOGNISERS = {
    "Conformer transducer": _CONFORMER,
    "pruned, with Muon": (*_CONFORMER, "model.head.loss.mode=pruned", "optim.name=muon"),
    "streaming Conformer": (*_CONFORMER, "model.encoder.chunk_frames=4"),
    "FastConformer TDT": ("fastconformer-tiny", *_SPEECH, *_ENCODER),
    "Nemotron": ("nemotron-tiny", *_SPEECH, *_ENCODER, "model.head=prompted"),
    "TensorFlowASR": (*_CONFORMER, "model.encoder=tfasr", "model.head.predictor=tfasr"),
    "MLPerf": (
        *("rnnt-mlperf", *_SPEECH, "tokenizer.vocab_size=12", "model.encoder.width=16"),
        *("model.head.predictor.width=16", "model.head.joiner.width=16"),
    ),
    "Whisper": (*_CONFORMER, "features=whisper", "model.encoder=whisper", "model.head=attention"),
    "w2v-BERT": (
        *(*_CONFORMER, "features=seamless", "model.encoder=w2v-bert", "model.head=ctc"),
        *("model.encoder.feed_forward_width=64", "model.encoder.adapter=true"),
    ),
    "frozen blocks": ("fastconformer-tiny", *_SPEECH, *_ENCODER, "model.encoder.frozen_blocks=1"),
    "speech LLM": (
        *(*_CONFORMER, "features=qwen3-asr", "model.encoder=qwen3-asr", "model.head=llm"),
        *("model.encoder.heads=4", "model.encoder.channels=4", "model.head.ctc_weight=1"),
        *("model.head.stack=2", "model.head.most_tokens=12"),
    ),
    "wav2vec2": ("finetune", *_SPEECH, "model.init={wav2vec2}"),
}
FAMILIES = RECOGNISERS | {
    "audio classifier": (
        "audio-classifier",
        "data.train={sounds}",
        "data.workers=0",
        "data.cache=false",
        *_ENCODER,
    ),
    "BERT": ("bert-tiny", "data.train={text}", "data.workers=0", *_BERT),
    "text classifier": ("text-classifier", "data.train={table}"),
    "tagger": ("punctuation", "data.train={text}", *_BERT),
    "answerer": ("question-answering", "data.train={questions}", *_BERT),
}


def _write_wav2vec2(folder: Path) -> None:
    import transformers

    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.Wav2Vec2Config(**sizes, intermediate_size=64, conv_dim=(8,) * 7)
    transformers.logging.disable_progress_bar()
    transformers.Wav2Vec2Model(config).save_pretrained(folder)


def write_inputs(folder: Path) -> dict[str, Path]:
    """Noise with made-up words, by the names that `FAMILIES` has for them."""
    draw = np.random.default_rng(0)
    texts = [" ".join(draw.choice(_WORDS, draw.integers(1, 4))) for _ in range(12)]
    speech, sounds = [], []
    for index, text in enumerate(texts):
        audio = folder / f"{index}.wav"
        soundfile.write(audio, draw.normal(0, 0.1, draw.integers(9_000, 16_000)), 16_000)
        speech.append(json.dumps({"audio_filepath": audio.name, "text": text}))
        sounds.append(json.dumps({"audio_filepath": audio.name, "label": _WORDS[index % 2]}))
    questions = (
        {"question": "do", "context": x, "answers": [{"text": x[:2], "answer_start": 0}]}
        for x in texts
    )
    files = {
        "questions.jsonl": list(map(json.dumps, questions)),
        "speech.jsonl": speech,
        "sounds.jsonl": sounds,
        "text.txt": [line for text in texts for line in (f"{text} .", f"{text} {text} .", "")],
        "table.csv": ["text,label", *(f"{text},{i % 2}" for i, text in enumerate(texts))],
    }
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n")
    inputs = {Path(name).stem: folder / name for name in files}
    if importlib.util.find_spec("transformers"):
        inputs["wav2vec2"] = folder / "wav2vec2"
        _write_wav2vec2(inputs["wav2vec2"])
    return inputs


def recipes(inputs: dict[str, Path]) -> Iterator[tuple[str, list[str]]]:
    """Each family that can be built here, with its recipe and settings."""
    for name, (recipe, *settings) in FAMILIES.items():
        if name != "wav2vec2" or name in inputs:
            yield name, [recipe, *(x.format(**inputs) for x in (*settings, *_COMMON))]


def train_step(recipe: str, *settings: str, device: str, folder: Path) -> TrainStep:
    """As a new run has it, at the start of a long schedule."""
    place = torch.empty(0, device=device).device
    request = build_config(draft_of(recipe, [*settings, "train.max_steps=100000"]))
    step_class = STEP_CLASSES.get(place.type, TrainStep)
    run = RunFolder(tempfile.mkdtemp(dir=folder))
    with only_errors(), run.claim():
        return start_trainer(request, run, place, ONE_PROCESS, step_class, (), 0).train_step


def lower_loss_scale(step: TrainStep) -> None:
    """A run skips its first steps in fp16, until it finds a scale. These must all count."""
    step.scale.load([_LOSS_SCALE, 0])


def first_steps(step: TrainStep, count: int = 3) -> Iterator[list[Values]]:
    """Takes them one by one, and then reads what is left."""
    lower_loss_scale(step)
    step.task.model.train()
    with contextlib.closing(step.batches(0)) as batches:
        for batch in itertools.islice(batches, count):
            yield step.run(batch).read
    yield step.read()


def lstm_gradient_errors(device: str) -> dict[str, tuple[torch.dtype, float]]:
    """Under bf16, for elocute's LSTM and torch's: the output's type, and the error of a gradient
    that is as small as those of `rnnt-mlperf`'s first layer."""
    inputs = torch.randn(4, 6, 16, generator=torch.Generator().manual_seed(0))

    def gradient(lstm: torch.nn.LSTM, place: str, is_narrow: bool) -> tuple[torch.dtype, Tensor]:
        x = inputs.to(place, copy=True).requires_grad_()
        with torch.autocast(place, torch.bfloat16, enabled=is_narrow):
            output = lstm.to(place)(x)[0]
        (1e-8 * output.float().sum()).backward()
        return output.dtype, x.grad.cpu()

    errors = {}
    # torch's own fails under a CPU's autocast.
    kinds = {"elocute": LSTM} if device == "cpu" else {"elocute": LSTM, "torch": torch.nn.LSTM}
    for name, kind in kinds.items():
        lstm = kind(16, 16)
        _, expected = gradient(copy.deepcopy(lstm), "cpu", is_narrow=False)
        dtype, actual = gradient(lstm, device, is_narrow=True)
        errors[name] = dtype, float((actual - expected).norm() / expected.norm())
    return errors


def difference(actual: list[Values], expected: list[Values]) -> float:
    """The greatest relative one, among the losses and the gradients' norms."""
    pairs = zip(actual, expected, strict=True)
    errors = [abs(x.get(name, math.nan) / y[name] - 1) for x, y in pairs for name in y]
    return float(np.max(errors))
