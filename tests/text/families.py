"""Tiny random models of each family, saved by transformers with a tokenizer of their kind."""

import json

import tokenizers
import torch
import transformers

from tests.corpora import PHRASES

TEXTS = [
    "The cat sat down.",
    "Héllo, 世界! An unaffable [x] test\u2014don't  🙂",
    "birds sing",
    " rain fell\tall night\n",
]
_SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
_SIZES |= {"intermediate_size": 24, "max_position_embeddings": 66}
_SHAPES = {
    "Bert": _SIZES,
    "DistilBert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24},
    "Roberta": _SIZES | {"type_vocab_size": 1},
    "XLMRoberta": _SIZES | {"type_vocab_size": 1},
    "MobileBert": _SIZES | {"embedding_size": 4, "intra_bottleneck_size": 8},
}
FAMILIES = list(_SHAPES)
_LETTERS = sorted(set("".join([*PHRASES, *TEXTS[:1]]).lower()) - {" "})
_WORDS = sorted({word for phrase in PHRASES for word in phrase.split()[::2]} - set(_LETTERS))


def _tokenizer(family):
    if family == "Roberta":
        trained = tokenizers.ByteLevelBPETokenizer()
        specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        trained.train_from_iterator(PHRASES * 2, 290, special_tokens=specials, show_progress=False)
        model = json.loads(trained.to_str())["model"]
        return transformers.RobertaTokenizer(model["vocab"], list(map(tuple, model["merges"])))
    if family == "XLMRoberta":
        pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *_LETTERS, *(f"▁{x}" for x in _WORDS)]
        return transformers.XLMRobertaTokenizer([(x, -1.0) for x in (*pieces, "<mask>")])
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_LETTERS, *_WORDS]
    tokens += [f"##{letter}" for letter in _LETTERS]
    kind = getattr(transformers, f"{family}Tokenizer")
    return kind({token: id_ for id_, token in enumerate(tokens)})


def saved(folder, family, head, **settings):
    """Returns the model and its tokenizer. No weight is left at 0 or 1, but the padding's."""
    tokenizer = _tokenizer(family)
    kind = getattr(transformers, family + head)
    torch.manual_seed(0)
    model = kind(kind.config_class(vocab_size=len(tokenizer), **_SHAPES[family] | settings)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
        model.get_input_embeddings().weight[tokenizer.pad_token_id] = 0
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer
