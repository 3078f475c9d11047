"""What NeMo's and Hugging Face's Parakeet models have in common: their tensors, and ours."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.importers.accounting import needless
from elocute.importers.source import Source, Tensors
from elocute.runtime.errors import ElocuteError
from elocute.speech.normalizer import Normalizer

Toolkit = Literal["nemo", "hugging_face"]


class _Name(NamedTuple):
    """Of a layer or a tensor."""

    ours: str
    nemo: str
    hugging_face: str


def _same(ours: str, theirs: str) -> _Name:
    return _Name(ours, theirs, theirs)


_SUBSAMPLING = {"first": 0, "depthwise.0": 2, "pointwise.0": 3, "depthwise.1": 5, "pointwise.1": 6}
_BLOCK = [
    *(
        _same(f"{which}_feed_forward.{index}", theirs.format(number))
        for number, which in ((1, "first"), (2, "second"))
        for index, theirs in (
            (0, "norm_feed_forward{}"),
            (1, "feed_forward{}.linear1"),
            (3, "feed_forward{}.linear2"),
        )
    ),
    _same("attention.norm", "norm_self_att"),
    _Name("attention.query", "self_attn.linear_q", "self_attn.q_proj"),
    _Name("attention.key", "self_attn.linear_k", "self_attn.k_proj"),
    _Name("attention.value", "self_attn.linear_v", "self_attn.v_proj"),
    _Name("attention.output", "self_attn.linear_out", "self_attn.o_proj"),
    _Name("attention.position", "self_attn.linear_pos", "self_attn.relative_k_proj"),
    _Name("attention.content_bias", "self_attn.pos_bias_u", "self_attn.bias_u"),
    _Name("attention.position_bias", "self_attn.pos_bias_v", "self_attn.bias_v"),
    _same("convolution.norm", "norm_conv"),
    _same("convolution.gated", "conv.pointwise_conv1"),
    _same("convolution.depthwise", "conv.depthwise_conv"),
    _Name("convolution.batch_norm", "conv.batch_norm", "conv.norm"),
    _same("convolution.output", "conv.pointwise_conv2"),
    _same("norm", "norm_out"),
]
_TRANSDUCER = [
    _Name("predictor.embedding", "decoder.prediction.embed", "decoder.embedding"),
    _Name("predictor.lstm", "decoder.prediction.dec_rnn.lstm", "decoder.lstm"),
    _Name("joiner.from_encoder", "joint.enc", "encoder_projector"),
    _Name("joiner.from_predictor", "joint.pred", "decoder.decoder_projector"),
    _Name("joiner.output", "joint.joint_net.2", "joint.head"),
]
_HAS_TOKEN_ROWS = re.compile(r"(tdt\.)?(predictor\.embedding|joiner\.output)\.|ctc\.")
# The window and the filterbank, which follow from the config; and a count that BatchNorm keeps.
_NEEDLESS = r"^preprocessor\.|\.num_batches_tracked$"
_IS_POINTWISE = re.compile(r"(.*convolution\.(gated|output)|ctc)\.weight")
_IS_DEPTHWISE = re.compile(r".*convolution\.depthwise\.weight")


def _names(blocks: int, head: str) -> Iterator[_Name]:
    prefixes = "encoder.subsampling.", "encoder.pre_encode.", "encoder.subsampling."
    for ours, index in _SUBSAMPLING.items():
        yield _Name(*map(str.__add__, prefixes, (ours, f"conv.{index}", f"layers.{index}")))
    yield _Name(*map(str.__add__, prefixes, ("output", "out", "linear")))
    for index in range(blocks):
        for ours, *theirs in _BLOCK:
            layers = (f"encoder.layers.{index}.{name}" for name in theirs)
            yield _Name(f"encoder.blocks.{index}.{ours}", *layers)
    for name in _TRANSDUCER if head != "ctc" else ():
        yield name._replace(ours=f"tdt.{name.ours}") if head == "tdt" else name
    decoder = "decoder" if head == "ctc" else "ctc_decoder"
    yield _Name("ctc", f"{decoder}.decoder_layers.0", "ctc_head")


def _renamed(name: str, layers: Mapping[str, str]) -> str | None:
    layer, _, tensor = name.rpartition(".")
    return f"{layers[layer]}.{tensor}" if layer in layers else layers.get(name)


def _with_row_moved(tensor: Tensor, old: int, new: int) -> Tensor:
    rows = [row for row in range(len(tensor)) if row != old]
    return tensor[[*rows[:new], old, *rows[new:]]]


def source_of(
    name: str,
    toolkit: Toolkit,
    tensors: Tensors,
    tokenizer: WordPieces,
    blank: int,
    settings: dict[str, Any],
    untouched: dict[str, Any],
) -> Source:
    """`blank` is its id there. The settings need not say what all such models have in common."""
    head, blocks = settings["model.head.kind"], settings["model.encoder.blocks"]
    if not blocks <= len(tensors):
        raise ElocuteError(f"{name} has too few tensors for its {blocks} blocks; is it whole?")
    layers = {getattr(layer, toolkit): layer.ours for layer in _names(blocks, head)}
    origins = {ours: theirs for theirs in tensors if (ours := _renamed(theirs, layers))}
    weights = Normalizer(settings["features.mel_bins"], "none").state_dict(
        prefix="encoder.normalizer."
    )
    for ours, theirs in origins.items():
        tensor = tensors[theirs]
        if _HAS_TOKEN_ROWS.match(ours) and tensor.dim() and blank < len(tensor):
            tensor = _with_row_moved(tensor, blank, 0)
        if tensor.dim() == 3:  # a convolution over time
            tensor = tensor[:, :, None] if _IS_DEPTHWISE.fullmatch(ours) else tensor.squeeze(2)
        weights[ours] = tensor
    common = {
        "features.kind": "nemo",
        "model.encoder.kind": "fastconformer",
        "model.encoder.normalize": "none",
    }
    if head != "ctc":
        common["model.head.predictor.kind"] = "lstm"
    return Source(
        name,
        is_speech=True,
        settings=common | settings,
        weights=weights,
        files={tokenizer.file_name: tokenizer.to_bytes()},
        origins=origins,
        skipped=needless(name, sorted(tensors), origins.values(), _NEEDLESS),
        recipe="finetune",
        essential=rf"(encoder|{'predictor|joiner' if head == 'transducer' else head})\.",
        untouched=untouched,
    )


def their_tensors(model: Any, head: str, toolkit: Toolkit) -> Tensors:
    """Of the encoder and this head, and for NeMo of a CTC head beside it."""
    layers = {x.ours: getattr(x, toolkit) for x in _names(len(model.encoder.blocks), head)}
    if toolkit == "hugging_face" and head != "ctc":
        del layers["ctc"]
    weights = dict(model.state_dict())
    if head != "ctc":
        _start_from_zeros(weights, "tdt.predictor" if head == "tdt" else "predictor")
    tensors = {}
    for ours, tensor in weights.items():
        if _HAS_TOKEN_ROWS.match(ours):
            tensor = _with_row_moved(tensor, 0, len(model.tokenizer) - 1)
        if _IS_POINTWISE.fullmatch(ours):
            tensor = tensor[..., None]
        elif _IS_DEPTHWISE.fullmatch(ours):
            tensor = tensor.squeeze(2)
        if theirs := _renamed(ours, layers):
            tensors[theirs] = tensor.float() if tensor.is_floating_point() else tensor
    return tensors


def _start_from_zeros(weights: Tensors, predictor: str) -> None:
    """NeMo embeds blank as zeros, so ours moves out of all the embeddings and into a bias."""
    embedding, bias = f"{predictor}.embedding.weight", f"{predictor}.lstm.bias_ih_l0"
    start = weights[embedding][0].float()
    weights[bias] = torch.addmv(weights[bias], weights[f"{predictor}.lstm.weight_ih_l0"], start)
    weights[embedding] = weights[embedding] - start
