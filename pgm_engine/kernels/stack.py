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


def argmax(width: Width, values: Floats) -> int:
    """The position of the first largest value in a vector of `len(width)`, by one comparison of all."""
    return int(values.argmax())


def _register_argmax() -> None:
    from llvmlite import ir
    from numba import types
    from numba.extending import lower_builtin, type_callable

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        size, word = max(len(signature.args[0]), 1), ir.IntType(32)
        vector, lanes = ir.VectorType(ir.DoubleType(), size), ir.VectorType(word, size)
        data = context.make_array(signature.args[1])(context, builder, arguments[1]).data
        values = largest = builder.load(builder.bitcast(data, vector.as_pointer()), align=8)
        for turn in range((size - 1).bit_length()):  # each turn doubles how many lanes a lane has seen
            rotation = lanes([(i + 2**turn) % size for i in range(size)])
            other = builder.shuffle_vector(largest, largest, rotation)
            largest = builder.select(builder.fcmp_ordered(">", largest, other), largest, other)
        bits = builder.bitcast(builder.fcmp_unordered("==", values, largest), ir.IntType(size))
        return builder.cttz(builder.zext(bits, ir.IntType(64)), ir.IntType(1)(0))

    type_callable(argmax)(lambda _: lambda width, values: types.int64)
    lower_builtin(argmax, types.BaseTuple, types.Array)(emit)


argmax.register = _register_argmax  # type: ignore[attr-defined]
