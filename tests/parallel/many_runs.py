"""A launched script that trains several runs, since starting processes is the slow part."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import torch
from torch.distributed.fsdp._fully_shard import _fsdp_param_group

import elocute
from elocute.engine.step.late_step import LateStep
from elocute.engine.step.step import TrainStep
from elocute.run.launch import STEP_CLASSES


@torch.no_grad()
def flatten_as_for_cudnn(lstm):
    """On a GPU, an LSTM moves its weights to a buffer of its own. On a CPU, torch does nothing."""
    for weight in lstm._flat_weights:
        if type(weight) is torch.nn.Parameter and not weight.is_meta:
            weight.set_(weight.clone())


torch.nn.RNNBase.flatten_parameters = flatten_as_for_cudnn
reduce = _fsdp_param_group.foreach_reduce = mock.Mock(wraps=_fsdp_param_group.foreach_reduce)
for out, (recipe, *settings) in json.loads(Path(sys.argv[1]).read_text()).items():
    STEP_CLASSES["cpu"] = LateStep if Path(out).name.startswith("late") else TrainStep
    elocute.train(recipe, *settings, out=out)
    if os.environ["RANK"] == "0":
        Path(out, "reductions.txt").write_text(str(reduce.call_count))
    reduce.reset_mock()
