"""Nemotron models that transformers has written, with random weights."""

import numpy as np
import pytest
import torch

from elocute.data.tokenizers import piece_lists
from elocute.data.tokenizers.word_pieces import WordPieces
from tests.parakeet.models import TINY_ENCODER, their_tokenizer, word_pieces

LATENCIES = {320: 3, 80: 0, 160: 1}  # and their look-aheads
DICTIONARY = {"en-US": 0, "en": 0, "en-GB": 1, "de-DE": 2, "auto": 5}
TAGS = "<en-US>", "<de-DE>"
ENCODER = TINY_ENCODER | {"intermediate_size": 64, "sliding_window": 5}
AS_PUBLISHED = {
    "num_mel_bins": 128,
    "attention_bias": False,
    "convolution_bias": False,
    "scale_input": False,
}


# Makes `nemotron-tiny` a transducer, as the published ones are.
PROMPTED = "model.head=prompted", "model.head.predictor=lstm"
PROMPTED += "model.head.max_symbols_per_frame=10", "model.aux_heads.ctc.weight=1"


def noise(*lengths):
    """Beside a pure tone, a float32 FFT is off by 1e-3 in the quiet bins. Here it is not."""
    draw = np.random.default_rng(0)
    loudness = np.repeat(draw.uniform(0.02, 1, max(lengths) // 900 + 1) ** 2, 900)
    steps = (loudness[:n] * draw.normal(0, 0.02, n) for n in lengths)
    undo_emphasis = 0.97 ** np.arange(200)
    return [np.convolve(x, undo_emphasis)[: len(x)].astype(np.float32) for x in steps]


def with_tags(tokenizer):
    tags = (piece_lists.Piece(tag, 0, piece_lists.Role.WHOLE) for tag in TAGS)
    return WordPieces(tokenizer.to_bytes() + piece_lists._proto_with(tags).SerializeToString())


def write_nemotron(folder, has_prompt, tokenizer=None, encoder=ENCODER, lookaheads=None, **sizes):
    transformers = pytest.importorskip("transformers")
    prefix = "Nemotron3_5Asr" if has_prompt else "NemotronAsrStreaming"
    tokenizer = tokenizer or (with_tags(word_pieces()) if has_prompt else word_pieces())
    blank = len(tokenizer) - 1
    settings = {"encoder_config": encoder, "vocab_size": blank + 1, "blank_token_id": blank}
    settings |= {"pad_token_id": blank, "decoder_hidden_size": 24}
    options = {"supported_num_lookahead_tokens": lookaheads or list(LATENCIES.values())}
    if has_prompt:
        settings |= {"num_prompts": 8, "prompt_intermediate_size": 64, "default_prompt_id": 5}
        options["prompt_dictionary"] = DICTIONARY
    features = transformers.NemotronAsrStreamingFeatureExtractor(encoder.get("num_mel_bins", 80))
    processor = getattr(transformers, f"{prefix}Processor")
    processor = processor(features, their_tokenizer(folder, tokenizer), **options)
    processor.save_pretrained(folder)

    torch.manual_seed(0)
    config = getattr(transformers, f"{prefix}Config")(**settings | sizes)
    model = getattr(transformers, f"{prefix}ForRNNT")(config).eval().requires_grad_(False)
    for tensor in model.state_dict().values():  # or a mistake in these would not show
        if tensor.dim() == 1:
            tensor += 0.2 * torch.randn_like(tensor)
    if encoder.get("hidden_size") == ENCODER["hidden_size"]:
        model.encoder.subsampling.conv_in.weight /= 10  # log energies are large
        model.encoder.subsampling.linear.weight /= 10
    # Blank wins about half of the time, so that the text depends on the audio.
    history = torch.randint(blank, (1, 8))
    inputs = processor(noise(16_000), sampling_rate=16_000)
    logits = model(**inputs, decoder_input_ids=history).logits.flatten(0, 2)
    model.joint.head.bias[:blank] -= logits[:, :blank].mean(0)
    logits[:, :blank] -= logits[:, :blank].mean(0)
    model.joint.head.bias[blank] += (logits[:, :blank].amax(1) - logits[:, blank]).median()
    model.joint.head.bias[tokenizer.unknown - 1] -= 100  # which we take for blank
    model.generation_config.decoder_start_token_id = blank
    model.save_pretrained(folder)
    return folder
