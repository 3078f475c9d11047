from pathlib import Path

import pytest

from elocute.compat.lingvo.params import KEYS
from elocute.engine.config import InitRules
from elocute.engine.optimizers.schedule import learning_rate
from elocute.run.provenance import provenance
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.runtime.errors import ElocuteError

PARAMS = r"""
build_data.note : 'two
lines: it\'s one value'
cluster.worker.replicas : 4
input.batch_size : 16
input.bucket_upper_bound : [639, 1062, 1275]
input.file_pattern : 'tfrecord:/data/train-*'
model : 'asr.librispeech.Librispeech960Wpm@params/librispeech.py:210'
reporting_job : 'evaler'
task.cls : type/lingvo.tasks.asr.model/AsrModel
task.train.early_stop.metric_history.jobname : 'eval_dev'
task.train.early_stop.metric_history.metric : 'log_pplx'
task.train.early_stop.tolerance : 0.01
task.train.early_stop.window : 200
task.train.ema_decay : 0.999
train.early_stop : NoneType
train.ema_decay : 0.0
train.ema_decay_moving_vars : NoneType
train.enqueue_max_steps : -1
train.init_from_checkpoint_rules : {'/old.run': ([('student/(.*)', 'teacher/%s')], ['.*bias'])}
train.max_steps : 4000000
train.save_interval_seconds : 300
train.save_keep_checkpoint_every_n_hours : 0.5
train.save_max_to_keep : 100
train.start_up_delay_steps : 200
train.summary_interval_steps : 100
train.tpu_device_order_mode : DeviceOrderMode.RING
"""


def test_params_load_as_config(tmp_path, capsys):
    (tmp_path / "params.txt").write_text(PARAMS)
    draft = draft_of({"extends": ["conformer-tiny", tmp_path / "params.txt"]})
    config = build_config(draft).engine
    data = build_config(draft).task.data
    recorded = provenance(draft)
    train = config.train
    checkpoint = config.checkpoint
    assert (train.max_steps, train.ema_decay, train.job_steps) == (4_000_000, 0.999, None)
    assert checkpoint.every_seconds == 300
    assert checkpoint.keep_last == 100
    assert checkpoint.keep_every_hours == 0.5
    assert (data.batch_size, data.buckets, config.reporting_job) == (16, 3, "evaler")
    early = train.early_stop
    assert early.window == 200
    assert early.tolerance == 0.01
    assert early.metric == "loss"
    assert early.job == "evaler_dev"
    rules = InitRules(rules=[("student/(.*)", "teacher/%s")], ignore=[".*bias"])
    assert train.init_from_checkpoint_rules == {Path("/old.run"): rules}
    assert recorded["lingvo"]["build_data.note"] == "two\nlines: it's one value"
    assert recorded["lingvo"]["model"].startswith("asr.librispeech")
    assert (config.parallel.dp, config.parallel.tpu_device_order_mode) == (4, "ring")
    assert recorded["lingvo_unused"] == ["input.file_pattern", "task.cls"]
    assert "them:\n  input.file_pattern : tfrecord:/data/train-*\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# note\ntrain.max_steps 4", "params.txt:2: a line"),
        ("model : 'open\n\n", "params.txt:1: the quote"),
        ("\ntrain.ema_decay : 1.0", "params.txt:2: train.ema_decay should be less than 1"),
        ("train.max_steps : __import__('os').getpid()", "should be a valid integer"),
    ],
)
def test_a_wrong_line_is_named(tmp_path, text, message):
    (tmp_path / "params.txt").write_text(text)
    with pytest.raises(ElocuteError, match=message):
        build_config(draft_of(tmp_path / "params.txt"))


def test_the_docs_map_every_key():
    page = (Path(__file__).parents[2] / "docs/lingvo.md").read_text()
    assert [key for key in KEYS if f"`{key}`" not in page] == []


def optimizer_of(tmp_path, schedule, **values):
    lines = ["learning_rate : 2.0", f"lr_schedule.cls : type/lingvo.core.schedule/{schedule}"]
    lines += [f"lr_schedule.{key} : {value}" for key, value in values.items()]
    (tmp_path / "params.txt").write_text("".join(f"task.train.{line}\n" for line in lines))
    return build_config(draft_of(tmp_path / "params.txt")).engine.optim


@pytest.mark.parametrize(
    ("schedule", "values", "factor"),
    [
        ("Constant", {"value": 0.5}, lambda t: 0.5),
        (
            "ContinuousLearningRateSchedule",
            {"start_step": 5, "half_life_steps": 3, "min": 0.1},
            lambda t: max(0.5 ** (max(t - 5, 0) / 3), 0.1),
        ),
        (
            "TransformerSchedule",
            {"warmup_steps": 4, "worker_replicas": 2, "model_dim": 16, "decay_end": 20},
            lambda t: min((min(t, 20) + 1) * 8**-1.5, (min(t, 20) + 1) ** -0.5) / 4,
        ),
        (
            "LinearRampupExponentialDecay",
            {"warmup": 4, "decay_start": 10, "decay_end": 20, "min": 0.05},
            lambda t: min(t / 4, 0.05 ** (min(max(t - 10, 0), 10) / 10)),
        ),
    ],
)
def test_a_schedule_at_every_step(tmp_path, schedule, values, factor):
    optim = optimizer_of(tmp_path, schedule, **values)
    rates = [learning_rate(optim, step + 1, 30) for step in range(30)]
    assert rates == pytest.approx([2 * factor(step) for step in range(30)])


def test_a_schedule_that_is_not_here_is_named(tmp_path, capsys):
    assert optimizer_of(tmp_path, "DevBasedSchedule").lr == 1e-3
    assert "the rate and the warm-up are not its own" in capsys.readouterr().err


def test_the_smallest_bucket_and_the_saving_interval_are_read(tmp_path):
    (tmp_path / "params.txt").write_text(
        "input.bucket_batch_limit : [6, 4]\ntrain.save_interval_steps : 9"
    )
    config = build_config(draft_of(tmp_path / "params.txt"))
    assert (config.task.data.batch_size, config.engine.checkpoint.every_steps) == (4, 9)


def test_its_keys_for_audio_do_not_stop_a_text_recipe(tmp_path, capsys):
    (tmp_path / "params.txt").write_text("input.bucket_upper_bound : [9]\ntrain.max_steps : 7\n")
    config = build_config(draft_of({"extends": ["bert-tiny", str(tmp_path / "params.txt")]}))
    config.warn_of_idle_settings()
    assert config.engine.train.max_steps == 7
    assert "data.buckets has no effect, since task is pretrain" in capsys.readouterr().err
