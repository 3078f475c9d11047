"""A GPU that is not there. Its tensors say that they are on "cuda", and hold CPU tensors.

Every operator is intercepted. It refuses to mix devices as CUDA does, and notes where a real GPU
would be waited for. Triton's kernels run in its interpreter. It is an A100 until it is told to
`become` another card. `simulate_mac` makes it a Mac's GPU, on "mps", which notes what that would
refuse. The simulation cannot be undone, so it needs a process of its own.

What it knows of the real kernels comes from reading torch's source. It finds tensors on the wrong
device, and waits in elocute's own code. It cannot show speed, a real allocator's use of memory,
NCCL, FSDP's mixed precision, or what happens inside a CUDA or Metal kernel.
"""

import contextlib
import ctypes
import functools
import itertools
import re
import threading
import traceback
import types
import weakref
from pathlib import Path

import torch
import torch.utils.checkpoint
import torchgen
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

aten = torch.ops.aten
_DEVICE, _HOST = torch.device("cuda", 0), torch.device("cpu")
T4, A100, HOPPER = (7, 5), (8, 0), (9, 0)
_PLENTY = 80 * 2**30
_STAGED_BYTES = 2**16  # CUDA takes this much from pageable memory without waiting
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_READING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class GpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cuda, is_meta = _DEVICE, True, False
    device_inside_torch = _DEVICE

    @staticmethod
    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, *layout, dtype=held.dtype, device=cls.device, dispatch_device=True
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, _, args=(), kwargs=None):
        return GPU.__torch_dispatch__(operator, (), args, kwargs)

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"GpuTensor({self.held!r})"


@contextlib.contextmanager
def _claiming_to_be_on(device):
    before = GpuTensor.device_inside_torch
    GpuTensor.device_inside_torch = device
    try:
        yield
    finally:
        GpuTensor.device_inside_torch = before


@_claiming_to_be_on(torch.device("meta"))
def _backward(*arguments, **options):
    """Autograd would ask for CUDA's streams, so meanwhile torch is told of another device."""
    with torch.autograd.set_multithreading_enabled(False):
        return torch.autograd.graph._engine_run_backward(*arguments, **options)


class _CheckpointFrame(torch.utils.checkpoint._CheckpointFrame):
    """A block that is computed again in the backward pass needs CUDA's autocast."""

    def __init__(self, recompute, *arguments):
        super().__init__(_claiming_to_be_on(_DEVICE)(recompute), *arguments)


def _as_in_cudnn(recur, x, *arguments):
    """Under any autocast, it computes in fp16: see ATen's cudnn/AutocastRNN.cpp."""
    if not (x.is_cuda and torch.is_autocast_enabled("cuda")):
        return recur(x, *arguments)
    halves = tree_map_only(torch.Tensor, torch.Tensor.half, (x, *arguments))
    with torch.autocast("cuda", enabled=False):
        return recur(*halves)


def _attention(attend, query, *arguments, **options):
    """Hopper prefers cuDNN's, in half precision: see ATen's transformers/cuda/sdp_utils.cpp."""
    is_half = query.dtype != torch.float32 or torch.is_autocast_enabled("cuda")
    if query.is_cuda and is_half and GPU.capability == HOPPER:
        GPU.attentions.append("cudnn" if torch.backends.cuda.cudnn_sdp_enabled() else "other")
    return attend(query, *arguments, **options)


def _plain_attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None):
    """This build of torch cannot choose a kernel for a Mac."""
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -torch.inf)
    attend = aten._scaled_dot_product_attention_math
    return attend(query, key, value, attn_mask, dropout_p, is_causal, scale=scale)[0]


def _to(tensor, *arguments, **options):
    """The borrowed device guard would take a bare "cuda" for the CPU."""
    bare = GpuTensor.device.type, torch.device(GpuTensor.device.type)
    named = (GpuTensor.device if x in bare else x for x in arguments)
    return torch._C.TensorBase.to(tensor, *named, **options)


def _load_state_dict(module, *arguments, load=torch.nn.Module.load_state_dict, **options):
    """Moving a module here must swap its parameters. Loading need not, and an LSTM refuses to."""
    torch.__future__.set_swap_module_params_on_conversion(False)
    try:
        return load(module, *arguments, **options)
    finally:
        torch.__future__.set_swap_module_params_on_conversion(True)


def _is_there(tensor):
    return isinstance(tensor, GpuTensor)


def operators_that_mps_lacks():
    """Those that torch's own table gives a kernel for CUDA and none for MPS."""
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    texts = (re.sub("#.*", "", x) for x in table.read_text().split("\n- func: ")[1:])
    entries = {x.partition("(")[0]: x for x in texts}
    lacking = set()
    for name, entry in entries.items():
        if delegate := re.search(r"structured_delegate: (\S+)", entry):
            entry += entries[delegate[1]]
        if re.search(r"\bCUDA\b", entry) and not re.search(r"\bMPS\b|Composite", entry):
            lacking.add(name)
    return lacking


def _held(value):
    if isinstance(value, torch.device):
        return _HOST
    return value.held if isinstance(value, GpuTensor) else value


def _place():
    frames = [x for x in traceback.extract_stack() if "/elocute/" in x.filename]
    return f"{frames[-1].filename.rpartition('/elocute/')[2]}:{frames[-1].lineno}" if frames else ""


def _packed_attention(query, key, value, query_edges, key_edges, longest, longest_keys, **options):
    """For sequences that lie end to end, with what both of torch's kernels demand."""
    assert query.dtype == key.dtype == value.dtype
    assert query.dim() == 3 and query.shape[2] % 8 == 0 and query.shape[2] <= 256
    assert query_edges.dtype == key_edges.dtype == torch.int32
    assert query_edges.diff().max() <= longest and key_edges.diff().max() <= longest_keys
    assert (query_edges[-1], key_edges[-1]) == (len(query), len(key))
    assert all(x.stride(2) == 1 for x in (query, key, value))
    spans = (itertools.pairwise(x.tolist()) for x in (query_edges, key_edges))
    mixtures = []
    for rows, keys in zip(*spans, strict=True):
        q, k, v = query[slice(*rows)], key[slice(*keys)], value[slice(*keys)]
        scale = options.get("scale") or q.shape[2] ** -0.5
        scores = torch.einsum("qhd,khd->hqk", q.float(), k.float()) * scale
        if options["causal"]:
            scores = scores + torch.full_like(scores, -torch.inf).triu(1 + len(k) - len(q))
        mixtures.append(torch.einsum("hqk,khd->qhd", scores.softmax(2), v.float()))
    return torch.cat(mixtures).to(query.dtype)


def _flash_attention(query, *arguments, scale=None, **_):
    *tensors_and_sizes, _, causal, _ = arguments[:9]
    assert query.dtype != torch.float32 and GPU.capability >= A100
    return _packed_attention(query, *tensors_and_sizes, causal=causal, scale=scale)


def _flash_forward(query, *rest, **options):
    unused = (query.new_zeros(2, dtype=torch.float32) for _ in range(4))
    return _flash_attention(query, *rest, **options), *unused


def _gradients(attend, inputs, gradient):
    with torch._C._ForceDispatchKeyGuard(*_KEYS):  # autograd is off inside an operator
        return torch.func.vjp(attend, *inputs)[1](gradient)


def _flash_backward(gradient, query, key, value, _, __, *sizes, **options):
    inputs = query, key, value
    return _gradients(lambda *x: _flash_attention(*x, *sizes, **options), inputs, gradient)


def _efficient_attention(inputs, sizes, mask_type, scale):
    assert all(len(x) == 1 for x in inputs) and mask_type in (0, 1)
    packed = (x[0] for x in inputs)
    return _packed_attention(*packed, *sizes, causal=mask_type == 1, scale=scale)[None]


def _efficient_forward(query, key, value, bias, *arguments, scale=None):
    *sizes, dropout, mask_type, keeps_sums = arguments
    assert bias is None and not dropout and keeps_sums  # the backward pass needs the sums
    unused = (query.new_zeros(2, dtype=torch.float32) for _ in range(3))
    return _efficient_attention((query, key, value), sizes, mask_type, scale), *unused, *sizes[2:]


def _efficient_backward(gradient, query, key, value, _, __, *arguments, scale=None):
    def attend(*inputs):
        return _efficient_attention(inputs, arguments[:4], arguments[8], scale)

    return *_gradients(attend, (query, key, value), gradient), None


def _lstm_cell(from_input, from_state, cell, *biases):
    gates = from_input + from_state + sum(x for x in biases if x is not None)
    kept, forgotten, new, shown = gates.chunk(4, 1)
    cell = forgotten.sigmoid() * cell + kept.sigmoid() * new.tanh()
    return shown.sigmoid() * cell.tanh(), cell, gates


def _lstm_cell_backward(by_hidden, by_cell, cell, new_cell, gates, has_bias):
    by = tuple(torch.zeros_like(new_cell) if x is None else x for x in (by_hidden, by_cell))
    with torch._C._ForceDispatchKeyGuard(*_KEYS):
        _, pull = torch.func.vjp(lambda g, c: _lstm_cell(g, 0, c)[:2], gates, cell)
        by_gates, by_cell = pull(by)
    return by_gates, by_cell, by_gates.sum(0) if has_bias else None


def _ctc_loss(log_probs, tokens, lengths, token_lengths, blank, reduction, zero_infinity):
    """As for plain tensors. For a subclass, torch would move the lengths to the device."""
    assert reduction == 0
    sizes = lengths.tolist(), token_lengths.tolist()
    return torch._ctc_loss(log_probs, tokens, *sizes, blank, zero_infinity)[0]


_KEYS = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()
_CUDA_ONLY = {
    aten._flash_attention_forward.default: _flash_forward,
    aten._flash_attention_backward.default: _flash_backward,
    aten._efficient_attention_forward.default: _efficient_forward,
    aten._efficient_attention_backward.default: _efficient_backward,
    aten._thnn_fused_lstm_cell.default: _lstm_cell,
    aten._thnn_fused_lstm_cell_backward_impl.default: _lstm_cell_backward,
    aten.mm.dtype: lambda left, right, dtype: left.to(dtype) @ right.to(dtype),
}


class _CudaGraph:
    """A replay runs the operators that were captured, on the same tensors, and no Python."""

    def capture_begin(self, *_, **__):
        self._calls = GPU.captured = []
        self._waits = len(GPU.reads), len(GPU.slow_uploads)

    def capture_end(self):
        GPU.captured = None
        if self._waits != (len(GPU.reads), len(GPU.slow_uploads)):
            raise RuntimeError("operation not permitted when stream is capturing")

    def pool(self):
        return None

    def replay(self):
        GPU.replays += 1
        with torch.utils._python_dispatch._disable_current_modes():
            for call, kept in self._calls:
                for old, new in zip(kept, tree_leaves(call()), strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)


class _Gpu(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.reads = []  # of the device's values, each with its place in the source
        self.slow_uploads = []  # copies to it that wait for all its earlier work
        self.operators = set()
        self.captured = None  # during a graph's capture, each call with its results
        self.replays = 0
        self.attentions = []  # the backend that Hopper would take for each
        self.lacking = None  # on a Mac, the operators that it has no kernel for
        self.refused = []  # by a Mac
        self._pinned = weakref.WeakSet()
        self._counted = weakref.WeakSet()
        self.used = 0  # bytes, of the tensors made while its memory was limited
        self.become(A100)

    def become(self, capability, memory=_PLENTY, hidden=0):
        """`hidden` bytes seem free but cannot be had, as in the gaps between allocations."""
        self.capability, self.memory, self._hidden = capability, memory, hidden
        self.failures = 0  # to allocate
        self.peak = self.used

    def limit(self, fraction):
        self._hidden = (1 - fraction) * self.memory

    def forget(self):
        for noted in (self.reads, self.slow_uploads, self.operators, self.attentions, self.refused):
            noted.clear()

    def _allocate(self, held):
        storage = held.untyped_storage()
        if self.memory != _PLENTY and storage not in self._counted:
            if self.used + storage.nbytes() > self.memory - self._hidden:
                self.failures += 1
                raise torch.OutOfMemoryError("CUDA out of memory")
            self._counted.add(storage)
            self.used += storage.nbytes()
            self.peak = max(self.peak, self.used)
            weakref.finalize(storage, self._free, storage.nbytes())
        return GpuTensor(held)

    def _free(self, size):
        self.used -= size

    def pinned(self, tensor):
        copy = tensor.clone()
        self._pinned.add(copy.untyped_storage())
        return copy

    def is_pinned(self, tensor):
        return tensor.untyped_storage() in self._pinned

    def _note_copy(self, source, to_device, non_blocking):
        if threading.current_thread() is not threading.main_thread():
            return
        if _is_there(source) and not to_device:
            self.reads.append(f"copy at {_place()}")
        elif to_device and not _is_there(source):
            is_quick = self.is_pinned(source) or source.nbytes <= _STAGED_BYTES
            if not (non_blocking and is_quick):
                self.slow_uploads.append(f"copy at {_place()}")

    def _note(self, operator, args, kwargs):
        packet = operator.overloadpacket
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        knows_sizes = "output_size" in kwargs or packet is aten._ctc_loss
        if packet in _INDEXING and _is_there(args[0]):
            indices = [x for x in args[1] if x is not None]
            is_filling = packet is not aten.index and not args[2].dim()
            if not is_filling and any(_is_there(x) and x.dtype == torch.bool for x in indices):
                self.reads.append(f"mask at {_place()}")
            if not all(_is_there(x) for x in indices):
                self.slow_uploads.append(f"index at {_place()}")
            tensors = [x for x in tensors if not any(x is index for index in indices)]
        elif _READING_TAGS & set(operator.tags) and not knows_sizes:
            self.reads.append(f"{packet} at {_place()}")
        if any(not _is_there(x) and x.dim() for x in tensors) and any(
            _is_there(x) for x in tensors
        ):
            raise RuntimeError(f"{operator} got tensors on two devices, cuda and cpu")

    def _note_refusals(self, operator, result):
        if operator.name().removeprefix("aten::") in self.lacking:
            self.refused.append(f"{operator} at {_place()}")
        if any(getattr(x, "dtype", None) == torch.float64 for x in tree_leaves(result)):
            self.refused.append(f"float64 at {_place()}")

    def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
        if operator is torch.ops.prim.device.default:
            return GpuTensor.device_inside_torch
        kwargs = dict(kwargs or {})
        is_pinning = kwargs.pop("pin_memory", False)
        from_device = any(isinstance(x, GpuTensor) for x in tree_leaves((args, kwargs)))
        to_device = kwargs["device"].type != "cpu" if kwargs.get("device") else from_device
        if not (from_device or to_device):
            result = operator(*args, **kwargs)
            return self.pinned(result) if is_pinning else result
        self.operators.add(operator.overloadpacket)
        if operator is aten._to_copy.default:
            self._note_copy(args[0], to_device, kwargs.get("non_blocking"))
        elif operator is aten.copy_.default:
            self._note_copy(args[1], _is_there(args[0]), args[2:] == (True,))
        else:
            self._note(operator, args, kwargs)
        with torch.autocast("cpu", enabled=False):
            run = _CUDA_ONLY.get(operator, operator)
            call = functools.partial(run, *tree_map(_held, args), **tree_map(_held, kwargs))
            result = call()
        if self.captured is not None:
            self.captured.append((call, tree_leaves(result)))
        if self.lacking is not None:
            self._note_refusals(operator, result if to_device else ())
        if not to_device:
            return result
        if operator is aten.copy_.default or result is None:
            return None if result is None else args[0]
        result = tree_map_only(torch.Tensor, self._allocate, result)
        return return_and_correct_aliasing(operator, args, kwargs, result)


GPU = _Gpu()


def _pretend_to_have_cuda():
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": "a simulated GPU",
        "get_rng_state": torch.zeros(1),
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device": contextlib.nullcontext(),
        "stream": contextlib.nullcontext(),
    }
    idle = "_lazy_init", "set_device", "set_rng_state", "synchronize", "Stream"
    for name, answer in (answers | dict.fromkeys(idle)).items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.CUDAGraph = _CudaGraph
    torch.cuda.get_device_capability = lambda *_: GPU.capability
    torch.cuda.get_device_properties = lambda *_: types.SimpleNamespace(
        multi_processor_count=1, total_memory=GPU.memory, major=GPU.capability[0]
    )
    torch.cuda.memory_allocated = torch.cuda.memory_reserved = lambda *_: GPU.used
    torch.cuda.mem_get_info = lambda *_: (GPU.memory - GPU.used, GPU.memory)
    torch.cuda.max_memory_allocated = lambda *_: GPU.peak
    torch.cuda.reset_peak_memory_stats = lambda *_: setattr(GPU, "peak", GPU.used)
    torch.cuda.memory_stats = lambda *_: {"num_ooms": GPU.failures}
    torch.cuda.set_per_process_memory_fraction = GPU.limit
    for name in ("lstm", "gru", "rnn_tanh"):
        setattr(torch._VF, name, functools.partial(_as_in_cudnn, getattr(torch._VF, name)))
    functional = torch.nn.functional
    functional.scaled_dot_product_attention = functools.partial(
        _attention, functional.scaled_dot_product_attention
    )
    torch.utils.checkpoint._CheckpointFrame = _CheckpointFrame
    torch.ctc_loss = _ctc_loss
    torch.Tensor.pin_memory = lambda tensor: GPU.pinned(tensor)
    torch.Tensor.is_pinned = lambda tensor: GPU.is_pinned(tensor)
    torch.backends.cudnn.enabled = False


def _intercept(device_type):
    from elocute.loss import _opaque

    _opaque.Operator.__call__ = lambda self, *arguments: self._direct(*arguments)
    torch.nn.Module.load_state_dict = _load_state_dict
    torch.Tensor.to = _to
    # torch wants a guard for each kind of device. The CPU's does nothing.
    c10 = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libc10.so"))
    table = ctypes.c_void_p * (int(device_type) + 1)
    guards = table.in_dll(c10, "_ZN3c104impl26device_guard_impl_registryE")
    guards[int(device_type)] = guards[int(torch.autograd.DeviceType.CPU)]
    torch.autograd._engine_run_backward = _backward
    torch._C._set_only_lift_cpu_tensors(True)
    torch.__future__.set_swap_module_params_on_conversion(True)
    GPU.__enter__()


def simulate_mac():
    """From now on, this process has a Mac's GPU."""
    GpuTensor.device = GpuTensor.device_inside_torch = torch.device("mps", 0)
    GpuTensor.is_cuda = False
    GPU.lacking = operators_that_mps_lacks()
    torch.nn.functional.scaled_dot_product_attention = _plain_attention
    torch.backends.mps.is_available = lambda: True
    torch.mps.device_count = lambda: 1
    torch.mps.get_rng_state = lambda *_: torch.zeros(1)
    torch.mps.set_rng_state = lambda *_: None
    torch.mps.recommended_max_memory = lambda: GPU.memory
    torch.mps.current_allocated_memory = lambda: GPU.used
    _intercept(torch.autograd.DeviceType.MPS)


def simulate_gpu():
    """From now on, this process has a GPU."""
    from elocute.loss.triton import _backend as _gpu

    def launch(kernel, grid, *arguments, **constants):
        assert all(x.is_cuda for x in arguments if isinstance(x, torch.Tensor))
        with torch.utils._python_dispatch._disable_current_modes():
            held = [_held(x) for x in arguments]
            # The interpreter has no bfloat16.
            wide = [x.float() if getattr(x, "dtype", None) == torch.bfloat16 else x for x in held]
            kernel[grid](*wide, **constants)
            for original, widened in zip(held, wide, strict=True):
                if widened is not original:
                    original.data.copy_(widened)

    _gpu._launch = launch
    _pretend_to_have_cuda()
    _intercept(torch.autograd.DeviceType.CUDA)
