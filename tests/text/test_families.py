"""Each family and each head against transformers: on the way in, batch, and on the way out."""

import functools
import json

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

import elocute
from elocute.importers.hub import download
from elocute.text.data.rows import RowLayout, pack, pad_statically, plain_row
from tests.corpora import PHRASES, real_data, topic_table
from tests.text.families import FAMILIES, TEXTS, saved

PAIRS = list(zip(TEXTS, reversed(TEXTS), strict=True))
TAGS = {"id2label": {0: "O", 1: "B-X", 2: "I-X"}}
HEADS = {
    "ForMaskedLM": {},
    "ForSequenceClassification": {"id2label": {0: "no", 1: "yes", 2: "maybe"}},
    "ForTokenClassification": TAGS,
    "ForQuestionAnswering": {},
}


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def batch_logits(model, rows, lay_out):
    """Those of every real token, or of each row."""
    if hasattr(model, "classify"):
        return model.batch_logits(lay_out(rows, model.device))[: len(rows)]
    rows = [row._replace(target_positions=np.arange(len(row.ids)), targets=row.ids) for row in rows]
    batch, count = lay_out(rows, model.device), sum(len(row.ids) for row in rows)
    if hasattr(model, "answer"):
        logits = model.batch_logits(batch)
        return torch.cat([x[: len(row.ids), 0] for x, row in zip(logits, rows, strict=False)])
    if hasattr(model, "tag"):
        return model.batch_logits(batch)[:count]
    return model.token_logits(model.selected_outputs(batch)[:count])


@torch.no_grad()
def assert_same(model, theirs, tokenizer, lay_outs=(pack,), tolerance=1e-4):
    words = model.vocabulary
    singles = [plain_row(words.row(text, 64)) for text in TEXTS]
    pairs = [words.pair_row(*pair, max_length=21) for pair in PAIRS]
    for rows, texts, length in ((singles, [TEXTS], 64), (pairs, [TEXTS, TEXTS[::-1]], 21)):
        inputs = tokenizer(
            *texts, padding=True, truncation=True, max_length=length, return_tensors="pt"
        )
        is_real = inputs.attention_mask.bool()
        assert [row.ids.tolist() for row in rows] == [
            ids[mask].tolist() for ids, mask in zip(inputs.input_ids, is_real, strict=True)
        ]
        expected = theirs(**inputs)[0]
        expected = expected if hasattr(model, "classify") else expected[is_real]
        for lay_out in lay_outs:
            ours = batch_logits(model, rows, lay_out)
            torch.testing.assert_close(ours, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_goes_in_and_comes_out(tmp_path, family, head):
    theirs, tokenizer = saved(tmp_path / "hf", family, head, **HEADS[head])
    model = elocute.load(elocute.convert(tmp_path / "hf", out=tmp_path / "run"))
    assert_same(model, theirs, tokenizer, (pack, functools.partial(pad_statically, chips=1)))
    elocute.export(model, "hf", tmp_path / "out")
    back, loading = type(theirs).from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not loading["missing_keys"]
    spacing = {"add_prefix_space": False} if family == "Roberta" else {}
    assert_same(
        model, back, transformers.AutoTokenizer.from_pretrained(tmp_path / "out", **spacing)
    )


@pytest.mark.parametrize("pools", [True, False])
def test_mobilebert_at_its_real_size(tmp_path, pools):
    """Only two of its layers, though."""
    shape = {"hidden_size": 512, "intermediate_size": 512, "num_attention_heads": 4}
    shape |= {"embedding_size": 128, "intra_bottleneck_size": 128, "classifier_activation": pools}
    config = transformers.MobileBertConfig(vocab_size=99, num_hidden_layers=2, **shape)
    theirs = transformers.MobileBertForSequenceClassification(config).eval()
    _, tokenizer = saved(tmp_path, "MobileBert", "Model")
    theirs.save_pretrained(tmp_path)
    assert_same(elocute.load(tmp_path), theirs, tokenizer, tolerance=1e-6)


def test_a_mobilebert_of_another_form_is_refused(tmp_path):
    saved(tmp_path, "MobileBert", "Model", normalization_type="layer_norm")
    with pytest.raises(elocute.ElocuteError, match="normalization_type: layer_norm, a variant"):
        elocute.load(tmp_path)


def test_robertas_older_files_give_the_same_tokens(tmp_path):
    theirs, tokenizer = saved(tmp_path, "Roberta", "ForMaskedLM")
    tokenizer.backend_tokenizer.model.save(str(tmp_path))
    (tmp_path / "tokenizer.json").unlink()
    assert_same(elocute.load(tmp_path), theirs, tokenizer)


def test_added_tokens_and_stored_padding(tmp_path):
    theirs, tokenizer = saved(tmp_path, "Bert", "ForMaskedLM")
    tokenizer.add_tokens(["unaffable"])
    theirs.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    theirs.save_pretrained(tmp_path)
    tokenizer.backend_tokenizer.enable_padding(length=40)
    tokenizer.save_pretrained(tmp_path)
    model = elocute.load(tmp_path)
    assert_same(model, theirs, tokenizer)
    elocute.export(model, "hf", tmp_path / "out")
    assert_same(model, theirs, transformers.AutoTokenizer.from_pretrained(tmp_path / "out"))


@pytest.mark.parametrize("family", ["DistilBert", "Roberta", "MobileBert"])
def test_each_family_is_trained_further(tmp_path, text_file, family):
    saved(tmp_path / "hf", family, "ForMaskedLM")
    settings = f"data.train={text_file}", "data.max_length=32", "train.max_steps=3"
    pretrained = elocute.train(
        "bert-tiny", *settings, f"model.init={tmp_path / 'hf'}", out=tmp_path / "a"
    )
    settings = f"data.train={topic_table(tmp_path / 't.csv')}", "train.max_steps=3"
    run = elocute.train(
        "text-classifier", *settings, f"model.init={pretrained}", out=tmp_path / "b"
    )
    elocute.export(run, "hf", tmp_path / "out")
    theirs = transformers.pipeline("text-classification", str(tmp_path / "out"))(list(PHRASES))
    ours = elocute.load(run).classify(PHRASES)
    assert [(x["label"], x["score"]) for x in theirs] == [
        (x.label, pytest.approx(x.score, abs=1e-5)) for x in ours
    ]


@pytest.mark.parametrize(
    ("family", "head", "settings"),
    [
        ("MobileBert", "ForTokenClassification", TAGS),
        ("DistilBert", "ForQuestionAnswering", {}),
        ("Bert", "ForSequenceClassification", {"num_labels": 1, "problem_type": "regression"}),
    ],
)
def test_onnx_gives_transformers_outputs(tmp_path, family, head, settings):
    import tokenizers

    theirs, tokenizer = saved(tmp_path / "hf", family, head, num_hidden_layers=1, **settings)
    elocute.export(tmp_path / "hf", "onnx", tmp_path / "out")
    session = onnxruntime.InferenceSession(tmp_path / "out/model.onnx")
    texts = TEXTS[:1] if head == "ForTokenClassification" else PAIRS[0]
    row = tokenizers.Tokenizer.from_file(str(tmp_path / "out/tokenizer.json")).encode(*texts)
    given = {
        "input_ids": row.ids,
        "token_type_ids": row.type_ids,
        "attention_mask": row.attention_mask,
    }
    ours = session.run(None, {x.name: np.array([given[x.name]]) for x in session.get_inputs()})
    expected = theirs(**tokenizer(*texts, return_tensors="pt"))[0].detach()
    expected = expected.softmax(2) if head == "ForTokenClassification" else expected
    assert_close(torch.from_numpy(ours[0]), expected)


@pytest.mark.parametrize(
    ("case", "scores"),
    [
        ("checkpoint-other-heads/single", {"score": 0.42022}),
        ("checkpoint-other-heads/multi", {"a": 0.23157, "b": 0.17969, "c": 0.37927}),
        ("distilbert/distil", {"no": 0.84615, "yes": 0.15385}),
    ],
)
def test_a_head_is_what_its_config_says(elocute_cli, tmp_path, case, scores):
    assert elocute_cli("convert", real_data(f"cases/{case}"), "--out", tmp_path)[0] == 0
    _, out, err = elocute_cli("classify", tmp_path, "the cat is good", "--json")
    assert (json.loads(out)["scores"], err) == (pytest.approx(scores, abs=1e-5), "")


def test_a_tagger_does_not_classify(elocute_cli):
    folder = real_data("cases/checkpoint-other-heads/tagger")
    status, _, err = elocute_cli("classify", folder, "the cat is good")
    assert (status, "is a run of the task tag_text" in err) == (1, True)
    words = "the cat is good".split()
    theirs = transformers.pipeline("ner", str(folder), ignore_labels=[])(" ".join(words))
    assert elocute.load(folder).tag_words([words]) == [[x["entity"] for x in theirs]]


def test_a_head_that_nothing_explains_is_left_out(elocute_cli, tmp_path):
    saved(tmp_path / "hf", "Bert", "ForTokenClassification")
    config = json.loads((file := tmp_path / "hf/config.json").read_text())
    file.write_text(json.dumps(config | {"architectures": ["MyModel"]}))
    _, out, err = elocute_cli("convert", tmp_path / "hf", "--out", tmp_path / "run")
    assert "classifier.weight is skipped" in out
    assert "does not say what for" in err


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "dslim/bert-base-NER",
        "distilbert/distilbert-base-cased-distilled-squad",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_published_models(name):
    folder = download(name)
    architecture = json.loads((folder / "config.json").read_text())["architectures"][0]
    theirs = getattr(transformers, architecture).from_pretrained(folder).eval()
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(folder), elocute.load(name)
    texts = [line.split("\t")[0] for line in real_data("sst2/dev.tsv").read_text().splitlines()]
    for language in ("en", "zh"):
        articles = json.loads(real_data(f"xquad/xquad.{language}.json").read_text())["data"]
        texts += [x["context"] for article in articles for x in article["paragraphs"]]
    texts += [*real_data("wnut17/dev.conll").read_text().split("\n\n"), "a [SEP] b </s> <mask>"]
    assert [model.vocabulary.row(text, 10**6) for text in texts] == tokenizer(texts).input_ids
    assert_same(model, theirs, tokenizer)


def test_attention_with_dropout_is_torchs_on_average():
    torch.manual_seed(0)
    projected = [x.expand(4000, -1, -1) for x in torch.randn(3, 1, 5, 8)]
    rows = RowLayout(torch.tensor([[True, True, True, False, False]]))
    expected, hardly, often = (rows.attend(*projected, 4, rate) for rate in (0, 1e-9, 0.3))
    torch.testing.assert_close(hardly, expected)
    torch.testing.assert_close(often.mean(0), expected[0], atol=0.05, rtol=0)
    assert often.std(0).min() > 0.01
