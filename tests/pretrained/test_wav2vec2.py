"""The wav2vec2 family as recognisers, against transformers."""

import json

import pytest
import safetensors.torch
import torch
import transformers

import elocute
from elocute.data.loader.padding import pad
from tests.corpora import entries_of, write_manifest
from tests.pretrained.models import LETTERS, clips, wav2vec2_folder

AS_XLS_R = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
FAMILY = {
    "base": {},
    "xls-r, with blank last": {"letters": [*LETTERS[1:], "<pad>"], **AS_XLS_R},
    "hubert": {"kind": "Hubert"},
    "wavlm": {"kind": "WavLM"},
}


@torch.no_grad()
def their_outputs(folder, **options):
    """Each clip's logits and text, alone."""
    processor = transformers.AutoProcessor.from_pretrained(folder, **options)
    model = transformers.AutoModelForCTC.from_pretrained(folder, **options).eval()
    for clip in clips():
        logits = model(**processor(clip, sampling_rate=16_000, return_tensors="pt")).logits[0]
        text = processor.decode(logits.argmax(1))
        for special in LETTERS[:4]:
            text = text.replace(special, "")
        yield logits, " ".join(text.split())


@torch.no_grad()
def assert_agrees(model, outputs, blank=0):
    frames, lengths = model(*pad(clips(), torch.float32))
    logits, texts = zip(*outputs, strict=True)
    for ours, length, theirs in zip(model.ctc(frames), lengths, logits, strict=True):
        order = [blank, *(row for row in range(theirs.shape[1]) if row != blank)]
        torch.testing.assert_close(ours[:length], theirs[:, order], atol=1e-3, rtol=0)
    assert model.transcribe(clips()) == list(texts)


@pytest.mark.parametrize("variant", FAMILY.values(), ids=FAMILY)
def test_a_batch_gives_what_transformers_gives_each_clip_and_exports_again(tmp_path, variant):
    folder = wav2vec2_folder(tmp_path / "theirs", **variant)
    model = elocute.load(folder)
    assert_agrees(model, their_outputs(folder), variant.get("letters", LETTERS).index("<pad>"))
    assert any(model.transcribe(clips()))
    elocute.export(model, "hf", tmp_path / "again")
    assert_agrees(model, their_outputs(tmp_path / "again"))


def test_mms_loads_the_adapter_and_the_vocabulary_of_a_language(tmp_path):
    folder = wav2vec2_folder(tmp_path, adapter_attn_dim=4, **AS_XLS_R)
    adapters = transformers.Wav2Vec2ForCTC.from_pretrained(folder)._get_adapters()
    vocabularies = {"eng": LETTERS, "fra": [*LETTERS[:5], *"éàbcdef"]}
    for language, letters in vocabularies.items():
        tensors = {name: torch.randn_like(x) for name, x in adapters.items()}
        tensors |= {name: x[: len(letters)] for name, x in tensors.items() if "lm_head" in name}
        safetensors.torch.save_file(tensors, folder / f"adapter.{language}.safetensors")
    by_language = {code: {x: i for i, x in enumerate(xs)} for code, xs in vocabularies.items()}
    (folder / "vocab.json").write_text(json.dumps(by_language))
    transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json", target_lang="eng").save_pretrained(
        folder
    )

    expected = list(their_outputs(folder, target_lang="fra", ignore_mismatched_sizes=True))
    assert_agrees(elocute.load(folder, language="fra"), expected)
    texts = [x.text for x in elocute.transcribe(folder, clips(), language="fra")]
    assert texts == [text for _, text in expected]
    with pytest.raises(elocute.ElocuteError, match=r"no language 'fr'\. Did you mean fra"):
        elocute.load(folder, language="fr")
    with pytest.raises(elocute.ElocuteError, match="language"):
        elocute.load(folder).transcribe(clips(), language="fra")


def test_its_head_is_kept_in_the_transcripts_case_and_new_letters_are_added(
    wav2vec2, brief, manifest, tmp_path
):
    entries = [x | {"text": x["text"].replace("fa", "fá")} for x in entries_of(manifest)]
    data = f"data.train={write_manifest(tmp_path / 'accented.jsonl', entries)}"
    settings = *brief, data, f"model.init={wav2vec2}", "optim.lr=1e-12"
    tuned = elocute.load(elocute.train("finetune", *settings, out=tmp_path / "run"))
    assert "".join(tuned.tokenizer.pieces()[5:]) == "edormifa'á"
    torch.testing.assert_close(tuned.ctc.weight[:-1], elocute.load(wav2vec2).ctc.weight)
    assert not tuned.frontend.convolutions.conv_layers[0].conv.weight.requires_grad


def test_a_bare_encoder_cannot_transcribe_until_it_is_given_a_head(brief, tmp_path):
    folder = wav2vec2_folder(tmp_path / "bare", head="ForPreTraining", **AS_XLS_R)
    with pytest.raises(elocute.ElocuteError, match="an encoder with no head"):
        elocute.load(folder)
    run = elocute.train("finetune", *brief, f"model.init={folder}", out=tmp_path / "run")
    elocute.export(run, "hf", tmp_path / "hf")
    assert_agrees(elocute.load(run), their_outputs(tmp_path / "hf"))


def test_a_config_cannot_name_code_to_fetch(tmp_path):
    path = wav2vec2_folder(tmp_path) / "config.json"
    hooks = {"attn_implementation": "some/kernel", "_attn_implementation": "some/kernel"}
    path.write_text(json.dumps(json.loads(path.read_text()) | hooks))
    assert elocute.load(tmp_path).encoder.transformer.config._attn_implementation == "sdpa"
