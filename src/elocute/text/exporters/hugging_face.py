"""A model of the BERT family as a folder that `transformers` loads."""

import re
from pathlib import Path
from typing import Any

import tokenizers

from elocute.exporters.base import Exporter, ExportOptions
from elocute.exporters.comparison import Findings
from elocute.exporters.hugging_face import quiet_transformers, write_model
from elocute.importers.source import Tensors
from elocute.runtime.errors import ElocuteError
from elocute.task.config import TaskConfig
from elocute.text.bert_config import BertConfig
from elocute.text.graphs import sample_pairs
from elocute.text.importers import bert_json, bert_names
from elocute.text.importers.bert import in_dialect
from elocute.text.importers.families import adapt_exported
from elocute.text.language import LanguageModel, Port

# Each family's prefix for the classes of transformers.
_CLASSES = {
    "bert": "Bert",
    "distilbert": "DistilBert",
    "roberta": "Roberta",
    "xlm-roberta": "XLMRoberta",
    "mobilebert": "MobileBert",
}
_ACTIVATIONS = {"gelu": "gelu", "gelu_tanh": "gelu_pytorch_tanh", "relu": "relu"}
_SPECIALS = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")
_POOLERS = {"distilbert": ("relu",), "mobilebert": ("tanh", "none")}


def _refuse_others(model: Any) -> None:
    if not isinstance(model, LanguageModel):
        raise ElocuteError("--format hf is for BERT and ERNIE models; use --format onnx")
    bert = model.bert.config
    for holds, what in (
        (bert.pre_norm, "pre-LayerNorm layers"),
        (bert.embedding_width and not bert.is_mobile, "narrow embeddings"),
        (not bert.embedding_norm, "embeddings without a norm"),
        (bert.pooler not in _POOLERS.get(bert.family, ("tanh",)), f"a {bert.pooler} pooler"),
        (bert.family == "distilbert" and bert.types > 1, "sentence types"),
        (bert.is_mobile and bert.tied and getattr(model, "token_head", None), "a tied token head"),
    ):
        if holds:
            name = _CLASSES[bert.family].replace("Bert", "BERT")
            raise ElocuteError(f"the {name} of transformers cannot hold {what}; use --format onnx")


def _tensors(model: LanguageModel, port: Port, unused_positions: int) -> Tensors:
    """Each use of a shared layer gets its own copy."""
    bert = model.bert.config
    encoder = {f"bert.{name}": x for name, x in model.bert.state_dict().items()}
    weights = {name: x for name, x in encoder.items() if not name.startswith("bert.layers.")}
    for use, layer in enumerate(model.bert.order):
        tensors = model.bert.layers[layer].state_dict()
        weights |= {f"bert.layers.{use}.{name}": x.clone() for name, x in tensors.items()}
    classifies = port.kind == "ForSequenceClassification"
    if port.kind == "ForMaskedLM" or (bert.family == "distilbert" and not classifies):
        weights = {name: x for name, x in weights.items() if not name.startswith("bert.pooler.")}
    weights |= port.heads
    extras = adapt_exported(weights, bert, model.vocabulary.pad, unused_positions)
    dialect = bert_names.hugging_face(bert.family, bert.feed_forwards, classifies)
    tensors = in_dialect(weights, dialect, bert.layers) | extras
    for head in ("cls.predictions", "lm_head"):
        if f"{head}.decoder.weight" in tensors:
            tensors[f"{head}.decoder.bias"] = tensors[f"{head}.bias"].clone()
    prefix = "" if port.kind == "Model" else f"{bert.family.removeprefix('xlm-')}."
    return {re.sub(r"^bert\.", prefix, name): x for name, x in tensors.items()}


def _of_family(config: dict[str, Any], bert: BertConfig) -> dict[str, Any]:
    if bert.family == "distilbert":
        return {bert_json.DISTILBERT_KEYS.get(key, key): value for key, value in config.items()}
    if not bert.is_mobile:
        return config
    return config | {
        **bert_json.MOBILEBERT_FORM,
        "embedding_size": bert.embedding_width or bert.width,
        "intra_bottleneck_size": bert.bottleneck_width,
        "num_feedforward_networks": bert.feed_forwards,
        "classifier_activation": bert.pooler == "tanh",
    }


def _config(model: LanguageModel, architecture: str, unused_positions: int) -> dict[str, Any]:
    bert = model.bert.config
    config = {theirs: getattr(bert, ours) for theirs, ours in bert_json.SIZES.items()} | {
        "architectures": [architecture],
        "model_type": bert.family,
        "vocab_size": model.bert.embeddings.words.num_embeddings,
        "max_position_embeddings": bert.max_positions + unused_positions,
        "intermediate_size": bert.inner_width,
        "type_vocab_size": bert.types,
        "hidden_act": _ACTIVATIONS[bert.activation],
        "layer_norm_eps": bert.epsilon,
        "hidden_dropout_prob": model.bert.hidden_dropout,
        "attention_probs_dropout_prob": model.bert.attention_dropout,
        "initializer_range": bert.init_deviation,
        "pad_token_id": model.vocabulary.pad,
        "tie_word_embeddings": bert.tied,
    }
    if labels := getattr(model, "labels", None):
        config["id2label"] = dict(enumerate(labels))
        config["label2id"] = {label: id_ for id_, label in enumerate(labels)}
    return _of_family(config, bert)


def _tokenizer_config(model: LanguageModel, port: Port) -> dict[str, Any]:
    words, bert = model.vocabulary, model.bert.config
    config: dict[str, Any] = {"model_max_length": bert.max_positions}
    config |= {name: words.tokens[id_] for name, id_ in zip(_SPECIALS, words.specials, strict=True)}
    normalizer, splitter = words.tokenizer.normalizer, words.tokenizer.pre_tokenizer
    if words.is_wordpiece and isinstance(normalizer, tokenizers.normalizers.BertNormalizer):
        family = "DistilBert" if bert.types == 1 else "Bert"  # which gives no sentence types
        return config | {
            "tokenizer_class": f"{family}Tokenizer",
            "do_lower_case": normalizer.lowercase,
            "strip_accents": normalizer.strip_accents,
            "tokenize_chinese_chars": normalizer.handle_chinese_chars,
        }
    if isinstance(splitter, tokenizers.pre_tokenizers.ByteLevel):
        is_tagger = port.kind == "ForTokenClassification"  # whose every word follows a space
        spaces = splitter.add_prefix_space or is_tagger
        return config | {"tokenizer_class": "RobertaTokenizer", "add_prefix_space": spaces}
    inputs = ["input_ids", *["token_type_ids"] * (bert.types > 1), "attention_mask"]
    return config | {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": inputs}


def _compare(model: LanguageModel, port: Port, loaded: Any, findings: Findings) -> None:
    ids, types, mask = sample_pairs(model, 3, 23)
    pad, is_real = model.vocabulary.pad, mask.bool()
    ids = ids.where(ids != pad, model.vocabulary.unknown).where(is_real, pad)
    given = {"token_type_ids": types} if model.bert.config.types > 1 else {}
    theirs = loaded(input_ids=ids, attention_mask=mask, output_hidden_states=True, **given)
    output = model(ids, types, mask)
    pairs = [(theirs.hidden_states[-1], output.sequence_output), (theirs[0], port.logits(output))]
    real = [(a[is_real], b[is_real]) if a.shape[:2] == mask.shape else (a, b) for a, b in pairs]
    findings.compare("model.safetensors", "transformers", real, exact=True)


class BertExporter(Exporter):
    def write(
        self, model: Any, config: TaskConfig, folder: Path, options: ExportOptions
    ) -> Findings:
        _refuse_others(model)
        transformers = quiet_transformers()
        port, family = model.port(), model.bert.config.family
        findings = Findings([*port.remarks], config.write_companions(model, folder))
        architecture = _CLASSES[family] + port.kind
        unused = bert_json.unused_positions(family, model.vocabulary.pad)
        write_model(
            folder,
            _tensors(model, port, unused),
            config=_config(model, architecture, unused) | dict(port.config),
            tokenizer_config=_tokenizer_config(model, port),
        )
        loaded = getattr(transformers, architecture).from_pretrained(folder).eval()
        _compare(model, port, loaded, findings)
        return findings
