"""`model.encoder.frozen_blocks`, against the whole encoder and against `train.freeze`."""

import pytest
import safetensors.torch
import torch
from torch.nn.utils.rnn import pad_sequence

import elocute
from elocute.data.loader.padding import pad
from elocute.runtime import machine
from elocute.speech.finetune import choices, depth, trial
from elocute.speech.models.parakeet.encoder import FastConformerConfig
from elocute.speech.train.frozen_blocks import FrozenBlocks
from tests.engine.toy import final_files
from tests.parakeet.models import SMALL
from tests.pretrained.models import clips
from tests.pretrained.test_choices import chosen_under
from tests.pretrained.test_w2v_bert import w2v_bert_folder

FROZEN = "model.encoder.frozen_blocks=1"
WIDE = {"hidden_size": 512, "intermediate_size": 64, "num_attention_heads": 8}
NO_CHANCE = "augment.time_masks=0", "augment.frequency_masks=0", "augment.speeds=[1.0]"
NO_CHANCE += "model.dropout=0", "train.precision=fp32", "optim.lr=1e-3"


@pytest.fixture(scope="module")
def w2v_bert(tmp_path_factory):
    return w2v_bert_folder(tmp_path_factory.mktemp("narrow"), add_adapter=True)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return w2v_bert_folder(tmp_path_factory.mktemp("wide"), **WIDE)


@pytest.fixture(scope="module")
def fastconformer(tmp_path_factory, manifest):
    settings = f"data.train={manifest}", *SMALL, "model.encoder.blocks=2", "train.max_steps=3"
    settings += "model.encoder.scale_input=true", "optim.warmup_steps=0", "data.valid_fraction=0"
    return elocute.train("fastconformer-tiny", *settings, out=tmp_path_factory.mktemp("run"))


@pytest.fixture
def calls(monkeypatch):
    """The lengths of the utterances that frozen blocks are run on."""
    lengths, frames = [], FrozenBlocks.frames
    monkeypatch.setattr(FrozenBlocks, "frames", lambda *x: lengths.append(x[2]) or frames(*x))
    return lengths


@torch.no_grad()
def in_two_parts(model, count):
    frozen = FrozenBlocks(model.encoder, count)
    features, lengths = model.features(*pad(clips(), torch.float32))
    lower = list(map(frozen.frames, features, lengths.tolist()))
    counts = torch.tensor([len(x) for x in lower])
    return model.encoder.upper(pad_sequence(lower, batch_first=True), counts, count)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("family", ["w2v_bert", "fastconformer"])
def test_the_two_parts_give_the_whole_encoders_frames(request, family, count):
    model = elocute.load(request.getfixturevalue(family))
    whole, lengths = model(*pad(clips(), torch.float32))
    for ours, expected, length in zip(in_two_parts(model, count), whole, lengths, strict=True):
        torch.testing.assert_close(ours[:length], expected[:length], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("family", "stem"), [("w2v_bert", "input_norm|projection"), ("fastconformer", "subsampling")]
)
def test_it_learns_what_freezing_by_name_does(request, family, stem, brief, tmp_path):
    source = request.getfixturevalue(family)
    settings = "finetune", f"model.init={source}", *brief, *NO_CHANCE, "optim.eps=1e-3"
    by_name = rf"train.freeze=['encoder\.({stem}|blocks\.0)\.']"
    ours, expected = (
        elocute.load(elocute.train(*settings, x, out=tmp_path / name)).state_dict()
        for name, x in (("ours", FROZEN), ("by-name", by_name))
    )
    torch.testing.assert_close(ours, expected, atol=1e-5, rtol=0)
    before = elocute.load(source).state_dict()
    assert not ours["encoder.blocks.1.norm.weight"].equal(before["encoder.blocks.1.norm.weight"])


def test_a_wide_model_is_run_once_and_stored_once_and_resumes(
    wide, brief, calls, tmp_path, monkeypatch
):
    settings = "finetune", f"model.init={wide}", *brief, FROZEN, "data.valid_fraction=0"
    monkeypatch.setenv("ELOCUTE_CACHE", str(tmp_path / "cache"))
    whole = elocute.train(*settings, out=tmp_path / "whole")
    with_empty_cache = len(calls)
    parts = elocute.train(*settings, "train.job_steps=3", out=tmp_path / "parts")
    assert len(calls) - with_empty_cache <= with_empty_cache - 6 * 4  # only the memory check's
    monkeypatch.setenv("ELOCUTE_CACHE", str(tmp_path / "another"))
    elocute.train(*settings, out=parts)
    assert final_files(parts) == final_files(whole)

    name = "encoder.blocks.0.attention.query.weight"
    files = {x: safetensors.torch.load_file(x) for x in whole.rglob("*.safetensors")}
    (stored,) = (x for tensors in files.values() for key, x in tensors.items() if name in key)
    before, after = (elocute.load(x).state_dict()[name] for x in (wide, whole))
    assert stored.dtype == torch.float16
    assert after.dtype == torch.float32 and after.equal(before.half().float())


def test_lora_adapts_only_the_blocks_above(w2v_bert, brief, tmp_path):
    settings = f"model.init={w2v_bert}", *brief, FROZEN, "train.lora.rank=2"
    run = elocute.train("finetune", *settings, out=tmp_path)
    (file,) = run.glob("checkpoints/step-*6/model.safetensors")
    adapted = {x.split(".attention")[0] for x in safetensors.torch.load_file(file) if "query" in x}
    assert adapted == {"encoder.blocks.1", "encoder.adapter"}


def test_more_blocks_than_it_has_are_refused(w2v_bert, brief, tmp_path):
    settings = f"model.init={w2v_bert}", *brief, "model.encoder.frozen_blocks=3"
    with pytest.raises(elocute.ElocuteError, match="3, of only 2 blocks"):
        elocute.train("finetune", *settings, out=tmp_path)


@pytest.mark.parametrize(
    ("gib", "minutes", "uses_lora", "expected"),
    [
        (64, None, False, None),
        (64, 600, False, None),
        (16, None, False, (15, "to fit 16 GiB of memory")),
        (16, None, True, None),
        (64, 60, False, (17, "to fit 60 minutes on this CPU")),
        (64, 5, False, (20, "to fit 5 minutes on this CPU")),
    ],
)
def test_the_depth_goes_by_time_and_memory(monkeypatch, gib, minutes, uses_lora, expected):
    monkeypatch.setattr(depth, "_peak_flops", lambda _: 4e11)
    monkeypatch.setattr(depth, "usable_memory", lambda: gib * 2**30)
    weights = {"encoder.blocks.0.all": torch.empty(25_000_000, device="meta")}
    config = FastConformerConfig(blocks=24, width=1024)
    assert depth.choose_depth(config, weights, 3, minutes and 60 * minutes, uses_lora) == expected


@pytest.fixture
def too_large(monkeypatch):
    monkeypatch.setattr(depth, "_LARGE_BLOCK", 0)
    monkeypatch.setattr(depth, "usable_memory", lambda: 1000)
    monkeypatch.setattr(depth, "_peak_flops", lambda _: 1.0)


def test_finetune_makes_that_choice_unless_it_is_told(w2v_bert, brief, calls, tmp_path, too_large):
    settings = "finetune", f"model.init={w2v_bert}", *brief
    elocute.train(*settings, "model.encoder.frozen_blocks=0", out=tmp_path / "told")
    assert not calls
    run = elocute.train(*settings, out=tmp_path / "chosen")
    assert calls and elocute.load(run).encoder.config.frozen_blocks == 1


@pytest.mark.parametrize(
    ("settings", "synthetic", "rank", "frozen"),
    [
        ((), 0, 16, 0),
        (("train.lora.rank=4", "train.minutes=1"), 0, 4, 0),
        (("train.lora.rank=0",), 0, 0, 1),
        ((FROZEN,), 0, 0, 1),
        ((), 0.95, 0, 1),
    ],
)
def test_real_voices_in_a_known_language_get_adapters_in_every_block(
    w2v_bert, manifest, too_large, monkeypatch, settings, synthetic, rank, frozen
):
    monkeypatch.setattr(trial, "gets_wrong", lambda *_: False)
    monkeypatch.setattr(choices, "synthetic_share", lambda _: synthetic)
    chosen = chosen_under(f"model.init={w2v_bert}", f"data.train={manifest}", *settings)
    assert (chosen["train.lora.rank"], chosen["model.encoder.frozen_blocks"]) == (rank, frozen)
    assert (chosen["optim.lr"] == 5e-4) == bool(rank)


@pytest.mark.parametrize(
    ("kind", "settings", "blocks", "frozen"),
    [
        ("Model", (), 3, 2),
        ("Model", ("model.encoder.blocks=4",), 4, 3),
        ("Model", ("model.encoder.frozen_blocks=3",), 4, 3),
        ("ForCTC", (), 4, 3),
    ],
)
def test_a_bare_encoder_that_is_too_large_loses_its_highest_blocks(
    manifest, tmp_path, too_large, monkeypatch, kind, settings, blocks, frozen
):
    monkeypatch.setattr(trial, "gets_wrong", lambda *_: True)
    source = w2v_bert_folder(tmp_path, kind, num_hidden_layers=4)
    chosen = chosen_under(f"model.init={source}", f"data.train={manifest}", *settings)
    assert chosen["model.encoder.blocks"] == blocks
    assert chosen["model.encoder.frozen_blocks"] == frozen


def test_a_slow_encoder_with_no_head_is_validated_on_fewer_utterances(
    manifest, tmp_path, monkeypatch
):
    monkeypatch.setattr(depth, "_peak_flops", lambda _: 1e6)
    bare = w2v_bert_folder(tmp_path / "bare", kind="Model")
    settings = (
        f"model.init={bare}",
        f"data.train={manifest}",
        "train.minutes=1",
        "train.job_steps=1",
    )
    run = elocute.train("finetune", *settings, out=tmp_path / "run")
    assert "valid_sample: 32" in (run / "config.yaml").read_text()


def test_a_container_limits_the_memory(tmp_path):
    for name, text in {"proc/self/cgroup": "0::/a", "sys/fs/cgroup/a/memory.max": "4096"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert machine.usable_memory(tmp_path) == 4096 < machine.usable_memory(tmp_path / "none")
