"""Whisper can write whatever it was taught, or its checkpoint was: here and in transformers."""

import json
import shutil

import pytest
import torch
import transformers

import elocute
from elocute.data.normalizing import TextRules
from elocute.speech.finetune.trial import trial_cer
from tests.corpora import entries_of, sing, write_manifest
from tests.pretrained.models import clips, quick_learner, whisper_folder
from tests.pretrained.test_whisper import our_transcripts, their_texts

# The tiny vocabulary has no token for a space with these first letters, and bars " # and (.
TEXTS = {"do": "今天", "re": 'do "re" #1', "mi": "മ (a)"}
BARRED = [1, 2, 7]


def rewrite(path, **changes):
    """None removes a key."""
    stored = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: x for key, x in stored.items() if x is not None}))


@pytest.fixture(scope="module")
def tuned(made_once, whisper):
    def make(folder):
        examples = [{"audio": sing(x), "sample_rate": 16_000, "text": y} for x, y in TEXTS.items()]
        source = quick_learner(whisper, folder / "source")
        settings = (
            *(f"model.init={source}", "decode.language=fr", "decode.beam=1", "train.max_steps=100"),
            *("optim.lr=1e-2", "optim.lr_factors=[]", "train.freeze=[]", "train.eval_every=0"),
            *(f"model.head.windows.{x}=0" for x in ("padded", "joined", "timed", "silent")),
            *("augment.speeds=1", "augment.time_masks=0", "augment.frequency_masks=0"),
            *("data.lowercase=false", "data.batch_size=3", "train.device=cpu", "model.dropout=0"),
            "keep.rehearsal=0",
        )
        elocute.train("finetune", *settings, data=examples, valid_data=examples, out=folder / "run")

    return made_once("whisper-taught", make) / "run"


def heard_by(model):
    return [x.text for x in our_transcripts(model, [sing(x) for x in TEXTS], max_tokens=20)]


def rules_of(model):
    tokenizer = model.tokenizer
    return [
        x for x in tokenizer.suppressed if x < tokenizer.end - 1
    ], tokenizer.may_start_with_space


def assert_nothing_taught_is_barred(folder, encode):
    generation = transformers.GenerationConfig.from_pretrained(folder)
    for text in TEXTS.values():
        ids = [id_ - 1 for id_ in encode(text)]
        assert ids[0] not in generation.begin_suppress_tokens
        assert not {*ids} & {*generation.suppress_tokens}


def test_a_tuned_model_writes_its_marks_and_its_first_letters(tuned, tmp_path):
    model = elocute.load(tuned)
    assert heard_by(model) == [*TEXTS.values()]
    elocute.export(model, "hf", tmp_path)
    assert_nothing_taught_is_barred(tmp_path, model.tokenizer.encode)
    assert rules_of(elocute.load(tmp_path)) == rules_of(model) == ([], False)


def test_marks_that_were_not_taught_stay_barred(whisper, brief, tmp_path):
    run = elocute.train(
        "finetune", f"model.init={whisper}", *brief, "train.max_steps=1", out=tmp_path
    )
    assert rules_of(elocute.load(run)) == (BARRED, False)


def as_in_version_2(run):
    stored = json.loads((run / "tokenizer.json").read_text())
    old = {key: stored["arguments"][key] for key in ("model", "specials", "multilingual")}
    rewrite(run / "tokenizer.json", version=2, arguments=old | {"suppressed": BARRED})
    return run


def test_a_stored_run_and_its_exports_may_write_what_it_was_taught(tuned, tmp_path):
    model = elocute.load(as_in_version_2(shutil.copytree(tuned, tmp_path / "run")))
    assert heard_by(model) == [*TEXTS.values()]
    assert model.tokenizer.encode("今")[0] == model.tokenizer.space  # as it was taught then
    elocute.export(model, "hf", tmp_path / "hf")
    assert_nothing_taught_is_barred(tmp_path / "hf", model.tokenizer.encode)

    rewrite(tmp_path / "hf/export.json", suppressed_tokens=None)
    rewrite(tmp_path / "hf/generation_config.json", suppress_tokens=BARRED)
    assert rules_of(elocute.load(tmp_path / "hf")) == rules_of(model) == ([], True)


def test_a_stored_conversion_keeps_its_sources_rules(whisper, tmp_path):
    model = elocute.load(as_in_version_2(elocute.convert(whisper, out=tmp_path)))
    assert rules_of(model) == (BARRED, False)


def test_utterances_that_are_joined_keep_the_space_between_them(whisper, manifest, tmp_path):
    entries = [x | {"text": "മല"} for x in entries_of(manifest)[:4]]
    for entry in entries:
        entry["audio_filepath"] = str(manifest.parent / entry["audio_filepath"])
    settings = (
        *(f"model.init={whisper}", f"data.train={write_manifest(tmp_path / 'm.jsonl', entries)}"),
        *("model.head.windows.joined=1", "model.head.windows.padded=0", "train.max_steps=1"),
        *("model.head.windows.silent=0", "data.valid_fraction=0", "train.device=cpu"),
    )
    tokenizer = elocute.load(whisper).tokenizer
    taught = []
    with pytest.MonkeyPatch.context() as patch:
        prompt_format = type(elocute.load(whisper).head().prompt_format)
        original = prompt_format.teacher_forcing
        patch.setattr(
            prompt_format, "teacher_forcing", lambda *x: taught.append(x[1]) or original(*x)
        )
        elocute.train("finetune", *settings, out=tmp_path / "run")
    assert all(tokens[0] != tokenizer.space for tokens in taught)
    assert {*tokenizer.decode(max(taught, key=len)).split()} == {"മല"}
    assert len(tokenizer.decode(max(taught, key=len)).split()) > 2


def test_a_hot_word_may_hold_a_barred_mark(whisper):
    model = elocute.load(whisper)
    (transcript,) = our_transcripts(model, clips()[:1], hot_words=["c# :30"])
    assert "c#" in transcript.text.lower()
    assert model.head().prompt_format.suppressed_despite([]) == BARRED  # for that request alone


@pytest.mark.parametrize("drop_tags", [True, False])
def test_whispers_own_tokens_in_a_transcript_are_no_text(drop_tags):
    text = "<|startoftranscript|><|en|><|0.00|> One.<|1.90|><|1.90|>Two <|x y|><|endoftext|>"
    assert TextRules(drop_tags=drop_tags)(text) == "One. Two <|x y|>"


@pytest.fixture(scope="module")
def extended(made_once):
    """A word and a language are added. Each takes over the row of a token that the model writes."""

    def make(folder):
        whisper_folder(folder)
        processor = transformers.WhisperProcessor.from_pretrained(folder)
        model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
        features = processor(clips(), sampling_rate=16_000, return_tensors="pt").input_features
        written = int(model.generate(features, max_new_tokens=3, language="fr")[0, -1])
        tokenizer = processor.tokenizer
        tokenizer.add_tokens(["ɔé"])
        tokenizer.add_tokens(["<|xx|>"], special_tokens=True)
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        generation = model.generation_config
        rows = model.get_input_embeddings().weight.data
        rows[-2:] = rows[[written, generation.lang_to_id["<|fr|>"]]]
        rows[written] = 0
        generation.forced_decoder_ids = [
            [1, len(rows) - 1],
            [2, generation.task_to_id["translate"]],
        ]
        generation.lang_to_id["<|xx|>"] = len(rows) - 1
        generation.suppress_tokens.append(len(rows) - 1)
        generation.task = None
        model.save_pretrained(folder)
        processor.save_pretrained(folder)

    return made_once("whisper-extended", make)


@torch.no_grad()
def test_added_tokens_and_forced_ids_work_as_in_transformers(extended, tmp_path):
    model = elocute.load(extended)
    transcripts = our_transcripts(model)
    assert {x.language for x in transcripts} == {"xx"}
    assert model.head().config.translate
    # Its tokenizer takes é for a byte, though the token holds the letter.
    expected = [text.replace("ɔ\ufffd", "ɔé") for text in their_texts(extended)]
    assert [x.text for x in transcripts] == expected
    assert "ɔé" in expected[0]

    theirs = transformers.WhisperTokenizer.from_pretrained(extended)
    ids = theirs.encode(" the catɔé sat", add_special_tokens=False)
    assert [id_ - 1 for id_ in model.tokenizer.encode("the catɔé sat")] == ids
    elocute.export(model, "hf", tmp_path)
    exported = transformers.WhisperTokenizer.from_pretrained(tmp_path)
    assert exported.encode(" the catɔé sat", add_special_tokens=False) == ids
    assert [x.text for x in our_transcripts(elocute.load(tmp_path))] == expected
    assert [text.replace("ɔ\ufffd", "ɔé") for text in their_texts(tmp_path)] == expected


def test_an_older_checkpoint_forces_its_language_in_its_config(whisper, tmp_path):
    folder = shutil.copytree(whisper, tmp_path / "old")
    generation = transformers.GenerationConfig.from_pretrained(folder)
    rewrite(folder / "config.json", forced_decoder_ids=[[1, generation.lang_to_id["<|sw|>"]]])
    assert elocute.load(folder).head().config.language is None  # its task overrules that
    rewrite(folder / "generation_config.json", task=None)
    assert elocute.load(folder).head().config.language == "sw"
    rewrite(folder / "generation_config.json", language="klingon")
    with pytest.raises(elocute.ElocuteError, match="'klingon', which its tokenizer has no token"):
        elocute.load(folder)


def test_numbers_in_figures_are_no_sign_of_a_new_language():
    assert trial_cer([("One three seven.", "137"), ("enter nine", "Enter 9.")]) == 0
    assert trial_cer([("wa kyeme", "oh okay mate")]) > 0.5
    assert trial_cer([("137", "246")]) == 1
    assert trial_cer([("three hundred and seventy-eight", "378")]) < 0.1
    with_a_stray_digit = "wa ameeni ngondo ya poo s' edi ngaa la ekoyi", "I mean, go 2 days"
    assert trial_cer([with_a_stray_digit, ("wa kyeme", "oh okay mate")]) > 0.5
