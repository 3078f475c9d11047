"""Every tensor of a checkpoint is loaded, or is known to be needless, or the model is refused."""

import io
import json
import shutil

import pytest
import safetensors.torch
import torch

import elocute
from elocute.importers.base import read_source
from elocute.runtime.errors import ElocuteError
from tests.parakeet.models import members_of, nemo_file, word_pieces, write_archive, write_parakeet
from tests.pretrained.models import wav2vec2_folder
from tests.text.families import saved

# Each family's key for its number of layers, and one of its matrices.
FAMILIES = {
    "whisper": ("decoder_layers", "model.encoder.layers.0.fc1.weight"),
    "wav2vec2": ("num_hidden_layers", "wav2vec2.encoder.layers.0.attention.q_proj.weight"),
    "parakeet": ("num_hidden_layers", "encoder.layers.0.self_attn.q_proj.weight"),
    "bert": ("num_hidden_layers", "bert.encoder.layer.0.output.dense.weight"),
}
each_family = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture(scope="module")
def parakeet(made_once):
    return made_once("accounted-parakeet", lambda x: write_parakeet(x, "CTC", word_pieces()))


@pytest.fixture(scope="module")
def bert(made_once):
    return made_once("accounted-bert", lambda x: saved(x, "Bert", "ForSequenceClassification"))


@pytest.fixture
def folder(request, family, tmp_path):
    return shutil.copytree(request.getfixturevalue(family), tmp_path / "model")


def tensors_of(folder):
    return safetensors.torch.load((folder / "model.safetensors").read_bytes())


def add_tensors(folder, tensors):
    safetensors.torch.save_file(tensors_of(folder) | tensors, folder / "model.safetensors")


def set_in_config(folder, key, value):
    config = json.loads((folder / "config.json").read_text())
    section = config.get("encoder_config", {})
    (section if key in section else config)[key] = value
    (folder / "config.json").write_text(json.dumps(config))


def assert_refused(folder, reason):
    with pytest.raises(ElocuteError, match=reason):
        elocute.load(folder)


@each_family
def test_a_config_with_too_few_layers(family, folder):
    set_in_config(folder, FAMILIES[family][0], 1)
    assert_refused(folder, r"has .*layers?\.1\.")


@pytest.mark.parametrize(
    ("family", "recipe", "key"),
    [
        ("whisper", "finetune", "encoder_layers"),
        ("wav2vec2", "conformer-tiny", "num_hidden_layers"),
    ],
)
def test_no_run_starts_from_part_of_an_encoder(folder, recipe, key, brief, tmp_path):
    set_in_config(folder, key, 1)
    with pytest.raises(ElocuteError, match=r"encoder\.layers\.1\..*has no place"):
        elocute.train(recipe, *brief, f"model.init={folder}", out=tmp_path / "run")


@each_family
def test_a_stray_tensor_in_a_layer(family, folder):
    add_tensors(folder, {f"{FAMILIES[family][1]}_scale": torch.ones(1)})
    assert_refused(folder, "weight_scale, for which its config has no place")


@each_family
def test_a_layer_that_the_family_lacks(folder):
    add_tensors(folder, {"adapter.down.weight": torch.ones(2, 2)})
    assert_refused(folder, r"adapter\.down\.weight")


@each_family
@pytest.mark.parametrize("kind", [torch.int8, torch.float8_e4m3fn])
def test_quantised_weights(family, folder, kind):
    name = FAMILIES[family][1]
    add_tensors(folder, {name: (100 * tensors_of(folder)[name]).to(kind)})
    assert_refused(folder, f"is quantised .{name}")
    set_in_config(folder, "quantization_config", {"quant_method": "compressed-tensors"})
    assert_refused(folder, "is quantised .its config")


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("whisper", "d_model", 0),
        ("whisper", "encoder_attention_heads", 0),
        ("whisper", "decoder_layers", 10**5),
        ("wav2vec2", "hidden_size", -1),
        ("parakeet", "num_attention_heads", 0),
        ("bert", "num_hidden_layers", 10**7),
    ],
)
def test_a_size_that_no_model_has(folder, key, value):
    set_in_config(folder, key, value)
    assert_refused(folder, f"{key}: {value}")


def shard(folder, count, tensors):
    names = {
        name: f"model-{1 + place % count:05}-of-{count:05}.safetensors"
        for place, name in enumerate(tensors)
    }
    for file in set(names.values()):
        held = {name: x for name, x in tensors.items() if names[name] == file}
        safetensors.torch.save_file(held, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))


@each_family
def test_shards_of_an_earlier_save_are_passed_over(folder):
    expected = elocute.load(folder).state_dict()
    tensors = tensors_of(folder)
    (folder / "model.safetensors").unlink()
    shard(folder, 3, {name: torch.zeros_like(x) for name, x in tensors.items()})
    shard(folder, 2, tensors)
    torch.testing.assert_close(elocute.load(folder).state_dict(), expected, rtol=0, atol=0)

    (folder / "model-00002-of-00002.safetensors").unlink()
    assert_refused(folder, "lists model-00002-of-00002.safetensors, which is not beside it")
    (folder / "model.safetensors.index.json").unlink()
    assert_refused(folder, "no index to say which is meant")


@pytest.mark.parametrize("family", ["bert"])
def test_what_older_checkpoints_also_saved_is_needless(folder):
    expected = elocute.load(folder).classify(["the cat"])
    extras = {"bert.embeddings.position_ids": torch.arange(66)[None]}
    add_tensors(folder, extras)
    assert elocute.load(folder).classify(["the cat"]) == expected


@pytest.mark.parametrize(
    ("head", "needless"),
    [("ForPreTraining", "project_q.bias"), ("ForSequenceClassification", "classifier.bias")],
)
def test_an_encoders_other_heads_are_needless(tmp_path, head, needless):
    assert needless in read_source(str(wav2vec2_folder(tmp_path, head=head))).skipped


def test_a_head_that_would_be_random_is_refused(tmp_path):
    members = members_of(nemo_file("tdt-ctc"))
    weights = torch.load(io.BytesIO(members["model_weights.ckpt"]))
    torch.save({k: x for k, x in weights.items() if "ctc_decoder" not in k}, file := io.BytesIO())
    path = write_archive(tmp_path / "a.nemo", members | {"model_weights.ckpt": file.getvalue()})
    assert_refused(path, r"lacks weights.*\n.*ctc\.weight")


@pytest.mark.parametrize("family", ["bert"])
def test_a_vocabulary_that_is_cut_in_another_way(folder):
    ids = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(sorted(ids, key=ids.get)))
    assert elocute.load(folder).vocabulary.encode("a") == [ids["a"]]
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    assert_refused(folder, "is for a BertJapaneseTokenizer")


@pytest.mark.parametrize("family", ["Bert", "DistilBert", "Roberta"])
def test_what_only_pretraining_reads_may_be_missing(tmp_path, family):
    theirs, tokenizer = saved(tmp_path, family, "ForMaskedLM")
    inputs = tokenizer(f"the {tokenizer.mask_token}", return_tensors="pt")
    logits = theirs(inputs.input_ids).logits[inputs.input_ids == tokenizer.mask_token_id]
    ((best,),) = elocute.load(tmp_path).fill_mask("the [MASK]", top=1)
    assert best[1] == pytest.approx(logits.softmax(1).max().item(), abs=1e-3)
