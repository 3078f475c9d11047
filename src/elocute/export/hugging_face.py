"""A BERT as a folder that `transformers` loads."""

import json
import re
from pathlib import Path
from typing import Any

import safetensors.torch

from elocute.errors import ElocuteError, import_extra
from elocute.export.companions import write_companions
from elocute.export.comparison import Findings
from elocute.export.graphs import language_graph
from elocute.weights.bert import in_dialect
from elocute.weights.bert_json import SIZES
from elocute.weights.source import Tensors

_ACTIVATIONS = {"gelu": "gelu", "gelu_tanh": "gelu_pytorch_tanh", "relu": "relu"}
_SPECIALS = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")


def _refuse_others(model: Any, int8: bool) -> None:
    if model.config.kind not in ("pretrain", "bert"):
        raise ElocuteError("--format hf is for BERT and ERNIE models; use --format onnx")
    own = model.config.model.bert
    for holds, what in (
        (int8, "int8 weights"),
        (own.pre_norm, "pre-LayerNorm layers"),
        (own.embedding_width, "narrow embeddings"),
        (not own.embedding_norm, "embeddings without a norm"),
    ):
        if holds:
            raise ElocuteError(f"the BERT of transformers cannot hold {what}; use --format onnx")


def _architecture(model: Any, findings: Findings) -> tuple[str, tuple[str, ...]]:
    """Its class, and our modules that it has."""
    if model.config.task == "classify":
        return "BertForSequenceClassification", ("bert.", "classifier")
    if not model.token_head:
        return (
            ("BertForQuestionAnswering", ("bert.", "answer_head"))
            if model.answer_head
            else ("BertModel", ("bert.",))
        )
    if model.sentence_head.out_features == 2:
        return "BertForPreTraining", ("bert.", "token_head", "sentence_head")
    findings.lines.append("The 33-way sentence head is left out: transformers has no such head.")
    return "BertForMaskedLM", ("bert.", "token_head")


def _unshared(model: Any, kept: tuple[str, ...]) -> Tensors:
    """Each use of a shared layer gets its own copy."""
    weights = {name: x for name, x in model.state_dict().items() if name.startswith(kept)}
    unrolled = {name: x for name, x in weights.items() if not name.startswith("bert.layers.")}
    for use, layer in enumerate(model.bert.order):
        own = model.bert.layers[layer].state_dict()
        unrolled |= {f"bert.layers.{use}.{name}": x.clone() for name, x in own.items()}
    return unrolled


def _config(model: Any, architecture: str) -> dict[str, Any]:
    settings = model.config.model
    own = model.config.model.bert
    config = {theirs: getattr(own, ours) for theirs, ours in SIZES.items()} | {
        "architectures": [architecture],
        "model_type": "bert",
        "vocab_size": model.bert.embeddings.words.num_embeddings,
        "intermediate_size": own.feed_forward_width or 4 * own.width,
        "type_vocab_size": own.types,
        "hidden_act": _ACTIVATIONS[own.activation],
        "layer_norm_eps": own.epsilon,
        "hidden_dropout_prob": settings.rate(own.hidden_dropout),
        "attention_probs_dropout_prob": settings.rate(own.attention_dropout),
        "initializer_range": own.init_deviation,
        "pad_token_id": model.vocabulary.pad,
        "tie_word_embeddings": own.tied,
    }
    if labels := getattr(model, "labels", None):
        config |= {
            "id2label": dict(enumerate(labels)),
            "label2id": {x: i for i, x in enumerate(labels)},
        }
    return config


def write(model: Any, folder: Path, int8: bool) -> Findings:
    _refuse_others(model, int8)
    transformers = import_extra("transformers", "hub", "This export")
    findings = Findings(facts=write_companions(model, folder))
    words = model.vocabulary
    architecture, kept = _architecture(model, findings)
    tensors = in_dialect(_unshared(model, kept), "hf", model.config.model.bert.layers)
    if "cls.predictions.decoder.weight" in tensors:
        tensors["cls.predictions.decoder.bias"] = tensors["cls.predictions.bias"].clone()
    if architecture == "BertModel":
        tensors = {re.sub(r"^bert\.", "", name): x for name, x in tensors.items()}
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    tokenizer = {"tokenizer_class": "BertTokenizer", "do_lower_case": words.lowercase}
    tokenizer["model_max_length"] = model.config.model.bert.max_positions
    tokenizer |= {
        name: words.tokens[id_] for name, id_ in zip(_SPECIALS, words.specials, strict=True)
    }
    for name, stored in (("config", _config(model, architecture)), ("tokenizer_config", tokenizer)):
        (folder / f"{name}.json").write_text(json.dumps(stored, indent=2) + "\n")

    transformers.logging.disable_progress_bar()
    loaded = getattr(transformers, architecture).from_pretrained(folder).eval()
    ids, types, mask = language_graph(model).sample(3, 23)
    theirs = loaded(
        input_ids=ids, token_type_ids=types, attention_mask=mask, output_hidden_states=True
    )
    sequence, pooled = model(ids, types, mask)
    pairs = [(theirs.hidden_states[-1], sequence)]
    if model.config.task == "classify":
        pairs.append((theirs.logits, model.classifier(pooled)))
    elif model.token_head:
        pairs.append((theirs[0], model.token_logits(sequence)))
    findings.compare("model.safetensors", "transformers", pairs, exact=True)
    return findings
