"""A BERT as a folder that `transformers` loads."""

import re
from pathlib import Path
from typing import Any

import torch

from elocute.errors import ElocuteError
from elocute.exporters.base import Exporter, ExportOptions
from elocute.exporters.comparison import Findings
from elocute.exporters.hugging_face import quiet_transformers, write_model
from elocute.importers.source import Tensors
from elocute.task.config import TaskConfig
from elocute.text.classification.bert import BertClassifier
from elocute.text.graphs import sample_rows
from elocute.text.importers.bert import in_dialect
from elocute.text.importers.bert_json import SIZES
from elocute.text.language import LanguageModel

_ACTIVATIONS = {"gelu": "gelu", "gelu_tanh": "gelu_pytorch_tanh", "relu": "relu"}
_SPECIALS = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")


def _refuse_others(model: Any) -> None:
    if not isinstance(model, LanguageModel):
        raise ElocuteError("--format hf is for BERT and ERNIE models; use --format onnx")
    bert = model.bert.config
    for holds, what in (
        (bert.pre_norm, "pre-LayerNorm layers"),
        (bert.embedding_width, "narrow embeddings"),
        (not bert.embedding_norm, "embeddings without a norm"),
    ):
        if holds:
            raise ElocuteError(f"the BERT of transformers cannot hold {what}; use --format onnx")


def _architecture(model: Any, findings: Findings) -> tuple[str, tuple[str, ...]]:
    """The class in transformers, and the prefixes of our tensors that it has room for."""
    if isinstance(model, BertClassifier):
        return "BertForSequenceClassification", ("bert.", "classifier")
    if not model.token_head and model.answer_head:
        return "BertForQuestionAnswering", ("bert.", "answer_head")
    if not model.token_head:
        return "BertModel", ("bert.",)
    if model.sentence_head.out_features == 2:
        return "BertForPreTraining", ("bert.", "token_head", "sentence_head")
    findings.lines.append("The 33-way sentence head is left out: transformers has no such head.")
    return "BertForMaskedLM", ("bert.", "token_head")


def _unshared(model: Any, kept: tuple[str, ...]) -> Tensors:
    """Each use of a shared layer gets its own copy."""
    weights = {name: x for name, x in model.state_dict().items() if name.startswith(kept)}
    unrolled = {name: x for name, x in weights.items() if not name.startswith("bert.layers.")}
    for use, layer in enumerate(model.bert.order):
        tensors = model.bert.layers[layer].state_dict()
        unrolled |= {f"bert.layers.{use}.{name}": x.clone() for name, x in tensors.items()}
    return unrolled


def _config(model: Any, architecture: str) -> dict[str, Any]:
    bert = model.bert.config
    config = {theirs: getattr(bert, ours) for theirs, ours in SIZES.items()} | {
        "architectures": [architecture],
        "model_type": "bert",
        "vocab_size": model.bert.embeddings.words.num_embeddings,
        "intermediate_size": bert.feed_forward_width or 4 * bert.width,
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
        config |= {
            "id2label": dict(enumerate(labels)),
            "label2id": {x: i for i, x in enumerate(labels)},
        }
    return config


def _write(model: Any, folder: Path, findings: Findings) -> None:
    transformers = quiet_transformers()
    words = model.vocabulary
    architecture, kept = _architecture(model, findings)
    tensors = in_dialect(_unshared(model, kept), "hf", model.bert.config.layers)
    if "cls.predictions.decoder.weight" in tensors:
        tensors["cls.predictions.decoder.bias"] = tensors["cls.predictions.bias"].clone()
    if architecture == "BertModel":
        tensors = {re.sub(r"^bert\.", "", name): x for name, x in tensors.items()}
    tokenizer = {"tokenizer_class": "BertTokenizer", "do_lower_case": words.lowercase}
    tokenizer["strip_accents"] = False if words.keeps_marks else None
    tokenizer["model_max_length"] = model.bert.config.max_positions
    tokenizer |= {
        name: words.tokens[id_] for name, id_ in zip(_SPECIALS, words.specials, strict=True)
    }
    write_model(folder, tensors, config=_config(model, architecture), tokenizer_config=tokenizer)

    loaded = getattr(transformers, architecture).from_pretrained(folder).eval()
    ids, mask = sample_rows(model, 3, 23)
    types = torch.randint_like(ids, model.bert.config.types)
    theirs = loaded(
        input_ids=ids, token_type_ids=types, attention_mask=mask, output_hidden_states=True
    )
    sequence, pooled = model(ids, types, mask)
    pairs = [(theirs.hidden_states[-1], sequence)]
    if isinstance(model, BertClassifier):
        pairs.append((theirs.logits, model.classifier(pooled)))
    elif model.token_head:
        pairs.append((theirs[0], model.token_logits(sequence)))
    findings.compare("model.safetensors", "transformers", pairs, exact=True)


class BertExporter(Exporter):
    def write(
        self, model: Any, config: TaskConfig, folder: Path, options: ExportOptions
    ) -> Findings:
        _refuse_others(model)
        findings = Findings(facts=config.write_companions(model, folder))
        _write(model, folder, findings)
        return findings
