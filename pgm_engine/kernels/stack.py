"""Short vectors of a length known at compile time, which the compiler can keep in registers."""

from __future__ import annotations

from typing import Any

from pgm_engine.arrays import Floats

Width = tuple[int, ...]
"""A tuple as long as the vectors."""

WIDE: Width = (0,) * 16
"""The vectors of a message of any length."""


def is_narrow(lanes: Width) -> bool:
    """Whether a message is known to fit in one vector."""
    return 1 < len(lanes) < len(WIDE)


def local(lanes: Width, spare: Floats) -> Floats:
    """Work space (1, lanes) on the stack if `lanes` is narrow, or else `spare` (any, any)."""
    return spare[:1] if is_narrow(lanes) else spare


def _register() -> None:
    from numba import types
    from numba.core import cgutils
    from numba.core.imputils import impl_ret_borrowed
    from numba.extending import lower_builtin, type_callable

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, table = signature.args
        if not is_narrow(lanes):
            return impl_ret_borrowed(context, builder, table, arguments[1])
        data = cgutils.alloca_once(builder, context.get_data_type(types.float64), size=len(lanes))
        one, length, row, cell = (
            context.get_constant(types.intp, n) for n in (1, len(lanes), 8 * len(lanes), 8)
        )
        array = context.make_array(table)(context, builder)
        context.populate_array(
            array, data=data, shape=[one, length], strides=[row, cell], itemsize=cell, meminfo=None
        )
        return array._getvalue()

    type_callable(local)(lambda _: lambda lanes, spare: spare)
    lower_builtin(local, types.BaseTuple, types.Array)(emit)


local.register = _register  # type: ignore[attr-defined]
