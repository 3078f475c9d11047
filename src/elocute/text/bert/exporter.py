"""A model of the BERT family as a folder that `transformers` loads."""

import re
from pathlib import Path
from typing import Any

import tokenizers

from elocute.exporters.base import Exporter, ExportOptions, Findings
from elocute.exporters.hugging_face import quiet_transformers, write_model
from elocute.importers.source import Tensors
from elocute.runtime.errors import ElocuteError
from elocute.task.config import TaskConfig
from elocute.text.bert import config_files, names
from elocute.text.bert.model import BertModel, TransformersHead
from elocute.text.model import PAIR_INPUTS, ROW_INPUTS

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


def _unsupported_part(model: BertModel) -> str | None:
    """What the model has that its family's class in transformers lacks."""
    bert = model.bert.config
    if bert.pre_norm:
        return "pre-LayerNorm layers"
    if bert.embedding_width and not bert.is_mobile:
        return "narrow embeddings"
    if not bert.embedding_norm:
        return "embeddings without a norm"
    if bert.pooler not in _POOLERS.get(bert.family, ("tanh",)):
        return f"a {bert.pooler} pooler"
    if bert.family == "distilbert" and bert.types > 1:
        return "sentence types"
    if bert.is_mobile and bert.tied and getattr(model, "token_head", None):
        return "a tied token head"
    return None


def _tensors(model: BertModel, head: TransformersHead, unused_positions: int) -> Tensors:
    """Each use of a shared layer gets its own copy."""
    bert = model.bert.config
    encoder = model.bert.state_dict(prefix="bert.")
    weights = {name: x for name, x in encoder.items() if not name.startswith("bert.layers.")}
    for use, layer in enumerate(model.bert.order):
        tensors = model.bert.layers[layer].state_dict()
        weights |= {f"bert.layers.{use}.{name}": x.clone() for name, x in tensors.items()}
    classifies = head.class_suffix == "ForSequenceClassification"
    if head.class_suffix == "ForMaskedLM" or (bert.family == "distilbert" and not classifies):
        weights = {name: x for name, x in weights.items() if not name.startswith("bert.pooler.")}
    weights |= head.tensors
    extras = names.adapt_exported(weights, bert, model.vocabulary.pad, unused_positions)
    table = names.hugging_face_table(bert.family, bert.feed_forwards, classifies)
    tensors = table.to_theirs(weights, bert.layers) | extras
    for module in ("cls.predictions", "lm_head"):
        if f"{module}.decoder.weight" in tensors:
            tensors[f"{module}.decoder.bias"] = tensors[f"{module}.bias"].clone()
    prefix = "" if head.class_suffix == "Model" else f"{bert.family.removeprefix('xlm-')}."
    return {re.sub(r"^bert\.", prefix, name): x for name, x in tensors.items()}


def _config(model: BertModel, architecture: str, unused_positions: int) -> dict[str, Any]:
    bert = model.bert.config
    config = {theirs: getattr(bert, ours) for theirs, ours in config_files.SIZES.items()} | {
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
    if bert.is_mobile:
        config |= config_files.MOBILEBERT_FORM | {
            "embedding_size": bert.embedding_width or bert.width,
            "intra_bottleneck_size": bert.bottleneck_width,
            "num_feedforward_networks": bert.feed_forwards,
            "classifier_activation": bert.pooler == "tanh",
        }
    own_keys = config_files.DISTILBERT_KEYS if bert.family == "distilbert" else {}
    return {own_keys.get(key, key): value for key, value in config.items()}


def _tokenizer_config(model: BertModel, head: TransformersHead) -> dict[str, Any]:
    vocabulary, bert = model.vocabulary, model.bert.config
    config: dict[str, Any] = {"model_max_length": bert.max_positions}
    for name, id_ in zip(_SPECIALS, vocabulary.specials, strict=True):
        config[name] = vocabulary.tokens[id_]
    normalizer, splitter = vocabulary.tokenizer.normalizer, vocabulary.tokenizer.pre_tokenizer
    if vocabulary.is_wordpiece and isinstance(normalizer, tokenizers.normalizers.BertNormalizer):
        family = "DistilBert" if bert.types == 1 else "Bert"  # which gives no sentence types
        return config | {
            "tokenizer_class": f"{family}Tokenizer",
            "do_lower_case": normalizer.lowercase,
            "strip_accents": normalizer.strip_accents,
            "tokenize_chinese_chars": normalizer.handle_chinese_chars,
        }
    if isinstance(splitter, tokenizers.pre_tokenizers.ByteLevel):
        # A tagger's every word follows a space.
        spaces = splitter.add_prefix_space or head.class_suffix == "ForTokenClassification"
        return config | {"tokenizer_class": "RobertaTokenizer", "add_prefix_space": spaces}
    inputs = list(PAIR_INPUTS if bert.types > 1 else ROW_INPUTS)
    return config | {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": inputs}


def _compare(model: BertModel, head: TransformersHead, loaded: Any, findings: Findings) -> None:
    ids, types, mask = model.sample_pairs(3, 23)
    pad, is_real = model.vocabulary.pad, mask.bool()
    ids = ids.where(ids != pad, model.vocabulary.unknown).where(is_real, pad)
    given = {"token_type_ids": types} if model.bert.config.types > 1 else {}
    theirs = loaded(input_ids=ids, attention_mask=mask, output_hidden_states=True, **given)
    output = model(ids, types, mask)
    pairs = [(theirs.hidden_states[-1], output.sequence_output), (theirs[0], head.logits(output))]
    real = [(a[is_real], b[is_real]) if a.shape[:2] == mask.shape else (a, b) for a, b in pairs]
    findings.compare("model.safetensors", "transformers", real, exact=True)


class BertExporter(Exporter):
    def write(
        self, model: Any, config: TaskConfig, folder: Path, options: ExportOptions
    ) -> Findings:
        if not isinstance(model, BertModel):
            raise ElocuteError("--format hf is for BERT and ERNIE models; use --format onnx")
        family = model.bert.config.family
        if part := _unsupported_part(model):
            name = _CLASSES[family].replace("Bert", "BERT")
            raise ElocuteError(f"the {name} of transformers cannot hold {part}; use --format onnx")
        transformers = quiet_transformers()
        head = model.transformers_head()
        findings = Findings([*head.remarks], config.write_companions(model, folder))
        architecture = _CLASSES[family] + head.class_suffix
        unused = config_files.unused_positions(family, model.vocabulary.pad)
        write_model(
            folder,
            _tensors(model, head, unused),
            config=_config(model, architecture, unused) | dict(head.config),
            tokenizer_config=_tokenizer_config(model, head),
        )
        loaded = getattr(transformers, architecture).from_pretrained(folder).eval()
        _compare(model, head, loaded, findings)
        return findings
