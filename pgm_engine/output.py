"""Writing a file so that a failure leaves the old one whole."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft to write, with the same extension, which takes the place of `path` if the block succeeds."""
    if (descriptor := _open_descriptor(Path(path))) is not None:
        with _appending(descriptor, Path(path).name) as draft:
            yield draft
        return
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe must not be replaced
        yield Path(path)
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{os.urandom(6).hex()}.{Path(path).name[-100:]}")
    try:
        draft.touch(mode=0o600 if target.exists() else 0o666, exist_ok=False)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def _open_descriptor(path: Path) -> int | None:
    """The stream of this process that a path leads to, as /dev/stdout and /dev/fd/3 do."""
    named = [int(path.name)] if path.parent.name == "fd" and path.name.isdecimal() else []
    for descriptor in (*named, 1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), status := os.fstat(descriptor)) and status.st_ino:
                return descriptor
    return None


@contextmanager
def _appending(descriptor: int, name: str) -> Iterator[Path]:
    """A draft that is copied to a stream. To open the stream's file again would empty it."""
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        yield (draft := Path(folder, name))
        if sys.stdout:
            sys.stdout.flush()
        with draft.open("rb") as written, open(descriptor, "wb", closefd=False) as stream:
            shutil.copyfileobj(written, stream)
