"""What Whisper is taught, read back by transformers' tokenizer."""

import numpy as np
import pytest
import transformers

import elocute
from elocute.data.audio.noises import synthetic_noise
from elocute.data.loader.windows import WindowPlan, fill_window, unpadded_contents
from elocute.data.targets import Conditioning
from elocute.speech.heads.autoregressive.decoder import IGNORE_INDEX

RATE = 100
START = "<|startoftranscript|><|fr|><|transcribe|>"


@pytest.fixture(scope="module")
def model(whisper):
    return elocute.load(whisper)


@pytest.fixture(scope="module")
def spelt(whisper, model):
    tokenizer = transformers.WhisperTokenizer.from_pretrained(whisper)

    def spell(tokens, layout, prompt=None):
        told = Conditioning("fr", prompt=prompt)
        inputs, labels = model.head().prompt_format.teacher_forcing(tokens, layout.spans, told)
        assert len(inputs) == len(labels) <= model.head().config.positions
        learnt = [x for x in labels if x != IGNORE_INDEX]
        texts = ("".join(tokenizer.convert_ids_to_tokens(x)) for x in (inputs, learnt))
        return [text.replace("Ġ", " ") for text in texts]

    return spell


def utterances(model, *pairs):
    return [
        (np.full(seconds * RATE, number, np.float32), model.tokenizer.encode(text))
        for number, (seconds, text) in enumerate(pairs, 1)
    ]


def test_an_utterance_alone_teaches_its_language_its_text_and_its_end(model, spelt):
    tokens = model.tokenizer.encode("the cat")
    assert spelt(tokens, unpadded_contents(WindowPlan(is_timed=False), 2.5, tokens)) == [
        f"{START}<|notimestamps|> the cat",
        "<|fr|> the cat<|endoftext|>",
    ]
    assert spelt(tokens, unpadded_contents(WindowPlan(is_timed=True), 2.5, tokens)) == [
        f"{START}<|0.00|> the cat<|2.50|>",
        "<|fr|><|0.00|> the cat<|2.50|><|endoftext|>",
    ]
    assert spelt([], unpadded_contents(WindowPlan(), 2.5, []))[1] == "<|nospeech|><|endoftext|>"


def test_a_prompt_is_given_and_not_learnt_and_gives_way_to_the_text(model, spelt):
    contents = unpadded_contents(WindowPlan(), 2.5, [])
    assert spelt(model.tokenizer.encode("the cat"), contents, "do") == [
        f"<|startofprev|> do{START}<|notimestamps|> the cat",
        "<|fr|> the cat<|endoftext|>",
    ]
    inputs, _ = spelt([model.tokenizer.encode("#")[-1]] * 88, contents, "do " * 100 + "1234")
    assert inputs == f"<|startofprev|>234{START}<|notimestamps|>{'#' * 88}"


def test_an_utterance_that_the_window_cuts_gets_only_its_start(model, spelt):
    some = utterances(model, (12, "do"), (10, "re"), (9, "mi"))
    audio, tokens, layout = fill_window(WindowPlan(30, True, 0.5, 80), 30, some, RATE)
    assert spelt(tokens, layout)[0] == f"{START}<|0.00|> do<|12.00|><|12.50|> re<|22.50|><|23.00|>"
    assert audio[[0, 1210, 1250, 2260, 2999]].tolist() == [1, 0, 2, 0, 3]
    assert layout.padding == 0


@pytest.mark.parametrize(
    ("window", "kept"), [(WindowPlan(30, False, 0.5, 80), 2), (WindowPlan(30, True, 0, 2), 1)]
)
def test_audio_whose_text_cannot_be_given_is_left_out(model, window, kept):
    some = utterances(model, (12, "do"), (10, "re"), (9, "mi"))
    audio, tokens, layout = fill_window(window, 30, some, RATE)
    assert model.tokenizer.decode(tokens).split() == ["do", "re"][:kept]
    assert (len(audio), audio.max()) == (30 * RATE, kept)
    assert layout.padding == len(audio) - 1 - np.flatnonzero(audio)[-1]


@pytest.mark.parametrize("samples", [0, 1, 2, 7, 16_001])
def test_made_up_noise_repeats_for_its_seed_and_never_clips(samples):
    noises = [synthetic_noise(seed, samples, 16_000) for seed in range(20)]
    assert all(x.shape == (samples,) and (np.abs(x) <= 1).all() for x in noises)
    assert np.array_equal(synthetic_noise(3, samples, 16_000), noises[3])
    assert len({x.tobytes() for x in noises}) == (20 if samples > 1 else 1)
