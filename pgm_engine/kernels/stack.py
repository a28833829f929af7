"""Short vectors of a length known at compile time, which the compiler can keep in registers."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.kernels.compiling.static import constant

Width = tuple[int, ...]
"""A tuple as long as the vectors."""

WIDE: Width = (0,) * 16
"""The vectors of a message of any length."""


@constant
def is_narrow(lanes: Width) -> bool:
    """Whether a message is known to fit in one vector."""
    return 1 < len(lanes) < len(WIDE)


def local(lanes: Width, spare: Floats) -> Floats:
    """Work space (1, lanes) on the stack if `lanes` is narrow, or else `spare` (any, any)."""
    return spare[:1] if is_narrow(lanes) else spare


def square(lanes: Width) -> Floats:
    """Work space (lanes, lanes) on the stack."""
    return np.empty((len(lanes), len(lanes)))


@functools.cache
def _register() -> None:
    from numba import types
    from numba.core import cgutils
    from numba.core.imputils import impl_ret_borrowed
    from numba.extending import lower_builtin, type_callable

    table = types.Array(types.float64, 2, "C")

    def allocate(context: Any, builder: Any, rows: int, columns: int) -> Any:
        data = cgutils.alloca_once(builder, context.get_data_type(types.float64), size=rows * columns)
        sizes = [context.get_constant(types.intp, n) for n in (rows, columns, 8 * columns, 8)]
        array = context.make_array(table)(context, builder)
        context.populate_array(
            array, data=data, shape=sizes[:2], strides=sizes[2:], itemsize=sizes[3], meminfo=None
        )
        return array._getvalue()

    def emit_local(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if is_narrow(lanes := signature.args[0]):
            return allocate(context, builder, 1, len(lanes))
        return impl_ret_borrowed(context, builder, table, arguments[1])

    def emit_square(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return allocate(context, builder, *[len(signature.args[0])] * 2)

    type_callable(local)(lambda _: lambda lanes, spare: table)
    type_callable(square)(lambda _: lambda lanes: table)
    lower_builtin(local, types.BaseTuple, types.Array)(emit_local)
    lower_builtin(square, types.BaseTuple)(emit_square)


local.register = square.register = _register  # type: ignore[attr-defined]
