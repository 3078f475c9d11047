import copy
import functools

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters

from benchmarks.gpu import families
from elocute.engine.step.compiling import compile_blocks
from elocute.nn.convolution import convolve
from elocute.nn.gpu_attention import flash_attention
from elocute.nn.packing import PackedLayout, Packing
from elocute.nn.positions import Rotary
from elocute.speech.encoder import over_time
from elocute.speech.models.conformer import encoder as conformer
from tests.engine.toy import run_toy


def steps_of(tmp_path, family, *settings):
    recipe = dict(families.recipes(families.write_inputs(tmp_path)))[family]
    step = families.train_step(*recipe, *settings, device="cpu", folder=tmp_path)
    return (values for read in families.first_steps(step, 12) for values in read)


def trace_only(monkeypatch, **settings):
    """`torch.compile` then builds no kernels, which is far quicker."""
    compile_ = functools.partial(torch.compile, backend="eager", **settings)
    monkeypatch.setattr(torch, "compile", lambda f, options=None, **more: compile_(f, **more))


WITH_OTHER_CONVOLUTIONS = [
    pytest.param(x, marks=pytest.mark.slow)
    for x in ("FastConformer TDT", "w2v-BERT", "TensorFlowASR")
]


@pytest.mark.thorough
@pytest.mark.parametrize(
    "family", ["Conformer transducer", "Whisper", "BERT", *WITH_OTHER_CONVOLUTIONS]
)
@pytest.mark.parametrize("backend", ["eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_compiled_steps_are_the_same_and_new_lengths_compile_little(
    tmp_path, monkeypatch, family, backend
):
    torch.compiler.reset()
    counters.clear()
    if backend == "eager":
        trace_only(monkeypatch)
    compiled, programs = [], []
    for values in steps_of(tmp_path, family, "train.compile=true"):
        compiled.append(values)
        programs.append(counters["stats"]["unique_graphs"])
    assert programs[0] > 1 and programs[5] == programs[-1] <= 16
    assert families.difference(compiled, [*steps_of(tmp_path, family)]) < 1e-2


class Convolutions(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.halving = torch.nn.Conv1d(4, 8, 3, stride=2, padding=1)
        self.depthwise = torch.nn.Conv2d(8, 16, (1, 5), padding=(0, 2), groups=8)

    def forward(self, x):
        return over_time(self.depthwise, convolve(self.halving, x.mT).mT)


@pytest.mark.thorough
@pytest.mark.parametrize(("is_bf16", "tolerance"), [(False, 1e-6), (True, 3e-3)])
def test_convolutions_are_one_program_for_all_lengths_with_torchs_gradients(is_bf16, tolerance):
    def gradients(block, x):
        with torch.autocast("cpu", enabled=is_bf16):
            loss = block(x).float().square().mean()
        return torch.autograd.grad(loss, [x, *block.parameters()])

    torch.compiler.reset()
    torch.manual_seed(0)
    plain = Convolutions()
    compile_blocks([compiled := copy.deepcopy(plain)], torch.device("cpu"))
    counters.clear()
    for length in (21, 33, 27):
        x = torch.randn(3, length, 4, requires_grad=True)
        expected = gradients(plain, x)
        torch.testing.assert_close(gradients(compiled, x), expected, atol=tolerance, rtol=0)
    assert counters["stats"]["unique_graphs"] == 1


@pytest.mark.thorough
@pytest.mark.parametrize("family", ["Conformer transducer", "FastConformer TDT"])
def test_batches_large_enough_for_the_cpus_kernels_compile_too(tmp_path, monkeypatch, family):
    torch.compiler.reset()
    monkeypatch.setattr("elocute.speech.fused.layout._LEAST_VALUES", 1)
    trace_only(monkeypatch, fullgraph=True)
    compiled = list(steps_of(tmp_path, family, "train.compile=true"))
    assert families.difference(compiled, [*steps_of(tmp_path, family)]) < 1e-2


def test_a_model_without_blocks_says_that_nothing_is_compiled(tmp_path, capsys):
    run_toy(tmp_path, "train.compile=true")
    assert "train.compile has no effect" in capsys.readouterr().err


@pytest.mark.thorough
def test_a_block_with_flash_attention_is_one_graph_for_nearly_all_lengths():
    """On tensors without values, since the kernel needs a GPU."""
    torch.compiler.reset()
    device, counter = torch.device("meta"), CompileCounterWithBackend("aot_eager")
    config = conformer.ConformerConfig(width=48, kernel_size=8)
    with device:
        blocks = [conformer.ConformerBlock(config, dropout=0.1) for _ in range(2)]
    compiled = [
        torch.compile(x.forward, backend=counter, dynamic=True, fullgraph=True) for x in blocks
    ]
    for lengths in [30, 21, 9], [70, 64], [33, 33, 33, 33, 31], [400, 2, 7], [15, 15]:
        packing = Packing(lengths, device)
        rotary = Rotary.of(packing.positions()[:, None, None], 12)
        layout = PackedLayout(packing, packing, kernel=flash_attention)
        x = torch.empty(sum(lengths), 48, device=device, requires_grad=True)
        for block in compiled:
            x = block(x, layout, rotary)
    assert counter.frame_count <= 2
