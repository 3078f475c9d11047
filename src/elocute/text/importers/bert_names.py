"""What each of BERT's tensors is called in each program, and which way round it is stored."""

from collections.abc import Iterator
from typing import NamedTuple

DIALECTS = ("tf", "fluid", "hf", "paddlenlp")
# Our module, its kind, and its name in each dialect; `-` where a dialect has none.
_TABLE = """
bert.embeddings.words table bert/embeddings/word_embeddings word_embedding
    bert.embeddings.word_embeddings bert.embeddings.word_embeddings
bert.embeddings.positions table bert/embeddings/position_embeddings pos_embedding
    bert.embeddings.position_embeddings bert.embeddings.position_embeddings
bert.embeddings.types table bert/embeddings/token_type_embeddings sent_embedding
    bert.embeddings.token_type_embeddings bert.embeddings.token_type_embeddings
bert.embeddings.norm norm bert/embeddings/LayerNorm pre_encoder_layer_norm
    bert.embeddings.LayerNorm bert.embeddings.layer_norm
bert.embeddings.lift dense - emb_hidden_mapping - -
@query dense @attention/self/query @multi_head_att_query_fc
    @attention.self.query @self_attn.q_proj
@key dense @attention/self/key @multi_head_att_key_fc @attention.self.key @self_attn.k_proj
@value dense @attention/self/value @multi_head_att_value_fc
    @attention.self.value @self_attn.v_proj
@attention_output dense @attention/output/dense @multi_head_att_output_fc
    @attention.output.dense @self_attn.out_proj
@attention_norm norm @attention/output/LayerNorm @post_att_layer_norm
    @attention.output.LayerNorm @norm1
@expand dense @intermediate/dense @ffn_fc_0 @intermediate.dense @linear1
@contract dense @output/dense @ffn_fc_1 @output.dense @linear2
@feed_forward_norm norm @output/LayerNorm @post_ffn_layer_norm @output.LayerNorm @norm2
bert.final_norm norm - post_encoder_layer_norm - -
bert.pooler dense bert/pooler/dense pooled_fc bert.pooler.dense bert.pooler.dense
token_head.transform dense cls/predictions/transform/dense mask_lm_trans_fc
    cls.predictions.transform.dense cls.predictions.transform
token_head.norm norm cls/predictions/transform/LayerNorm mask_lm_trans_layer_norm
    cls.predictions.transform.LayerNorm cls.predictions.layer_norm
token_head.words matrix - mask_lm_out_fc.w_0
    cls.predictions.decoder.weight cls.predictions.decoder_weight
token_head bias cls/predictions/output_bias mask_lm_out_fc.b_0
    cls.predictions.bias cls.predictions.decoder_bias
sentence_head output cls/seq_relationship/ next_sent_fc cls.seq_relationship cls.seq_relationship
answer_head task cls/squad/ cls_squad_out qa_outputs -
classifier task / cls_out classifier classifier
"""
LAYER_PREFIXES = {
    "ours": "bert.layers.{}.",
    "tf": "bert/encoder/layer_{}/",
    "fluid": "encoder_layer_{}_",
    "hf": "bert.encoder.layer.{}.",
    "paddlenlp": "bert.encoder.layers.{}.",
}
_TORCH = (".weight", ".bias")
# Each kind's endings: ours, TensorFlow's and Fluid's. The other two dialects have ours.
_ENDINGS = {
    "table": ((".weight",), ("",), ("",)),
    "norm": (_TORCH, ("/gamma", "/beta"), ("_scale", "_bias")),
    "dense": (_TORCH, ("/kernel", "/bias"), (".w_0", ".b_0")),
    "output": (_TORCH, ("output_weights", "output_bias"), (".w_0", ".b_0")),
    "task": (_TORCH, ("output_weights", "output_bias"), ("_w", "_b")),
    "matrix": ((".weight",), ("",), ("",)),
    "bias": ((".bias",), ("",), ("",)),
}
_TRANSPOSED = {
    "tf": ("dense",),
    "fluid": ("dense", "output", "task", "matrix"),
    "hf": (),
    "paddlenlp": ("dense", "output", "task"),
}


class Name(NamedTuple):
    ours: str
    theirs: str
    transposed: bool


def names(dialect: str, layers: int) -> Iterator[Name]:
    words = _TABLE.split()
    column = DIALECTS.index(dialect)
    for start in range(0, len(words), 2 + len(DIALECTS)):
        ours, kind, *in_dialects = words[start : start + 2 + len(DIALECTS)]
        theirs = in_dialects[column]
        our_endings, tf_endings, fluid_endings = _ENDINGS[kind]
        if dialect == "fluid":
            their_endings = fluid_endings
        elif dialect == "tf" or kind in ("matrix", "bias"):  # the table has these two in full
            their_endings = tf_endings
        else:
            their_endings = our_endings
        for layer in range(layers if "@" in ours else int(theirs != "-")):
            our_module = ours.replace("@", LAYER_PREFIXES["ours"].format(layer))
            their_module = theirs.replace("@", LAYER_PREFIXES[dialect].format(layer)).lstrip("/")
            for our_ending, their_ending in zip(our_endings, their_endings, strict=True):
                transposed = our_ending == ".weight" and kind in _TRANSPOSED[dialect]
                yield Name(our_module + our_ending, their_module + their_ending, transposed)
