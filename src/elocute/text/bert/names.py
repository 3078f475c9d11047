"""What each of BERT's tensors is called in each program, and which way round it is stored.

A table has one of our modules and theirs on each line, and `@` stands for a layer's prefix. A
line that ends in `!` names one tensor. The encoder's prefix is `bert.` in every torch program.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from elocute.importers.source import Tensors
from elocute.text.bert.config import BertConfig

WORDS = "bert.embeddings.words.weight"
POSITIONS = "bert.embeddings.positions.weight"
TYPES = "bert.embeddings.types.weight"
OUTPUT_WORDS = "token_head.words.weight"
# MobileBERT's output matrix is wider than its embedding. This is the rest of it.
MOBILE_OUTPUT = "cls.predictions.dense.weight"

_TF = """
bert.embeddings.words.weight bert/embeddings/word_embeddings !
bert.embeddings.positions.weight bert/embeddings/position_embeddings !
bert.embeddings.types.weight bert/embeddings/token_type_embeddings !
bert.embeddings.norm bert/embeddings/LayerNorm
@query @attention/self/query
@key @attention/self/key
@value @attention/self/value
@attention_output @attention/output/dense
@attention_norm @attention/output/LayerNorm
@expand @intermediate/dense
@contract @output/dense
@feed_forward_norm @output/LayerNorm
bert.pooler bert/pooler/dense
token_head.transform cls/predictions/transform/dense
token_head.norm cls/predictions/transform/LayerNorm
token_head.bias cls/predictions/output_bias !
sentence_head.weight cls/seq_relationship/output_weights !
sentence_head.bias cls/seq_relationship/output_bias !
answer_head.weight cls/squad/output_weights !
answer_head.bias cls/squad/output_bias !
classifier.weight output_weights !
classifier.bias output_bias !
"""
_FLUID = """
bert.embeddings.words.weight word_embedding !
bert.embeddings.positions.weight pos_embedding !
bert.embeddings.types.weight sent_embedding !
bert.embeddings.norm pre_encoder_layer_norm
bert.embeddings.lift.weight emb_hidden_mapping transposed!
bert.embeddings.lift.bias emb_hidden_mapping_bias !
@query @multi_head_att_query_fc
@key @multi_head_att_key_fc
@value @multi_head_att_value_fc
@attention_output @multi_head_att_output_fc
@attention_norm @post_att_layer_norm
@expand @ffn_fc_0
@contract @ffn_fc_1
@feed_forward_norm @post_ffn_layer_norm
bert.final_norm post_encoder_layer_norm
bert.pooler pooled_fc
token_head.transform mask_lm_trans_fc
token_head.norm mask_lm_trans_layer_norm
token_head.words.weight mask_lm_out_fc.w_0 transposed!
token_head.bias mask_lm_out_fc.b_0 !
sentence_head next_sent_fc
answer_head.weight cls_squad_out_w transposed!
answer_head.bias cls_squad_out_b !
classifier.weight cls_out_w transposed!
classifier.bias cls_out_b !
"""
_TORCH_EMBEDDINGS = """
bert.embeddings.words.weight bert.embeddings.word_embeddings.weight !
bert.embeddings.positions.weight bert.embeddings.position_embeddings.weight !
bert.embeddings.types.weight bert.embeddings.token_type_embeddings.weight !
"""
_PADDLENLP = f"""{_TORCH_EMBEDDINGS}
bert.embeddings.norm bert.embeddings.layer_norm
@query @self_attn.q_proj
@key @self_attn.k_proj
@value @self_attn.v_proj
@attention_output @self_attn.out_proj
@attention_norm @norm1
@expand @linear1
@contract @linear2
@feed_forward_norm @norm2
bert.pooler bert.pooler.dense
token_head.transform cls.predictions.transform
token_head.norm cls.predictions.layer_norm
token_head.words.weight cls.predictions.decoder_weight !
token_head.bias cls.predictions.decoder_bias !
sentence_head cls.seq_relationship
classifier classifier
"""
_HF_ATTENTION = f"""{_TORCH_EMBEDDINGS}
bert.embeddings.norm bert.embeddings.LayerNorm
@query @attention.self.query
@key @attention.self.key
@value @attention.self.value
@attention_output @attention.output.dense
@attention_norm @attention.output.LayerNorm
"""
_HF_ENCODER = f"""{_HF_ATTENTION}
@expand @intermediate.dense
@contract @output.dense
@feed_forward_norm @output.LayerNorm
"""
_HF_HEADS = """
bert.pooler bert.pooler.dense
answer_head qa_outputs
classifier classifier
"""
_HF_PRETRAINING = """
token_head.transform cls.predictions.transform.dense
token_head.norm cls.predictions.transform.LayerNorm
token_head.words.weight cls.predictions.decoder.weight !
token_head.bias cls.predictions.bias !
sentence_head cls.seq_relationship
"""
_ROBERTA = f"""{_HF_ENCODER}{_HF_HEADS}
token_head.transform lm_head.dense
token_head.norm lm_head.layer_norm
token_head.words.weight lm_head.decoder.weight !
token_head.bias lm_head.bias !
"""
_ROBERTA_CLASSIFIER = f"""{_HF_ENCODER}
bert.pooler classifier.dense
classifier classifier.out_proj
"""
_DISTILBERT = f"""{_TORCH_EMBEDDINGS}
bert.embeddings.norm bert.embeddings.LayerNorm
@query @attention.q_lin
@key @attention.k_lin
@value @attention.v_lin
@attention_output @attention.out_lin
@attention_norm @sa_layer_norm
@expand @ffn.lin1
@contract @ffn.lin2
@feed_forward_norm @output_layer_norm
bert.pooler pre_classifier
token_head.transform vocab_transform
token_head.norm vocab_layer_norm
token_head.words.weight vocab_projector.weight !
token_head.bias vocab_projector.bias !
answer_head qa_outputs
classifier classifier
"""
_MOBILEBERT = f"""{_HF_ATTENTION}{_HF_HEADS}{_HF_PRETRAINING}
bert.embeddings.lift bert.embeddings.embedding_transformation
@narrow @bottleneck.input.dense
@narrow_norm @bottleneck.input.LayerNorm
@query_key @bottleneck.attention.dense
@query_key_norm @bottleneck.attention.LayerNorm
@widen @output.bottleneck.dense
@widen_norm @output.bottleneck.LayerNorm
"""
_TORCH = (".weight", ".bias")


class TensorName(NamedTuple):
    ours: str
    theirs: str
    transposed: bool

    def orient(self, tensor: Tensor) -> Tensor:
        """Turns their tensor into ours, or ours into theirs."""
        if self.transposed and tensor.dim() == 2:
            tensor = tensor.T
        return tensor.float().contiguous()


class NameTable(NamedTuple):
    lines: str
    layer_prefix: str = "bert.encoder.layer.{}."
    dense_endings: tuple[str, str] = _TORCH
    norm_endings: tuple[str, str] = _TORCH
    transposes: bool = False  # its dense layers' matrices are [in, out]

    def names(self, layers: int) -> Iterator[TensorName]:
        for line in filter(None, self.lines.splitlines()):
            ours, theirs, *marks = line.split()
            if "@" not in ours:
                yield from self._tensors(ours, theirs, marks)
                continue
            for layer in range(layers):
                yield from self._tensors(
                    ours.replace("@", f"bert.layers.{layer}."),
                    theirs.replace("@", self.layer_prefix.format(layer)),
                    marks,
                )

    def to_theirs(self, weights: Tensors, layers: int) -> Tensors:
        present = (name for name in self.names(layers) if name.ours in weights)
        return {name.theirs: name.orient(weights[name.ours]) for name in present}

    def _tensors(self, ours: str, theirs: str, marks: list[str]) -> list[TensorName]:
        if marks:
            return [TensorName(ours, theirs, marks == ["transposed!"])]
        is_norm = ours.endswith("norm")
        weight, bias = self.norm_endings if is_norm else self.dense_endings
        return [
            TensorName(f"{ours}.weight", theirs + weight, self.transposes and not is_norm),
            TensorName(f"{ours}.bias", theirs + bias, False),
        ]


TF = NameTable(_TF, "bert/encoder/layer_{}/", ("/kernel", "/bias"), ("/gamma", "/beta"), True)
FLUID = NameTable(_FLUID, "encoder_layer_{}_", (".w_0", ".b_0"), ("_scale", "_bias"), True)
PADDLENLP = NameTable(_PADDLENLP, "bert.encoder.layers.{}.", transposes=True)


def _mobilebert(feed_forwards: int) -> NameTable:
    """The last feed-forward block has the names that BERT's only one has."""
    places = [*(f"ffn.{block}." for block in range(feed_forwards - 1)), ""]
    parts = {"expand": "intermediate.dense", "contract": "output.dense", "norm": "output.LayerNorm"}
    lines = (
        f"@feed_forwards.{block}.{ours} @{place}{theirs}\n"
        for block, place in enumerate(places)
        for ours, theirs in parts.items()
    )
    return NameTable(_MOBILEBERT + "".join(lines))


def hugging_face_table(family: str, feed_forwards: int, classifies_texts: bool) -> NameTable:
    if family == "mobilebert":
        return _mobilebert(feed_forwards)
    if family == "distilbert":
        return NameTable(_DISTILBERT, "bert.transformer.layer.{}.")
    if family.endswith("roberta"):
        return NameTable(_ROBERTA_CLASSIFIER if classifies_texts else _ROBERTA)
    return NameTable(_HF_ENCODER + _HF_HEADS + _HF_PRETRAINING)


def adapt_imported(weights: Tensors, config: BertConfig, stored: Mapping[str, Tensor]) -> None:
    """Changes the tensors that are not just ours under other names."""
    if config.family == "distilbert":
        weights[TYPES] = torch.zeros(1, config.width)
    if config.family.endswith("roberta"):
        weights[POSITIONS] = weights[POSITIONS][-config.max_positions :].clone()
    if config.is_mobile and MOBILE_OUTPUT in stored and "token_head.bias" in weights:
        parts = weights.get(OUTPUT_WORDS, weights[WORDS]), stored[MOBILE_OUTPUT].T.float()
        weights[OUTPUT_WORDS] = torch.cat(parts, 1)


def adapt_exported(weights: Tensors, config: BertConfig, pad: int, unused: int) -> Tensors:
    """Undoes that, with `unused` positions before the first. Returns tensors that we lack."""
    if config.family == "distilbert":
        weights[POSITIONS] = weights[POSITIONS] + weights.pop(TYPES)[0]
    weights[POSITIONS] = functional.pad(weights[POSITIONS], (0, 0, unused, 0))
    if not config.is_mobile:
        return {}
    extras = {}
    if "token_head.bias" in weights:
        narrow = weights[WORDS].shape[1]
        output = weights[OUTPUT_WORDS]
        weights[OUTPUT_WORDS], extras[MOBILE_OUTPUT] = output[:, :narrow], output[:, narrow:].T
    # A row's last token sees zeros after it here, but in transformers the padding's embedding.
    weights[WORDS] = weights[WORDS].index_fill(0, torch.tensor([pad]), 0)
    return extras
