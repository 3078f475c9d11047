"""Published weights, against transformers."""

import json

import pytest
import torch
import transformers

import elocute
from elocute.data.audio.reading import read_audio
from elocute.data.corpus.corpus import Corpus
from elocute.scoring.normalizers import normalizer_named
from tests.corpora import real_data, sherpa_transcripts
from tests.pretrained.models import from_hub
from tests.pretrained.scores import TINY, WAV2VEC2, in_faster_whisper, in_pipeline, wer
from tests.pretrained.test_whisper import our_logits, our_transcripts

FEW_OR_ALL = [
    pytest.param(3, marks=pytest.mark.thorough),
    pytest.param(10**6, marks=pytest.mark.slow),
]


def utterances(name, most=10**6):
    corpus = Corpus([real_data(name)]).sample(most)
    return [read_audio(x.audio, 16_000, x.offset, x.duration) for x in corpus], [
        x.text for x in corpus
    ]


@pytest.mark.parametrize("count", FEW_OR_ALL)
@torch.no_grad()
def test_whisper_gives_the_logits_and_texts_of_transformers(count):
    audio, _ = utterances("librispeech/sample.jsonl", count)
    model = elocute.load(from_hub(TINY))
    theirs = transformers.WhisperForConditionalGeneration.from_pretrained(TINY).eval()
    processor = transformers.WhisperProcessor.from_pretrained(TINY)
    for clip, ours in zip(audio, our_transcripts(model, audio, max_tokens=440), strict=True):
        features = processor(clip, sampling_rate=16_000, return_tensors="pt").input_features
        ids = theirs.generate(features, return_dict_in_generate=True).sequences
        assert ours.text == " ".join(processor.decode(ids[0], skip_special_tokens=True).split())
        expected = theirs(features, decoder_input_ids=ids).logits[0]
        logits = our_logits(model, clip, ids[0].tolist())
        torch.testing.assert_close(logits, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("count", FEW_OR_ALL)
@torch.no_grad()
def test_wav2vec2_gives_the_logits_and_texts_of_transformers(count):
    audio, _ = utterances("librispeech/sample.jsonl", count)
    model = elocute.load(from_hub(WAV2VEC2))
    theirs = transformers.Wav2Vec2ForCTC.from_pretrained(WAV2VEC2).eval()
    processor = transformers.Wav2Vec2Processor.from_pretrained(WAV2VEC2)
    for clip, text in zip(audio, model.transcribe(audio), strict=True):
        expected = theirs(**processor(clip, sampling_rate=16_000, return_tensors="pt")).logits
        frames, _ = model(torch.from_numpy(clip)[None], torch.tensor([len(clip)]))
        torch.testing.assert_close(model.ctc(frames), expected, atol=1e-3, rtol=0)
        assert text == " ".join(processor.decode(expected[0].argmax(1)).split())


@pytest.mark.thorough
def test_a_hub_name_is_pinned_and_may_name_its_revision():
    pinned = elocute.info(from_hub(TINY))["name"]
    assert len(pinned.removeprefix(f"{TINY}@")) == 40
    assert elocute.info(pinned)["name"] == pinned


@pytest.mark.thorough
def test_the_english_normaliser_is_whispers():
    text = "Mr. Brown's colour TV cost twenty-one dollars, didn't it?"
    theirs = transformers.WhisperTokenizer.from_pretrained(from_hub(TINY))
    spellings = json.loads(elocute.importers.hub.download_file(TINY, "normalizer.json").read_text())
    theirs.english_spelling_normalizer = spellings
    expected = "mister brown is color tv cost $21 did not it"
    assert normalizer_named("english")(text) == theirs.normalize(text).strip() == expected


@pytest.mark.slow
def test_a_whisper_tuned_with_lora_works_in_other_runtimes(tmp_path):
    audio, texts = utterances("librispeech/sample.jsonl", 2)
    examples = [
        {"audio": x, "sample_rate": 16_000, "text": y} for x, y in zip(audio, texts, strict=True)
    ]
    settings = (
        f"model.init={from_hub(TINY)}",
        "train.max_steps=6",
        "train.lora.rank=8",
        "optim.lr=2e-3",
    )
    settings += tuple(f"model.head.windows.{x}=0" for x in ("padded", "joined", "silent"))
    run = elocute.train(
        "finetune", *settings, data=examples, valid_data=examples, out=tmp_path / "run"
    )
    elocute.export(run, "hf", tmp_path / "hf")
    elocute.export(run, "sherpa-onnx", tmp_path / "sherpa")
    assert sherpa_transcripts(tmp_path / "sherpa", audio) == elocute.load(run).transcribe(
        audio, beam=1
    )
    assert wer(texts, in_pipeline(tmp_path / "hf", audio)) < 0.2
    assert wer(texts, in_faster_whisper(tmp_path / "hf", audio)) < 0.2


@pytest.mark.slow
def test_a_long_file_is_as_good_as_its_utterances():
    model = elocute.load(from_hub("openai/whisper-base"))
    audio, texts = utterances("librispeech/chapter-utterances.jsonl")
    whole = model.transcribe([real_data("librispeech/long/chapter.opus")])
    assert wer([" ".join(texts)], whole) <= wer(texts, model.transcribe(audio)) + 0.02


@pytest.mark.slow
def test_a_classifier_on_whisper_makes_half_the_errors_of_one_from_scratch(tmp_path):
    def errors(name, *settings):
        data = f"data.train={real_data('esc10/train')}", "train.epochs=5"
        run = elocute.train("audio-classifier", *data, *settings, out=tmp_path / name)
        return 1 - elocute.evaluate(run, real_data("esc10/test")).metrics["accuracy"]

    assert errors("whisper", f"model.init={from_hub(TINY)}") <= errors("scratch") / 2
