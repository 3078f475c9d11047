"""A published Whisper, against transformers."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
import transformers

import elocute
from elocute.data.loader.padding import pad
from tests.corpora import sing
from tests.pretrained.models import clips, whisper_folder

TOKENS = 12


def their_texts(folder, **options):
    processor = transformers.WhisperProcessor.from_pretrained(folder)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder, dtype="float32")
    if prompt := options.pop("prompt", None):
        options["prompt_ids"] = processor.get_prompt_ids(prompt, return_tensors="pt")
    features = processor(clips(), sampling_rate=16_000, return_tensors="pt").input_features
    ids = model.generate(features, max_new_tokens=TOKENS, **options)
    return [" ".join(x.split()) for x in processor.batch_decode(ids, skip_special_tokens=True)]


def our_transcripts(model, audio=None, **options):
    return model.recognize(audio or clips(), guards=False, **{"max_tokens": TOKENS} | options)


def our_logits(model, clip, tokens):
    frames, lengths = model(*pad([clip], torch.float32))
    states = model.attention.teacher_force([tokens], frames, lengths.tolist())
    return model.attention.logits(states)


@pytest.mark.parametrize(
    "shape",
    [{}, {"multilingual": False}, {"bins": 128, "decoder_layers": 1, "dtype": torch.float16}],
    ids=["multilingual", "english", "as-turbo-and-distil"],
)
@torch.no_grad()
def test_logits_and_greedy_texts_are_those_of_transformers(tmp_path, shape):
    folder = whisper_folder(tmp_path, **shape)
    model = elocute.load(folder)
    theirs = transformers.WhisperForConditionalGeneration.from_pretrained(folder, dtype="float32")
    extractor = transformers.WhisperProcessor.from_pretrained(folder).feature_extractor
    tokens = [291, 292, 17, 200, 5]
    for clip in [*clips(), np.resize(clips()[1], 480_000)]:
        features = extractor(clip, sampling_rate=16_000, return_tensors="pt").input_features
        expected = theirs(features, decoder_input_ids=torch.tensor([tokens])).logits[0]
        torch.testing.assert_close(our_logits(model, clip, tokens), expected, atol=1e-3, rtol=0)
    expected_texts = their_texts(folder)
    assert all(expected_texts)
    assert [x.text for x in our_transcripts(model)] == expected_texts


@pytest.mark.parametrize("samples", [1, 161, 16_000, 479_500, 479_900, 480_000])
def test_features_are_those_of_transformers_wherever_the_silence_begins(whisper, samples):
    clip = np.resize(clips()[1], samples)
    extractor = transformers.WhisperFeatureExtractor()
    expected = extractor(clip, sampling_rate=16_000, return_tensors="pt").input_features
    features, _ = elocute.load(whisper).frontend(*pad([clip], torch.float32))
    torch.testing.assert_close(features, expected.mT, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"language": "sw"}, {"language": "sw"}),
        ({"language": "fr", "translate": True}, {"language": "fr", "task": "translate"}),
        ({"language": "en", "prompt": "the cat"}, {"language": "en", "prompt": "the cat"}),
    ],
)
def test_language_translation_and_prompt_steer_it_as_in_transformers(whisper, ours, theirs):
    transcripts = our_transcripts(elocute.load(whisper), **ours)
    assert [x.text for x in transcripts] == their_texts(whisper, **theirs)
    assert {x.language for x in transcripts} == {ours["language"]}


def test_text_is_tokenized_as_by_transformers_and_never_as_a_special_token(whisper):
    ours = elocute.load(whisper).tokenizer
    theirs = transformers.WhisperTokenizer.from_pretrained(whisper)
    for text in ("the cat sat", "Kyéma sωndω, 你好!"):
        expected = theirs.encode(f" {text}", add_special_tokens=False)
        assert [id_ - 1 for id_ in ours.encode(f" {text}")] == expected
        assert b"".join(ours.text_bytes()[id_] for id_ in expected).decode() == f" {text}"
    assert ours.decode(ours.encode("<|en|> <|0.00|>")) == "<|en|> <|0.00|>"


@torch.no_grad()
def test_without_padding_an_utterance_keeps_its_length_in_any_batch(whisper, tmp_path):
    model = elocute.load(elocute.convert(whisper, "features.padded=false", out=tmp_path))
    audio = [*clips(), np.resize(clips()[1], 33 * 16_000), np.zeros(0, np.float32)]
    frames, lengths = model(*pad(audio, torch.float32))
    assert lengths.tolist() == [(len(x) // 160 + 31) // 2 for x in audio]
    for clip, row, length in zip(audio, frames, lengths, strict=True):
        torch.testing.assert_close(
            model(*pad([clip], torch.float32))[0][0], row[:length], atol=1e-4, rtol=0
        )
    for beam in (1, 3):
        together = our_transcripts(model, beam=beam)
        alone = [our_transcripts(model, [clip], beam=beam)[0] for clip in clips()]
        for one, other in zip(together, alone, strict=True):
            assert (one.text, one.words) == (other.text, list(map(tuple, other.words)))


def test_the_command_gives_language_words_and_subtitles(whisper, tmp_path, elocute_cli):
    soundfile.write(tmp_path / "a.wav", sing("do re mi"), 16_000)
    status, out, _ = elocute_cli(
        "transcribe", whisper, tmp_path / "a.wav", "--json", "--timestamps"
    )
    record = json.loads(out)
    assert status == 0
    assert record["language"] in ("en", "fr", "sw")
    assert " ".join(word["word"] for word in record["words"]) == record["text"] != ""
    assert all(0 <= word["start"] < word["end"] < 1.2 for word in record["words"])


def test_silence_gives_no_text_unless_the_guards_are_off(whisper):
    model = elocute.load(whisper)
    silence = [np.zeros(16_000, np.float32)]
    assert model.transcribe(silence) == model.transcribe(silence, beam=2) == [""]
    assert our_transcripts(model, silence)[0].text


def test_a_long_file_is_decoded_in_full_windows_and_in_one_language(whisper, monkeypatch):
    model = elocute.load(whisper)
    phrases = [np.concatenate([sing("do re mi fa", seed=n), np.zeros(12_000)]) for n in range(36)]
    audio = np.concatenate(phrases).astype(np.float32)
    seconds = []
    model.register_forward_pre_hook(lambda _, inputs: seconds.extend(inputs[1] / 16_000))
    heard = iter(["fr", "sw", "fr"])
    detect = model.head().prompt_format.detect
    monkeypatch.setattr(
        model.head().prompt_format,
        "detect",
        lambda predict, asked: ([next(heard, "en") for _ in asked], detect(predict, asked)[1]),
    )
    (transcript,) = our_transcripts(model, [audio])
    assert sum(seconds[:3]) == pytest.approx(len(audio) / 16_000, abs=0.01)
    assert 26 < seconds[1] <= seconds[0] <= 30
    assert len(seconds) == 4  # the stray one is decoded again
    assert transcript.language == "fr"
    assert transcript.text == our_transcripts(model, [audio], language="fr")[0].text


@torch.no_grad()
def test_half_precision_narrows_the_matrices_and_gives_nearly_the_same(whisper):
    exact, narrow = (elocute.load(whisper, precision=x) for x in ("auto", "bf16"))
    assert exact.attention.embedding.weight.dtype == torch.float32
    assert narrow.attention.embedding.weight.dtype == torch.bfloat16
    inputs = pad(clips(), torch.float32)
    assert 0 < (narrow(*inputs)[0] - exact(*inputs)[0]).abs().mean() < 0.1
    assert all(x.words for x in our_transcripts(narrow, beam=2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--language klingon", "no language 'klingon'"),
        ("--checkpoint best", "is no run, so it has no checkpoints"),
        ("--precision int4", "choose auto, fp32"),
    ],
)
def test_a_wrong_option_is_named(whisper, manifest, elocute_cli, arguments, message):
    status, _, error = elocute_cli(
        "transcribe", whisper, manifest.parent / "0.wav", *arguments.split()
    )
    assert status == 1
    assert message in error


def test_other_models_refuse_whispers_options(tone_run, tmp_path):
    with pytest.raises(elocute.ElocuteError, match="takes no prompt"):
        elocute.transcribe(tone_run, clips(), prompt="do")
    with pytest.raises(elocute.ElocuteError, match="knows only English"):
        elocute.transcribe(whisper_folder(tmp_path, multilingual=False), clips(), language="fr")


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("tokenizer.json", None, "has no tokenizer"),
        ("tokenizer.json", {"added_tokens": []}, "its tokenizer is not Whisper's"),
        ("config.json", {"vocab_size": 99}, "has 99 tokens"),
        ("config.json", {"d_model": 32}, "has the shape"),
        ("config.json", {"d_model": None}, "d_model"),
        ("config.json", {"encoder_layers": 3}, "has no tensor for"),
    ],
)
def test_a_damaged_folder_is_refused(whisper, tmp_path, file, change, message):
    path = shutil.copytree(whisper, tmp_path / "copy") / file
    if change:
        path.write_text(json.dumps(json.loads(path.read_text()) | change))
    else:
        path.unlink()
    with pytest.raises(elocute.ElocuteError, match=message):
        elocute.load(path.parent)
