"""Fleet's checkpoints, written by the real Paddle, give the model that they were cut from."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import elocute
from elocute.compat.ernie.fleet import Unsplit
from elocute.compat.ernie.fluid_exporter import write_fluid_folder
from elocute.importers.base import read_source
from tests.engine.toy import logged
from tests.text.corpora import TOKENS, write_fleet

LAYOUTS = "whole fused fused_by_head together output_1/step_5 saved_model_pp2mp2".split()


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    if not (python := os.environ.get("PADDLE_PYTHON")):
        pytest.skip("needs $PADDLE_PYTHON, a Python that has paddlepaddle")
    root = tmp_path_factory.mktemp("fleet")
    subprocess.run([python, Path(__file__).with_name("fleet_writer.py"), root], check=True)
    (root / "vocab.txt").write_text("\n".join(TOKENS[:30]))
    return root


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_paddles_outputs(written, layout, capsys):
    model = elocute.load(written / layout)
    assert "qkv_fc" not in capsys.readouterr().err
    expected = {name: torch.from_numpy(x) for name, x in np.load(written / "expected.npz").items()}
    logits = model.token_logits(model(expected["ids"], expected["ids"] % 2).sequence_output)
    torch.testing.assert_close(logits, expected["logits"], atol=1e-4, rtol=0)
    ours, whole = (read_source(str(written / name)).progress for name in (layout, "whole"))
    assert ours.step == 5
    assert len(ours.groups["optimizer"]) == 3 * len(ours.groups["model"])
    torch.testing.assert_close(ours.groups, whole.groups)


@pytest.mark.slow
def test_a_run_goes_on_from_a_folder_of_ranks(written, elocute_cli, tmp_path):
    ranks = shutil.copytree(written / "saved_model_pp2mp2", tmp_path / "a/b/saved_model_pp2mp2")
    write_fleet(tmp_path / "part-0", [[([5, 6, 7], [0, 1, 2])] * 9] * 9)
    flags = [
        "--ernie_config_file",
        written / "ernie_config.json",
        "--data_dir",
        tmp_path / "part-0",
    ]
    flags += ["--vocab_file", written / "vocab.txt", "--output_dir", tmp_path / "run"]
    flags += "--max_seq_len 16 --global_bsz 4 --micro_bsz 4 --num_train_steps 7".split()
    status, _, err = elocute_cli(
        "ernie", *flags, "--init_checkpoint", ranks, "--init_checkpoint_step", 5
    )
    assert status == 0, err
    assert [record["step"] for record in logged(tmp_path / "run")] == [6, 7]


def test_pieces_are_joined_and_unfused(capsys):
    name = "encoder_layer_0_multi_head_att_{}"
    stored = {
        "word_embedding_0": torch.ones(2, 4),
        "word_embedding_1": torch.ones(2, 4),
        name.format("qkv_fc_0.b_0"): torch.tensor([1.0, 0, 5, 2, 0, 6]),
        name.format("qkv_fc_1.b_0"): torch.tensor([3.0, 0, 7, 4, 0, 8]),
        name.format("output_fc_0.b_0"): torch.ones(4),
        name.format("output_fc_1.b_0"): torch.ones(4),
    }
    whole = Unsplit(stored, "here", tokens=4, heads=4)
    assert whole[name.format("query_fc.b_0")].tolist() == [1, 2, 3, 4]
    assert whole[name.format("value_fc.b_0")].tolist() == [5, 6, 7, 8]
    assert (len(whole["word_embedding"]), whole[name.format("output_fc.b_0")][0]) == (4, 1)
    early = Unsplit(stored, "here", tokens=2, heads=4)
    assert (len(early["word_embedding"]), early[name.format("output_fc.b_0")][0]) == (2, 2)


def test_a_missing_rank_is_named(elocute_cli, tmp_path):
    tensors = dict.fromkeys(
        ("word_embedding_0", "encoder_layer_0_ffn_fc_0_1.w_0"), torch.ones(2, 2)
    )
    write_fluid_folder(tmp_path / "rank_0/step_1", tensors)
    with pytest.raises(elocute.ElocuteError, match="of word_embedding that rank 1 saved"):
        Unsplit(tensors, "here", 4, 1)["word_embedding"]
    assert "rank_0/step_1 lacks" in elocute_cli("convert", tmp_path, "--out", tmp_path / "run")[2]
