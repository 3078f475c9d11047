"""Hugging Face's folders and NeMo's files, against what those toolkits make of them."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import elocute
from elocute.data.audio.reading import read_audio
from elocute.data.loader.padding import pad
from elocute.runtime.errors import ElocuteError
from elocute.speech.search.options import DecodeConfig
from tests.corpora import real_data
from tests.nemotron.models import AS_PUBLISHED, LATENCIES, noise, with_tags, write_nemotron
from tests.parakeet import models
from tests.parakeet.test_importing import assert_near, their_logits

TOKENS = [3, 7, 5, 9]


def our_outputs(model, clips, latency_ms, language):
    frames, lengths = model.at_latency(latency_ms)(*pad(clips, torch.float32))
    prompted = model.head().conditioned(frames, DecodeConfig(language=language))
    return frames, lengths, their_logits(model, prompted, torch.tensor([TOKENS] * len(clips)))


@torch.no_grad()
def assert_as_transformers(folder, clips, latencies, language=None):
    model, (processor, theirs) = elocute.load(folder), models.load_theirs(folder)
    options = {"language": language} if language else {}
    inputs = processor(clips, sampling_rate=16_000, **options)
    features = model.features(*pad(clips, torch.float32))[0]
    theirs_in_float32 = inputs["input_features"][:, : features.shape[1]]
    # Their FFT rounds a quiet bin, whose level is near -16, by about 1e-4.
    torch.testing.assert_close(features, theirs_in_float32, atol=1e-4, rtol=1e-6)
    history = torch.tensor([[len(model.tokenizer) - 1, *TOKENS]] * len(clips))
    for latency_ms, lookahead in latencies.items():
        inputs["num_lookahead_tokens"] = lookahead
        expected = theirs(**inputs, decoder_input_ids=history)
        frames, lengths, logits = our_outputs(model, clips, latency_ms, language)
        their_lengths = theirs._get_subsampling_output_length(inputs["attention_mask"].sum(1))
        assert lengths.tolist() == their_lengths.tolist()
        for row, length in enumerate(lengths):
            assert_near(frames[row, :length], expected.last_hidden_state[row, :length])
            assert_near(logits[row, :length], expected.logits[row, :length])
    alone = processor(clips[0], sampling_rate=16_000, **options) | {
        "num_lookahead_tokens": lookahead
    }
    tokens = theirs.generate(**alone, max_new_tokens=1000).sequences[0]
    text = re.sub(r"<\w\w-\w\w>", "", processor.decode(tokens, skip_special_tokens=True))
    assert text.strip()
    assert model.transcribe(clips[:1], latency_ms=latency_ms, **options) == [" ".join(text.split())]
    return model


def test_the_english_model_gives_the_numbers_and_the_text_of_transformers(english):
    # The subsampling pads each of these lengths in another way.
    assert_as_transformers(english, noise(24_000, *range(6400, 7680, 160)), LATENCIES)


@pytest.mark.parametrize("language", [None, "en-GB"])
def test_so_does_the_one_with_a_language_prompt(multilingual, language):
    assert_as_transformers(multilingual, noise(24_000, 7000), LATENCIES, language)


@pytest.mark.slow
def test_the_full_size_of_nemotron_3_5(tmp_path):
    texts = real_data("wikitext/train.txt").read_text().splitlines()
    tokenizer = with_tags(models.word_pieces(texts=texts, size=13_086))
    sizes = {"decoder_hidden_size": 640, "num_prompts": 128, "prompt_intermediate_size": 2048}
    encoder = AS_PUBLISHED | {"sliding_window": 57}
    write_nemotron(tmp_path, True, tokenizer, encoder, [3, 0, 6, 13], **sizes)
    clip = np.tile(read_audio(str(real_data("formats/wav/an406-fcaw-b.wav")), 16_000), 3)[:90_000]
    model = assert_as_transformers(tmp_path, [clip], {1120: 13, 320: 3}, "de-DE")
    assert sum(p.numel() for p in model.parameters()) == pytest.approx(638e6, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["english", "multilingual"])
@torch.no_grad()
def test_nemo_reads_our_file_and_we_read_one_that_it_made(request, tmp_path, name):
    folder, (clip,) = request.getfixturevalue(name), noise(24_000)
    language = "de-DE" if name == "multilingual" else None
    elocute.export(folder, "nemo", tmp_path)
    np.save(tmp_path / "clip.npy", clip)
    script = Path(__file__).with_name("in_nemo.py")
    subprocess.run([models.nemo_python(), script, tmp_path, language or ""], check=True)
    for stem, source in (("model", folder), ("theirs", tmp_path / "theirs.nemo")):
        model, expected = elocute.load(source), np.load(tmp_path / f"{stem}.npz")
        for latency_ms, lookahead in LATENCIES.items():
            logits = our_outputs(model, [clip], latency_ms, language)[2]
            assert_near(logits.log_softmax(3), expected[f"log_probs_{lookahead}"])
            text = re.sub(r"<\w\w-\w\w>", "", str(expected[f"text_{lookahead}"]))
            ours = model.transcribe([clip], latency_ms=latency_ms, language=language)
            assert ours == [" ".join(text.split())] != [""]


@pytest.fixture(scope="module")
def members(multilingual, tmp_path_factory):
    elocute.export(multilingual, "nemo", folder := tmp_path_factory.mktemp("nemo"))
    return models.members_of(folder / "model.nemo")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("target", "nemo.collections.asr.models.EncDecHybridRNNTCTCBPEModelWithPrompt"),
        ("encoder.att_context_style", "chunked_limited_with_rc"),
        ("encoder.att_context_size", [[4, 3], [8, 1]]),
        ("encoder.att_context_size", [-1, 3]),
        ("encoder.att_context_size", []),
        ("encoder.causal_downsampling", False),
        ("encoder.conv_norm_type", "batch_norm"),
        ("encoder.conv_context_size", [6, 2]),
        ("preprocessor.normalize", "per_feature"),
        ("model_defaults.prompt_dictionary", None),
    ],
)
def test_a_variant_that_is_not_supported_is_named(members, tmp_path, key, value):
    path = models.write_archive(tmp_path / "m.nemo", models.with_setting(members, key, value))
    with pytest.raises(ElocuteError, match=f"m.nemo has {key}: "):
        elocute.load(path)


def test_one_context_and_a_ctc_head_that_is_only_named(members, tmp_path):
    members = models.with_setting(members, "encoder.att_context_size", [4, 1])
    members = models.with_setting(members, "aux_ctc", {"ctc_loss_weight": 0.3})
    model = elocute.load(models.write_archive(tmp_path / "m.nemo", members))
    assert (list(model.heads), model.encoder.lookaheads) == (["prompted"], [1])


def test_a_folder_must_have_its_prompts_and_no_other_tensors(multilingual, tmp_path):
    folder = shutil.copytree(multilingual, tmp_path / "model")
    tensors = safetensors.torch.load_file(multilingual / "model.safetensors")
    stray = {"prompt_projector.linear_3.bias": torch.ones(2)}
    lacking = {name: x for name, x in tensors.items() if "linear_2" not in name}
    for changed, name in ((tensors | stray, "linear_3"), (lacking, "prompt.output")):
        safetensors.torch.save_file(changed, folder / "model.safetensors")
        with pytest.raises(ElocuteError, match=name):
            elocute.load(folder)
    processor = json.loads((folder / "processor_config.json").read_text())
    del processor["prompt_dictionary"]
    (folder / "processor_config.json").write_text(json.dumps(processor))
    with pytest.raises(ElocuteError, match="save its processor"):
        elocute.load(folder)
