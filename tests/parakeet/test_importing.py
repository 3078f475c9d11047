"""NeMo's files and Hugging Face's folders, against what those toolkits make of them."""

import io
import json
import os
import shutil

import numpy as np
import pytest
import torch

import elocute
from elocute.data.audio.reading import read_audio
from elocute.data.loader.padding import pad
from elocute.data.tokenizers import piece_lists
from elocute.importers.base import read_source
from elocute.run import loading
from elocute.runtime.errors import ElocuteError
from elocute.speech.heads.graphs import blank_last
from tests.corpora import PHRASES, real_data, sing
from tests.parakeet import models
from tests.parakeet.models import members_of, nemo_file, saved, with_setting, write_archive
from tests.pretrained.models import wav2vec2_folder, whisper_folder


def their_logits(model, frames, tokens):
    """Ours, in their order. `tokens` are their ids."""
    head, classes = model.head(), len(model.tokenizer)
    logits = model.ctc(frames) if head.kind == "ctc" else head.lattice_logits(frames, tokens + 1)
    return torch.cat([blank_last(logits[..., :classes]), logits[..., classes:]], -1)


def assert_near(actual, expected):
    torch.testing.assert_close(actual, torch.as_tensor(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["tdt-ctc", "rnnt", "ctc"])
@torch.no_grad()
def test_a_nemo_file_gives_nemos_numbers_and_texts(name):
    path = nemo_file(name)
    model, theirs = elocute.load(path), np.load(path.with_suffix(".npz"))
    audio = pad([read_audio(str(real_data("formats/wav/an406-fcaw-b.wav")), 16_000)], torch.float32)
    assert_near(model.features(*audio)[0][0], theirs["features"])
    frames, _ = model(*audio)
    assert_near(frames[0], theirs["encoder_out"])
    if name != "ctc":
        tokens = torch.from_numpy(theirs["targets"])[None]
        assert_near(their_logits(model, frames, tokens)[0], theirs["logits"])
    texts = json.loads(path.with_suffix(".json").read_text())
    assert model.transcribe(real_data(f"formats/wav/{x}") for x in texts) == list(texts.values())
    assert list(model.heads) == {"tdt-ctc": ["tdt", "ctc"], "rnnt": ["transducer"]}.get(
        name, [name]
    )


@torch.no_grad()
def assert_as_transformers(folder, clips):
    model, (processor, theirs) = elocute.load(folder), models.load_theirs(folder)
    inputs, audio = processor(clips, sampling_rate=16_000), pad(clips, torch.float32)
    tokens = torch.tensor([[3, 7, 5, 9]] * len(clips))
    if model.head().kind != "ctc":
        blanks = torch.full((len(clips), 1), len(model.tokenizer) - 1)
        inputs["decoder_input_ids"] = torch.cat([blanks, tokens], 1)
    features = model.features(*audio)[0]
    assert_near(features, inputs["input_features"][:, : features.shape[1]])
    frames, lengths = model(*audio)
    encoded = theirs.encoder(inputs["input_features"], inputs["attention_mask"]).last_hidden_state
    logits, expected = their_logits(model, frames, tokens), theirs(**inputs).logits
    for row, length in enumerate(lengths):
        assert_near(frames[row, :length], encoded[row, :length])
        assert_near(logits[row, :length], expected[row, :length])
    return model


@pytest.mark.parametrize("kind", ["TDT", "RNNT", "CTC"])
def test_a_folder_gives_the_numbers_of_transformers(tmp_path, kind):
    unusual = {"attention_bias": False, "convolution_bias": False, "scale_input": False}
    encoder = models.TINY_ENCODER | ({"num_mel_bins": 128, **unusual} if kind == "TDT" else {})
    models.write_parakeet(tmp_path, kind, models.word_pieces(), encoder)
    # Beside a pure tone, their float32 FFT is off by 1e-3 in the quiet bins.
    walks = np.random.default_rng(0).normal(0, 0.01, 30_000).cumsum().astype(np.float32) / 9
    clips = [walks, walks[:7000]]
    model = assert_as_transformers(tmp_path, clips)
    if kind == "TDT":
        texts = [x.replace(" ⁇ ", "") for x in model.transcribe(clips)]
        assert all(texts)
        assert texts == models.their_texts(tmp_path, clips)


@pytest.mark.slow
def test_the_full_size_of_parakeet_tdt_v3(tmp_path):
    texts = real_data("wikitext/train.txt").read_text().splitlines()
    encoder = {"num_mel_bins": 128, "attention_bias": False, "convolution_bias": False}
    tokenizer = models.word_pieces(texts=texts, size=8193)
    models.write_parakeet(
        tmp_path, "TDT", tokenizer, encoder | {"scale_input": False}, decoder_hidden_size=640
    )
    clips = [read_audio(str(real_data("formats/wav/an406-fcaw-b.wav")), 16_000)]
    model = assert_as_transformers(tmp_path, clips)
    assert 6.2e8 < sum(p.numel() for p in model.parameters()) < 6.3e8
    assert model.transcribe(clips) == models.their_texts(tmp_path, clips) != [""]


@pytest.mark.parametrize("write", [None, whisper_folder, wav2vec2_folder])
def test_a_large_model_takes_over_the_memory_of_its_source(monkeypatch, tmp_path, write):
    if write:
        write(tmp_path)
    source = read_source(str(tmp_path if write else nemo_file("tdt-ctc")))
    audio = pad([sing("do re")], torch.float32)
    copied = loading.build_source_model(source)
    monkeypatch.setattr(loading, "LARGE_MODEL", 0)
    model = loading.build_source_model(source)
    assert all(
        p.data_ptr() == source.weights[name].data_ptr() for name, p in model.named_parameters()
    )
    torch.testing.assert_close(model.state_dict(), copied.state_dict())
    torch.testing.assert_close(model(*audio), copied(*audio))


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_word_pieces_survive_the_trip_to_hugging_face_and_back(kind):
    import tokenizers

    ours = models.word_pieces(kind)
    stored = piece_lists.to_hugging_face(ours, "<blank>")
    theirs = tokenizers.Tokenizer.from_str(json.dumps(stored))
    back = piece_lists.from_hugging_face(stored, range(len(ours) - 1))
    assert theirs.token_to_id("<blank>") == len(ours) - 1
    assert back.pieces() == ours.pieces()
    for text in (*PHRASES, "a cat ran all the night"):
        ids = theirs.encode(text).ids
        assert [x + 1 for x in ids] == ours.encode(text) == back.encode(text)
        assert theirs.decode(ids) == text


def test_nemos_normalizer_survives_the_converter_of_transformers(tmp_path):
    ours = elocute.load(nemo_file("ctc")).tokenizer
    back = elocute.load(models.write_parakeet(tmp_path, "CTC", ours)).tokenizer
    for text in ("enter \ufb01ve", "one  two three eighty", "é"):
        assert back.encode(text) == ours.encode(text)


@pytest.mark.parametrize("form", ["gzipped", "no joiner dropout", "in a folder"])
def test_other_forms_of_a_nemo_file(tmp_path, form):
    members = members_of(nemo_file("rnnt"))
    if form == "no joiner dropout":
        tensors = torch.load(io.BytesIO(members["model_weights.ckpt"]))
        renamed = {name.replace("joint_net.2", "joint_net.1"): x for name, x in tensors.items()}
        members["model_weights.ckpt"] = saved(renamed)
    path = write_archive(tmp_path / "m.nemo", members, "w:gz" if form == "gzipped" else "w")
    model = elocute.load(tmp_path if form == "in a folder" else path)
    torch.testing.assert_close(model.state_dict(), elocute.load(nemo_file("rnnt")).state_dict())


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("target", "nemo.collections.asr.models.EncDecMultiTaskModel"),
        ("encoder.subsampling", "striding"),
        ("encoder.subsampling_factor", 4),
        ("encoder.causal_downsampling", True),
        ("encoder.self_attention_model", "abs_pos"),
        ("encoder.att_context_size", [70, 13]),
        ("encoder.conv_norm_type", "layer_norm"),
        ("encoder.conv_context_size", "causal"),
        ("encoder.reduction", "pooling"),
        ("encoder.d_model", "wide"),
        ("preprocessor.normalize", "NA"),
        ("preprocessor.highfreq", 7600),
        ("joint.jointnet.activation", "sigmoid"),
        ("tokenizer.type", "agg"),
    ],
)
def test_a_variant_that_is_not_supported_is_named(tmp_path, key, value):
    members = with_setting(members_of(nemo_file("tdt-ctc")), key, value)
    with pytest.raises(ElocuteError, match=f"m.nemo has {key}: "):
        elocute.load(write_archive(tmp_path / "m.nemo", members))


def test_a_damaged_file_is_named_and_no_pickle_is_run(tmp_path, elocute_cli):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    whole, members = nemo_file("tdt-ctc").read_bytes(), members_of(nemo_file("tdt-ctc"))
    (tmp_path / "cut.nemo").write_bytes(whole[:400_000])
    (tmp_path / "flipped.nemo").write_bytes(whole[:500_000] + b"flip" + whole[500_004:])
    (tmp_path / "pointer.nemo").write_text("version https://git-lfs.github.com/spec/v1\n")
    write_archive(tmp_path / "trap.nemo", members | {"model_weights.ckpt": saved(Trap())})
    write_archive(tmp_path / "bare.nemo", {"model_config.yaml": members["model_config.yaml"]})
    write_archive(tmp_path / "deeper.nemo", with_setting(members, "encoder.n_layers", 3))
    write_archive(tmp_path / "shallower.nemo", with_setting(members, "encoder.n_layers", 1))
    for path in tmp_path.glob("*.nemo"):
        status, _, said = elocute_cli("transcribe", path, real_data("formats/wav/an406-fcaw-b.wav"))
        assert (status, said.count("\n"), path.name in said) == (1, 1, True), said
    assert not (tmp_path / "sprung").exists()


def test_a_folder_that_lacks_its_tokenizer_or_is_a_variant(tmp_path):
    folder = models.write_parakeet(tmp_path / "a", "CTC", models.word_pieces())
    config = json.loads((shutil.copytree(folder, tmp_path / "b") / "config.json").read_text())
    config["encoder_config"]["subsampling_factor"] = 4
    (tmp_path / "b/config.json").write_text(json.dumps(config))
    with pytest.raises(ElocuteError, match=r"has encoder_config\.subsampling_factor: 4, a variant"):
        elocute.load(tmp_path / "b")
    (folder / "tokenizer.json").unlink()
    with pytest.raises(ElocuteError, match="save its processor"):
        elocute.load(folder)
