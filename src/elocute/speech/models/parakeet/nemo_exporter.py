"""A FastConformer recogniser as a `.nemo` file, written without NeMo."""

import hashlib
import io
import tarfile
import tempfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch
import yaml

from elocute.config.components import NEMO_WRITERS
from elocute.data.tokenizers.piece_lists import pieces_of
from elocute.exporters.base import Exporter, ExportOptions, Findings
from elocute.importers.source import Tensors
from elocute.runtime.errors import ElocuteError
from elocute.speech.heads.graphs import refusal
from elocute.speech.models.parakeet.nemo_importer import CLASSES, CONFIG_FILE, MODULES, WEIGHTS_FILE
from elocute.speech.models.parakeet.tensors import PARAKEET, checked_head, their_tensors

_FILE = "model.nemo"
_DROPOUT = 0.2  # NeMo's usual rate. With none, the joiner's last layer would have another name


class NemoModel(NamedTuple):
    """A model as NeMo holds it, but for its tokenizer and its filterbank."""

    head: str
    config: dict[str, Any]
    tensors: Tensors


def _preprocessor(frontend: Any) -> dict[str, Any]:
    rate = frontend.sample_rate

    def seconds(samples: int) -> float:  # NeMo rounds down
        return samples / rate if int(samples / rate * rate) == samples else (samples + 0.5) / rate

    return {
        "_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor",
        "sample_rate": rate,
        "normalize": "per_feature",
        "window": "hann",
        "window_size": seconds(frontend.frame_size),
        "window_stride": seconds(frontend.hop),
        "features": frontend.bins,
        "n_fft": frontend.fft_size,
        "preemph": frontend.preemphasis,
        "pad_to": 0,
    }


def _encoder(config: Any, bins: int) -> dict[str, Any]:
    if config.expansion % 1:
        raise refusal("NeMo", "model.encoder.expansion must be a whole number")
    return {
        "_target_": f"{MODULES}.ConformerEncoder",
        "feat_in": bins,
        "subsampling": "dw_striding",
        "subsampling_factor": 8,
        "subsampling_conv_channels": config.subsampling_channels,
        "n_layers": config.blocks,
        "d_model": config.width,
        "n_heads": config.heads,
        "ff_expansion_factor": int(config.expansion),
        "conv_kernel_size": config.kernel_size,
        "use_bias": config.biases,
        "xscaling": config.scale_input,
        "dropout_emb": 0.0,
    }


def _ctc(width: int, pieces: list[str]) -> dict[str, Any]:
    decoder = {"_target_": f"{MODULES}.ConvASRDecoder", "feat_in": width}
    return {
        "decoder": decoder | {"num_classes": len(pieces), "vocabulary": list(pieces)},
        "decoding": {"strategy": "greedy_batch"},
    }


def _transducer(head: Any, width: int, pieces: list[str]) -> dict[str, Any]:
    predictor, joiner = head.predictor, head.joiner
    durations = getattr(head, "durations", [])
    sections = {
        "model_defaults": {
            "enc_hidden": width,
            "pred_hidden": predictor.width,
            "joint_hidden": joiner.width,
        },
        "decoder": {
            "_target_": f"{MODULES}.RNNTDecoder",
            "blank_as_pad": True,
            "vocab_size": len(pieces),
            "prednet": {"pred_hidden": predictor.width, "pred_rnn_layers": predictor.layers},
        },
        "joint": {
            "_target_": f"{MODULES}.RNNTJoint",
            "num_classes": len(pieces),
            "num_extra_outputs": len(durations),
            "vocabulary": list(pieces),
            "jointnet": {
                "encoder_hidden": width,
                "pred_hidden": predictor.width,
                "joint_hidden": joiner.width,
                "activation": joiner.activation,
                "dropout": joiner.dropout or _DROPOUT,
            },
        },
        "decoding": {
            "strategy": "greedy_batch",
            "greedy": {"max_symbols": head.max_symbols_per_frame},
        },
        "loss": {"loss_name": "default"},
    }
    if durations:
        # NeMo does without these two, but whisper.cpp's converter reads them.
        sections["model_defaults"] |= {
            "tdt_durations": list(durations),
            "num_tdt_durations": len(durations),
        }
        sections["decoding"] |= {"model_type": "tdt", "durations": list(durations)}
        options = {"durations": list(durations), "sigma": head.loss.sigma, "omega": head.loss.omega}
        sections["loss"] = {"loss_name": "tdt", "tdt_kwargs": options}
    return sections


def nemo_config(model: Any, config: Any, head: Any) -> dict[str, Any]:
    """All but how far the encoder looks."""
    width, pieces = model.encoder.width, model.tokenizer.pieces()[1:]
    no_data = {"manifest_filepath": None, "batch_size": 16, "shuffle": False}
    common = {
        "sample_rate": model.sample_rate,
        "validation_ds": no_data | {"sample_rate": model.sample_rate},
        "preprocessor": _preprocessor(model.frontend),
        "encoder": _encoder(config.model.encoder, model.frontend.bins),
    }
    if head.kind == "ctc":
        return common | _ctc(width, pieces) | {"target": CLASSES["ctc"]}
    sections = common | _transducer(head, width, pieces) | {"target": CLASSES["transducer"]}
    if ctc := config.model.heads.get("ctc"):
        share = {"ctc_loss_weight": round(ctc.weight / (ctc.weight + head.weight), 4)}
        sections |= {"aux_ctc": _ctc(width, pieces) | share, "target": CLASSES["hybrid"]}
    return sections


def parakeet_in_nemo(model: Any, config: Any) -> NemoModel:
    head = checked_head(model, config, PARAKEET, "NeMo")
    theirs, reach = nemo_config(model, config, head), config.model.encoder.local_frames
    theirs["encoder"] |= {
        "conv_norm_type": "batch_norm",
        "self_attention_model": "rel_pos_local_attn" if reach else "rel_pos",
        "att_context_size": [reach or -1] * 2,
    }
    return NemoModel(head.kind, theirs, their_tensors(model, head.kind, PARAKEET, "nemo"))


def _tokenizer_files(tokenizer: Any) -> dict[str, tuple[str, bytes]]:
    """By the key of NeMo's config: each one's name and contents."""
    pieces = pieces_of(tokenizer)
    scores = "".join(f"{piece.text}\t{piece.score:g}\n" for piece in pieces)
    texts = "".join(f"{piece.text}\n" for piece in pieces)
    files = {
        "model_path": ("tokenizer.model", tokenizer.to_bytes()),
        "vocab_path": ("vocab.txt", texts.encode()),
        "spe_tokenizer_vocab": ("tokenizer.vocab", scores.encode()),
    }
    prefix = hashlib.sha256(tokenizer.to_bytes()).hexdigest()[:32]
    return {key: (f"{prefix}_{name}", data) for key, (name, data) in files.items()}


def _add(archive: tarfile.TarFile, name: str, file: IO[bytes]) -> None:
    member = tarfile.TarInfo(f"./{name}")
    member.size = file.seek(0, io.SEEK_END)
    file.seek(0)
    archive.addfile(member, file)


class NemoExporter(Exporter):
    quantizations = ()
    main_files = (_FILE,)

    def write(self, model: Any, config: Any, folder: Path, options: ExportOptions) -> Findings:
        kind = config.model.encoder.kind if config.task == "asr" else None
        write = NEMO_WRITERS.get(kind) if kind in NEMO_WRITERS.names() else parakeet_in_nemo
        head, theirs, tensors = write(model, config)  # Parakeet's says why others do not fit
        if options.int8:
            raise ElocuteError("NeMo cannot hold int8 weights; use --format sherpa-onnx")
        files = _tokenizer_files(model.tokenizer)
        paths = {key: f"nemo:{name}" for key, (name, _) in files.items()}
        theirs["tokenizer"] = {"dir": ".", "type": "bpe", **paths}
        tensors |= {
            "preprocessor.featurizer.window": model.frontend.window,
            "preprocessor.featurizer.fb": model.frontend.filters.T[None].contiguous(),
        }
        text = yaml.safe_dump(theirs, allow_unicode=True, sort_keys=False)
        with (
            tarfile.open(folder / _FILE, "w") as archive,
            tempfile.TemporaryFile(dir=folder) as file,
        ):
            for name, data in ((CONFIG_FILE, text.encode()), *files.values()):
                _add(archive, name, io.BytesIO(data))
            torch.save(tensors, file)
            _add(archive, WEIGHTS_FILE, file)
        remark = f"{_FILE} has not been run, since NeMo is not needed to write it"
        return Findings([remark], {"task": config.task, "head": head})
