"""Small operations in the forms that suit the processor: with no branch, call or wait for memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.compiling.jit import kernel

_LOG_2 = math.log(2)
_TAYLOR = tuple(1 / math.factorial(k) for k in range(13, -1, -1))


def exp_below_one(x: float) -> float:
    """exp(x) for x <= 0, as 2**k exp(r) with a small r. It is 0 below -708, where exp is under 4e-308.

    Its relative error is what the rounding of x itself causes. It has no call or branch, so it vectorises.
    """
    bounded = x if x > -708.0 else -708.0
    k = np.floor(bounded * (1 / _LOG_2) + 0.5)
    r, series = bounded - k * _LOG_2, 0.0
    for coefficient in _TAYLOR:
        series = series * r + coefficient
    power: float = np.int64((np.int64(np.int32(k)) + 1023) << 52).view(np.float64)
    return series * power if x > -708.0 else 0.0


@kernel
def first_largest(values: Floats, out: Ints) -> None:
    """out[n] = argmax_k values[n, k], the first of any that tie. `values` is (rows, k)."""
    for n in range(len(out)):
        best, highest = 0, values[n, 0]
        for k in range(1, values.shape[1]):
            higher = values[n, k] > highest
            best, highest = k if higher else best, values[n, k] if higher else highest
        out[n] = best


def prefetch(array: Floats | Ints, index: int) -> None:
    """Start to bring a contiguous array's cell into the cache, by its flat index. Any index is harmless."""


def _register() -> None:
    from llvmlite import ir
    from numba import types
    from numba.extending import lower_builtin, type_callable

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        # For reading, into every level, as data.
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind),
            [address, word(0), word(3), word(1)],
        )
        return context.get_dummy_value()

    type_callable(prefetch)(lambda _: lambda array, index: types.void)
    lower_builtin(prefetch, types.Array, types.Integer)(emit)


prefetch.register = _register  # type: ignore[attr-defined]


def bit_count(word: np.uint64) -> int:
    """How many bits are set."""
    return int(word).bit_count()


def _register_bit_count() -> None:
    from numba import types
    from numba.extending import lower_builtin, type_callable

    type_callable(bit_count)(lambda _: lambda word: types.uint64)
    lower_builtin(bit_count, types.uint64)(lambda _, builder, __, arguments: builder.ctpop(arguments[0]))


bit_count.register = _register_bit_count  # type: ignore[attr-defined]
