"""The model behind the page, which follows its file."""

from __future__ import annotations

import logging
import os
import threading
import time
from pathlib import Path

from pgm_engine.errors import PGMError
from pgm_engine.explore.version import Version
from pgm_engine.formats import load
from pgm_engine.model import Model
from pgm_engine.model.base import require_model

_SETTLING_SECONDS = 0.1
"""How long a file must stay the same to be read. Editors save in steps: they empty it, or move it away."""


class Source:
    """A model, or the last one that its file held.

    Attributes:
        error: Why the file cannot be read at present, or None.
    """

    def __init__(self, model: Model | str | os.PathLike[str]) -> None:
        self._path = Path(model).absolute() if isinstance(model, str | os.PathLike) else None
        self._stamp, self._reading = self._look(), threading.Lock()
        first = load(model) if isinstance(model, str | os.PathLike) else require_model(model)
        self._version = Version(first, self._path.name if self._path else "model")
        self.error: str | None = None

    def current(self) -> Version:
        """The newest good version. While one thread reads the file, the others get the one before."""
        if (stamp := self._look()) != self._stamp and self._reading.acquire(blocking=False):
            try:
                self._read(stamp)
            finally:
                self._reading.release()
        return self._version

    def _look(self) -> tuple[int, ...] | None:
        """What changes when the file is saved. It goes by the path, as a save may put a new file there."""
        try:
            status = self._path.stat() if self._path else None
        except OSError:
            return None
        return status and (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)

    def _read(self, stamp: tuple[int, ...] | None) -> None:
        assert self._path is not None
        path, version, error = self._path, self._version, None
        time.sleep(_SETTLING_SECONDS)
        try:
            version = Version(load(path), path.name)
        except PGMError as refusal:
            folder = f"{path.parent}{os.sep}"  # which is no business of a visitor's
            error = str(refusal).replace(str(path), path.name).replace(folder, "")
        except OSError as failure:
            error = f"{path.name}: {failure.strerror}"
        except Exception:
            logging.getLogger(__package__).exception("cannot read %s", path)
            error = f"{path.name} cannot be read"
        if self._look() == stamp:
            self._version, self.error, self._stamp = version, error, stamp
