"""Short vectors of a length known at compile time, which the compiler can keep in registers."""

from __future__ import annotations

from typing import Any

from pgm_engine.arrays import Floats

Width = tuple[int, ...]
"""A tuple as long as the vectors, or an empty one if their length is known only at run time."""


def local(width: Width, spare: Floats) -> Floats:
    """Work space of `len(width)` floats on the stack, or `spare` if the width is empty."""
    return spare


def _register() -> None:
    from numba import types
    from numba.core import cgutils
    from numba.core.imputils import impl_ret_borrowed
    from numba.extending import lower_builtin, type_callable

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        width, vector = signature.args
        if not len(width):
            return impl_ret_borrowed(context, builder, vector, arguments[1])
        data = cgutils.alloca_once(builder, context.get_data_type(types.float64), size=len(width))
        length, stride = (context.get_constant(types.intp, n) for n in (len(width), 8))
        array = context.make_array(vector)(context, builder)
        context.populate_array(
            array, data=data, shape=[length], strides=[stride], itemsize=stride, meminfo=None
        )
        return array._getvalue()

    type_callable(local)(lambda _: lambda width, spare: spare)
    lower_builtin(local, types.BaseTuple, types.Array)(emit)


local.register = _register  # type: ignore[attr-defined]
