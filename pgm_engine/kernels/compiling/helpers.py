"""A quick way to compile the plain functions that kernels call.

Numba's `register_jitable` optimises each one and makes machine code of it, and does both again inside every
function above it. Here a helper is only translated, and is optimised as a part of the kernel that calls it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin


class _Unoptimised(JITCodeLibrary):  # type: ignore[misc]
    """LLVM code that can be linked into a kernel, but not run."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def register_unoptimised(helper: Callable[..., object], options: dict[str, Any]) -> None:
    """Let compiled code call `helper`, with positional arguments."""

    @cache
    def translated(kinds: tuple[Any, ...], counts_references: bool) -> Any:
        context, flags = cpu_target.target_context, compiler.Flags()
        cpu_target.options.parse_as_flags(flags, {"nopython": True, "_nrt": counts_references} | options)
        flags.no_compile = flags.no_cpython_wrapper = True
        library = _Unoptimised(context.codegen(), helper.__name__)
        result = compiler.compile_extra(
            context.typing_context, context, helper, kinds, None, flags, {}, library
        )
        return result.signature, result.fndesc, library

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = helper

        def generic(self, arguments: Any, _: Any) -> Any:
            return translated(tuple(map(types.unliteral, arguments)), ConfigStack().top().nrt)[0]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, description, library = translated(signature.args, context.enable_nrt)
        context.add_linking_libs([library])
        return context.call_internal(builder, description, signature, arguments)

    infer_global(helper, types.Function(Typing))
    lower_builtin(helper, types.VarArg(types.Any))(emit)
