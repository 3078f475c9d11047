"""Models by name, from a mock hub under the real client."""

import json
import shutil

import huggingface_hub
import pytest
import torch

from elocute.importers.base import read_source
from elocute.io import hub as hub_client
from elocute.io import rate_limits
from elocute.runtime.errors import ElocuteError
from tests.parakeet.models import (
    members_of,
    nemo_file,
    with_setting,
    word_pieces,
    write_archive,
    write_parakeet,
)

WEIGHTS = "model.safetensors"


def folder_with(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def test_a_cached_model_prints_nothing_and_needs_no_network(hub, wav2vec2, capfd, monkeypatch):
    name = hub.publish("ana/tones", wav2vec2)
    first = read_source(name)
    torch.testing.assert_close(first.weights, read_source(str(wav2vec2)).weights)
    hub.requests.clear()
    capfd.readouterr()
    assert read_source(name).pinned == read_source(first.pinned).pinned == first.pinned
    assert hub.requests == []
    hub.is_down = True
    monkeypatch.setattr(hub_client, "_TRUSTED_SECONDS", 0)
    assert read_source(name).pinned == read_source(f"{name}@main").pinned == first.pinned
    assert capfd.readouterr() == ("", "")


def test_a_newer_commit_is_taken_by_its_branch_or_after_an_hour(hub, wav2vec2, monkeypatch):
    name = hub.publish("ana/tones", wav2vec2)
    seen = [read_source(name).pinned]
    hub.publish(name, wav2vec2)
    seen.append(read_source(f"{name}@main").pinned)
    hub.publish(name, wav2vec2)
    assert read_source(name).pinned == seen[1]
    monkeypatch.setattr(hub_client, "_TRUSTED_SECONDS", 0)
    seen.append(read_source(name).pinned)
    assert seen == [f"{name}@{commit}" for commit in hub.files]


def test_what_another_program_has_cached_is_completed_or_used_offline(hub, wav2vec2):
    partly, wholly = hub.publish("ana/part", wav2vec2), hub.publish("ana/whole", wav2vec2)
    huggingface_hub.snapshot_download(wholly)
    for file in ("config.json", WEIGHTS):
        huggingface_hub.hf_hub_download(partly, file)
    assert "ctc.weight" in read_source(partly).weights
    hub.is_down = True
    assert "ctc.weight" in read_source(wholly).weights


def test_each_failure_has_its_own_advice(hub, wav2vec2):
    hub.gated.add(hub.publish("ana/gated", wav2vec2))
    for name, advice in (
        ("ana/gated", "gated on the hub. Accept its terms"),
        ("ana/gaetd", "no such file or folder, and the hub shows no such name. Check the spelling"),
        ("ana/gated@v9", "no such branch"),
    ):
        with pytest.raises(ElocuteError, match=advice):
            read_source(name)
    hub.is_down = True
    with pytest.raises(ElocuteError, match="the hub cannot be reached"):
        read_source("ana/other")


def test_a_local_folder_hides_nothing_and_the_licence_comes_along(
    hub, wav2vec2, tmp_path, monkeypatch
):
    folder = shutil.copytree(wav2vec2, tmp_path / "ana" / "copy")
    (folder / "README.md").write_bytes(b"\xef\xbb\xbf---\r\nlicense: cc-by-nc-4.0\r\n---\r\n# Hi")
    monkeypatch.chdir(tmp_path)
    assert read_source(hub.publish("ana/tones", folder)).license == "cc-by-nc-4.0"
    hub.requests.clear()
    with pytest.raises(ElocuteError, match=r"no such file or folder$"):
        read_source("ana/typo.nemo")
    assert hub.requests == []


@pytest.mark.parametrize(
    ("config", "weights", "named"),
    [
        ({"model_type": "sew"}, WEIGHTS, "is a sew model"),
        ({"model_type": "wav2vec2-bert", "hidden_act": "gelu"}, WEIGHTS, "has hidden_act: gelu"),
        ({"model_type": "wav2vec2", "add_adapter": True}, WEIGHTS, "has add_adapter"),
        ({"model_type": "hubert", "quantization_config": {"bits": 4}}, WEIGHTS, "is quantised"),
        ({"model_type": "bert", "is_decoder": True}, WEIGHTS, "is_decoder is set"),
        ({"model_type": "whisper", "n_audio_state": 384}, "weights.npz", "is an MLX model"),
        ({"preprocessor": {}, "encoder": {}}, WEIGHTS, "is an MLX model"),
        ({"suppress_ids": []}, "model.bin vocabulary.txt", "is a CTranslate2 model"),
        ({"model_type": "whisper"}, "onnx/encoder_model.onnx", "is an ONNX model"),
        ({"model_type": "bert"}, "flax_model.msgpack", "is a Flax model"),
        ({}, "ggml-tiny.bin", "is a ggml or GGUF model"),
        ({}, "hyperparams.yaml asr.ckpt", "is a SpeechBrain model"),
        ({"layers": 3}, WEIGHTS, "no config.json that states their model_type"),
        ({}, "a.nemo b.nemo", "holds several .nemo files"),
        ({}, "tiny.pt", r"one of these in it:\n  tiny\.pt"),
    ],
)
def test_what_cannot_be_taken_is_named_before_it_is_downloaded(
    hub, tmp_path, config, weights, named
):
    files = {"config.json": config} | dict.fromkeys(weights.split(), "weights")
    folder = folder_with(tmp_path / "model", files)
    for name in (hub.publish("ana/odd", folder), str(folder)):
        with pytest.raises(ElocuteError, match=named):
            read_source(name)
    assert hub.fetched == {"config.json"}


@pytest.mark.parametrize(
    ("name", "start", "named"),
    [
        ("tiny.bin", "lmgg", "is a ggml"),
        ("model.onnx", "\b", "is an ONNX model"),
        (WEIGHTS, "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_a_file_of_another_runtime_is_named(tmp_path, name, start, named):
    with pytest.raises(ElocuteError, match=named):
        read_source(str(folder_with(tmp_path, {name: start}) / name))


@pytest.mark.parametrize("beside", ["nothing", "its other form", "an unknown model"])
def test_a_nemo_file_is_taken_with_its_settings(hub, tmp_path, beside, caplog):
    folder = tmp_path / "model"
    if beside == "its other form":
        write_parakeet(folder, "TDT", word_pieces())
    elif beside == "an unknown model":
        folder_with(folder, {"config.json": {"model_type": "other"}, WEIGHTS: "weights"})
    (folder / "nemo").mkdir(parents=True)
    shutil.copy(nemo_file("tdt-ctc"), folder / "nemo/m.nemo")
    source = read_source(hub.publish("ana/bird", folder))
    assert source.untouched == read_source(str(nemo_file("tdt-ctc"))).untouched
    assert "model.head.loss.omega" in source.untouched
    assert WEIGHTS not in hub.fetched
    hub.requests.clear()
    assert read_source("ana/bird").pinned == source.pinned
    assert (hub.requests, caplog.text) == ([], "")


def test_a_nemo_variant_is_refused_by_its_config_alone(hub, tmp_path):
    members = with_setting(members_of(nemo_file("tdt-ctc")), "encoder.global_tokens", 1)
    (tmp_path / "model").mkdir()
    archive = write_archive(tmp_path / "model/m.nemo", dict(sorted(members.items(), reverse=True)))
    with pytest.raises(ElocuteError, match=r"ana/bird has encoder\.global_tokens: 1"):
        read_source(hub.publish("ana/bird", archive.parent))
    assert hub.bytes_sent < archive.stat().st_size / 10


def test_the_rate_limit_is_waited_for(hub, wav2vec2, monkeypatch):
    waits = []
    monkeypatch.setattr(rate_limits.time, "sleep", waits.append)
    hub.refusals = [{"RateLimit": '"api";r=0;t=200'}, {"Retry-After": 70}]
    read_source(hub.publish("ana/tones", wav2vec2))
    assert [x for x in waits if x > 1] == [200, 70]
    hub.refusals = [{}] * 50
    with pytest.raises(ElocuteError, match=r"rate limit is used up.*hf auth login"):
        read_source(hub.publish("ana/more", wav2vec2))
