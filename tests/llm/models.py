"""Small language models and Qwen3-ASRs with random weights, as transformers saves them."""

import json
import shutil

import safetensors.torch
import tokenizers
import torch
import transformers
from transformers.models.qwen3_asr.processing_qwen3_asr import LANGUAGE_CODE_TO_NAME

from tests.corpora import PHRASES

STEERING = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
AUDIO_TOKENS = {
    "audio_bos_token": "<|audio_start|>",
    "audio_eos_token": "<|audio_end|>",
    "audio_token": "<|audio_pad|>",
}
NAMES = [*LANGUAGE_CODE_TO_NAME.values(), "None"]
TEXT_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "intermediate_size": 48, "head_dim": 16}
TEXT_SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2}
AUDIO_SIZES = {"d_model": 32, "encoder_layers": 2, "encoder_attention_heads": 2}
AUDIO_SIZES |= {"encoder_ffn_dim": 64, "downsample_hidden_size": 4}
QUESTION = (
    "<|im_start|>system\n{}<|im_end|>\n<|im_start|>user\n"
    "<|audio_start|><|audio_pad|><|audio_end|><|im_end|>\n<|im_start|>assistant\n"
)
PUBLISHED_AUDIO = {"d_model": 896, "encoder_layers": 18, "encoder_attention_heads": 14}
PUBLISHED_AUDIO |= {"encoder_ffn_dim": 3584}
PUBLISHED_TEXT = {"hidden_size": 1024, "intermediate_size": 3072, "vocab_size": 151_936}
PUBLISHED_TEXT |= {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128}
PUBLISHED_TEXT |= {"num_hidden_layers": 28}
SPARE_ROWS = 7  # published embeddings have more rows than their tokenizers have tokens


def qwen_tokenizer():
    """Each language's name is one token, and so is each of the tones' words."""
    bpe = tokenizers.ByteLevelBPETokenizer()
    texts = [*PHRASES, " do", "re", "mi", "fa", "system", "user", "assistant"]
    texts += [f"language {name}" for name in NAMES]
    bpe.train_from_iterator(texts * 2, vocab_size=1000, show_progress=False)
    model = json.loads(bpe.to_str())["model"]
    tokenizer = transformers.Qwen2Tokenizer(
        model["vocab"], [tuple(x) for x in model["merges"]], extra_special_tokens=AUDIO_TOKENS
    )
    tokenizer.add_special_tokens({"additional_special_tokens": STEERING})
    tokenizer.add_tokens(["<asr_text>"])
    return tokenizer


def _with_varied_weights(kind, config, deviation):
    torch.manual_seed(0)
    model = kind(config)
    for parameter in model.parameters():  # or the norms and biases would all be alike
        parameter.data += deviation * torch.randn_like(parameter)
    return model.eval()


def language_model_folder(folder, family="Llama", **changes):
    tokenizer = qwen_tokenizer()
    start, end = tokenizer.convert_tokens_to_ids(STEERING[1:])
    keys = {"vocab_size": len(tokenizer) + SPARE_ROWS, "bos_token_id": start, "eos_token_id": end}
    config = getattr(transformers, f"{family}Config")(**TEXT_SIZES | keys | changes)
    kind = getattr(transformers, f"{family}ForCausalLM")
    _with_varied_weights(kind, config, 0.1).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def random_qwen3_asr(tokenizer, audio=AUDIO_SIZES, text=TEXT_SIZES, deviation=0.1):
    text = {"vocab_size": len(tokenizer) + SPARE_ROWS, "tie_word_embeddings": True} | text
    text["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e6}
    ends = tokenizer.convert_tokens_to_ids([STEERING[0], STEERING[2]])
    config = transformers.Qwen3ASRConfig(
        audio_config=audio | {"output_dim": text["hidden_size"]},
        text_config=text,
        audio_token_id=tokenizer.audio_token_id,
        eos_token_id=ends,
        pad_token_id=ends[1],
    )
    return _with_varied_weights(transformers.Qwen3ASRForConditionalGeneration, config, deviation)


def qwen3_asr_folder(folder, **sizes):
    tokenizer = qwen_tokenizer()
    random_qwen3_asr(tokenizer, **sizes).save_pretrained(folder)
    features = transformers.Qwen3ASRFeatureExtractor()
    transformers.Qwen3ASRProcessor(features, tokenizer).save_pretrained(folder)
    return folder


def in_makers_layout(source, folder):
    """With a copy of the embedding for an output layer, and no tokenizer.json."""
    folder.mkdir()
    starts = {
        "model.audio_tower.": "thinker.audio_tower.",
        "model.multi_modal_projector.linear_": "thinker.audio_tower.proj",
        "model.language_model.": "thinker.model.",
    }
    tensors = {
        new + name.removeprefix(old): tensor
        for name, tensor in safetensors.torch.load_file(source / "model.safetensors").items()
        for old, new in starts.items()
        if name.startswith(old)
    }
    tensors["thinker.lm_head.weight"] = tensors["thinker.model.embed_tokens.weight"].clone()
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    config = json.loads((source / "config.json").read_text())
    text = config["text_config"]
    text["rope_theta"] = text.pop("rope_parameters")["rope_theta"]
    text["rope_scaling"] = {"mrope_section": [4, 2, 2], "rope_type": "default"}
    thinker = {"audio_config": config["audio_config"], "text_config": text}
    whole = {"model_type": "qwen3_asr", "thinker_config": thinker}
    (folder / "config.json").write_text(json.dumps(whole))
    stored = tokenizers.Tokenizer.from_file(str(source / "tokenizer.json"))
    stored.model.save(str(folder))
    added = {
        row: {"content": token.content, "special": token.special}
        for row, token in stored.get_added_tokens_decoder().items()
    }
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added}))
    return folder


def with_changed_tensors(source, folder, change):
    shutil.copytree(source, folder)
    tensors = safetensors.torch.load_file(source / "model.safetensors")
    change(tensors)
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    return folder
