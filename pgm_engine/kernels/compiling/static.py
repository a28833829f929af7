"""Choices that are made while compiling, as every helper that is compiled adds to the first call's wait.

A semiring and a width are tuples whose lengths are part of their types, so Numba's type for one can stand in
for the tuple itself.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from pgm_engine.kernels.compiling.jit import options_of

F = TypeVar("F", bound=Callable[..., object])


def constant(function: F) -> F:
    """Mark a function of one tuple's length. Compiled code holds only its result."""

    def register() -> None:
        from numba import typeof, types
        from numba.extending import lower_builtin, type_callable

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return context.get_constant(signature.return_type, function(*signature.args))

        type_callable(function)(lambda _: lambda kind: typeof(function(kind)))
        lower_builtin(function, types.BaseTuple)(emit)

    function.register = register  # type: ignore[attr-defined]
    return function


def only_if(is_used: Callable[[Any, Any], bool]) -> Callable[[F], F]:
    """Mark a helper that is called, and so compiled, only if its first two arguments pass a test."""

    def mark(function: F) -> F:
        def register() -> None:
            from numba.extending import overload

            overload(function, options_of(function), strict=False)(
                lambda *kinds: function if is_used(*kinds[:2]) else lambda *_: 0.0
            )

        function.register = register  # type: ignore[attr-defined]
        return function

    return mark
