"""A recogniser as sherpa-onnx's stateless transducer, offline or streaming."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from elocute.config.section import revised
from elocute.data.audio import read_audio
from elocute.data.batching import pad
from elocute.data.corpus import read_scored
from elocute.errors import ElocuteError, import_extra
from elocute.export import graphs
from elocute.export.companions import write_companions
from elocute.export.comparison import Findings
from elocute.export.onnx_graphs import write_graph
from elocute.tasks.asr.decoder import Decoder

_UTTERANCES = 20


def _refuse_others(model: Any) -> None:
    config = model.config
    if config.task != "asr":
        raise ElocuteError("sherpa-onnx takes recognisers; use --format onnx")
    encoder = config.model.encoder
    for holds, reason in (
        (
            config.features.kind != "kaldi",
            f"it computes Kaldi's features, not {config.features.kind}'s",
        ),
        (config.features.trim_silence, "it does not trim silence"),
        (
            config.model.predictor.kind != "stateless",
            "with Kaldi's features it takes a stateless predictor only",
        ),
        (config.decode.max_symbols_per_frame > 1, "it emits at most one token for each frame"),
        (encoder.kind != "conformer", "only our own Conformer is laid out for it"),
        (
            encoder.chunk_frames and encoder.normalize not in ("global", "none"),
            "a stream has no statistics of its own",
        ),
        (
            encoder.chunk_frames and min(encoder.left_frames, encoder.kernel_size - 1) < 1,
            "its caches cannot be empty",
        ),
    ):
        if holds:
            raise ElocuteError(f"sherpa-onnx cannot hold this model: {reason}. Use --format onnx")


def _encoder_metadata(model: Any) -> dict[str, Any]:
    own = model.config.model.encoder
    metadata = {"model_type": "conformer"}
    if not model.encoder.chunking:
        return metadata
    window, shift = model.encoder.chunking
    return metadata | {
        "T": window,
        "decode_chunk_len": shift,
        "pad_length": window - shift,
        "num_encoder_layers": own.blocks,
        "encoder_dim": own.width,
        "left_context": own.left_frames,
        "cnn_module_kernel": own.kernel_size,
    }


def _clips(model: Any) -> tuple[list[np.ndarray], str]:
    try:
        corpus = read_scored(revised(model.config.data, allow_commands=False), [])
        corpus = corpus.select(corpus.seconds <= model.config.decode.whole_seconds).sample(
            _UTTERANCES
        )
        if clips := [read_audio(x.audio, model.sample_rate, x.offset, x.duration) for x in corpus]:
            return clips, "validation utterances"
    except ElocuteError:
        pass  # a run need not be beside its data
    noise = np.random.default_rng(0).normal(0, 0.05, 3 * model.sample_rate).astype(np.float32)
    return [
        noise[: len(noise) // part] for part in (1, 2, 3)
    ], "clips of noise, for want of validation data,"


def _compare_transcripts(model: Any, folder: Path, findings: Findings, int8: bool) -> None:
    """In another process, since sherpa-onnx ends its own when it dislikes a model."""
    clips, what = _clips(model)
    if chunking := model.encoder.chunking:  # it never decodes a last, partial chunk
        findings.facts["tail_padding_seconds"] = seconds = (chunking.window + 3) / 100
        clips = [np.pad(clip, (0, int(seconds * model.sample_rate))) for clip in clips]
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, *clips)
        settings = [folder, file.name, model.sample_rate, model.frontend.bins, int(bool(chunking))]
        runner = Path(__file__).with_name("sherpa_runner.py")
        done = subprocess.run(
            [sys.executable, "-P", runner, *map(str, settings)], capture_output=True
        )
    if done.returncode:
        raise ElocuteError(
            f"sherpa-onnx refuses the export: {done.stderr.decode(errors='replace')[-300:]}"
        )
    greedy = Decoder(model, revised(model.config.decode, beam=1, hot_words=[]))
    features, frames = model.features(*pad(clips, torch.float32))
    encoded, lengths = model.encoder(features, frames)
    if chunking:
        chunks = (frames - chunking.window - 1) // chunking.shift + 1
        lengths = chunks * model.config.model.encoder.chunk_frames
    ours = greedy.from_frames(encoded, lengths)
    same = sum(  # it drops the spaces between Chinese characters
        "".join(theirs.split()) == "".join(own.text.split())
        for theirs, own in zip(json.loads(done.stdout.splitlines()[-1]), ours, strict=True)
    )
    findings.lines.append(
        f"sherpa-onnx's {'online' if chunking else 'offline'} recogniser: {same} of {len(clips)} "
        f"{what} give PyTorch's transcript"
    )
    if 2 * same < len(clips) and not int8:
        raise ElocuteError(f"{findings.lines[-1]}, so it is not exported")


def write(model: Any, folder: Path, int8: bool) -> Findings:
    _refuse_others(model)
    import_extra("sherpa_onnx", "onnx", "This export")
    findings = Findings(facts=write_companions(model, folder))
    findings.facts |= {
        "feature_dim": model.frontend.bins,
        "streaming": bool(model.encoder.chunking),
    }
    encoder = graphs.streaming_encoder_graph if model.encoder.chunking else graphs.encoder_graph
    sizes = {"vocab_size": len(model.tokenizer), "context_size": model.predictor.context}
    write_graph(encoder(model), folder, int8, findings, _encoder_metadata(model))
    write_graph(graphs.decoder_graph(model), folder, int8, findings, sizes)
    write_graph(graphs.joiner_graph(model), folder, int8, findings)
    _compare_transcripts(model, folder, findings, int8)
    return findings
