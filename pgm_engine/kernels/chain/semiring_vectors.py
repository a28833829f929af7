"""A semiring's arithmetic on the processor's vectors, which `vectors` loads and stores.

Each function's body says what it does, and runs when kernels are not compiled. Compiled, it is a few
instructions in line. Where a vector is expected, a number stands for one that has it in every lane.
Logarithms are summed one at a time, so under LOG_SUM a vector has one lane.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.kernels.semiring import Semiring, is_linear, is_max, plus, to_probability, zero
from pgm_engine.kernels.stack import WIDE, Width
from pgm_engine.kernels.vectors import vector_type

NOWHERE = 1 << 40


def nothing(semiring: Semiring, lanes: Width) -> Floats:
    """`zero` in each lane."""
    return np.full(len(lanes), zero(semiring))


def add(semiring: Semiring, u: Floats, v: Floats) -> Floats:
    """`plus` in each lane."""
    return np.asarray(_sum(semiring)(u, v))


def scale(semiring: Semiring, u: Floats | float, v: Floats) -> Floats:
    """`times` in each lane."""
    return u * v if is_linear(semiring) else u + v


def fold(semiring: Semiring, vector: Floats) -> float:
    """The sum of the lanes."""
    return _sum(semiring).reduce(vector)  # type: ignore[no-any-return]


def product(semiring: Semiring, lanes: Width, weights: Floats, panel: Floats, top: int) -> Floats:
    """The vector Σ_i weights[i] panel[i], over `len(lanes)` rows from `top`. `panel` is (any, lanes)."""
    rows = slice(top, top + len(lanes))
    return np.asarray(_sum(semiring).reduce(scale(semiring, weights[rows, None], panel[rows])))


def probabilities(semiring: Semiring, vector: Floats) -> Floats:
    """`to_probability` in each lane."""
    return vector if is_linear(semiring) else np.exp(vector)


def if_greater(u: Floats, v: Floats | float, then: Floats | float, otherwise: Floats | float) -> Floats:
    """In each lane, `then` if u > v."""
    return np.where(u > v, then, otherwise)


def first_between(vector: Floats, low: float, high: float) -> int:
    """The first lane with low <= value <= high, or NOWHERE."""
    inside = (low <= vector) & (vector <= high)
    return int(inside.argmax()) if inside.any() else NOWHERE


def load_part(semiring: Semiring, lanes: Width, row: Floats, at: int, end: int) -> Floats:
    """As `load`, with the semiring's zero for the cells from row[end] on, which are not read."""
    vector, part = nothing(semiring, lanes), row[at : min(at + len(lanes), end)]
    vector[: len(part)] = part
    return vector


def store_part(row: Floats, at: int, vector: Floats) -> None:
    """As `store`, of the lanes that fit in the row."""
    row[at : at + len(vector)] = vector[: len(row) - at]


def store_bytes(row: Floats, vector: Floats) -> None:
    """Write small whole numbers into the first bytes of a row."""
    row.view(np.int8)[: len(vector)] = vector


def _sum(semiring: Semiring) -> np.ufunc:
    return np.add if is_linear(semiring) else np.maximum if is_max(semiring) else np.logaddexp


@functools.cache
def _register() -> None:
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils
    from numba.extending import lower_builtin, type_callable

    vector_of, word, double = vector_type(), ir.IntType(32), ir.DoubleType()

    class Code:
        """Writes one call's instructions. Each public method is the function of the same name."""

        def __init__(self, context: Any, builder: Any, signature: Any) -> None:
            self.context, self.builder, self.kinds = context, builder, signature.args
            vectors = [kind for kind in (signature.return_type, *self.kinds) if isinstance(kind, vector_of)]
            self.size = vectors[0].size
            self.vector = ir.VectorType(double, self.size)

        def nothing(self, _: Any, lanes: Any) -> Any:
            return self.vector([zero(self.kinds[0])] * self.size)

        def add(self, _: Any, u: Any, v: Any) -> Any:
            if is_linear(self.kinds[0]):
                return self.builder.fadd(u, v, flags=["contract", "nsz"])
            return self.if_greater(u, v, u, v) if is_max(self.kinds[0]) else self._scalar(plus, u, v)

        def scale(self, _: Any, u: Any, v: Any) -> Any:
            operation = self.builder.fmul if is_linear(self.kinds[0]) else self.builder.fadd
            return operation(self._spread(u), v, flags=["contract"])

        def fold(self, _: Any, vector: Any) -> Any:
            size = vector.type.count
            if size == 1:
                return self.builder.extract_element(vector, word(0))
            half = 1 << (size - 1).bit_length() - 1
            zeros = vector.type([zero(self.kinds[0])] * size)
            lower, upper = (
                self.builder.shuffle_vector(
                    vector, zeros, ir.VectorType(word, half)(list(range(k, k + half)))
                )
                for k in (0, half)
            )
            return self.fold(_, self.add(_, lower, upper))

        def product(self, _: Any, lanes: Any, weights: Any, panel: Any, top: Any) -> Any:
            builder, cells = self.builder, self._array(3, panel).data

            def rows(first: int, count: int) -> Any:  # in halves, so that few sums wait for each other
                if count > 1:
                    return self.add(_, rows(first, count // 2), rows(first + count // 2, count - count // 2))
                i = builder.add(top, top.type(first))
                row = builder.gep(cells, [builder.mul(i, i.type(self.size))])
                row = builder.load(builder.bitcast(row, self.vector.as_pointer()), align=8)
                return self.scale(_, builder.load(self._address(2, weights, i)), row)

            return rows(0, self.size)

        def probabilities(self, _: Any, vector: Any) -> Any:
            return (
                vector if is_linear(self.kinds[0]) or self.size > 1 else self._scalar(to_probability, vector)
            )

        def if_greater(self, u: Any, v: Any, then: Any, otherwise: Any) -> Any:
            greater = self.builder.fcmp_ordered(">", u, self._spread(v))
            return self.builder.select(greater, self._spread(then), self._spread(otherwise))

        def first_between(self, vector: Any, low: Any, high: Any) -> Any:
            builder, long = self.builder, ir.IntType(64)
            above = builder.fcmp_ordered(">=", vector, self._spread(low))
            inside = builder.and_(above, builder.fcmp_ordered("<=", vector, self._spread(high)))
            bits = builder.zext(builder.bitcast(inside, ir.IntType(self.size)), long)
            first = builder.cttz(bits, cgutils.true_bit)
            return builder.select(cgutils.is_null(builder, bits), long(NOWHERE), first)

        def load_part(self, _: Any, lanes: Any, row: Any, at: Any, end: Any) -> Any:
            place, vector = self._vector_at(2, row, at), cgutils.alloca_once(self.builder, self.vector)
            for mask in self._masks(at, end):
                loaded = self._masked("load", self.vector, place, word(8), mask, self.nothing(_, lanes))
                self.builder.store(loaded, vector)
            return self.builder.load(vector)

        def store_part(self, row: Any, at: Any, vector: Any) -> Any:
            place = self._vector_at(0, row, at)
            for mask in self._masks(at, self._array(0, row).nitems):
                self._masked("store", ir.VoidType(), vector, place, word(8), mask)
            return self.context.get_dummy_value()

        def store_bytes(self, row: Any, vector: Any) -> Any:
            narrow = self.builder.fptosi(vector, ir.VectorType(ir.IntType(8), self.size))
            place = self._array(0, row).data
            self.builder.store(narrow, self.builder.bitcast(place, narrow.type.as_pointer()), align=1)
            return self.context.get_dummy_value()

        def _array(self, argument: int, value: Any) -> Any:
            return self.context.make_array(self.kinds[argument])(self.context, self.builder, value)

        def _address(self, argument: int, value: Any, at: Any) -> Any:
            array = self._array(argument, value)
            return cgutils.get_item_pointer(self.context, self.builder, self.kinds[argument], array, [at])

        def _vector_at(self, argument: int, value: Any, at: Any) -> Any:
            return self.builder.bitcast(self._address(argument, value, at), self.vector.as_pointer())

        def _masks(self, at: Any, end: Any) -> Iterator[Any]:
            """The lanes before `end`, in one branch for a whole vector and one for a row's last."""
            builder, every = self.builder, ir.VectorType(ir.IntType(1), self.size)([1] * self.size)
            if self.size < len(WIDE):  # such vectors are never padded
                yield every
                return
            left = builder.trunc(builder.sub(end, at), word)
            with builder.if_else(builder.icmp_signed(">=", left, word(self.size))) as (whole, part):
                with whole:
                    yield every
                with part:
                    lanes = ir.VectorType(word, self.size)(list(range(self.size)))
                    yield builder.icmp_signed("<", lanes, self._spread(left))

        def _masked(self, operation: str, result: Any, *arguments: Any) -> Any:
            kind = ir.FunctionType(result, [argument.type for argument in arguments])
            name = f"llvm.masked.{operation}.v{self.size}f64.p0"
            return self.builder.call(
                cgutils.get_or_insert_function(self.builder.module, kind, name), arguments
            )

        def _scalar(self, function: Callable[..., float], *vectors: Any) -> Any:
            values = [self.builder.extract_element(vector, word(0)) for vector in vectors]
            signature = types.float64(self.kinds[0], *[types.float64] * len(values))
            semiring = self.context.get_constant_null(self.kinds[0])
            return self._spread(
                self.context.compile_internal(self.builder, function, signature, [semiring, *values])
            )

        def _spread(self, value: Any) -> Any:
            if isinstance(value.type, ir.VectorType):
                return value
            single = self.builder.insert_element(ir.VectorType(value.type, 1)(None), value, word(0))
            return self.builder.shuffle_vector(single, single, ir.VectorType(word, self.size)(None))

    def declare(function: Callable[..., object], typer: Callable[..., Any]) -> None:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(Code(context, builder, signature), function.__name__)(*arguments)

        type_callable(function)(lambda _: typer)
        lower_builtin(function, types.VarArg(types.Any))(emit)

    declare(nothing, lambda semiring, lanes: vector_of(len(lanes)))
    declare(add, lambda semiring, u, v: v)
    declare(scale, lambda semiring, u, v: v)
    declare(fold, lambda semiring, vector: types.float64)
    declare(product, lambda semiring, lanes, weights, panel, top: vector_of(len(lanes)))
    declare(probabilities, lambda semiring, vector: vector)
    declare(if_greater, lambda u, v, then, otherwise: u)
    declare(first_between, lambda vector, low, high: types.int64)
    declare(store_bytes, lambda row, vector: types.void)
    declare(load_part, lambda semiring, lanes, row, at, end: vector_of(len(lanes)))
    declare(store_part, lambda row, at, vector: types.void)


_MEMORY = load_part, store_part, store_bytes
for _function in nothing, add, scale, fold, product, probabilities, if_greater, first_between, *_MEMORY:
    _function.register = _register  # type: ignore[union-attr]
