"""Whisper's speed beside faster-whisper's and transformers', where those are installed.

The weights are random, so every search is stopped after the same number of tokens.
"""

import contextlib
import functools
import gc
import importlib.util
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import numpy as np
import torch

import elocute
from benchmarks.gpu.families import train_step
from benchmarks.gpu.steps import wait_for
from benchmarks.gpu.whisper import first_utterances
from elocute.data.audio.reading import read_audio
from elocute.data.corpus.corpus import Corpus
from elocute.engine.step.precision import choose_dtype
from elocute.runtime.errors import gist

_RATE = 16_000
_TOKENS = 24
_ROUNDS = 3  # after one to warm up
_BATCHES = 4  # that the utterances make in training


def _quiet_transformers() -> ModuleType:
    transformers = importlib.import_module("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


class Race:
    """Each method gives the time that one pass over the utterances takes."""

    def __init__(self, source: Path, corpus: Path, count: int, device: str, folder: Path) -> None:
        self._source = source
        self._device = torch.device(device)
        self._folder = folder
        self._manifest = first_utterances(corpus, count, folder)
        examples = list(Corpus([self._manifest]))
        self._texts = [example.text for example in examples]
        self._clips = [read_audio(example.audio, _RATE) for example in examples]
        self.audio_seconds = sum(map(len, self._clips)) / _RATE

    def _time(self, work: Callable[[], object]) -> float:
        work()
        wait_for(self._device)
        began = time.perf_counter()
        for _ in range(_ROUNDS):
            work()
        wait_for(self._device)
        return (time.perf_counter() - began) / _ROUNDS

    def our_decoding(self, beam: int) -> float:
        model = elocute.load(self._source, device=self._device.type)
        options = {"beam": beam, "language": "en", "max_tokens": _TOKENS, "guards": False}
        return self._time(lambda: model.transcribe(self._clips, **options))

    @functools.cached_property
    def _converted(self) -> str:
        from ctranslate2.converters import TransformersConverter

        _quiet_transformers()
        converter = TransformersConverter(str(self._source), copy_files=["tokenizer.json"])
        return converter.convert(str(self._folder / "ctranslate2"))

    def faster_whisper(self, beam: int, compute_type: str) -> float:
        """Batched, with the clips' bounds given."""
        import faster_whisper

        model = faster_whisper.WhisperModel(
            self._converted, self._device.type, compute_type=compute_type
        )
        model.max_length = 2 * _TOKENS  # CTranslate2 leaves half of it for a prompt
        pipeline = faster_whisper.BatchedInferencePipeline(model)
        audio = np.concatenate(self._clips)
        ends = np.cumsum([0, *map(len, self._clips)]) / _RATE
        spans = [{"start": start, "end": end} for start, end in itertools.pairwise(ends)]

        def transcribe() -> None:
            segments, _ = pipeline.transcribe(
                audio, "en", beam_size=beam, clip_timestamps=spans, batch_size=len(spans)
            )
            written = sum(len(segment.tokens) for segment in segments) / len(spans)
            if abs(written - _TOKENS) > 1:
                raise RuntimeError(f"it wrote {written:.0f} tokens a clip, and not {_TOKENS}")

        return self._time(transcribe)

    def generate(self, beam: int) -> float:
        """transformers', in one batch and in half precision, with the features made on the GPU."""
        transformers = _quiet_transformers()
        dtype = torch.float16 if self._device.type == "cuda" else torch.float32
        kind = transformers.WhisperForConditionalGeneration
        model = kind.from_pretrained(self._source, dtype=dtype).to(self._device)
        extract = transformers.WhisperFeatureExtractor(model.config.num_mel_bins)
        options = {"num_beams": beam, "min_new_tokens": _TOKENS, "max_new_tokens": _TOKENS}
        options["decoder_start_token_id"] = model.config.decoder_start_token_id

        def transcribe() -> None:
            features = extract(
                self._clips, sampling_rate=_RATE, return_tensors="pt", device=self._device.type
            ).input_features
            features = features.to(self._device, dtype)
            # Whisper's own `generate` wraps this one, and needs a published model's tables.
            transformers.GenerationMixin.generate(model, features, **options).tolist()

        return self._time(transcribe)

    def our_training(self) -> float:
        """The utterances are read and augmented within the time."""
        settings = f"model.init={self._source}", f"data.train={self._manifest}"
        settings += f"data.batch_size={len(self._clips) // _BATCHES}", "data.valid_fraction=0"
        settings += "data.languages=en", f"decode.max_tokens={_TOKENS}", "keep.knowledge=false"
        step = train_step("finetune", *settings, device=self._device.type, folder=self._folder)
        step.task.model.train()
        with contextlib.closing(step.batches(0)) as batches:
            return self._time(lambda: list(map(step.run, itertools.islice(batches, _BATCHES))))

    def seq2seq_trainer(self) -> float:
        """With fused AdamW in mixed precision. Its features are ready made, and padded to 30 s."""
        transformers = _quiet_transformers()
        model = transformers.WhisperForConditionalGeneration.from_pretrained(self._source).float()
        extract = transformers.WhisperFeatureExtractor(model.config.num_mel_bins)
        tokenizer = transformers.AutoTokenizer.from_pretrained(self._source)
        tokenizer.pad_token = tokenizer.eos_token
        batches = []
        for first in range(_BATCHES):
            clips, texts = self._clips[first::_BATCHES], self._texts[first::_BATCHES]
            features = extract(clips, sampling_rate=_RATE, return_tensors="pt").input_features
            tokens = tokenizer(texts, padding=True, return_tensors="pt")
            labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)
            batches.append({"input_features": features, "labels": labels})
        device, ends = self._device, []

        class Clock(transformers.TrainerCallback):
            def on_epoch_end(self, *_: object, **__: object) -> None:
                wait_for(device)
                ends.append(time.perf_counter())

        dtype = choose_dtype("auto", device)
        arguments = transformers.Seq2SeqTrainingArguments(
            str(self._folder / "trainer"),
            per_device_train_batch_size=1,  # of the batches above
            num_train_epochs=1 + _ROUNDS,
            use_cpu=device.type == "cpu",
            bf16=dtype == torch.bfloat16,
            fp16=dtype == torch.float16,
            optim="adamw_torch_fused",
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            remove_unused_columns=False,
        )
        arguments._n_gpu = min(arguments.n_gpu, 1)  # it would take them all
        trainer = transformers.Seq2SeqTrainer(
            model, arguments, lambda one: one[0], batches, callbacks=[Clock()]
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        return (ends[-1] - ends[0]) / _ROUNDS


def _speed_of_peer(race: Race, needs: tuple[str, ...], measure: Callable[[], float]) -> str:
    if missing := [name for name in needs if not importlib.util.find_spec(name)]:
        return f"needs {' and '.join(missing)}"
    try:
        return f"{race.audio_seconds / measure():,.0f}"
    except Exception as error:  # as when it wants another version of CUDA
        return f"failed: {gist(error, 80)}"


def report(race: Race, device: str) -> None:
    def row(job: str, name: str, speed: str) -> None:
        print(f"| {job} | {name} | {speed} |", flush=True)
        gc.collect()
        torch.cuda.empty_cache()

    print("| | | audio s/s |\n|---|---|--:|")
    compute_types = ("float16", "int8_float16") if device == "cuda" else ("int8",)
    for job, beam in {"greedy": 1, "a beam of 5": 5}.items():
        row(job, "elocute", f"{race.audio_seconds / race.our_decoding(beam):,.0f}")
        for compute_type in compute_types:
            measure = functools.partial(race.faster_whisper, beam, compute_type)
            speed = _speed_of_peer(race, ("faster_whisper", "transformers"), measure)
            row(job, f"faster-whisper, {compute_type}", speed)
        measure = functools.partial(race.generate, beam)
        row(job, "transformers", _speed_of_peer(race, ("transformers",), measure))
    row("training", "elocute", f"{race.audio_seconds / race.our_training():,.0f}")
    speed = _speed_of_peer(race, ("transformers", "accelerate"), race.seq2seq_trainer)
    row("training", "Seq2SeqTrainer", speed)
