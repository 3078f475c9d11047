"""Text classifiers with the inputs that MediaPipe's `TextClassifier` feeds."""

import functools
from typing import Any

from torch import Tensor

from elocute.data.words import has_unspaced
from elocute.runtime.errors import ElocuteError
from elocute.task.graph import SCORES, Function, Graph, MediaPipeModel
from elocute.text.graphs import ROW_AXES, sample_rows

# What lies between words, in RE2's syntax. Its own \w is ASCII alone.
_GAPS = r"[^\p{L}\p{M}\p{N}_']+"
_GAPS_WITH_MARKS = r"[^\p{L}\p{N}_']+"
_BERT_SPECIALS = {"[UNK]": "unknown", "[CLS]": "start", "[SEP]": "separator"}


def words_for_mediapipe(model: Any) -> MediaPipeModel:
    vocabulary = model.vocabulary
    if vocabulary.keeps_marks and 2 * sum(map(has_unspaced, vocabulary.tokens)) > len(vocabulary):
        raise ElocuteError("MediaPipe finds words only by the gaps between them; fine-tune a BERT")
    ids = {token: id_ for id_, token in enumerate(vocabulary.tokens)}
    if vocabulary.lowercase:  # MediaPipe does not, so each word is listed as it may be written
        forms = (str.upper, str.title, str.capitalize)
        ids = {form(token): id_ for form in forms for token, id_ in ids.items()} | ids

    def scores(model: Any, ids: Tensor) -> Tensor:
        return model.problem.scores(model.logits(ids, ids != vocabulary.pad))

    def sample(batch: int, length: int) -> tuple[Tensor]:
        return (sample_rows(model, batch, length)[0],)

    graph = Graph("model", Function(model, scores), {"input_ids": ROW_AXES}, SCORES, sample)
    return MediaPipeModel(
        graph._replace(feed=model.feed),
        model.max_length,
        model.labels,
        "".join(f"{token} {id_}\n" for token, id_ in ids.items()).encode(),
        _GAPS if vocabulary.keeps_marks else _GAPS_WITH_MARKS,
    )


def _bert_feed(model: Any, text: str) -> dict[str, Tensor]:
    fed = model.feed(text)
    return {
        "ids": fed["input_ids"],
        "segment_ids": fed["token_type_ids"],
        "mask": fed["attention_mask"],
    }


def bert_for_mediapipe(model: Any) -> MediaPipeModel:
    vocabulary = model.vocabulary
    if not (vocabulary.is_wordpiece and vocabulary.lowercase):
        raise ElocuteError(
            "MediaPipe lower-cases text and cuts it into WordPieces, so it needs an uncased BERT, "
            "DistilBERT or MobileBERT; use --format litert"
        )
    pieces = {id_: piece for piece, id_ in vocabulary.tokenizer.get_vocab().items()}
    pieces |= {getattr(vocabulary, role): name for name, role in _BERT_SPECIALS.items()}

    def sample(batch: int, length: int) -> tuple[Tensor, ...]:
        ids, mask = sample_rows(model, batch, length)
        return ids, ids * 0, mask

    inputs = dict.fromkeys(("ids", "segment_ids", "mask"), ROW_AXES)
    graph = Graph("model", Function(model, type(model).pair_scores), inputs, SCORES, sample)
    lines = (pieces.get(id_, f"[absent{id_}]") for id_ in range(len(vocabulary)))
    remark = "MediaPipe lower-cases only ASCII and strips no accents; do both first for other text."
    return MediaPipeModel(
        graph._replace(feed=functools.partial(_bert_feed, model)),
        model.max_length,
        model.labels,
        "".join(f"{line}\n" for line in lines).encode(),
        remarks=[remark],
    )
