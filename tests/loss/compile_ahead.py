"""Compiles every kernel for one GPU architecture, with the arguments that real calls pass.

Needs no GPU. Run in a process of its own, since it cannot share one with Triton's interpreter.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from elocute.loss import _gpu
from elocute.loss._types import Arcs, Joiner
from tests.loss.oracle import make_case

TYPES = {
    torch.float16: "*fp16",
    torch.bfloat16: "*bf16",
    torch.float32: "*fp32",
    torch.float64: "*fp64",
    torch.int32: "*i32",
    torch.int64: "*i64",
    int: "i32",
    float: "fp32",
}


def compile_only(kernel, grid, *arguments, **constants):
    options = {name: constants.pop(name) for name in list(constants) if name.startswith("num_")}
    types = (TYPES[getattr(value, "dtype", type(value))] for value in arguments)
    signature = dict(zip(kernel.arg_names, types, strict=False))
    aligned = {
        (i,): [["tt.divisibility", 16]] for i, x in enumerate(arguments) if torch.is_tensor(x)
    }
    source = ASTSource(
        kernel, signature | dict.fromkeys(constants, "constexpr"), constants, aligned
    )
    binary = triton.compile(source, GPUTarget("cuda", int(sys.argv[1]), 32), options)
    assert binary.asm["cubin"]
    print(kernel.__name__, binary.metadata.shared, "mma" in binary.asm["ptx"])


def main():
    _gpu._launch = compile_only
    _gpu._is_hopper = lambda _: sys.argv[1] == "90"
    for dtype, tanh in ((torch.float16, False), (torch.bfloat16, True), (torch.float32, False)):
        case = make_case([3], [2], width=640, classes=1024).to(dtype=dtype)
        labels, nodes = torch.ones(1, 3, dtype=torch.int64), torch.arange(9)
        floats = (x.detach() for x in case[:4])
        joiner = Joiner(*floats, labels, case.enc_lengths, 0, tanh, dropout=0.1)
        norm = _gpu.score_nodes(joiner, nodes).norm
        _gpu.backpropagate(joiner, nodes, norm, Arcs(norm, norm))
        _gpu.sum_paths(norm, norm, *case[5:], one_per_frame=tanh)
        logits = torch.zeros(1, 3, 3, 1024, dtype=dtype)
        _gpu.score_logits(logits, labels, 0, nodes)
        _gpu.logits_gradient(logits, labels, 0, norm, Arcs(norm, norm))


if __name__ == "__main__":
    main()
