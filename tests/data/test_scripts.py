# ruff: noqa: RUF001
"""One notion of a word, in every script; tags; case by language."""

import json
import re

import jiwer
import numpy as np
import pytest
import transformers

import elocute
from elocute.data.normalizing import PLAIN, TextRules
from elocute.data.tokenizers.characters import Characters
from elocute.data.tokenizers.training import TokenizerConfig, train_tokenizer
from elocute.data.words import join_words, split_words, word_spans
from elocute.scoring.error_rates import Errors
from elocute.speech.decode.subtitles import to_subtitles
from elocute.speech.decode.words import Word, WordTimer
from elocute.speech.search.base import Hypothesis
from elocute.speech.search.spellings import spellings
from elocute.text.data import wordpiece
from elocute.text.data.words import WordVocabulary
from tests.corpora import SMALL_BERT, entries_of, recital_file, write_manifest
from tests.engine.toy import final_files

WORDS = {
    "well-known, isn't it?": "well-known,|isn't|it?",
    "我用iPhone 15打电话。": "我|用|iPhone|15|打|电|话。",
    "「コーヒー」を飲む、OK?": "「コ|ー|ヒ|ー」|を|飲|む、|OK?",
    "น้ำดื่ม ที่นี่": "น้ำ|ดื่|ม|ที่|นี่",
    "मैं घर में हूँ": "मैं|घर|में|हूँ",
    "안녕 하세요 ʼaʼa": "안녕|하세요|ʼaʼa",
}
HAN = {"do": "一", "re": "二", "mi": "三", "fa": "四"}


def in_han(text):
    return "".join(HAN[word] for word in text.split())


@pytest.mark.parametrize(("text", "words"), WORDS.items())
def test_words(text, words):
    assert split_words(text) == [text[a:b] for a, b in word_spans(text)] == words.split("|")
    assert split_words(join_words(words.split("|"))) == words.split("|")
    bare = [re.sub("[「」。、,?]", "", word) for word in re.split("[|-]", words)]
    assert WordVocabulary([], lowercase=False).words(text) == bare


def test_error_rates_of_unspaced_text_agree_with_jiwers_of_its_characters():
    draw = np.random.default_rng(0)
    for _ in range(50):
        texts = ["".join(draw.choice([*"一二三 "], 12)).strip() for _ in range(2)]
        errors = Errors.between(*(" ".join(text.split()) for text in texts))
        assert errors.cer == errors.wer == jiwer.cer(*(text.replace(" ", "") for text in texts))
    assert Errors.between("我用 apple pie", "我 用apple pies")[:6] == (1, 0, 0, 4, 1, 11)


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("\u201cDon\u2019t,\u201d said O'Neil\u2014'twice' (5$)!", "don't said o'neil twice 5$"),
        ("你好，世界。[noise]再见 OK", "你好世界再见 ok"),
        ("[SPOKEN_NOISE] a <unk> b {breath} ++um++ [door slams] </s>", "a b"),
        ("wh[at] if 1 < x > 2 [3]", "wh at if 1 < x > 2 3"),
        ("İzmir ọ̀'ba", "izmir ọ̀'ba"),
    ],
)
def test_plain_text(text, plain):
    assert PLAIN(text) == plain


def test_case_goes_by_language():
    assert TextRules(lowercase=True, language="tr-TR")("IRMAK İyi") == "ırmak iyi"
    assert TextRules(lowercase=True, language="en")("IRMAK İyi") == "irmak iyi"


def test_eval_takes_a_language_and_scores_no_tags(tone_run, manifest, tmp_path, elocute_cli):
    entry = entries_of(manifest)[0] | {"text": "[noise] Işık ılık."}
    command = (
        "eval",
        tone_run,
        "--data",
        write_manifest(tmp_path / "m.jsonl", [entry]),
        "--normalize",
    )
    assert "give --language tr" in elocute_cli(*command)[2]
    assert elocute_cli(*command, "--language", "tr", "--details", tmp_path / "d.jsonl")[0] == 0
    assert '"reference": "ışık ılık"' in (tmp_path / "d.jsonl").read_text()


def test_tags_are_not_learnt(manifest, settings, tmp_path):
    tagged = [x | {"text": f"<sil> {x['text']}"} for x in entries_of(manifest)]
    command = (
        "conformer-tiny",
        *settings,
        f"data.train={write_manifest(tmp_path / 'm.jsonl', tagged)}",
    )
    assert not elocute.load(elocute.train(*command, out=tmp_path / "new")).tokenizer.covers("<")


def test_a_token_of_several_characters_shares_its_time():
    tokenizer = train_tokenizer(
        TokenizerConfig(kind="bpe", vocab_size=9), ["三一二", "一二"] * 9, {*"一二三"}
    )
    tokens = tokenizer.encode_within_word("一二") + tokenizer.encode_within_word("三")
    assert [tokenizer.pieces()[token] for token in tokens] == ["一二", "三"]
    words = WordTimer(tokenizer, 0.1)(Hypothesis(tokens, [0, 2]), 4)
    assert words == [("一", 0, 0.1), ("二", 0.1, 0.2), ("三", 0.2, 0.4)]


def test_a_hot_word_is_found_within_a_sentence():
    sentences = ["一二三四", "四三二一", "三一四二"]
    for tokenizer in (
        train_tokenizer(TokenizerConfig(vocab_size=7), sentences, {*"一二三四"}),
        Characters(" 一二三四"),
    ):
        assert tokenizer.encode("一二三")[-2:] in spellings(tokenizer, "二 三")


def test_subtitles_keep_the_texts_spaces_and_fit_wide_characters():
    text = "ดีมาก ok " + "一" * 25
    words = [Word(word, 0.1 * i, 0.1 * i + 0.1) for i, word in enumerate(split_words(text))]
    first, second = to_subtitles(words, False, text).splitlines()[2:]
    assert text in (first + second, f"{first} {second}")
    assert first.count("一") <= 16 and second.count("一") <= 21


@pytest.fixture(scope="module")
def han_run(made_once, tone_run):
    """The tones again, each written as a Chinese character."""

    def make(folder):
        entries = entries_of(tone_run.parent / "more/manifest.jsonl")
        data = write_manifest(
            folder / "m.jsonl", [x | {"text": in_han(x["text"])} for x in entries]
        )
        settings = "tokenizer.kind=characters", "train.max_steps=150", "optim.lr=1e-2"
        settings += "train.ema_decay=0", "augment.time_masks=0", "augment.frequency_masks=0"
        settings += "decode.whole_seconds=3", "decode.segment_seconds=2", "data.cache=false"
        elocute.train(
            "conformer-tiny", f"model.init={tone_run}", *settings, out=folder / "run", data=data
        )

    return made_once("han-run", make) / "run"


def test_a_long_recording_in_chinese(han_run, tmp_path, elocute_cli):
    text = "".join(in_han(text) for text, *_ in recital_file(tmp_path / "a.wav", 12))
    out = elocute_cli("transcribe", han_run, tmp_path / "a.wav", "--timestamps", "--json")[1]
    result = json.loads(out)
    assert "一" in out  # and not an escape
    assert jiwer.cer(text, result["text"]) < 0.15
    assert [word["word"] for word in result["words"]] == list(result["text"])

    manifest = write_manifest(tmp_path / "m.jsonl", [{"audio": "a.wav", "text": text}])
    assert elocute_cli("eval", han_run, "--data", manifest)[1].startswith("CER")
    kept, doubtful = elocute.align(han_run, manifest, tmp_path / "cut.jsonl", max_seconds=4)
    assert (kept.utterances >= 3, doubtful.utterances) == (True, 0)
    assert "".join(entry["text"] for entry in entries_of(kept.path)) == text


def test_json_is_not_escaped_but_for_what_a_terminal_acts_on(manifest, tmp_path, elocute_cli):
    entry = entries_of(manifest)[0] | {"text": "é\x9b\x1b\u202e"}
    out = elocute_cli("check", write_manifest(tmp_path / "m.jsonl", [entry]), "--json")[1]
    assert '"é": 1, "\\u009b": 1, "\\u001b": 1, "\\u202e": 1' in out


def test_a_default_vocabulary_grows_to_hold_the_alphabet(manifest, settings, tmp_path):
    alphabet = [chr(0x4E00 + n) for n in range(336)]
    entries = [x | {"text": "".join(alphabet[n::42])} for n, x in enumerate(entries_of(manifest))]
    command = (
        "conformer-tiny",
        *settings,
        f"data.train={write_manifest(tmp_path / 'm.jsonl', entries)}",
    )
    run = elocute.train(*command, "data.valid_fraction=0", out=tmp_path / "run")
    assert all(map(elocute.load(run).tokenizer.covers, alphabet))
    with pytest.raises(elocute.ElocuteError, match="must be at least"):
        elocute.train(*command, "tokenizer.vocab_size=256", out=tmp_path / "chosen")


def test_a_new_bert_keeps_marks_wherever_it_goes(tmp_path):
    words = ["Ma", "má", "mà", "かぎ", "かき", "में", "म"]
    (tmp_path / "a.txt").write_text(f"{' '.join(words)}.\n\n" * 40)
    settings = f"data.train={tmp_path / 'a.txt'}", *SMALL_BERT, "train.max_steps=1"
    run = elocute.train("bert-tiny", *settings, out=tmp_path / "run")
    ids = list(map(elocute.load(run).vocabulary.encode, words))
    assert len(set(map(tuple, ids))) == len(words)

    elocute.export(run, "hf", out=tmp_path / "hf")
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")
    assert theirs(words, add_special_tokens=False).input_ids == ids
    again = elocute.train("bert-tiny", *settings, f"model.init={run}", out=tmp_path / "again")
    for model in (tmp_path / "hf", again):
        assert list(map(elocute.load(model).vocabulary.encode, words)) == ids
    (run / "vocab_rules.json").unlink()  # as in a run of release 0.1
    assert elocute.load(run).vocabulary.encode("má") == ids[0]


def test_text_is_tokenised_alike_on_several_cores(text_file, tmp_path, monkeypatch):
    def train(name):
        monkeypatch.setenv("ELOCUTE_CACHE", str(tmp_path / f"{name} cache"))
        settings = *SMALL_BERT, "train.max_steps=3", "data.valid_fraction=0"
        return final_files(
            elocute.train("bert-tiny", *settings, out=tmp_path / name, data=text_file)
        )

    expected = train("whole")
    monkeypatch.setattr(wordpiece, "_CHUNK_CHARACTERS", 100)
    assert train("in runs") == expected
