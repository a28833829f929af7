"""Calling one kernel from another by its address.

Numba optimises a helper again inside every function above it, which for a large helper takes most of the
compiling. A kernel that is called by its address is compiled once, and only if it is needed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from pgm_engine.kernels.compiling.jit import Kernel

P = ParamSpec("P")


def by_address(kernel: Kernel[P, None]) -> Callable[Concatenate[int, P], None]:
    """The kernel, with a first argument that is its `address` for exactly the types of the others."""

    def call(address: int, /, *args: P.args, **kwargs: P.kwargs) -> None:
        kernel.python(*args, **kwargs)

    def register() -> None:
        from numba import types
        from numba.core.typing.templates import AbstractTemplate, infer_global, signature
        from numba.extending import lower_builtin

        class Typing(AbstractTemplate):  # type: ignore[misc]
            key = call

            def generic(self, arguments: Any, _: Any) -> Any:
                return signature(types.none, *map(types.unliteral, arguments))

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            convention, own = context.call_conv, signature.args[1:]
            callee = builder.inttoptr(
                arguments[0], convention.get_function_type(types.none, own).as_pointer()
            )
            status, result = convention.call_function(builder, callee, types.none, own, arguments[1:])
            with builder.if_then(status.is_error, likely=False):
                convention.return_status_propagate(builder, status)
            return result

        infer_global(call, types.Function(Typing))
        lower_builtin(call, types.intp, types.VarArg(types.Any))(emit)

    call.register = register  # type: ignore[attr-defined]
    return call
