"""Matrix arithmetic in the processor's vectors, for matrices too small to repay a call to BLAS.

Rows are contiguous, and padded to a whole number of vectors. A vector has `len(lanes)` floats.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.kernels.compiling.jit import inlined
from pgm_engine.kernels.stack import Width


def load(lanes: Width, row: Floats, at: int) -> Floats:
    """The vector that starts at row[at]. Vectors can be added, and multiplied by a vector or a number."""
    return row[at : at + len(lanes)].copy()


def store(row: Floats, at: int, vector: Floats) -> None:
    """Write a vector from row[at] on."""
    row[at : at + len(vector)] = vector


def zeros(lanes: Width) -> Floats:
    """A vector of zeros."""
    return np.zeros(len(lanes))


def cell(row: Floats, at: int) -> float:
    """row[at]. A loop that reads so stays scalar: vector code is slower down a column, or for a few turns."""
    return float(row[at])


def line(matrix: Floats, i: int) -> Floats:
    """matrix[i], with no test for a negative i."""
    return matrix[i]  # type: ignore[no-any-return]


@functools.cache
def vector_type() -> Any:
    """Numba's class for vectors. The first call teaches it the functions above."""
    from llvmlite import ir
    from numba import types
    from numba.extending import lower_builtin, models, register_model, type_callable

    class Vector(types.Type):  # type: ignore[misc]
        def __init__(self, size: int) -> None:
            self.size = size
            super().__init__(f"Vector{size}")

    register_model(Vector)(
        lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(ir.DoubleType(), kind.size))
    )

    def address(context: Any, builder: Any, array: Any, place: Any, kind: Any) -> Any:
        row, at = place
        first = builder.gep(context.make_array(array)(context, builder, row).data, [at])
        return builder.bitcast(first, context.get_value_type(kind).as_pointer())

    def emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = address(context, builder, signature.args[1], arguments[1:], signature.return_type)
        return builder.load(place, align=8)

    def emit_store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = address(context, builder, signature.args[0], arguments[:2], signature.args[2])
        builder.store(arguments[2], place, align=8)
        return context.get_dummy_value()

    def emit_cell(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = address(context, builder, signature.args[0], arguments, types.float64)
        return builder.load_atomic(place, "unordered", 8)  # which LLVM does not vectorise

    def emit_line(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        get = context.get_function(operator.getitem, signature.return_type(signature.args[0], types.uintp))
        return get(builder, arguments)

    def emit_zeros(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_value_type(signature.return_type)(None)

    def arithmetic(instruction: str) -> Callable[..., Any]:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            left, right = arguments
            if left.type != right.type:
                word = ir.IntType(32)
                left = builder.insert_element(right.type(None), left, word(0))
                left = builder.shuffle_vector(left, left, ir.VectorType(word, right.type.count)(None))
            return getattr(builder, instruction)(left, right, flags=["contract"])

        return emit

    type_callable(load)(lambda _: lambda lanes, row, at: Vector(len(lanes)))
    type_callable(store)(lambda _: lambda row, at, vector: types.void)
    type_callable(zeros)(lambda _: lambda lanes: Vector(len(lanes)))
    lower_builtin(load, types.BaseTuple, types.Array, types.Integer)(emit_load)
    lower_builtin(store, types.Array, types.Integer, Vector)(emit_store)
    type_callable(cell)(lambda _: lambda row, at: types.float64)
    type_callable(line)(lambda _: lambda matrix, i: matrix.copy(ndim=matrix.ndim - 1))
    lower_builtin(cell, types.Array, types.Integer)(emit_cell)
    lower_builtin(line, types.Array, types.Integer)(emit_line)
    lower_builtin(zeros, types.BaseTuple)(emit_zeros)
    for function, instruction in (operator.add, "fadd"), (operator.mul, "fmul"):
        type_callable(function)(lambda _: lambda left, right: right if isinstance(right, Vector) else None)
        for left in Vector, types.float64:
            lower_builtin(function, left, Vector)(arithmetic(instruction))
    return Vector


for _function in load, store, zeros, cell, line:
    _function.register = vector_type  # type: ignore[union-attr]


@inlined
def combine(lanes: Width, weights: Floats, matrix: Floats, top: int, rows: int, at: int) -> Floats:
    """The vector Σ_i weights[i] matrix[top + i, at:], for i below `rows`."""
    a = b = c = d = zeros(lanes)
    for four in range(rows >> 2):  # four sums, so that none waits for another
        i = 4 * four
        a = a + weights[i] * load(lanes, line(matrix, top + i), at)
        b = b + weights[i + 1] * load(lanes, line(matrix, top + i + 1), at)
        c = c + weights[i + 2] * load(lanes, line(matrix, top + i + 2), at)
        d = d + weights[i + 3] * load(lanes, line(matrix, top + i + 3), at)
    for i in range(rows & ~3, rows):
        a = a + weights[i] * load(lanes, line(matrix, top + i), at)
    return (a + b) + (c + d)


@inlined
def multiply(lanes: Width, left: Floats, right: Floats, out: Floats) -> None:
    """out = left @ right. Only `left` may have any strides, and it needs no padding."""
    rows, inner = left.shape
    for chunk in range(out.shape[1] // len(lanes)):
        at = chunk * len(lanes)
        for four in range(rows >> 2):  # each load serves four rows
            i = 4 * four
            a = b = c = d = zeros(lanes)
            for k in range(inner):
                vector = load(lanes, line(right, k), at)
                a, b = a + line(left, i)[k] * vector, b + line(left, i + 1)[k] * vector
                c, d = c + line(left, i + 2)[k] * vector, d + line(left, i + 3)[k] * vector
            store(line(out, i), at, a)
            store(line(out, i + 1), at, b)
            store(line(out, i + 2), at, c)
            store(line(out, i + 3), at, d)
        for i in range(rows & ~3, rows):
            a = zeros(lanes)
            for k in range(inner):
                a = a + left[i, k] * load(lanes, line(right, k), at)
            store(line(out, i), at, a)


@inlined
def copy(lanes: Width, source: Floats, start: int, target: Floats, at: int, count: int) -> None:
    """target[at : at + count] = source[start : start + count]."""
    for chunk in range(count // len(lanes)):
        store(target, at + chunk * len(lanes), load(lanes, source, start + chunk * len(lanes)))


@inlined
def reflect(
    lanes: Width, matrix: Floats, j: int, pivot: int, top: int, rows: int, first: int, floor: float, v: Floats
) -> bool:
    """Householder's reflection that gathers column j of `rows` rows from `top` into the row `pivot`.

    It acts on the columns from `first`. If those cells' norm is no more than `floor` they are only cleared,
    and False is returned. `v` (rows,) is work space.
    """
    head, tail, other = matrix[pivot, j], 0.0, 0.0
    matrix[pivot, j] = 0.0
    for i in range(rows):
        row = line(matrix, top + i)
        v[i] = value = cell(row, j)
        row[np.uint64(j)] = 0.0
        tail, other = other + value * value, tail  # two sums, in turn
    square = head * head + tail + other
    if square <= floor * floor + 1e-300:
        return False
    chunks = range(first // len(lanes), matrix.shape[1] // len(lanes))
    if head * head < 1e-3 * square:  # a small pivot would mix large rows into small ones, and drown them
        largest = 0
        for i in range(1, rows):
            largest = i if abs(cell(v, i)) > 1.001 * abs(v[largest]) else largest  # rounding breaks no tie
        head, v[largest] = v[largest], head
        for chunk in chunks:
            at = chunk * len(lanes)
            held = load(lanes, line(matrix, pivot), at)
            store(line(matrix, pivot), at, load(lanes, line(matrix, top + largest), at))
            store(line(matrix, top + largest), at, held)
    norm = np.sqrt(square)
    sign, to_unit, share = np.copysign(1.0, head), 1 / norm, -1 / (abs(head) + norm)
    for chunk in chunks:
        at = chunk * len(lanes)
        old = load(lanes, line(matrix, pivot), at)
        new = to_unit * (head * old + combine(lanes, v, matrix, top, rows, at))
        store(line(matrix, pivot), at, new)
        change = share * (sign * old + new)
        for i in range(rows):
            row = line(matrix, top + i)
            store(row, at, load(lanes, row, at) + v[i] * change)
    matrix[pivot, j] = norm
    return True
