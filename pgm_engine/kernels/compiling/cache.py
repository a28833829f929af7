"""Compiled kernels on disk, one sealed file for each signature.

Numba's own cache watches only a kernel's own file, trusts whatever it reads, and keeps an index in which
two processes can file different signatures under one name.
"""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import llvmlite
import numba
import numpy as np
from numba.core.base import BaseContext
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from pgm_engine.output import replacing
from pgm_engine.version import VERSION

_SETTINGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT")
_SEAL_BYTES = hashlib.sha256().digest_size


class Cache(NullCache):  # type: ignore[misc]
    """What a dispatcher loads from and saves to. `stamp` stands for the kernel's source and options."""

    def __init__(self, function: Callable[..., object], stamp: str) -> None:
        self._store = CompileResultCacheImpl(function)
        versions = [VERSION, *(module.__version__ for module in (numba, llvmlite, np))]
        self._stamp = f"{stamp} {versions}".encode()

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        context.refresh()
        with suppress(OSError):
            content = self._path(signature, context).read_bytes()
            if content[:_SEAL_BYTES] == self._seal(code := content[_SEAL_BYTES:]):
                return self._store.rebuild(context, pickle.loads(code))
        return None

    def save_overload(self, signature: object, compiled: CompileResult) -> None:
        if self._store.check_cachable(compiled):
            code = dumps(self._store.reduce(compiled))
            with suppress(OSError), replacing(self._path(signature, compiled.target_context)) as draft:
                draft.write_bytes(self._seal(code) + code)

    def _path(self, signature: object, context: BaseContext) -> Path:
        settings = [getattr(numba.config, name) for name in _SETTINGS]
        variant = hashlib.sha256(repr((signature, context.codegen().magic_tuple(), settings)).encode())
        name = f"{self._store.filename_base}.{variant.hexdigest()[:16]}.nbc"
        return Path(self._store.locator.get_cache_path(), name)

    def _seal(self, code: bytes) -> bytes:
        """A stale file fails this check just as a damaged one does, and is compiled and written again."""
        return hashlib.sha256(self._stamp + code).digest()
