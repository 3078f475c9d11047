"""The old programs' own files, through their own command lines. Only paths and sizes change."""

import json
import math
import re
import shutil
import sys

import librosa
import numpy as np
import pytest
import torch
import yaml

import elocute
from elocute.compat.launch import flags as launcher
from elocute.data.tokenizers.training import train_tokenizer
from elocute.engine.optimizers.schedule import learning_rate
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.speech.models.mlperf.features import FambenchFeaturesConfig
from elocute.task.origin import origin_of
from tests.corpora import SMALL_MODEL, real_data, sing
from tests.engine.toy import logged
from tests.old_configs import write_old_manifests

FLEET_CONFIGS = [
    f"ernie{name}.json"
    for name in (
        "_config",
        "_base_config",
        "_small_base_config",
        "_untie12_config",
        "_untie48_config",
        "_174b_config_proj",
        "_230b_config_proj",
    )
]
SMALL_ERNIE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
ERNIE_FLAGS = "--global_bsz 2 --micro_bsz 2 --num_train_steps 2 --warmup_steps 1".split()
SMALL_CONFORMER = {"dmodel": 16, "num_blocks": 1, "filters": 4, "rnn_units": 8, "joint_dim": 8}
SMALL_CONFORMER |= {"embed_dim": 8, "num_epochs": 1, "log_interval_steps": 1}


def upstream(name):
    return real_data(f"upstream/{name}")


def with_values(source, target, values):
    """A copy of a YAML file, with these keys' values replaced where they stand."""
    text = source.read_text()
    for key, value in values.items():
        text = re.sub(
            rf"(?m)^( *(?:encoder_|prediction_)?{key}:).*(\n *- .*)*", rf"\1 {value}", text
        )
    target.write_text(text)
    return target


def losses(run):
    return [record["loss"] for record in logged(run) if "loss" in record]


def assert_takes_steps(result, run):
    assert result[0] == 0, result[2]
    assert len(losses(run)) >= 2
    assert all(map(math.isfinite, losses(run)))


@pytest.mark.parametrize("name", FLEET_CONFIGS)
def test_fleet(elocute_cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config").mkdir()
    shutil.copy(upstream("fleet/30k-clean.vocab.albert"), "config")
    config = json.loads(upstream(f"fleet/{name}").read_text()) | SMALL_ERNIE | {"emb_size": 8}
    (tmp_path / "config/ernie_config.json").write_text(json.dumps(config))
    later = "--init_checkpoint_step -1 --use_quantize false --exported_fetch_var_names fc_1.tmp_1"
    flags = "--data_dir", upstream("fleet/part-00000.10"), "--max_seq_len", 64, *later.split()
    result = elocute_cli("ernie", *ERNIE_FLAGS, *flags)
    assert_takes_steps(result, tmp_path / "output")
    assert "--exported_fetch_var_names has no effect" in result[2]
    assert losses(tmp_path / "output")[0] == pytest.approx(math.log(30_000), abs=4)


def test_ernie_1(elocute_cli, tmp_path):
    config = json.loads(upstream("ernie1/ernie_config.json").read_text()) | SMALL_ERNIE
    (tmp_path / "small.json").write_text(json.dumps(config))
    flags = ["--ernie_config_file", tmp_path / "small.json", "--output_dir", tmp_path / "run"]
    flags += ["--vocab_file", upstream("ernie1/vocab.txt")]
    flags += ["--data_dir", upstream("ernie1/demo_valid_set.gz")]
    printed = yaml.safe_load(elocute_cli("ernie", *flags, "--print_config")[1])
    assert printed["train"]["max_epochs"] is None
    assert printed["model"]["bert"]["epsilon"] == 1e-5
    assert printed["pretrain"]["sentence_task"] == "next_sentence"
    assert_takes_steps(elocute_cli("ernie", *flags, *ERNIE_FLAGS), tmp_path / "run")


def test_fleets_launch_line():
    line = "--gpus=0,1,2,3 --log_dir out/log --run_mode=collective ernie --num_mp=2"
    flags = launcher.parser().parse_args(line.split())
    assert (flags.selected_gpus, flags.split_log_path) == (list("0123"), "out/log")
    assert (flags.training_script, flags.arguments) == ("ernie", ["--num_mp=2"])


@pytest.fixture
def tfasr(elocute_cli, tmp_path, manifest, monkeypatch, one_core):
    monkeypatch.chdir(tmp_path)
    write_old_manifests(manifest, tmp_path, 0.2)
    places = {"train_paths": "[valid.tsv]", "eval_paths": "null", "test_paths": "null"}
    places |= {
        "outdir": "run",
        "tfrecords_dir": "shards",
        "vocabulary": upstream("tfasr/english.txt"),
    }

    def run(name, *flags, **values):
        values = SMALL_CONFORMER | places | values
        with_values(upstream(f"tfasr/{name}.yml"), tmp_path / "config.yml", values)
        return elocute_cli("tfasr", *flags)

    return run


@pytest.mark.parametrize("version", ["v0.2.5", "v0.3.0", "v0.4.5", "v0.5.5", "v0.6.4", "v0.7.0"])
def test_tfasr(tfasr, tmp_path, version):
    result = tfasr(f"{version}-conformer", "--tfrecords", "--tfrecords_shards", 2, "--bfs", 100)
    assert_takes_steps(result, tmp_path / "run")
    assert len(list((tmp_path / "shards").iterdir())) == 2
    config = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    assert config["train"]["gradient_accumulation_steps"] == 1
    assert ("states_dir has no effect" in result[2]) == (version == "v0.7.0")


def test_tfasrs_keys_that_its_stock_file_lacks(tfasr, tmp_path):
    keys = "0.5\n  encoder_depth_multiplier: 2\n  additional_properties: {mine: 1}"
    result = tfasr("v0.6.4-conformer", fc_factor=keys)
    assert_takes_steps(result, tmp_path / "run")
    assert "additional_properties has no effect" in result[2]
    assert elocute.load("run").encoder.blocks[0].convolution.depthwise.out_channels == 32


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("contextnet", "ContextNet"),
        ("jasper", "Jasper"),
        ("deepspeech2", "DeepSpeech2"),
        ("streaming_transducer", "the streaming transducer"),
    ],
)
def test_tfasrs_other_models_are_named(elocute_cli, name, model):
    status, _, err = elocute_cli("tfasr", "--config", upstream(f"tfasr/v0.6.4-{name}.yml"))
    assert (status, f"is of {model}, and" in err) == (1, True), err


@pytest.mark.parametrize(("name", "flags"), [("mlcommons", []), ("fambench", ["--nodali"])])
def test_mlperf(elocute_cli, tmp_path, manifest, monkeypatch, name, flags):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOCAL_RANK", "0")
    (tmp_path / "data").mkdir()
    write_old_manifests(manifest, tmp_path / "data", 0.2)
    tokenizer = build_config(draft_of("rnnt-mlperf")).task.tokenizer
    pieces = train_tokenizer(tokenizer, ["do re mi fa"] * 9, set("do re mi fa"))
    (tmp_path / "pieces.model").write_bytes(pieces.to_bytes())
    values = {"sentpiece_model": "pieces.model", "enc_n_hid": 8, "pred_n_hid": 8, "joint_n_hid": 8}
    with_values(upstream(f"mlperf/{name}.yaml"), tmp_path / "model.yaml", values)
    line = (
        "--local-rank=0 mlperf-rnnt --model_config model.yaml --dataset_dir data --output_dir run "
        "--train_manifests data/train.json --val_manifests valid.json --batch_size 8 --epochs 1 "
        "--grad_accumulation_steps 1 --log_frequency 1 --prefetch_factor 2"
    )
    result = elocute_cli(*line.split(), *flags)
    assert_takes_steps(result, tmp_path / "run")
    assert re.findall("warning: (.*?) has no effect", result[2]) == [
        "--prefetch_factor",
        *["features.window_ms", "features.dither", "features.hop_ms"] * bool(flags),
    ]
    config = origin_of(elocute.load("run")).config
    expected = ("fambench", "none") if flags else ("mlperf", "utterance_bins")
    assert (config.features.kind, config.model.encoder.normalize) == expected


def test_the_features_without_dali(tmp_path):
    clips = [sing("do re mi"), 0.1 * sing("fa")]
    padded = torch.nn.utils.rnn.pad_sequence([*map(torch.from_numpy, clips)], batch_first=True)
    frontend = FambenchFeaturesConfig(kind="fambench").build(tmp_path, 0)
    features, counts = frontend(padded, torch.tensor([*map(len, clips)]))
    settings = {"n_fft": 512, "hop_length": 256, "n_mels": 80, "pad_mode": "reflect"}
    for clip, ours, count in zip(clips, features, counts, strict=True):
        energies = librosa.feature.melspectrogram(
            y=clip, sr=16_000, htk=True, norm=None, **settings
        )
        np.testing.assert_allclose(
            ours[:count].T, librosa.power_to_db(energies, top_db=20), atol=1e-3
        )


def test_lingvo(elocute_cli, tmp_path, manifest):
    (tmp_path / "a.yaml").write_text(f"extends: [conformer-tiny, {upstream('lingvo/params.txt')}]")
    config = build_config(draft_of(tmp_path / "a.yaml"))
    optim = config.engine.optim
    assert (config.task.data.batch_size, config.engine.reporting_job) == (48, "evaler")
    assert (optim.name, optim.betas, optim.eps, optim.clip_norm) == ("adamw", (0.9, 0.999), 1e-6, 1)
    rates = [learning_rate(optim, step + 1, 4 * 10**6) for step in (0, 50_000, 150_000, 10**6)]
    assert rates == pytest.approx([2.5e-4, 2.5e-4, 1.25e-4, 2.5e-6])
    sizes = f"data.train={manifest}", *SMALL_MODEL, "train.max_steps=2", "train.log_every=1"
    result = elocute_cli("train", tmp_path / "a.yaml", *sizes, "--out", tmp_path / "run")
    assert_takes_steps(result, tmp_path / "run")
    assert re.findall(r"\n  (\S+) : ", result[2]) == [
        "input.file_datasource.file_pattern",
        "task.train.grad_norm_to_clip_to_zero",
        "task.train.l2_regularizer_weight",
        "task.train.vn_start_step",
        "task.train.vn_std",
    ]


def test_lingvos_summaries_need_no_tensorboard(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    draft = draft_of({"extends": ["conformer-tiny", upstream("lingvo/params.txt")]})
    assert not build_config(draft).engine.train.summary_interval_steps
