"""A recogniser for sherpa-onnx, offline or streaming. Its head says which graphs those are."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from elocute.config.components import SHERPA_MODELS
from elocute.config.section import replace_keys
from elocute.data.audio.recordings import FileRecording
from elocute.data.corpus.corpus import Corpus
from elocute.data.loader.padding import pad
from elocute.exporters.base import Exporter, ExportOptions, Findings
from elocute.exporters.onnx import write_graph
from elocute.io.writing import write_lines
from elocute.runtime.errors import ElocuteError, import_extra
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.export_scores import Baseline, scored_sample
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.encoder import Chunking
from elocute.speech.heads.graphs import SherpaModel, check_streams, sherpa_refusal
from elocute.speech.sherpa import hot_words as sherpa_hot_words
from elocute.task.config import TaskConfig

_COMPARED_UTTERANCES = 20  # whose transcripts must be the same
_SCORED_UTTERANCES = 200  # enough for an error rate to mean something


class SherpaExporter(Exporter):
    main_files = ("tokens.txt",)

    def write(
        self, model: Any, config: TaskConfig, folder: Path, options: ExportOptions
    ) -> Findings:
        if not isinstance(config, AsrConfig):
            raise ElocuteError("sherpa-onnx takes recognisers; use --format onnx")
        _refuse_others(model, config)
        theirs = _sherpa_model(model, config)
        if theirs.features != model.frontend.sherpa_features:
            raise sherpa_refusal(
                f"for this head it computes {theirs.features.title()}'s features, not "
                f"{config.features.kind}'s"
            )
        import_extra("sherpa_onnx", "onnx", "This export")
        findings = Findings(facts=config.write_companions(model, folder))
        if theirs.tokens:
            write_lines(folder / "tokens.txt", theirs.tokens)
        files = {graph.name: f"{graph.name}.onnx" for graph in theirs.graphs}
        vocabulary = {"tokens": "tokens.txt"}
        if theirs.tokenizer_files:
            vocabulary = {"tokenizer": "tokenizer"}
            (folder / "tokenizer").mkdir()
            for name, text in theirs.tokenizer_files.items():
                (folder / "tokenizer" / name).write_text(text, encoding="utf-8")
        usual = {"sample_rate": model.sample_rate, "feature_dim": model.frontend.bins}
        findings.facts |= {
            "feature_dim": (theirs.options or {}).get("feature_dim", model.frontend.bins),
            "streaming": theirs.chunking is not None,
            "constructor": theirs.constructor,
            "files": files | vocabulary,
            "options": usual if theirs.options is None else theirs.options,
        }
        for graph in theirs.graphs:
            write_graph(graph, folder, options.int8, findings)
        if theirs.constructor == "from_transducer":
            findings.facts["hot_words"] = sherpa_hot_words.write_vocabulary(model.tokenizer, folder)
        _compare_transcripts(model, config, theirs, folder, findings, options)
        return findings


def _sherpa_model(model: Recognizer, config: AsrConfig) -> SherpaModel:
    """As the model's family has it, if sherpa-onnx knows that family with this head."""
    head, family = model.head(config.decode.head), config.model.encoder.kind
    of_family = SHERPA_MODELS.get(family)(model, head) if family in SHERPA_MODELS.names() else None
    return of_family or head.sherpa_model(model, streaming=bool(model.encoder.caches))


def _refuse_others(model: Recognizer, config: AsrConfig) -> None:
    if config.features.trim_silence:
        raise sherpa_refusal("it does not trim silence")
    if caches := model.encoder.caches:
        check_streams(config.model.encoder.normalize, caches.left_frames, caches.kernel_size)


def _clips(corpus: Corpus | None, rate: int) -> list[np.ndarray]:
    """Its audio; or for want of any, noise."""
    if corpus:
        return [FileRecording.of(x).read(rate) for x in corpus]
    noise = np.random.default_rng(0).normal(0, 0.05, 3 * rate).astype(np.float32)
    return [noise[: len(noise) // part] for part in (1, 2, 3)]


def _their_texts(folder: Path, facts: dict[str, Any], clips: list[np.ndarray]) -> list[str]:
    """Runs sherpa-onnx in another process, since it exits when it cannot load a model."""
    runner = Path(__file__).with_name("runner.py")
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, *clips)
        command = [sys.executable, "-P", str(runner), str(folder), json.dumps(facts), file.name]
        done = subprocess.run(command, capture_output=True)
    if done.returncode:
        reason = done.stderr.decode(errors="replace")[-300:]
        raise ElocuteError(f"sherpa-onnx refuses the export: {reason}")
    return json.loads(done.stdout.splitlines()[-1])


def _our_texts(
    model: Recognizer, config: AsrConfig, chunking: Chunking | None, clips: list[np.ndarray]
) -> list[str]:
    """Decoded as sherpa-onnx does, with no guard against loops. They are not for scoring."""
    greedy = model.decoder(replace_keys(config.decode, beam=1, hot_words=[], guards=False))
    texts: dict[int, str] = {}
    for batch in model.inference_batches(np.array([len(x) / model.sample_rate for x in clips])):
        features, counts = model.features(*pad([clips[i] for i in batch], torch.float32))
        frames, lengths = model.encoder(features, counts)
        if chunking:  # sherpa-onnx decodes whole chunks only
            chunks = (counts - chunking.window - 1) // chunking.shift + 1
            lengths = chunks * chunking.shift // model.encoder.stride
        transcripts = greedy.without_words().from_frames(frames, lengths)
        texts.update(zip(batch, (x.text for x in transcripts), strict=True))
    return [texts[index] for index in range(len(clips))]


def _compare_transcripts(
    model: Recognizer,
    config: AsrConfig,
    sherpa: SherpaModel,
    folder: Path,
    findings: Findings,
    options: ExportOptions,
) -> None:
    head = model.head(config.decode.head)
    longest = min(config.decode.whole_seconds, head.longest_seconds)
    sample = scored_sample(config, options, _SCORED_UTTERANCES, longest)
    clips = _clips(sample.corpus if sample else None, model.sample_rate)
    what = sample.kind if sample else "clips of noise, for want of validation data,"
    if head.invents_text and not sample:
        _their_texts(folder, findings.facts, clips[:1])
        findings.lines.append("sherpa-onnx runs it. There is no validation data to compare on.")
        return
    chunking = sherpa.chunking
    if chunking:  # sherpa-onnx never decodes a last, partial chunk
        seconds = (chunking.window + sherpa.tail_frames) / 100
        findings.facts["tail_padding_seconds"] = seconds
        clips = [np.pad(clip, (0, int(seconds * model.sample_rate))) for clip in clips]
    all_theirs = _their_texts(folder, findings.facts, clips)
    count = len(clips) if options.int8 else min(len(clips), _COMPARED_UTTERANCES)
    compared = np.linspace(0, len(clips) - 1, count).astype(np.int64)
    clips, theirs = [clips[i] for i in compared], [all_theirs[i] for i in compared]
    ours = _our_texts(model, config, chunking, clips)
    # sherpa-onnx drops the spaces between Chinese characters.
    same = sum("".join(a.split()) == "".join(b.split()) for a, b in zip(theirs, ours, strict=True))
    findings.lines.append(
        f"sherpa-onnx's {'online' if chunking else 'offline'} recogniser: {same} of {len(clips)} "
        f"{what} give PyTorch's transcript"
    )
    if not sherpa.has_our_features:
        findings.lines[-1] += "; its features differ a little from the model's"
    if limit := sherpa.tokens_a_second:
        limits = (limit * len(clip) / model.sample_rate for clip in clips)
        counts = (len(model.tokenizer.encode(text)) for text in ours)
        if cut := sum(n > most for n, most in zip(counts, limits, strict=True)):
            findings.lines[-1] += f"; it stops at {limit} tokens a second, which cuts {cut} short"
    if sherpa.has_our_features and not options.int8 and 2 * same < len(clips):
        raise ElocuteError(f"{findings.lines[-1]}, so it is not exported")
    if sample:
        Baseline(model, config, sample).compare("sherpa-onnx", all_theirs, findings)
        if config.decode.beam > 1:
            findings.lines[-1] += f" (PyTorch with a beam of {config.decode.beam})"
