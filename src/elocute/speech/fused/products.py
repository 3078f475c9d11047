"""Matrix products within a kernel, for matrices so small that calling a BLAS costs more."""

from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import ndarray

from elocute.loss.cpu._math import OPTIONS

ROWS, LANES = 4, 8  # a tile has so many rows, and up to three vectors of so many columns
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FIRST_LANE = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)


@intrinsic(prefer_literal=True)
def _add_tile(typing_context: Any, a: Any, b: Any, c: Any, i: Any, j: Any, vectors: Any) -> Any:
    """Of the tile at `c[i, j]`. It stays in registers, which LLVM would not arrange by itself."""
    if not isinstance(vectors, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        of_a, of_b, of_c = (context.make_array(a)(context, builder, x) for x in arguments[:3])
        top, left = arguments[3:5]
        rows = [builder.add(top, top.type(n)) for n in range(ROWS)]
        columns = [builder.add(left, left.type(n * LANES)) for n in range(vectors.literal_value)]

        def address(array: Any, *indices: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, a, array, list(indices))

        def vector_at(array: Any, *indices: Any) -> Any:
            return builder.bitcast(address(array, *indices), _VECTOR.as_pointer())

        targets = [[vector_at(of_c, row, column) for column in columns] for row in rows]
        sums = [
            [cgutils.alloca_once_value(builder, builder.load(x, align=4)) for x in of_row]
            for of_row in targets
        ]
        with cgutils.for_range(builder, builder.extract_value(of_a.shape, 1)) as loop:
            factors = [builder.load(vector_at(of_b, loop.index, x), align=4) for x in columns]
            for row, of_row in zip(rows, sums, strict=True):
                value = builder.load(address(of_a, row, loop.index))
                single = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
                repeated = builder.shuffle_vector(single, single, _FIRST_LANE)
                for total, factor in zip(of_row, factors, strict=True):
                    product = builder.fmul(repeated, factor, flags=["contract"])
                    added = builder.fadd(builder.load(total), product, flags=["contract"])
                    builder.store(added, total)
        for of_row, row_targets in zip(sums, targets, strict=True):
            for total, target in zip(of_row, row_targets, strict=True):
                builder.store(builder.load(total), target, align=4)
        return context.get_dummy_value()

    return types.void(a, b, c, types.intp, types.intp, vectors), generate


@njit("void(float32[:, :], float32[:, :], float32[:, :])", **OPTIONS)
def add_product(a: ndarray, b: ndarray, c: ndarray) -> None:
    """`c += a @ b`. The rows of `b` and `c` must be contiguous, and `c` whole tiles."""
    rows, columns = c.shape
    assert rows % ROWS == 0 and columns % LANES == 0
    j = 0
    while j < columns:
        left = (columns - j) // LANES
        vectors = 2 if left == 4 else min(left, 3)
        for i in range(0, rows, ROWS):
            if vectors == 3:
                _add_tile(a, b, c, i, j, 3)
            elif vectors == 2:
                _add_tile(a, b, c, i, j, 2)
            else:
                _add_tile(a, b, c, i, j, 1)
        j += vectors * LANES
