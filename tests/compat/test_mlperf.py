import json
import subprocess
import sys

import pytest
import torch
import yaml
from torch import nn

import elocute
from elocute.data.tokenizers.characters import Characters
from elocute.data.tokenizers.stored import save_tokenizer
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.store.checkpoints import read_checkpoint
from tests.engine.toy import logged
from tests.old_configs import MLPERF, write_config, write_old_manifests

TINY = {"rnnt": {"enc_n_hid": 12, "pred_n_hid": 8, "joint_n_hid": 10}}


@pytest.fixture
def mlperf(tmp_path, manifest, elocute_cli):
    write_old_manifests(manifest, tmp_path, 0.2)

    def run(*flags, changes=(TINY,)):
        config = write_config(tmp_path / "model.yaml", MLPERF, *changes)
        files = [
            f"--model_config={config}",
            "--dataset_dir",
            tmp_path,
            "--output_dir",
            tmp_path / "run",
        ]
        manifests = "--train_manifests train.json --val_manifests valid.json".split()
        return elocute_cli("mlperf-rnnt", *files, *manifests, *flags)

    return run


def test_the_references_defaults_are_the_recipe(mlperf, tmp_path):
    status, out, err = mlperf("--print_config", changes=())
    (tmp_path / "printed.yaml").write_text(out)
    printed, recipe = (
        build_config(draft_of(x)) for x in (tmp_path / "printed.yaml", "rnnt-mlperf")
    )
    assert (status, err) == (0, "")
    assert printed.engine.optim == recipe.engine.optim
    assert printed.task.augment == recipe.task.augment
    assert printed.task.data.batch_size == 128
    assert printed.task.data.chunk_size == 16
    assert printed.engine.train.target == 0.058
    save_tokenizer(Characters(map(chr, range(1023)), has_unknown=False), tmp_path)
    for config in (printed, recipe):
        model = config.task.build_model(tmp_path)
        sizes = [parameter.numel() for parameter in model.parameters()]
        assert (sum(sizes), len(sizes)) == (49_006_080, 35)


def test_lstms_start_as_the_references(tmp_path):
    settings = ["model.encoder.width=64", "model.head.predictor.width=64"]
    save_tokenizer(Characters("ab"), tmp_path)
    model = build_config(draft_of("rnnt-mlperf", settings)).task.build_model(tmp_path)
    for lstm in (model.encoder.first, model.encoder.second, model.predictor.lstm):
        assert (lstm.bias_ih_l1[64:128] == 0.5).all()
        assert not lstm.bias_hh_l1[64:128].any()
        assert lstm.weight_hh_l0.abs().max().item() == pytest.approx(0.5 / 8, rel=0.01)


@pytest.mark.thorough
def test_logs_pass_the_checker_and_a_job_resumes(mlperf, tmp_path):
    flags = "--batch_size 4 --grad_acc 2 --lr 0.03 --warmup 1 --ema 0.5 --log_freq 8".split()
    flags += ["--epochs", 30, "--val_frequency", 10, "--target", 0.9, "--mlperf", "--log_norm"]
    flags += ["--fb5logger", tmp_path / "fb5/log", "--keep_milestones", 1]
    wider = [
        {
            "rnnt": {
                "enc_n_hid": 48,
                "joint_n_hid": 32,
                "pred_n_hid": 32,
                "enc_post_rnn_layers": 1,
                "enc_pre_rnn_layers": 1,
            }
        }
    ]
    assert '"status": "aborted"' in mlperf(*flags, "--epochs_this_job", 2, changes=wider)[1]
    assert "add --resume" in mlperf(*flags, changes=wider)[2]
    assert '"status": "success"' in mlperf(*flags, "--resume", changes=wider)[1]
    run, last = tmp_path / "run", logged(tmp_path / "run")[-1]
    assert (run / "checkpoints/step-00000008").exists()

    checker = [sys.executable, "-m", "mlperf_logging.compliance_checker", "--usage", "training"]
    checked = subprocess.run(
        [*checker, "--ruleset", "3.1.0", run / "RNNT.log"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (checked.returncode, "SUCCESS" in checked.stdout + checked.stderr) == (0, True), (
        checked.stderr
    )

    header, start, stop = map(json.loads, (tmp_path / "fb5/log").read_text().splitlines())
    assert [x["key"] for x in (header, start, stop)] == ["header", "run_start", "run_stop"]
    assert (stop["num_batches"], stop["batch_size"]) == (last["step"] - 16, 4)
    records = [json.loads(line[5:]) for line in (run / "nvlog.json.1").read_text().splitlines()]
    assert records[-1]["data"]["dev_ema_wer"] == 100 * last["valid_wer"]
    first = next(x for x in records if x["step"] == [3, 8, 8])["data"]
    assert first["train_lrate"] == 0.03
    assert first["train_grad-norm"] > 0
    assert "train_wer" in first


@pytest.mark.parametrize(
    ("flags", "change", "message"),
    [
        ("--batch_size 9", {}, "must divide --batch_size"),
        ("", {}, "fewer than one batch of 128"),
        ("--lr -1", {}, "--lr: optim.lr should be"),
        (
            "",
            {"rnnt": {"enc_n_hidden": 3}},
            "rnnt.enc_n_hidden is an unknown key. Did you mean enc_n_hid?",
        ),
        ("", {"rnnt": {"in_feats": 80}}, "which is 240"),
        ("", {"rnnt": {"pred_dropout": "lots"}}, "rnnt.pred_dropout"),
        ("", {"input_train": 3}, "input_train should hold keys"),
    ],
)
def test_mistakes(mlperf, flags, change, message):
    status, _, err = mlperf(*flags.split(), changes=[TINY, change])
    assert (status, message in err) == (1, True), err


def reference_model():
    """As the reference lays it out: time first, and blank last."""

    def stack(inputs, width, layers):
        return nn.ModuleDict({"lstm": nn.LSTM(inputs, width, layers)})

    return nn.ModuleDict(
        {
            "encoder": nn.ModuleDict({"pre_rnn": stack(240, 12, 2), "post_rnn": stack(24, 12, 3)}),
            "prediction": nn.ModuleDict({"embed": nn.Embedding(28, 8), "dec_rnn": stack(8, 8, 2)}),
            "joint_pred": nn.Linear(8, 10),
            "joint_enc": nn.Linear(12, 10),
            "joint_net": nn.Sequential(nn.ReLU(), nn.Identity(), nn.Linear(10, 29)),
        }
    )


@pytest.fixture
def reference(tmp_path):
    model, average = reference_model(), reference_model()
    parts = [["encoder"], ["prediction"], ["joint_enc", "joint_pred", "joint_net"]]
    optimizer = torch.optim.Adam(
        [{"params": [p for x in part for p in model[x].parameters()]} for part in parts]
    )
    sum(p.square().sum() for p in model.parameters()).backward()
    optimizer.step()
    stored = optimizer.state_dict()
    for group in stored["param_groups"]:  # Apex counts there
        group["step"] = 24
    stored["state"] = {
        i: {k: x for k, x in slots.items() if k != "step"} for i, slots in stored["state"].items()
    }
    checkpoint = {"epoch": 3, "best_wer": 1e6, "amp": None, "optimizer": stored}
    checkpoint |= {"state_dict": model.state_dict(), "ema_state_dict": average.state_dict()}
    torch.save(checkpoint, path := tmp_path / "RNN-T_epoch3_checkpoint.pt")
    return path, model, average, optimizer


def test_a_converted_checkpoint_gives_the_references_logits(reference, elocute_cli, tmp_path):
    path, _, theirs, _ = reference
    assert (
        "joint_net.2.weight --> joiner.output.weight [29, 10]"
        in elocute_cli("convert", path, "--out", tmp_path / "r")[1]
    )
    ours = elocute.load(tmp_path / "r")
    features = torch.randn(1, 36, 80)
    labels = torch.tensor([[27, 0, 5]])
    x = theirs.encoder.pre_rnn.lstm(features.reshape(12, 1, 240))[0]
    x = theirs.joint_enc(theirs.encoder.post_rnn.lstm(x.reshape(6, 1, 24))[0])
    y = torch.cat([torch.zeros(1, 1, 8), theirs.prediction.embed(labels.T)])
    expected = theirs.joint_net(
        x + theirs.joint_pred(theirs.prediction.dec_rnn.lstm(y)[0]).transpose(0, 1)
    )
    enc = ours.joiner.from_encoder(ours.encoder.encode(features, torch.tensor([36])))
    logits = ours.joiner(
        enc.transpose(0, 1), ours.joiner.from_predictor(ours.predictor(labels + 1))
    )
    torch.testing.assert_close(logits.roll(-1, 2), expected)
    assert ours.tokenizer.decode((labels + 1)[0].tolist()) == "' e"


def test_ckpt_goes_on_with_the_epoch_the_moments_and_the_average(reference, mlperf, tmp_path):
    path, model, average, optimizer = reference
    flags = ["--batch_size", 8, "--epochs", 3, "--ckpt", path]
    assert mlperf(*flags)[0] == 0
    state, groups = read_checkpoint(tmp_path / "run/checkpoints/step-00000012")
    assert torch.equal(groups["model"]["joiner.from_encoder.bias"], model.joint_enc.bias)
    assert torch.equal(groups["ema"]["joiner.from_encoder.bias"], average.joint_enc.bias)
    for ours, theirs in (("from_encoder", model.joint_enc), ("from_predictor", model.joint_pred)):
        assert torch.equal(
            groups["optimizer"][f"joiner.{ours}.bias.exp_avg"],
            optimizer.state[theirs.bias]["exp_avg"],
        )
    assert groups["optimizer"]["joiner.output.bias.step"] == 24
    assert mlperf(*flags, "--epochs", 4, "--resume")[0] == 0
    assert (state["complete"], logged(tmp_path / "run")[-1]["step"]) == (True, 16)


def test_a_checkpoint_from_beyond_the_last_epoch_is_refused(reference, mlperf):
    status, _, err = mlperf("--batch_size", 8, "--epochs", 2, "--ckpt", reference[0])
    assert status == 1
    assert "would start after step 12 and end at step 8" in err


def test_a_checkpoint_that_is_damaged_or_holds_code_is_refused(reference, elocute_cli, tmp_path):
    path, model, *_ = reference
    data = bytearray(path.read_bytes())
    data[data.index(model.joint_enc.weight.detach().numpy().tobytes()) + 9] ^= 1
    path.write_bytes(data)
    torch.save({"state_dict": yaml.SafeLoader}, tmp_path / "code.pt")
    for name in (path, tmp_path / "code.pt"):
        assert (
            "is damaged, or holds more than tensors"
            in elocute_cli("convert", name, "--out", tmp_path / "r")[2]
        )
