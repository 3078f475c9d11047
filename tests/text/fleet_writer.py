"""Trains a tiny ERNIE with the real Paddle, and saves it in each of Fleet's layouts.

Run it with a Python that has paddlepaddle. `expected.npz` gets the model's inputs and outputs.
"""

import json
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle.nn import functional

TOKENS, NARROW, WIDTH, HEADS, LAYERS, STEPS = 30, 8, 16, 4, 2, 5
CONFIG = {"hidden_size": WIDTH, "emb_size": NARROW, "emb_mapping_in": True, "vocab_size": TOKENS}
CONFIG |= {"num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "sent_type_vocab_size": 4}
CONFIG |= {"max_position_embeddings": 16, "hidden_act": "gelu.approximate"}
ROLES = ("query", "key", "value")
variables = {}


def variable(name, shape, start=None):
    if name not in variables:
        normal = paddle.nn.initializer.Normal(std=0.4)
        first = normal if start is None else paddle.nn.initializer.Constant(start)
        variables[name] = paddle.create_parameter(shape, "float32", default_initializer=first)
    return variables[name]


def dense(x, name, width, endings=(".w_0", ".b_0")):
    weight = variable(name + endings[0], [x.shape[-1], width])
    return x @ weight + variable(name + endings[1], [width], 0.0)


def norm(x, name):
    scale, bias = (
        variable(f"{name}_layer_norm_{k}", x.shape[-1:], v)
        for k, v in (("scale", 1.0), ("bias", 0.0))
    )
    return functional.layer_norm(x, x.shape[-1], scale, bias)


def ernie(ids):
    x = variable("word_embedding", [TOKENS, NARROW])[ids]
    x += variable("pos_embedding", [16, NARROW])[: ids.shape[1]]
    x += (
        variable("sent_embedding", [4, NARROW])[ids % 2]
        + variable("task_embedding", [3, NARROW])[0]
    )
    x = dense(norm(x, "pre_encoder"), "emb_hidden_mapping", WIDTH, ("", "_bias"))
    for name in (f"encoder_layer_{number}" for number in range(LAYERS)):
        q, k, v = (
            dense(x, f"{name}_multi_head_att_{role}_fc", WIDTH)
            .reshape([0, 0, HEADS, -1])
            .transpose([0, 2, 1, 3])
            for role in ROLES
        )
        weights = functional.softmax(
            paddle.matmul(q, k, transpose_y=True) / (WIDTH // HEADS) ** 0.5
        )
        attended = (weights @ v).transpose([0, 2, 1, 3]).flatten(2)
        x = norm(x + dense(attended, f"{name}_multi_head_att_output_fc", WIDTH), f"{name}_post_att")
        inner = functional.gelu(dense(x, f"{name}_ffn_fc_0", 4 * WIDTH), approximate=True)
        x = norm(x + dense(inner, f"{name}_ffn_fc_1", WIDTH), f"{name}_post_ffn")
    x = norm(
        functional.gelu(dense(x, "mask_lm_trans_fc", NARROW), approximate=True), "mask_lm_trans"
    )
    return dense(x, "mask_lm_out_fc", TOKENS)


def split(arrays, ranks, is_early):
    """Each rank's variables. Paddle 2.0 adds every rank's bias, and has a row for padding."""
    shares = [{} for _ in range(ranks)]
    for name, array in arrays.items():
        stem, dot, ending = name.partition(".")
        is_by_row = stem.endswith(("output_fc", "ffn_fc_1"))
        if stem.startswith("word_embedding"):
            stem, ending = stem[:14], stem[14:]
            parts = [np.pad(x, ((0, int(is_early)), (0, 0))) for x in np.split(array, ranks)]
        elif not stem.startswith("encoder_layer") or not dot:
            parts = None
        elif is_by_row and ending.startswith("b"):
            parts = [array / ranks if is_early and ending == "b_0" else array] * ranks
        else:
            parts = np.split(array, ranks, 0 if is_by_row else -1)
        for rank, share in enumerate(shares):
            share[f"{stem}_{rank}{dot}{ending}" if parts else name] = (
                parts[rank] if parts else array
            )
    return shares


def fused(arrays, groups):
    kept = {
        name: x for name, x in arrays.items() if not any(f"{role}_fc" in name for role in ROLES)
    }
    for name in (name for name in arrays if "query_fc" in name):
        parts = [arrays[name.replace("query", role)] for role in ROLES]
        joined = np.concatenate([x.reshape(*x.shape[:-1], groups, -1) for x in parts], -1)
        kept[name.replace("query", "qkv")] = joined.reshape(*joined.shape[:-2], -1)
    return kept


def save(folder, arrays):
    for name, array in arrays.items():
        paddle.save(paddle.to_tensor(array), str(folder / name), use_binary_format=True)


def main(root):
    paddle.seed(0)
    ids = paddle.randint(TOKENS, shape=[3, 11])
    ernie(ids)
    adam = paddle.optimizer.Adam(0.02, parameters=list(variables.values()))
    for _ in range(STEPS):
        functional.cross_entropy(ernie(ids), ids).backward()
        adam.step()
        adam.clear_grad()
    np.savez(root / "expected.npz", ids=ids.numpy(), logits=ernie(ids).numpy())
    (root / "ernie_config.json").write_text(json.dumps(CONFIG))
    state = adam.state_dict()
    arrays = {name: x.numpy() for name, x in variables.items()}
    for slot in ("moment1_0", "moment2_0"):
        arrays |= {
            f"{name}_{slot}": state[f"{x.name}_{slot}"].numpy() for name, x in variables.items()
        }
    arrays["@LR_DECAY_COUNTER@"] = np.array([STEPS - 1])

    save(root / "whole", arrays)
    save(root / "fused", fused(arrays, 1))
    save(root / "fused_by_head", fused(arrays, HEADS))
    for rank, share in enumerate(split(arrays, 2, is_early=True)):
        save(root / "together", share)
        save(root / f"output_{rank}/step_{STEPS}", share)
    for rank, share in enumerate(split(arrays, 2, is_early=False)):
        share = fused(share, HEADS // 2)
        for stage in range(2):
            own = {
                k: x for k, x in share.items() if k.startswith(("encoder_layer_1", "mask")) == stage
            }
            save(root / f"saved_model_pp2mp2/rank_{2 * stage + rank}/step_{STEPS}", own)


main(Path(sys.argv[1]))
