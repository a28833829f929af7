"""How a long kernel learns that Ctrl-C has made its caller leave."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from pgm_engine.arrays import Flags
from pgm_engine.interrupts import STOP_KEY

_NEVER = np.zeros(1, dtype=bool)


def stop_flag() -> Flags:
    """(1,) turns true once nobody waits for this call. The kernel may then return anything."""
    return _NEVER


def _register() -> None:
    from llvmlite import binding, ir
    from numba import types
    from numba.core import cgutils
    from numba.extending import lower_builtin, type_callable

    flags, pointer = types.Array(types.boolean, 1, "C"), cgutils.voidptr_t
    # Addresses differ from process to process, so cached code must find them by name.
    binding.add_symbol("pgm_stop_key", ctypes.addressof(STOP_KEY))
    binding.add_symbol("pgm_never", _NEVER.ctypes.data)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        module = builder.module
        key, never = (
            module.globals.get(name) or ir.GlobalVariable(module, ir.IntType(8), name)
            for name in ("pgm_stop_key", "pgm_never")
        )
        get = cgutils.get_or_insert_function(module, ir.FunctionType(pointer, [pointer]), "PyThread_tss_get")
        own, one = builder.call(get, [key]), context.get_constant(types.intp, 1)
        data = builder.select(cgutils.is_null(builder, own), never, own)
        array = context.make_array(flags)(context, builder)
        context.populate_array(array, data=data, shape=[one], strides=[one], itemsize=one, meminfo=None)
        return array._getvalue()

    type_callable(stop_flag)(lambda _: lambda: flags)
    lower_builtin(stop_flag)(emit)


stop_flag.register = _register  # type: ignore[attr-defined]
