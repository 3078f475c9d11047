import json
import math
import pickle

import numpy as np
import pytest
import torch

import elocute
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.runtime.shard import Shard
from elocute.text.bert.model import BertModel
from elocute.text.data.rows import pack, pad_statically, plain_row
from elocute.text.data.wordpiece import Vocabulary
from tests.corpora import SMALL_BERT
from tests.engine.toy import final_files, logged
from tests.text.corpora import TOKENS


@pytest.mark.parametrize("few_shapes", [False, True])
@pytest.mark.parametrize(
    "shape", ["{}", "{pre_norm: true, embedding_width: 8, layers: 4, shared_layers: 2}"]
)
def test_packed_rows_give_what_each_row_gives_alone(shape, few_shapes):
    config = build_config(draft_of("bert-tiny", [*SMALL_BERT, f"model.bert={shape}"]))
    model = BertModel(config.task.model.bert, Vocabulary(TOKENS, True), 32, 0.1).eval()
    draw = np.random.default_rng(0)
    rows = [
        plain_row(draw.integers(55, size=n))._replace(
            target_positions=np.array([1, n - 1]), targets=np.zeros(2)
        )
        for n in (9, 2, 17)
    ]
    batch = pad_statically(rows, model.device, chips=4) if few_shapes else pack(rows, model.device)
    masked, first = model.selected_outputs(batch).split([len(batch.targets), len(batch.labels)])
    alone = [model(torch.from_numpy(row.ids)[None]).sequence_output[0] for row in rows]
    torch.testing.assert_close(
        masked[:6], torch.cat([x[row.target_positions] for x, row in zip(alone, rows, strict=True)])
    )
    torch.testing.assert_close(first[:3], torch.stack([x[0] for x in alone]))
    assert batch.ids.shape == ((4, 24) if few_shapes else (28,))


def test_layers_are_shared_in_ernies_two_ways():
    def order(sharing):
        shape = f"model.bert={{layers: 6, shared_layers: 2, sharing: {sharing}}}"
        return build_config(draft_of("bert-tiny", [shape])).task.model.bert.layer_order

    assert order("repeat_layers") == [0, 0, 1, 1, 2, 2]
    assert order("repeat_block") == [0, 1, 0, 1, 0, 1]


def test_a_trained_model_beats_unigrams_and_fills_masks(bert_run, text_file, elocute_cli):
    scores = json.loads(elocute_cli("eval", bert_run, "--data", text_file, "--json")[1])
    assert scores["mlm_loss"] < scores["unigram_loss"] - 2
    filled = json.loads(
        elocute_cli(
            "fill-mask", bert_run, "A [MASK] ran home . rain fell [MASK] night .", "--json"
        )[1]
    )
    assert [gap[0]["token"] for gap in filled["masks"]] == ["dog", "all"]
    assert "there is no [MASK]" in elocute_cli("fill-mask", bert_run, "no gap")[2]
    refusal = f"transcribe needs a recogniser; {bert_run} is a run of the task pretrain"
    assert refusal in elocute_cli("transcribe", bert_run, __file__)[2]
    model = elocute.load(bert_run)
    right, wrong = model.pseudo_log_likelihoods(["the cat sat down .", "the sat cat down ."])
    assert right > wrong + 3
    with pytest.raises(TypeError, match="give a list of texts"):
        model.pseudo_log_likelihoods("the cat sat down .")


def test_validation_sends_other_processes_only_what_pickles(bert_run, text_file, monkeypatch):
    expected = elocute.evaluate(bert_run, text_file).metrics
    monkeypatch.setattr(Shard, "gather", lambda _, result: [pickle.loads(pickle.dumps(result))])
    assert elocute.evaluate(bert_run, text_file).metrics == expected


@pytest.mark.parametrize("precision", ["fp32", pytest.param("bf16", marks=pytest.mark.thorough)])
def test_resuming_activation_checkpointing_and_workers_change_no_bit(
    tmp_path, text_file, precision
):
    settings = (
        f"train.precision={precision}",
        f"data.train={text_file}",
        *SMALL_BERT,
        "train.max_steps=12",
        "optim.name=lamb",
    )
    elocute.train("bert-tiny", *settings, out=tmp_path / "whole")
    for more in ("train.activation_checkpointing=true", "data.workers=2", "train.offload=true"):
        elocute.train("bert-tiny", *settings, "train.job_steps=5", more, out=tmp_path / "parts")
    assert final_files(tmp_path / "parts") == final_files(tmp_path / "whole")


def test_two_tokens_of_chinese_have_a_finite_loss(tmp_path):
    (tmp_path / "a.txt").write_text("你好\n")
    settings = (
        f"data.train={tmp_path / 'a.txt'}",
        *SMALL_BERT,
        "train.max_steps=5",
        "train.log_every=1",
    )
    records = logged(elocute.train("bert-tiny", *settings, out=tmp_path / "run"))
    assert [math.isfinite(record["loss"]) for record in records] == [True] * 5
