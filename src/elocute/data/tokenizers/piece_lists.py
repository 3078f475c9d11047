"""SentencePiece's models piece by piece: extending one, and translating Hugging Face's."""

import base64
import enum
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from elocute.data.tokenizers.base import WORD_START
from elocute.data.tokenizers.word_pieces import WordPieces

_BYTE = re.compile(r"<0x[0-9A-F]{2}>")


class Role(enum.IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3  # is never text
    WHOLE = 4  # is never split or merged
    BYTE = 6


class Piece(NamedTuple):
    text: str
    score: float
    role: int


def _model_proto(serialized: bytes = b"") -> Any:
    # Imported here, since only extending and converting a tokenizer need protobuf.
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    return ModelProto.FromString(serialized)


def _proto_with(pieces: Iterable[Piece]) -> Any:
    proto = _model_proto()
    for piece in pieces:
        proto.pieces.add(piece=piece.text, score=piece.score, type=piece.role)
    return proto


def pieces_of(tokenizer: WordPieces) -> list[Piece]:
    return [Piece(x.piece, x.score, x.type) for x in _model_proto(tokenizer.to_bytes()).pieces]


def is_bpe(tokenizer: WordPieces) -> bool:
    trainer = _model_proto(tokenizer.to_bytes()).trainer_spec
    return trainer.model_type == trainer.BPE


def extend_tokenizer(
    tokenizer: WordPieces, donor: WordPieces, characters: Iterable[str]
) -> WordPieces:
    """With those of the donor's pieces that hold one of the characters, after its own.

    So every piece keeps its id, and text without those characters is split as before.
    """
    new, known = set(characters), set(tokenizer.pieces())
    offered = (x for x in pieces_of(donor) if x.role == Role.NORMAL and x.text not in known)
    added = (piece for piece in offered if not new.isdisjoint(piece.text))
    # Protobuf reads two messages end to end as one, with their lists joined.
    return WordPieces(tokenizer.to_bytes() + _proto_with(added).SerializeToString())


def _character_map(normalizer: Any) -> bytes:
    parts = (normalizer or {}).get("normalizers", [normalizer or {}])
    maps = (part.get("precompiled_charsmap") for part in parts)
    return base64.b64decode(next(filter(None, maps), ""))


def from_hugging_face(stored: dict[str, Any], ids: Sequence[int]) -> WordPieces:
    """The tokens of these ids, from a `tokenizer.json` that was made of a SentencePiece model."""
    model = stored["model"]
    if model["type"] == "Unigram":
        scores = dict(model["vocab"])
        texts = dict(enumerate(scores))
        unknown = texts[model["unk_id"]]
    else:
        texts = {id_: text for text, id_ in model["vocab"].items()}
        merged = ["".join(x.split(" ") if isinstance(x, str) else x) for x in model["merges"]]
        scores = {text: -rank for rank, text in reversed(list(enumerate(merged)))}
        unknown = model["unk_token"]
    if not any(text.startswith(WORD_START) for text in texts.values()):
        raise ValueError("it is not one of SentencePiece's")
    has_bytes = sum(bool(_BYTE.fullmatch(text)) for text in texts.values()) == 256
    roles = {text: Role.BYTE for text in texts.values() if has_bytes and _BYTE.fullmatch(text)}
    for token in stored.get("added_tokens", []):
        texts[token["id"]] = token["content"]
        roles[token["content"]] = Role.CONTROL if token["special"] else Role.WHOLE
    roles[unknown] = Role.UNKNOWN
    pieces = []
    for id_ in ids:
        text = texts.get(id_)
        if text is None:
            pieces.append(Piece(f"<{id_}>", 0, Role.CONTROL))
        else:
            pieces.append(Piece(text, scores.get(text, -len(scores)), roles.get(text, Role.NORMAL)))
    proto = _proto_with(pieces)
    trainer = proto.trainer_spec
    trainer.model_type = trainer.UNIGRAM if model["type"] == "Unigram" else trainer.BPE
    trainer.byte_fallback = has_bytes
    proto.normalizer_spec.precompiled_charsmap = _character_map(stored.get("normalizer"))
    return WordPieces(proto.SerializeToString())


def _merges(pieces: Sequence[Piece]) -> list[tuple[str, str]]:
    """SentencePiece joins whichever two neighbours make the piece with the best score."""
    ranked = sorted((x for x in pieces if x.role == Role.NORMAL), key=lambda piece: -piece.score)
    known = {piece.text for piece in ranked}
    splits = ((x.text[:cut], x.text[cut:]) for x in ranked for cut in range(1, len(x.text)))
    return [(left, right) for left, right in splits if left in known and right in known]


def to_hugging_face(tokenizer: WordPieces, blank: str) -> dict[str, Any]:
    """A `tokenizer.json` with SentencePiece's ids, and then `blank`."""
    import tokenizers
    from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers

    pieces = pieces_of(tokenizer)
    unknown = tokenizer.unknown - 1
    has_bytes = any(piece.role == Role.BYTE for piece in pieces)
    model: Any
    if is_bpe(tokenizer):
        ids = {piece.text: id_ for id_, piece in enumerate(pieces)}
        options = {"unk_token": pieces[unknown].text, "fuse_unk": True, "byte_fallback": has_bytes}
        model = models.BPE(ids, _merges(pieces), **options)
    else:
        model = models.Unigram([(x.text, x.score) for x in pieces], unknown, has_bytes)
    theirs = tokenizers.Tokenizer(model)
    character_map = _model_proto(tokenizer.to_bytes()).normalizer_spec.precompiled_charsmap
    spaces = normalizers.Strip(), normalizers.Replace(tokenizers.Regex(" {2,}"), " ")
    mapping = [normalizers.Precompiled(character_map)] if character_map else []
    theirs.normalizer = normalizers.Sequence([*mapping, *spaces])
    theirs.pre_tokenizer = pre_tokenizers.Metaspace(WORD_START)
    theirs.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace(WORD_START)])
    added = [x for x in pieces if x.role in (Role.UNKNOWN, Role.CONTROL, Role.WHOLE)]
    added.append(Piece(blank, 0, Role.CONTROL))
    tokens = [AddedToken(x.text, special=x.role != Role.WHOLE, normalized=False) for x in added]
    theirs.add_tokens(tokens)
    return json.loads(theirs.to_str())
