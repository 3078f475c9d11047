import json
import shutil

import pytest
import torch
import yaml

import elocute
from tests.engine.toy import logged, saved_steps
from tests.text.corpora import TOKENS, write_fleet

CONFIG = {
    "hidden_size": 16,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "emb_size": 8,
    "emb_mapping_in": True,
    "vocab_size": 64,
    "max_position_embeddings": 32,
    "sent_type_vocab_size": 4,
    "hidden_act": "gelu.approximate",
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
    "param_share": "outer_share",
    "n_layer_per_block": 2,
}
SHORT = "--max_seq_len 32 --global_bsz 8 --micro_bsz 4 --num_train_steps 6 --warmup_steps 2".split()


@pytest.fixture
def ernie(tmp_path, elocute_cli, monkeypatch):
    """With the files where the flags' defaults expect them."""
    monkeypatch.chdir(tmp_path)
    for name in ("config", "data"):
        (tmp_path / name).mkdir()
    (tmp_path / "config/ernie_config.json").write_text(json.dumps(CONFIG))
    tokens = ["<pad>", "<unk>", *TOKENS[2:]]
    (tmp_path / "config/vocab.txt").write_text("".join(f"{x}\t{i}\n" for i, x in enumerate(tokens)))
    sentences = [
        ([5 + (d + s) % 9, 20, 21, 22], [0, 3, 3, -1]) for d in range(1) for s in range(30)
    ]
    write_fleet(tmp_path / "data/part-0", [sentences] * 9)
    return lambda *flags: elocute_cli("ernie", *flags)


def test_defaults(ernie):
    config = yaml.safe_load(ernie("--print_config", "--use_lamb", "T", "--use_recompute", "yes")[1])
    train, optim = config["train"], config["optim"]
    assert config["data"]["batch_size"] == 256
    assert train["gradient_accumulation_steps"] == 16
    assert train["max_steps"] == 1_500_000
    assert optim["name"] == "lamb"
    assert optim["warmup_steps"] == 10_000
    assert train["seed"] == 2021
    assert train["activation_checkpointing"] is False
    assert config["model"]["bert"]["activation"] == "gelu_tanh"


def test_a_run_and_its_continuation_from_paddles_files(ernie, elocute_cli, tmp_path):
    flags = [*SHORT, "--preln", "true", "--use_sop", "1"]
    status, out, _ = ernie(*flags, "--save_steps", 2, "--eval_steps", 3)
    assert status == 0
    assert "global_bsz: 8\n" in out
    assert saved_steps(tmp_path / "output") == [2, 3, 4, 6]
    records = logged(tmp_path / "output")
    assert [x["lr"] for x in records if "lr" in x] == pytest.approx(
        [0, 5e-5, 4e-4 / 6, 3e-4 / 6, 2e-4 / 6, 1e-4 / 6]
    )
    assert [x["step"] for x in records if "valid_sentence_accuracy" in x] == [3, 6]
    model = elocute.load("output")
    assert (len(model.bert.layers), model.sentence_head.out_features) == (2, 33)

    assert elocute_cli("convert", "output", "--fluid_params_dir", "params")[0] == 0
    assert (
        ernie(
            *flags,
            "--init_checkpoint",
            "params",
            "--global_steps",
            5,
            "--output_dir",
            "next",
            "--learning_rate",
            1e-12,
        )[0]
        == 0
    )
    assert [x["step"] for x in logged(tmp_path / "next")] == [6]
    torch.testing.assert_close(elocute.load("next").state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--global_bsz 10", "multiple of micro_bsz x num_dp x num_sharding (4)"),
        ("--grad_merge 3", "is 2; make them agree"),
        ("--num_mp 2", "needs --use_sharding true"),
        ("--use_sharding true --num_sharding 2 --num_dp 2", "(16)"),
        (
            "--use_sharding true --num_pp 2 --num_dp 2 --use_hybrid_dp false",
            "needs --use_hybrid_dp",
        ),
        ("--max_seq_len 64", "has 32 positions"),
        ("--ernie_config_file none.json", "none.json: cannot be read"),
    ],
)
def test_mistakes(ernie, flags, message):
    status, _, err = ernie(*SHORT, *flags.split())
    assert (status, message in err) == (1, True), err


def test_a_converted_bert_can_start_a_run_with_another_sentence_task(ernie, elocute_cli, tmp_path):
    ernie(*SHORT)
    shutil.copy("config/ernie_config.json", tmp_path)
    elocute_cli("convert", "output", "--fluid_params_dir", "params")
    assert (
        elocute_cli("convert", "params", "tokenizer.path=config/vocab.txt", "--out", "converted")[0]
        == 0
    )
    assert (
        ernie(*SHORT, "--use_sop", "t", "--init_checkpoint", "converted", "--output_dir", "next")[0]
        == 0
    )
    assert logged(tmp_path / "next")[0]["step"] == 1
    assert elocute.load("next").sentence_head.out_features == 33
