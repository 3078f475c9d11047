"""What a GPU or a Mac needs, as far as a CPU can show it."""

import contextlib
import re
import socket
import threading
import types

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import elocute
from elocute.engine.parallel.strategies import DataParallel
from elocute.engine.step.precision import (
    casting_frozen_weights_once,
    deterministic_algorithms,
    needs_loss_scale,
    tf32_products,
)
from elocute.loss import _backends
from elocute.nn import recurrent
from elocute.runtime import workers
from elocute.runtime.devices import GpuMemory, upload, without_cudnn_attention
from elocute.runtime.errors import is_out_of_memory
from elocute.speech import batch_limit
from elocute.speech.model import SpeechModel
from tests.corpora import entries_of
from tests.engine.toy import ToyTask
from tests.gpu.simulator import operators_that_mps_lacks

CUDA = torch.device("cuda")
NO_MEMORY = [
    "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
    "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    "cuFFT error: CUFFT_ALLOC_FAILED",
    "Triton Error [CUDA]: out of memory",
]


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
        self.calls.append((operator.name().removeprefix("aten::"), kwargs or {}))
        return operator(*args, **kwargs or {})


def test_a_copy_to_a_device_other_than_cuda_is_waited_for():
    tensor = torch.zeros(3)
    with Operators() as seen:
        upload(tensor, torch.device("meta"))
    ((_, options),) = seen.calls
    assert not options.get("non_blocking")


@pytest.mark.parametrize("unit", ["words", "tokens"])
def test_a_search_with_a_language_model_needs_no_operator_that_a_mac_lacks(
    tone_run, manifest, tmp_path, elocute_cli, unit
):
    text, lm = tmp_path / "text.txt", tmp_path / "lm.arpa"
    text.write_text("do re mi fa do re mi fa\nfa mi re do fa mi re do\n")
    assert elocute_cli("lm", text, "--out", lm, "--model", tone_run, "--units", unit)[0] == 0
    model = elocute.load(tone_run)
    audio = [entries_of(manifest)[0]["audio_filepath"]]
    with Operators() as seen:
        elocute.transcribe(model, audio, head="ctc", lm=lm, lm_weight=0.5, lm_bonus=0.0)
    used = {name for name, _ in seen.calls}
    assert "searchsorted.Tensor" in used
    assert not used & operators_that_mps_lacks()


@pytest.mark.parametrize("message", NO_MEMORY)
def test_a_librarys_want_of_memory_is_known_and_not_blamed_on_the_kernels(monkeypatch, message):
    def fail(_):
        raise RuntimeError(message)

    assert is_out_of_memory(RuntimeError(message))
    monkeypatch.setattr(_backends, "_gpu_module", fail)
    with pytest.raises(RuntimeError, match=re.escape(message)):
        _backends._backend.__wrapped__(CUDA, torch.bfloat16)


def test_tf32_is_set_for_torchs_old_getters_too_and_put_back():
    products = torch.backends.cuda.matmul

    def state():
        return products.allow_tf32, torch.get_float32_matmul_precision(), products.fp32_precision

    before = state()
    with tf32_products(True):
        assert state() == (True, "high", "tf32")
    assert state() == before


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_bf16_scales_the_loss_for_a_plugins_recurrent_layer_only(kind):
    ours, torchs = (getattr(module, kind)(2, 2) for module in (recurrent, torch.nn))
    assert needs_loss_scale(torch.nn.ModuleList([ours, torchs]), torch.bfloat16, CUDA)
    assert not needs_loss_scale(ours, torch.bfloat16, CUDA)
    assert not needs_loss_scale(torchs, torch.float32, CUDA)
    assert needs_loss_scale(ours, torch.float16, CUDA)


def test_cudnns_attention_stays_off_until_the_last_thread_has_left():
    def come_and_go():
        with without_cudnn_attention:
            pass

    with without_cudnn_attention:
        other = threading.Thread(target=come_and_go)
        other.start()
        other.join()
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_inference_halves_a_batch_until_it_fits_and_loses_nothing(tone_run, manifest):
    model = elocute.load(tone_run)
    audio = [x["audio_filepath"] for x in entries_of(manifest)[:7]]
    expected = model.transcribe(audio), elocute.evaluate(model, manifest).rows
    most = 2

    def refuse_large_batches(_, inputs):
        if len(inputs[0]) > most:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.encoder.register_forward_pre_hook(refuse_large_batches)
    assert (model.transcribe(audio), elocute.evaluate(model, manifest).rows) == expected
    most = 0
    with pytest.raises(torch.OutOfMemoryError):
        model.transcribe(audio)


@pytest.mark.parametrize(("size", "expected"), [(10, 4), (400, 2), (2000, 1)])
def test_workers_load_fewer_batches_ahead_when_they_are_large(monkeypatch, size, expected):
    monkeypatch.setattr(workers, "_BYTES_AHEAD", 1000)
    jobs = iter(range(12))
    results = workers.map_in_workers(
        lambda job: torch.full((size,), job, dtype=torch.uint8), jobs, 2, torch.device("cpu")
    )
    assert [int(next(results)[0]) for _ in range(5)] == [0, 1, 2, 3, 4]
    assert next(jobs) - 5 == expected
    results.close()


def test_a_large_tensor_does_not_arrive_in_locked_memory(monkeypatch):
    monkeypatch.setattr(workers, "_MOST_PINNED_BYTES", 100)
    pinned = []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda x: pinned.append(len(x)) or x)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        workers.Connection(theirs).send([torch.ones(25), torch.ones(26)], pinned=True)
        assert [len(x) for x in workers.Connection(ours).receive()] == [25, 26]
    assert pinned == [25]


def whisper_on_a_gpu():
    """What batching asks of a model. A window takes 1 GB."""
    model = types.SimpleNamespace(
        device=CUDA,
        frontend=types.SimpleNamespace(is_padded=True),
        sample_rate=16_000,
        encoded_lengths=lambda _: 1000,
        bytes_per_frame=lambda: 10**6,
    )
    model.inference_batches = types.MethodType(SpeechModel.inference_batches, model)
    return model


def window_batches(monkeypatch, free_gb):
    memory = GpuMemory(100 * 10**9, free_gb * 10**9, 0)
    monkeypatch.setattr(batch_limit, "gpu_memory", lambda _: memory)
    return [size for _, size in batch_limit.map_batches(whisper_on_a_gpu(), np.ones(64), len)]


@pytest.mark.parametrize(("free_gb", "sizes"), [(90, [64]), (75, [32, 32]), (11, [8] * 8)])
def test_the_free_memory_decides_a_gpus_batches_and_they_are_even(monkeypatch, free_gb, sizes):
    assert window_batches(monkeypatch, free_gb) == sizes


def test_a_deterministic_runs_batches_do_not_depend_on_the_free_memory(monkeypatch):
    with deterministic_algorithms(True):
        assert window_batches(monkeypatch, 90) == window_batches(monkeypatch, 30)


@pytest.mark.parametrize("is_padded", [True, False])
def test_each_of_several_gpus_gets_a_part_of_a_small_corpus(is_padded):
    model = whisper_on_a_gpu()
    model.frontend.is_padded = is_padded
    seconds = np.full(40, 5.0)
    assert [len(x) for x in model.inference_batches(seconds)] == [40]
    assert [len(x) for x in model.inference_batches(seconds, None, 4)] == [10] * 4


def test_a_search_casts_a_frozen_weight_once_and_leaves_it_frozen():
    layer = torch.nn.Linear(4, 4, bias=False).requires_grad_(False)
    x = torch.ones(1, 4, dtype=torch.bfloat16)
    autocast = torch.autocast("cpu", torch.bfloat16)
    with torch.no_grad(), autocast, casting_frozen_weights_once(layer), Operators() as seen:
        for _ in range(5):
            layer(x)
    assert [name for name, _ in seen.calls].count("_to_copy") == 1
    assert not layer.weight.requires_grad


def test_ddp_finds_no_parameter_unused_which_would_make_the_host_wait(monkeypatch, capfd):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))  # the loopback
    distributed = torch.distributed
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        task = ToyTask()
        strategy = DataParallel(task)
        for count in (1, 2, 1):
            micro_batches = task.split(task.batch(0), count)
            strategy.backward(micro_batches, lambda _, sums: sums["all"], contextlib.nullcontext)
            assert strategy._wrapped.reducer._get_local_used_map().all()
    finally:
        distributed.destroy_process_group()
    assert "unused parameters" not in capfd.readouterr().err
