"""What a checkpoint's head is for. Every program calls it `classifier`, so its config must say."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from elocute.importers.source import LABELS_FILE, Tensors
from elocute.runtime.messages import log
from elocute.text.data.labelled import ProblemKind
from elocute.text.data.problem import PROBLEM_FILE, SCORE_LABEL, ClassificationProblem
from elocute.text.data.punctuation import is_punctuation_tag

# Where sentence-transformers states a cross-encoder's activation.
_RANKER_KEYS = ("sbert_ce_default_activation_function", "sentence_transformers")


class ImportedHead(NamedTuple):
    recipe: str
    module: str | None = "classifier"  # ours for their `classifier`; None leaves it out
    files: Mapping[str, bytes] = {}


def _architecture(described: Mapping[str, Any]) -> str:
    names = described.get("architectures") or [described.get("init_class") or ""]
    return str(names[0] if isinstance(names, list) else names)


def _labels(described: Mapping[str, Any], count: int) -> list[str]:
    given = described.get("id2label")
    given = given if isinstance(given, dict) else {}
    labels = [str(given.get(str(index), index)) for index in range(count)]
    return [SCORE_LABEL] if labels in (["LABEL_0"], ["0"]) else labels


def _kind(described: Mapping[str, Any], outputs: int) -> ProblemKind:
    """As in transformers' pipeline, a lone output is a probability, unless the config says not."""
    stated = described.get("problem_type")
    ranker = [described.get(key) for key in _RANKER_KEYS]
    is_raw = "linear.Identity" in str(ranker) or "MultipleChoice" in _architecture(described)
    if stated == "regression" or (outputs == 1 and is_raw):
        return "score"
    if stated == "multi_label_classification" or outputs == 1:
        return "multi_label"
    return "single_label"


def head_of(
    where: str, described: Mapping[str, Any], weights: Tensors, pools: bool
) -> ImportedHead:
    """`pools` is whether a classifier of texts would have a pooler."""
    architecture = _architecture(described)
    outputs = len(weights.get("classifier.bias", ()))
    labels = _labels(described, outputs)
    files = {LABELS_FILE: json.dumps(labels).encode()} if outputs else {}
    if "token_head.bias" in weights:
        return ImportedHead("ernie-base", files=files)
    if "answer_head.bias" in weights or (outputs and "QuestionAnswering" in architecture):
        return ImportedHead("question-answering", "answer_head")
    if not outputs:
        return ImportedHead("ernie-base")
    if "TokenClassification" in architecture:
        recipe = "punctuation" if all(map(is_punctuation_tag, labels)) else "text-tagger"
        return ImportedHead(recipe, "tag_head", files)
    if pools and "bert.pooler.bias" not in weights:
        log.warning("%s has a classifier with no pooler; its config does not say what for", where)
        return ImportedHead("ernie-base", None)
    if architecture and not architecture.endswith(("SequenceClassification", "MultipleChoice")):
        log.warning("%s is a %s; its head is taken to classify whole texts", where, architecture)
    problem = ClassificationProblem(kind=_kind(described, outputs), pairs=None)
    return ImportedHead("text-classifier", files=files | {PROBLEM_FILE: problem.to_bytes()})
