"""Tiny models with random weights, written by transformers itself."""

import json
import shutil

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from elocute.importers import hub
from elocute.runtime.errors import ElocuteError
from tests.corpora import PHRASES, sing

LANGUAGES = ("en", "fr", "sw")
SPECIALS = [
    f"<|{name}|>"
    for name in (
        *("endoftext", "startoftranscript", *LANGUAGES, "translate", "transcribe"),
        *("startoflm", "startofprev", "nospeech", "notimestamps"),
    )
]
LETTERS = ["<pad>", "<s>", "</s>", "<unk>", "|", *"EDORMIFA'"]


def clips():
    noise = np.random.default_rng(0).normal(0, 0.1, 50_000).astype(np.float32)
    return [sing("do re mi"), noise, sing("fa", seed=3)]


def from_hub(name):
    try:
        hub.download(name)
    except ElocuteError:
        pytest.skip(f"needs {name} from the hub")
    return name


def _whisper_tokenizer():
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator([f" {x}" for x in PHRASES] * 2, vocab_size=290, show_progress=False)
    model = json.loads(bpe.to_str())["model"]
    vocabulary = model["vocab"] | {SPECIALS[0]: len(model["vocab"])}
    tokenizer = transformers.WhisperTokenizer(vocabulary, [tuple(x) for x in model["merges"]])
    tokenizer.add_special_tokens({"additional_special_tokens": SPECIALS})
    tokenizer.add_tokens([f"<|{tick / 50:.2f}|>" for tick in range(1501)])
    return tokenizer


def whisper_folder(
    folder, multilingual=True, bins=80, decoder_layers=2, dtype=torch.float32, encoder_heads=2
):
    tokenizer = _whisper_tokenizer()
    ids = dict(zip(SPECIALS, tokenizer.convert_tokens_to_ids(SPECIALS), strict=True))
    end, start = ids["<|endoftext|>"], ids["<|startoftranscript|>"]
    marks = {"bos_token_id": end, "eos_token_id": end, "pad_token_id": end}
    marks["decoder_start_token_id"] = start
    sizes = {"d_model": 16, "encoder_layers": 2, "decoder_layers": decoder_layers}
    for part, heads in (("encoder", encoder_heads), ("decoder", 2)):
        sizes |= {f"{part}_attention_heads": heads, f"{part}_ffn_dim": 32}
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(
        transformers.WhisperConfig(
            vocab_size=len(tokenizer),
            num_mel_bins=bins,
            max_target_positions=96,
            init_std=0.5,
            begin_suppress_tokens=None,
            **sizes,
            **marks,
        )
    )
    languages = {
        "lang_to_id": {f"<|{code}|>": ids[f"<|{code}|>"] for code in LANGUAGES},
        "task_to_id": {task: ids[f"<|{task}|>"] for task in ("transcribe", "translate")},
        "task": "transcribe",
    }
    model.generation_config = transformers.GenerationConfig(
        # Random weights would write timestamps, which trained ones know not to.
        suppress_tokens=[1, 2, 7, *range(start, len(tokenizer))],
        begin_suppress_tokens=[*tokenizer.encode(" ", add_special_tokens=False), end],
        no_timestamps_token_id=ids["<|notimestamps|>"],
        prev_sot_token_id=ids["<|startofprev|>"],
        is_multilingual=multilingual,
        alignment_heads=[[0, 1], [1, 0]],
        **marks,
        **(languages if multilingual else {}),
    )
    model.to(dtype).save_pretrained(folder)
    features = transformers.WhisperFeatureExtractor(feature_size=bins)
    transformers.WhisperProcessor(features, tokenizer).save_pretrained(folder)
    return folder


def quick_learner(whisper, folder):
    """A copy with smaller weights, since at their usual size the random ones are slow to learn."""
    shutil.copytree(whisper, folder)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    for name, parameter in model.named_parameters():
        if "norm" not in name:
            parameter.data *= 0.2
    model.save_pretrained(folder)
    return folder


def wav2vec2_folder(folder, kind="Wav2Vec2", letters=LETTERS, head="ForCTC", **changes):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 32, "conv_dim": [8] * 7, "num_conv_pos_embedding_groups": 2}
    blank = letters.index("<pad>")
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=len(letters), pad_token_id=blank, initializer_range=0.3, **sizes, **changes
    )
    torch.manual_seed(0)
    model = getattr(transformers, kind + head)(config)
    if head == "ForCTC":  # centred, or every frame would give the same letter
        logits = model.eval()(torch.from_numpy(clips()[0])[None]).logits
        model.lm_head.bias.data -= logits[0].mean(0).detach()
    model.save_pretrained(folder)
    features = transformers.Wav2Vec2FeatureExtractor()
    if head != "ForCTC":
        features.save_pretrained(folder)
        return folder
    (folder / "vocab.json").write_text(json.dumps({x: id_ for id_, x in enumerate(letters)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json")
    transformers.Wav2Vec2Processor(features, tokenizer).save_pretrained(folder)
    return folder
