"""Qwen3-ASR with random weights, against transformers."""

import numpy as np
import pytest
import torch
import transformers
from transformers.models.qwen3_asr.processing_qwen3_asr import LANGUAGE_CODE_TO_NAME

import elocute
from elocute.data.loader.padding import pad
from elocute.data.targets import Conditioning, Targets
from elocute.speech.search.options import DecodeConfig
from tests.corpora import sing
from tests.llm.models import (
    NAMES,
    PUBLISHED_AUDIO,
    PUBLISHED_TEXT,
    QUESTION,
    in_makers_layout,
    qwen3_asr_folder,
    with_changed_tensors,
)


def mixed_clips():
    """One is under half a second, one ends with a chunk, and one has two windows."""
    noise = np.random.default_rng(0).normal(0, 0.1, 150_000).astype(np.float32)
    return [sing("do re mi"), noise, sing("fa")[:5000], noise[-32_000:]]


class Theirs:
    def __init__(self, folder):
        self.model = transformers.Qwen3ASRForConditionalGeneration.from_pretrained(folder).eval()
        self.processor = transformers.AutoProcessor.from_pretrained(folder)
        self.tokenizer = self.processor.tokenizer

    def inputs(self, clip, answer, context=""):
        return self.processor(text=[QUESTION.format(context) + answer], audio=[clip])

    def greedy_rows(self, clip, name, context, count):
        """With no token that is not text, which only random weights would write."""
        inputs = self.inputs(clip, f"language {name}<asr_text>", context)
        ends = self.model.config.eos_token_id
        unwritten = range(self.tokenizer.vocab_size, self.model.config.text_config.vocab_size)
        written = self.model.generate(
            **inputs,
            max_new_tokens=count,
            do_sample=False,
            suppress_tokens=[row for row in unwritten if row not in ends],
        )
        return [row for row in written[0, inputs.input_ids.shape[1] :].tolist() if row not in ends]


@pytest.fixture(scope="module")
def theirs(qwen3_asr):
    return Theirs(qwen3_asr)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@torch.no_grad()
def assert_agrees(model, theirs, clips):
    """A batch of ours gives what transformers gives for each clip alone."""
    batch = pad(clips, torch.float32)
    features, feature_counts = model.features(*batch)
    frames, lengths = model(*batch)
    texts = ["do re mi", "a dog ran", "fa", "birds sing"][: len(clips)]
    told = [Conditioning("en"), Conditioning("fr", prompt="the cat"), *[Conditioning("tl")] * 2]
    told = told[: len(clips)]
    targets = Targets.of_texts(list(map(model.tokenizer.encode, texts)))._replace(conditioning=told)
    logits = model.head().losses(frames, lengths, targets).logits
    options = DecodeConfig(max_tokens=8, guards=False)
    beams = model.head().search(frames, lengths, options, None, told)
    for row, (clip, name) in enumerate(
        zip(clips, ["English", "French", *["Filipino"] * 2], strict=False)
    ):
        context = told[row].prompt or ""
        inputs = theirs.inputs(clip, f"language {name}<asr_text>{texts[row]}", context)
        count = inputs.input_features_mask.sum()
        assert_close(features[row, : feature_counts[row]], inputs.input_features[0, :, :count].T)
        heard = theirs.model.get_audio_features(inputs.input_features, inputs.input_features_mask)
        assert_close(frames[row, : lengths[row]], heard.last_hidden_state)
        labelled = len(theirs.tokenizer.encode(f"language {name}<asr_text>{texts[row]}")) + 1
        assert_close(logits[row], theirs.model(**inputs).logits[0, -labelled:])
        rows = [id_ - 1 for id_ in beams[row][0].tokens]
        assert rows == theirs.greedy_rows(clip, name, context, 8)
    assert any(best.tokens for (best,) in beams)


def test_it_gives_the_features_frames_logits_and_greedy_text_of_transformers(qwen3_asr, theirs):
    assert_agrees(elocute.load(qwen3_asr), theirs, mixed_clips())


@pytest.mark.slow
def test_it_does_so_at_a_published_size(tmp_path):
    qwen3_asr_folder(tmp_path, audio=PUBLISHED_AUDIO, text=PUBLISHED_TEXT, deviation=0.005)
    assert_agrees(elocute.load(tmp_path), Theirs(tmp_path), mixed_clips()[:2])


def test_the_makers_layout_gives_the_same_model(qwen3_asr, theirs, tmp_path):
    model = elocute.load(in_makers_layout(qwen3_asr, tmp_path / "makers"))
    assert_agrees(model, theirs, mixed_clips()[:2])
    text = "It's 2024,  cafe\u0301 <asr_text> \u4f60\u597d"
    spelt = theirs.tokenizer.encode(text, split_special_tokens=True)
    before_marker = theirs.tokenizer.encode(text[: text.index(" <")])
    ids = model.tokenizer.encode(text)
    assert (
        [id_ - 1 for id_ in ids][: len(before_marker)]
        == before_marker
        == spelt[: len(before_marker)]
    )
    assert model.tokenizer.decode(ids) == "It's 2024, caf\u00e9 <asr_text> \u4f60\u597d"


@torch.no_grad()
def test_it_detects_the_name_that_transformers_finds_likeliest(qwen3_asr, theirs):
    model, clips = elocute.load(qwen3_asr), mixed_clips()
    frames, lengths = model(*pad(clips, torch.float32))
    beams = model.head().search(frames, lengths, DecodeConfig(max_tokens=5, guards=False), None)
    ours = model.head().language_logits(frames, lengths)
    rows = [theirs.tokenizer.encode(f" {name}")[0] for name in NAMES]
    order = [NAMES.index(name) for name in model.tokenizer.languages.values()]
    for clip, (best,), log_probs in zip(clips, beams, ours, strict=True):
        expected = (
            theirs.model(**theirs.inputs(clip, "language")).logits[0, -1, rows].log_softmax(0)
        )
        assert_close(log_probs, expected[order])
        name = NAMES[expected.argmax()]
        assert model.tokenizer.languages.get(best.language, "None") == name
        assert [id_ - 1 for id_ in best.tokens] == theirs.greedy_rows(clip, name, "", 5)
    assert len(order) == len(LANGUAGE_CODE_TO_NAME)


@torch.no_grad()
def test_a_beam_scores_its_texts_as_transformers_does(qwen3_asr, theirs):
    model, clips = elocute.load(qwen3_asr), mixed_clips()[::2]
    options = {"beam": 3, "max_tokens": 4, "guards": False, "language": "French", "prompt": "do"}
    decoder = model.transcriber.decoder(options)
    beams = model.head().search(*model(*pad(clips, torch.float32)), decoder.config, decoder.fusion)
    for clip, (best, *_) in zip(clips, beams, strict=True):
        inputs = theirs.inputs(clip, "language French<asr_text>", "do")
        rows = torch.tensor(best.tokens) - 1
        inputs["input_ids"] = torch.cat([inputs.input_ids, rows[None, :-1]], 1)
        del inputs["attention_mask"]
        logits = theirs.model(**inputs).logits[0, -len(rows) :]
        ending = logits[:, theirs.model.config.eos_token_id].amax(1, keepdim=True)
        log_probs = torch.cat([logits[:, : theirs.tokenizer.vocab_size], ending], 1).log_softmax(1)
        assert best.score == pytest.approx(
            float(log_probs.gather(1, rows[:, None]).sum()), abs=1e-3
        )


def test_a_loop_is_cut_short_and_marked(qwen3_asr):
    model, clip = elocute.load(qwen3_asr), sing("do re mi")
    (word,) = model.tokenizer.encode(" do")
    state = model.llm.embedding.weight[word - 1].detach()
    model.llm.norm.register_forward_hook(lambda _, __, x: 50 * state.expand_as(x))
    assert model.transcribe([clip], guards=False, max_tokens=60) == [" ".join(["do"] * 60)]
    (transcript,) = model.recognize([clip], vad=False)
    assert transcript.text == "do"
    assert [doubt.reason for doubt in transcript.doubts] == ["loop"]


def test_it_goes_back_to_transformers(qwen3_asr, tmp_path):
    model = elocute.load(qwen3_asr)
    elocute.export(model, "hf", tmp_path)
    exported = Theirs(tmp_path)
    assert_agrees(model, exported, mixed_clips()[:1])
    assert_agrees(elocute.load(tmp_path), exported, mixed_clips()[:1])
    request = exported.processor.apply_transcription_request
    assert request(sing("do"), "fr", "names", tokenize=False) == [
        QUESTION.format("names") + "language French<asr_text>"
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.update({"model.audio_tower.more": torch.ones(2)}), "tower.more, for which"),
        (lambda x: x.pop("model.language_model.norm.weight"), "no tensor for llm.norm.weight"),
        (lambda x: x.pop("model.multi_modal_projector.linear_2.bias"), "projector.output.bias"),
    ],
)
def test_a_stray_or_missing_tensor_is_refused(qwen3_asr, tmp_path, change, message):
    with pytest.raises(elocute.ElocuteError, match=message):
        elocute.load(with_changed_tensors(qwen3_asr, tmp_path / "changed", change))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"translate": True}, "cannot translate"), ({"language": "sw"}, "no language 'sw'.* yue zh")],
)
def test_what_it_cannot_do_is_refused(qwen3_asr, options, message):
    with pytest.raises(elocute.ElocuteError, match=message):
        elocute.load(qwen3_asr).transcribe([sing("do")], **options)
