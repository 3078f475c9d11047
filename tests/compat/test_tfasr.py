import math

import pytest
import torch

import elocute
from elocute.data.tokenizers.stored import save_tokenizer
from elocute.data.tokenizers.training import train_tokenizer
from elocute.engine.optimizers.schedule import learning_rate
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.speech.models.tfasr.encoder import TfasrEncoderConfig, _Attention
from tests.engine.toy import logged, saved_steps
from tests.old_configs import SMALL_TFASR, TFASR, write_config, write_old_manifests


@pytest.fixture
def tfasr(tmp_path, manifest, elocute_cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_old_manifests(manifest, tmp_path, 0.2)

    def run(*flags, changes=()):
        write_config(tmp_path / "config.yml", TFASR, *changes)
        return elocute_cli("tfasr", *flags)

    return run


def printed(tfasr, tmp_path, *flags, changes=()):
    status, out, err = tfasr("--print_config", *flags, changes=changes)
    assert (status, err) == (0, "")
    (tmp_path / "printed.yaml").write_text(out)
    return build_config(draft_of(tmp_path / "printed.yaml"))


def test_the_stock_model_has_the_originals_size(tfasr, tmp_path):
    config = printed(tfasr, tmp_path, "--tbs", 6, "--max_ckpts", 4)
    save_tokenizer(train_tokenizer(config.task.tokenizer, [], set()), tmp_path)
    model = config.task.build_model(tmp_path)
    size = sum(p.numel() for p in model.parameters() if p.requires_grad)
    assert size - model.joiner.from_predictor.bias.numel() == 9_694_749
    assert model.tokenizer.encode(" az'") == [1, 2, 27, 28]
    assert config.task.data.batch_size == 6
    assert config.task.data.valid_batch_size == 6
    assert config.engine.checkpoint.keep_last == 4


@pytest.mark.parametrize("warmup", [100, 10_000])
def test_the_schedule_at_every_step(tfasr, tmp_path, warmup):
    change = {"learning_config": {"optimizer_config": {"warmup_steps": warmup}}}
    optim = printed(tfasr, tmp_path, changes=[change]).engine.optim
    expected = [min(0.05, s**-0.5, s * warmup**-1.5) / 12 if s else 0 for s in range(2 * warmup)]
    assert [learning_rate(optim, s + 1, 10**6) for s in range(2 * warmup)] == pytest.approx(
        expected
    )


def test_relative_attention_follows_its_formula():
    torch.manual_seed(0)
    layer = _Attention(TfasrEncoderConfig(width=8, heads=2, head_width=3))
    x = torch.randn(1, 5, 8)
    for parameter in layer.parameters():
        parameter.data.normal_()
    q, k, v = (
        linear(layer.norm(x[0])).view(5, 2, 3) for linear in (layer.query, layer.key, layer.value)
    )
    scores = torch.zeros(2, 5, 5)
    for i, j in ((i, j) for i in range(5) for j in range(5)):
        angles = (i - j) / 10_000 ** (torch.arange(0, 8, 2) / 8)
        position = layer.position(torch.cat([angles.sin(), angles.cos()])).view(2, 3)
        both = (q[i] + layer.content_bias[:, 0]) * k[j] + (
            q[i] + layer.position_bias[:, 0]
        ) * position
        scores[:, i, j] = both.sum(1) / math.sqrt(3)
    expected = layer.output(torch.einsum("hij,jhd->ihd", scores.softmax(2), v).flatten(1))
    torch.testing.assert_close(
        layer(x, torch.ones(1, 5, dtype=torch.bool))[0], expected, atol=1e-4, rtol=1e-4
    )


def test_shards_are_written_once_and_the_run_resumes(tfasr, tmp_path):
    (tmp_path / "letters").write_text("# a comment\n \nD\no\nr\ne\nm\ni\nf\na\n")

    def changes(epochs):
        running = {"num_epochs": epochs, "save_interval_steps": 2, "log_interval_steps": 1}
        return [
            SMALL_TFASR,
            {
                "learning_config": {"running_config": running},
                "decoder_config": {"vocabulary": "letters"},
            },
        ]

    flags = ("--tfrecords", "--cache", "--max_ckpts", 2, "--devices", 0, 1, "--mxp")
    status, _, err = tfasr(*flags, changes=changes(1))
    assert status == 0
    assert "Model: " in err
    assert ("--devices has no effect" in err) != torch.cuda.is_available()
    shards = {path: path.stat().st_mtime_ns for path in (tmp_path / "shards").iterdir()}
    assert {x.name for x in shards} == {
        f"{x}_{n}.tfrecord" for x in ("train", "eval") for n in range(1, 17)
    }
    (tmp_path / "train.tsv").unlink()
    assert tfasr(*flags, changes=changes(2))[0] == 0
    assert shards == {path: path.stat().st_mtime_ns for path in shards}
    assert [x["step"] for x in logged(tmp_path / "run") if "loss" in x] == list(range(1, 9))
    assert saved_steps(tmp_path / "run")[-2:] == [6, 8]
    assert elocute.load(tmp_path / "run").tokenizer.encode("do x") == [2, 3, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_config": {"mha_type": "local"}}, "use one of relmha, mha"),
        ({"model_config": {"dmodel": "wide"}}, "model_config.dmodel should be a positive number"),
        (
            {"learning_config": {"augmentations": {"after": {"time_mask": None}}}},
            "Did you mean time_masking?",
        ),
        (
            {"learning_config": {"dataset_config": {"tfrecords_dir": None}}},
            "is needed with --tfrecords",
        ),
    ],
)
def test_mistakes(tfasr, change, message):
    status, _, err = tfasr("--tfrecords", changes=[change])
    assert (status, message in err, "config.yml:" in err) == (1, True, True), err
