"""Compiles every kernel for one GPU architecture, with the arguments that real calls pass.

Needs no GPU. Run in a process of its own, since it cannot share one with Triton's interpreter.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from elocute.loss._types import Arcs, Joiner, Moves, NodeScores
from elocute.loss.triton import _backend as _gpu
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
        labels = torch.ones(1, 3, dtype=torch.int64)
        floats = (x.detach() for x in case[:4])
        joiner = Joiner(*floats, labels, case.enc_lengths, 0, tanh, dropout=0.1)
        lattice = joiner.lattice(*case[5:])
        nodes, scores = lattice.nodes(), NodeScores.unscored(lattice.size, case.enc)
        arcs = Arcs(scores.blank, scores.label)
        _gpu.score_nodes(joiner, lattice, nodes, scores)
        _gpu.bound_nodes(joiner, lattice, nodes, scores)
        _gpu.backpropagate(joiner, lattice, scores.norm, arcs, torch.ones(()))
        _gpu.sum_paths(scores.of_arcs, lattice, Moves(one_per_frame=tanh))
        jumps = NodeScores.unscored(lattice.size, case.enc, duration_rows=5)
        _gpu.sum_paths(jumps.of_arcs, lattice, Moves(durations=range(5)))
        logits = torch.zeros(1, 3, 3, 1024, dtype=dtype)
        _gpu.score_logits(logits, labels, 0, nodes)
        _gpu.logits_gradient(logits, labels, 0, scores.norm, arcs)


if __name__ == "__main__":
    main()
