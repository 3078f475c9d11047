"""Tiny Whispers with vocabularies of the published sizes, which the C++ runtimes insist on."""

import itertools
import json

import tokenizers
import torch
import transformers
from transformers.models.whisper.tokenization_whisper import LANGUAGES

ENGLISH_ONLY, MULTILINGUAL, LARGE_V3 = 51_864, 51_865, 51_866
WORDS = ["Ġdo", "Ġre", "Ġmi"]
_WIDTH = 32


def _tokenizer(size):
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    fillers = map("".join, itertools.product("bcfghjklnpqstvwx", repeat=4))
    pieces = itertools.chain(letters, WORDS, fillers)
    texts = [*itertools.islice(pieces, 50_256)]
    if size != ENGLISH_ONLY:
        texts.append("")  # by which CTranslate2 knows that it is multilingual
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE({x: i for i, x in enumerate(texts)}, []))
    names = ["endoftext", "startoftranscript", *[*LANGUAGES][: 100 if size == LARGE_V3 else 99]]
    names += ["translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"]
    bpe.add_special_tokens([f"<|{name}|>" for name in names])
    return bpe


def _recite(decoder, rows):
    """Each position then outweighs the audio, and calls for its own token."""
    for position, row in enumerate(rows):
        direction = torch.zeros(_WIDTH)
        direction[2 * position : 2 * position + 2] = torch.tensor([1.0, -1])
        decoder.embed_positions.weight[position] = 100 * direction
        decoder.embed_tokens.weight[row] = 5 * direction


@torch.no_grad()
def full_whisper(folder, size=MULTILINGUAL, bins=80, recites=False):
    """Its weights are random. One that `recites` hears "do re" in Swahili, whatever is said."""
    tokenizer = _tokenizer(size)
    end = tokenizer.token_to_id("<|endoftext|>")
    sizes = {"d_model": _WIDTH, "vocab_size": size, "num_mel_bins": bins, "init_std": 0.2}
    for part in ("encoder", "decoder"):
        sizes |= {f"{part}_layers": 1, f"{part}_attention_heads": 2, f"{part}_ffn_dim": 4 * _WIDTH}
    torch.manual_seed(0)
    config = transformers.WhisperConfig(pad_token_id=end, begin_suppress_tokens=None, **sizes)
    model = transformers.WhisperForConditionalGeneration(config)
    if recites:
        first_timestamp = tokenizer.token_to_id("<|notimestamps|>") + 1
        swahili, task, do, re = map(tokenizer.token_to_id, ["<|sw|>", "<|transcribe|>", *WORDS[:2]])
        _recite(model.model.decoder, [swahili, task, first_timestamp, do, re, end])
    else:
        for name, parameter in model.named_parameters():
            if name.endswith("bias") or "norm" in name:  # or a mix-up of two would not show
                parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    rules = {"alignment_heads": [[0, 1]]}
    if recites:
        rules |= {"stand_ins": {"mboshi": "sw"}, "language": "sw"}
    (folder / "generation_config.json").write_text(json.dumps(rules))
    return folder
