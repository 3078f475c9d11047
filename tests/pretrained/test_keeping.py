"""What a tuned model keeps of its source: its style, its languages and the general data."""

import json
import math
import shutil

import numpy as np
import pytest
import soundfile
import torch
from torch.distributions import Categorical, kl_divergence

import elocute
from elocute.data.targets import Omissions
from elocute.data.tokenizers.base import Tokenizer
from elocute.data.tokenizers.characters import Characters
from elocute.speech.asr.task import RecognitionTask
from elocute.speech.finetune import trial
from elocute.speech.heads.autoregressive.decoder import PromptFormat
from elocute.speech.heads.autoregressive.losses import StyleBlindLoss
from elocute.speech.keep.teacher import Response, distillation_loss
from elocute.speech.train.style import Styler
from tests.corpora import entries_of, sing, write_manifest
from tests.engine.toy import final_files, logged
from tests.pretrained.test_finetuning import QUICK, config_of

WORDS = ["", " the", " The", " I", " i", " Kate", " mark", " Mark", "s", "S", ".", ",", "\u3002"]


class Words(Tokenizer):
    """The commonest first. Any other word costs a token for each letter."""

    def __len__(self):
        return len(WORDS)

    def token_texts(self):
        return WORDS

    def covers(self, character):
        return character != "\u00c9"

    spells = covers

    def encode(self, text):
        return [WORDS.index(f" {text}")] if f" {text}" in WORDS else [99] * (len(text) + 1)


@pytest.mark.parametrize(
    ("text", "omissions", "language", "expected"),
    [
        ("THE MARK I GAVE KATE", (True, True), None, "The mark I gave Kate."),
        ("'tis done. and the rest?", (True, False), None, "'Tis done. And the rest?"),
        ("the Mark", (False, True), None, "the Mark."),
        ("\u0130Y\u0130 IRMAK", (True, True), "tr", "\u0130yi \u0131rmak."),
        ("\u4f60\u597d", (True, True), "zh", "\u4f60\u597d\u3002"),
        ("\u0e2a\u0e27\u0e31\u0e2a", (True, True), "th", "\u0e2a\u0e27\u0e31\u0e2a"),
        ("\u00e9lan", (True, False), None, "\u00e9lan"),
        ("THE END", (False, False), None, "THE END"),
        ("", (True, True), None, ""),
    ],
)
def test_a_transcript_gets_the_case_and_the_full_stop_that_it_omits(
    text, omissions, language, expected
):
    assert Styler(Words())(text, Omissions(*omissions), language) == expected


def test_a_vocabulary_of_letters_capitalises_only_the_first():
    styler = Styler(Characters(sorted("AaBb .")))
    assert styler("AB A BA", Omissions(case=True, marks=True), None) == "Ab a ba."


@pytest.mark.parametrize(
    ("label", "any_case", "any_marks", "right", "ignored"),
    [
        (" the", False, False, [" the"], []),
        (" the", True, False, [" the", " The"], []),
        (" Kate", True, False, [" Kate"], []),
        ("s", True, False, ["s"], []),
        (" Mark", True, True, [" mark", " Mark"], [".", ",", "\u3002"]),
        (".", False, True, [".", ",", "\u3002"], []),
        (".", True, False, ["."], []),
    ],
)
def test_the_loss_is_blind_to_what_the_transcript_omits(label, any_case, any_marks, right, ignored):
    logits = torch.randn(1, len(WORDS), generator=torch.Generator().manual_seed(0))
    weights = dict(zip(WORDS, logits[0].exp().tolist(), strict=True))
    total = sum(x for word, x in weights.items() if word not in ignored)
    loss = StyleBlindLoss(PromptFormat(Words(), 20))
    flags = torch.tensor([any_case]), torch.tensor([any_marks])
    found = loss(logits.log_softmax(1), torch.tensor([WORDS.index(label)]), *flags)
    assert found.item() == pytest.approx(-math.log(sum(map(weights.get, right)) / total), abs=1e-5)


def test_distilling_counts_each_real_frame_and_token_once():
    random = torch.Generator().manual_seed(0)
    lengths = torch.tensor([5, 2, 3])
    student, teacher = (
        Response(
            torch.randn(3, frames, 4, generator=random),
            torch.randn(9, 7, generator=random).split([2, 4, 3]),
        )
        for frames in (8, 5)
    )
    teacher.frames[1, 2:] = math.nan

    def alone(row):
        found, wanted = (x.frames[row, : lengths[row]] for x in (student, teacher))
        of_frames = (found - wanted).square().sum() / wanted.square().sum(1).mean()
        taught, learnt = (Categorical(logits=x.logits[row] / 2) for x in (teacher, student))
        return 4 * (of_frames + 4 * kl_divergence(taught, learnt).sum())

    torch.testing.assert_close(
        distillation_loss(student, teacher, lengths), sum(map(alone, range(3)))
    )


@pytest.fixture
def whisper(light_whisper):
    return light_whisper


@pytest.fixture
def batches(monkeypatch):
    """Each that a step has trained on, with its loss."""
    seen = []
    loss_sums = RecognitionTask.loss_sums

    def noting(task, batch):
        sums = loss_sums(task, batch)
        seen.append((batch, sum(sums.values()).item()))
        return sums

    monkeypatch.setattr(RecognitionTask, "loss_sums", noting)
    monkeypatch.setattr(RecognitionTask, "hardest_batches", lambda _: [])
    return seen


@pytest.fixture
def known_language(monkeypatch):
    """Random weights know none."""
    monkeypatch.setattr(trial, "gets_wrong", lambda *_: False)


@pytest.mark.parametrize(
    ("asked", "style", "keeps_rest"),
    [
        ("keep.knowledge=true", True, True),
        ("data.lowercase=true", False, True),
        ("keep.knowledge=false", False, False),
    ],
)
def test_keeping_is_the_default(
    whisper, brief, tmp_path, known_language, batches, asked, style, keeps_rest
):
    settings = *brief, *QUICK, f"model.init={whisper}", "model.head.windows.silent=0", asked
    run = elocute.train("finetune", *settings, "train.max_steps=2", out=tmp_path)
    config, model = config_of(run), elocute.load(run)
    assert (config["train"]["blend"][0] < 1, config["keep"]["rehearsal"] > 0) == (keeps_rest,) * 2
    texts = [
        model.tokenizer.decode(tokens)
        for batch, _ in batches
        for tokens, rehearsed in zip(batch.targets.token_lists(), batch.is_rehearsed, strict=True)
        if not rehearsed
    ]
    assert {(text[0].isupper(), text.endswith(".")) for text in texts} == {(style, style)}
    assert model.keeps_style == style


def test_rehearsal_costs_nothing_until_the_model_strays(whisper, brief, tmp_path, batches):
    settings = *brief, *QUICK, f"model.init={whisper}", "train.max_steps=4"
    settings += "keep.rehearsal=0.999", "keep.languages=sw", "train.precision=fp32"
    for rate in (1e-12, 0.01):
        batches.clear()
        elocute.train("finetune", *settings, f"optim.lr={rate}", out=tmp_path / str(rate))
        assert (batches[-1][1] > 0.01) == (rate == 0.01)
    asked = {x for batch, _ in batches for x in batch.conditioning}
    assert {x.language for x in asked} == {"en", "fr", "sw"}
    assert any(x.translate for x in asked)


def test_a_language_to_keep_must_be_in_the_data(whisper, brief, tmp_path, known_language):
    settings = *brief, *QUICK, f"model.init={whisper}", "keep.languages=French"
    with pytest.raises(elocute.ElocuteError, match="has 'French', but the training data has sw;"):
        elocute.train("finetune", *settings, out=tmp_path)


def test_a_run_resumes_with_its_own_teacher(whisper, brief, tmp_path):
    source = shutil.copytree(whisper, tmp_path / "source")
    settings = *brief, *QUICK, f"model.init={source}", "train.max_steps=2"
    settings += "keep.rehearsal=0.5", "model.dropout=0.1", "data.valid_fraction=0"
    whole = elocute.train("finetune", *settings, out=tmp_path / "whole")
    parts = elocute.train("finetune", *settings, "train.job_steps=1", out=tmp_path / "parts")
    shutil.rmtree(source)
    teacher = (parts / "replay/teacher.safetensors").rename(tmp_path / "teacher")
    with pytest.raises(elocute.ElocuteError, match=r"teacher\.safetensors is missing or damaged"):
        elocute.train("finetune", *settings, out=parts)
    teacher.rename(parts / "replay/teacher.safetensors")
    elocute.train("finetune", *settings, out=parts)
    assert logged(whole)[-1]["loss_rehearsal"] > 0
    assert final_files(parts) == final_files(whole)


def test_a_window_joins_only_utterances_of_one_language(whisper, manifest, tmp_path, batches):
    spoken = {"en": "do", "fr": "mi"}
    entries = [
        x | {"language": code, "text": spoken[code]}
        for x, code in zip(entries_of(manifest), ["en", "fr"] * 6, strict=False)
    ]
    settings = (
        f"model.init={whisper}",
        f"data.train={write_manifest(tmp_path / 'm.jsonl', entries)}",
    )
    settings += "model.head.windows.joined=1", "model.head.windows.padded=0", "keep.rehearsal=0"
    settings += "data.batch_size=6", "train.max_steps=1", "data.valid_fraction=0"
    tokenizer = elocute.load(elocute.train("finetune", *settings, out=tmp_path / "run")).tokenizer
    ((batch, _),) = batches
    rows = zip(batch.conditioning, batch.targets.token_lists(), strict=True)
    taught = {(x.language, word) for x, tokens in rows for word in tokenizer.decode(tokens).split()}
    assert taught == set(spoken.items())


@pytest.fixture
def general(tmp_path):
    """Recordings with no text, one of them long."""
    folder = tmp_path / "general"
    folder.mkdir()
    for seed in range(8):
        soundfile.write(folder / f"{seed}.wav", sing("fa mi re", seed=seed), 16_000)
    long = [np.concatenate([sing("re do", seed=seed), np.zeros(12_000)]) for seed in range(5)]
    soundfile.write(folder / "long.wav", np.concatenate(long), 16_000)
    return folder


def test_general_data_is_labelled_replayed_and_scored(
    tone_run, brief, general, tmp_path, batches, elocute_cli
):
    settings = *brief, f"model.init={tone_run}", "train.max_steps=8"
    settings += "decode.whole_seconds=3", "decode.segment_seconds=2", "decode.vad=false"
    status, _, said = elocute_cli(
        "train", "finetune", *settings, f"data.general={general}", "--out", tmp_path / "whole"
    )
    assert status == 0, said
    assert "the general data" in said
    assert "model-labelled" in said
    is_general = [str(general) in batch.examples[0].audio for batch, _ in batches]
    assert is_general == [False, False, False, True] * 2
    labels = json.loads((tmp_path / "whole/replay/general.json").read_text())["utterances"]
    assert [x["text"] for x in labels[:8]] == ["fa mi re"] * 8
    assert " ".join(x["text"] for x in labels[8:]) == " ".join(["re do"] * 5)
    facts = elocute.info(tmp_path / "whole")
    assert facts["untouched_validation"]["valid_general_wer"] == 0
    assert (
        facts["last_validation"]["valid_blend"] in config_of(tmp_path / "whole")["train"]["blend"]
    )

    parts = tmp_path / "parts"
    elocute.train("finetune", *settings, f"data.general={general}", "train.job_steps=5", out=parts)
    moved = shutil.move(general, tmp_path / "moved")
    elocute.train("finetune", *settings, f"data.general={moved}", out=parts)
    assert final_files(parts) == final_files(tmp_path / "whole")
    assert logged(parts) == logged(tmp_path / "whole")
    exported = elocute_cli("export", parts, "--format", "elocute", "--out", tmp_path / "shipped")
    assert exported[0] == 0
    assert not list((tmp_path / "shipped").rglob("general*"))


def test_general_text_is_spelt_as_the_vocabulary_is(wav2vec2, brief, manifest, tmp_path, batches):
    entries = [x | {"text": "Fa, re!"} for x in entries_of(manifest)[:6]]
    general = f"data.general={write_manifest(tmp_path / 'general.jsonl', entries)}"
    settings = *brief, general, f"model.init={wav2vec2}", "train.max_steps=2", "keep.replay=0.5"
    run = elocute.train("finetune", *settings, out=tmp_path / "run")
    texts = map(elocute.load(run).tokenizer.decode, batches[1][0].targets.token_lists())
    assert set(texts) == {"fa re"}
    assert elocute.info(run)["last_validation"]["valid_general_model_labelled"] == 0


def test_general_data_needs_a_recogniser_to_keep(brief, general, tmp_path):
    with pytest.raises(elocute.ElocuteError, match=r"data\.general is for a run that began by"):
        elocute.train("conformer-tiny", *brief, f"data.general={general}", out=tmp_path / "run")
