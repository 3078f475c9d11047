"""What NeMo's and Hugging Face's FastConformers have in common: their tensors, and ours."""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.importers.accounting import needless
from elocute.importers.convolutions import in_our_shape, in_their_shape
from elocute.importers.names import NameMap
from elocute.importers.source import Source, Tensors
from elocute.runtime.errors import ElocuteError
from elocute.speech.encoder import unfitted_statistics
from elocute.speech.heads.graphs import refusal

Toolkit = Literal["nemo", "hugging_face"]

Row = tuple[str, ...]  # our name, NeMo's, and transformers' if that is another


class Family(NamedTuple):
    """A kind of FastConformer: the components that it is made of, and its tensors' names."""

    encoder: str
    features: str
    heads: Sequence[str]
    subsampling: Sequence[Row]
    block: Sequence[Row]
    transducer: Sequence[Row]


_SUBSAMPLING = [
    ("first", "pre_encode.conv.0", "subsampling.layers.0"),
    ("depthwise.0", "pre_encode.conv.2", "subsampling.layers.2"),
    ("pointwise.0", "pre_encode.conv.3", "subsampling.layers.3"),
    ("depthwise.1", "pre_encode.conv.5", "subsampling.layers.5"),
    ("pointwise.1", "pre_encode.conv.6", "subsampling.layers.6"),
    ("output", "pre_encode.out", "subsampling.linear"),
]
_BLOCK: list[Row] = [
    ("first_feed_forward.0", "norm_feed_forward1"),
    ("first_feed_forward.1", "feed_forward1.linear1"),
    ("first_feed_forward.3", "feed_forward1.linear2"),
    ("second_feed_forward.0", "norm_feed_forward2"),
    ("second_feed_forward.1", "feed_forward2.linear1"),
    ("second_feed_forward.3", "feed_forward2.linear2"),
    ("attention.norm", "norm_self_att"),
    ("attention.query", "self_attn.linear_q", "self_attn.q_proj"),
    ("attention.key", "self_attn.linear_k", "self_attn.k_proj"),
    ("attention.value", "self_attn.linear_v", "self_attn.v_proj"),
    ("attention.output", "self_attn.linear_out", "self_attn.o_proj"),
    ("attention.position", "self_attn.linear_pos", "self_attn.relative_k_proj"),
    ("attention.content_bias", "self_attn.pos_bias_u", "self_attn.bias_u"),
    ("attention.position_bias", "self_attn.pos_bias_v", "self_attn.bias_v"),
    ("convolution.norm", "norm_conv"),
    ("convolution.gated", "conv.pointwise_conv1"),
    ("convolution.depthwise", "conv.depthwise_conv"),
    ("convolution.batch_norm", "conv.batch_norm", "conv.norm"),
    ("convolution.output", "conv.pointwise_conv2"),
    ("norm", "norm_out"),
]
_TRANSDUCER = [
    ("predictor.embedding", "decoder.prediction.embed", "decoder.embedding"),
    ("predictor.lstm", "decoder.prediction.dec_rnn.lstm", "decoder.lstm"),
    ("joiner.from_encoder", "joint.enc", "encoder_projector"),
    ("joiner.from_predictor", "joint.pred", "decoder.decoder_projector"),
    ("joiner.output", "joint.joint_net.2", "joint.head"),
]
PARAKEET = Family(
    "fastconformer", "nemo", ["tdt", "transducer", "ctc"], _SUBSAMPLING, _BLOCK, _TRANSDUCER
)
_HAS_TOKEN_ROWS = re.compile(r"(\w+\.)?(predictor\.embedding|joiner\.output)\.|ctc\.")
# The window and the filterbank, which follow from the config; and a count that BatchNorm keeps.
_NEEDLESS = r"^preprocessor\.|\.num_batches_tracked$"


def _prefix(head: str) -> str:
    return "" if head == "transducer" else f"{head}."


def _names(family: Family, toolkit: Toolkit, head: str) -> NameMap:
    """Of the encoder and this head, and of a CTC head beside it."""
    column = 1 if toolkit == "nemo" else -1
    names = {f"encoder.subsampling.{x[0]}": f"encoder.{x[column]}" for x in family.subsampling}
    names |= {f"encoder.blocks.*.{x[0]}": f"encoder.layers.*.{x[column]}" for x in family.block}
    if head != "ctc":
        names |= {_prefix(head) + row[0]: row[column] for row in family.transducer}
    decoder = "decoder" if head == "ctc" else "ctc_decoder"
    names["ctc"] = f"{decoder}.decoder_layers.0" if toolkit == "nemo" else "ctc_head"
    return NameMap(names)


def _with_row_moved(tensor: Tensor, old: int, new: int) -> Tensor:
    rows = [row for row in range(len(tensor)) if row != old]
    return tensor[[*rows[:new], old, *rows[new:]]]


def source_of(
    name: str,
    family: Family,
    toolkit: Toolkit,
    tensors: Tensors,
    tokenizer: WordPieces,
    blank: int,
    settings: dict[str, Any],
    defaults: dict[str, Any],
) -> Source:
    """`blank` is its id there. The settings need not say what all such models have in common."""
    head, blocks = settings["model.head.kind"], settings["model.encoder.blocks"]
    if not blocks <= len(tensors):
        raise ElocuteError(f"{name} has too few tensors for its {blocks} blocks; is it whole?")
    origins = _names(family, toolkit, head).imported(tensors)
    weights = unfitted_statistics(settings["features.mel_bins"])
    for ours, theirs in origins.items():
        tensor = tensors[theirs]
        if _HAS_TOKEN_ROWS.match(ours) and tensor.dim() and blank < len(tensor):
            tensor = _with_row_moved(tensor, blank, 0)
        weights[ours] = in_our_shape(ours, tensor)
    common = {
        "features.kind": family.features,
        "model.encoder.kind": family.encoder,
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
        untouched=defaults,
    )


def checked_head(model: Any, config: Any, family: Family, toolkit: str) -> Any:
    """The config of the head that is exported, if both toolkits can hold such a model."""
    if config.task != "asr":
        raise refusal(toolkit, "it is no recogniser")
    head = config.model.heads[model.head(config.decode.head).kind]
    has_pieces = model.tokenizer.file_name.endswith(".model")
    predictor = head.predictor.kind if hasattr(head, "predictor") else "lstm"
    for key, value, allowed in (
        ("model.encoder.kind", config.model.encoder.kind, [family.encoder]),
        ("features.kind", config.features.kind, [family.features]),
        ("model.encoder.normalize", config.model.encoder.normalize, ["none"]),
        ("features.trim_silence", str(config.features.trim_silence).lower(), ["false"]),
        ("model.head.kind", head.kind, family.heads),
        ("model.head.predictor.kind", predictor, ["lstm"]),
        ("tokenizer.kind", "bpe" if has_pieces else "characters", ["bpe", "unigram"]),
    ):
        if value not in allowed:
            raise refusal(toolkit, f"{key} is {value}, and must be {' or '.join(allowed)}")
    return head


def their_tensors(model: Any, head: str, family: Family, toolkit: Toolkit) -> Tensors:
    weights = dict(model.state_dict())
    if head != "ctc":
        _start_from_zeros(weights, f"{_prefix(head)}predictor")
    if head != "ctc" and toolkit == "hugging_face":  # which has no hybrids
        weights = {name: x for name, x in weights.items() if not name.startswith("ctc.")}
    tensors = {}
    for theirs, ours in _names(family, toolkit, head).exported(weights).items():
        tensor = weights[ours]
        if _HAS_TOKEN_ROWS.match(ours):
            tensor = _with_row_moved(tensor, 0, len(model.tokenizer) - 1)
        # Their CTC head is a pointwise convolution too.
        tensor = tensor[..., None] if ours == "ctc.weight" else in_their_shape(ours, tensor)
        tensors[theirs] = tensor.float() if tensor.is_floating_point() else tensor
    return tensors


def _start_from_zeros(weights: Tensors, predictor: str) -> None:
    """NeMo embeds blank as zeros, so ours moves out of all the embeddings and into a bias."""
    embedding, bias = f"{predictor}.embedding.weight", f"{predictor}.lstm.bias_ih_l0"
    start = weights[embedding][0].float()
    weights[bias] = torch.addmv(weights[bias], weights[f"{predictor}.lstm.weight_ih_l0"], start)
    weights[embedding] = weights[embedding] - start
