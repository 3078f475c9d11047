"""A FastConformer recogniser, as a folder that `transformers` loads as Parakeet."""

from pathlib import Path
from typing import Any

import torch

from elocute.data.tokenizers.piece_lists import to_hugging_face
from elocute.exporters.base import Exporter, ExportOptions, Findings
from elocute.exporters.hugging_face import quiet_transformers, write_model
from elocute.runtime.errors import ElocuteError
from elocute.speech.heads.graphs import blank_last, refusal
from elocute.speech.models.parakeet.hf_importer import ENCODER_KEYS, HEADS
from elocute.speech.models.parakeet.tensors import PARAKEET, checked_head, their_tensors
from elocute.speech.search.options import DecodeConfig

_TOOLKIT = "transformers"
_BLANK = "<blank>"
_MODEL_TYPES = {head: model_type for model_type, head in HEADS.items()}
_SAMPLE_TOKENS = 5


def sizes_config(model: Any, head: Any) -> dict[str, Any]:
    encoder, blank = model.encoder.config, len(model.tokenizer) - 1
    sizes = {key: getattr(encoder, ours) for ours, (key, _) in ENCODER_KEYS.items()}
    sizes["convolution_bias"] = encoder.biases
    sizes["intermediate_size"] = encoder.feed_forward_width
    sizes["num_mel_bins"] = model.frontend.bins
    config = {"encoder_config": sizes, "vocab_size": blank + 1, "pad_token_id": blank}
    if head.kind == "ctc":
        return config
    if head.predictor.width != head.joiner.width:
        raise refusal(_TOOLKIT, "its predictor and its joiner must be equally wide")
    if head.kind == "tdt" and head.durations != list(range(len(head.durations))):
        raise refusal(_TOOLKIT, "its search takes the durations for 0, 1, 2 and so on")
    return config | {
        "blank_token_id": blank,
        "decoder_hidden_size": head.joiner.width,
        "num_decoder_layers": head.predictor.layers,
        "hidden_act": head.joiner.activation,
        "max_symbols_per_step": head.max_symbols_per_frame,
        **({"durations": head.durations} if head.kind == "tdt" else {}),
    }


def processor_files(model: Any, processor: str, extractor: str, **options: Any) -> dict[str, Any]:
    """By name. `processor` and `extractor` are transformers' classes."""
    frontend, tokenizer = model.frontend, model.tokenizer
    features = {
        "feature_extractor_type": extractor,
        "feature_size": frontend.bins,
        "sampling_rate": frontend.sample_rate,
        "hop_length": frontend.hop,
        "win_length": frontend.frame_size,
        "n_fft": frontend.fft_size,
        "preemphasis": frontend.preemphasis,
    }
    return {
        "processor_config": {
            "processor_class": processor,
            "feature_extractor": features,
            "blank_token": _BLANK,
            **options,
        },
        "tokenizer": to_hugging_face(tokenizer, _BLANK),
        "tokenizer_config": {
            "processor_class": processor,
            "tokenizer_class": "ParakeetTokenizer",
            "pad_token": _BLANK,
            "unk_token": tokenizer.pieces()[tokenizer.unknown],
            "clean_up_tokenization_spaces": False,
        },
    }


def _generation(config: dict[str, Any]) -> dict[str, Any]:
    size, blank = config["vocab_size"], config["pad_token_id"]
    durations = [size + index for index in range(len(config.get("durations", [])))]
    suppressed = {"suppress_tokens": durations} if durations else {}
    return {"decoder_start_token_id": blank, "pad_token_id": blank, **suppressed}


class ParakeetExporter(Exporter):
    family = PARAKEET

    def files(self, model: Any, head: Any) -> dict[str, Any]:
        """The config, the processor and the tokenizer, by name."""
        if model.encoder.config.local_frames:
            raise refusal(_TOOLKIT, "it has no local attention")
        if model.frontend.bins % 8:
            raise refusal(_TOOLKIT, "features.mel_bins must be a multiple of 8")
        model_type = _MODEL_TYPES[head.kind]
        decoder = model_type.removeprefix("parakeet_")
        names = {"model_type": model_type, "architectures": [f"ParakeetFor{decoder.upper()}"]}
        classes = "ParakeetProcessor", "ParakeetFeatureExtractor"
        files = processor_files(model, *classes, decoder_type=decoder)
        return files | {"config": names | sizes_config(model, head)}

    def write(self, model: Any, config: Any, folder: Path, options: ExportOptions) -> Findings:
        head = checked_head(model, config, self.family, _TOOLKIT)
        files = self.files(model, head)
        transformers = quiet_transformers()
        (architecture,) = files["config"]["architectures"]
        if not hasattr(transformers, architecture):
            raise ElocuteError(
                f"this transformers has no {architecture}; pip install -U transformers"
            )
        tensors = their_tensors(model, head.kind, self.family, "hugging_face")
        write_model(folder, tensors, generation_config=_generation(files["config"]), **files)

        audio, lengths = model.frontend.sample_audio(1, 23)
        processor = transformers.AutoProcessor.from_pretrained(folder)
        inputs = processor(audio[0].numpy(), sampling_rate=model.sample_rate, return_tensors="pt")
        loaded = getattr(transformers, architecture).from_pretrained(folder).eval()
        frames, ours = model(audio, lengths)[0], model.head(head.kind)
        classes = len(model.tokenizer)
        if head.kind == "ctc":
            actual, logits = loaded(**inputs).logits, ours.ctc(frames)
        else:
            tokens = torch.randint(1, classes, (1, _SAMPLE_TOKENS))
            history = torch.cat([torch.tensor([[classes]]), tokens], 1) - 1
            actual = loaded(**inputs, decoder_input_ids=history).logits
            logits = ours.lattice_logits(ours.conditioned(frames, DecodeConfig()), tokens)
        expected = torch.cat([blank_last(logits[..., :classes]), logits[..., classes:]], -1)
        findings = Findings(facts={"task": config.task, "head": head.kind})
        pair = actual[:, : frames.shape[1]], expected
        findings.compare("model.safetensors", _TOOLKIT, [pair], exact=True)
        return findings
