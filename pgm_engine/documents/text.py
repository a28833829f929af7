"""The bytes of a table or a model file as text."""

from __future__ import annotations

import math
from collections.abc import Sequence

import charset_normalizer

ENCODINGS = ("utf_8", "utf_16", "cp1252")


def decode(content: bytes, encodings: Sequence[str] = ENCODINGS) -> str:
    """The text in the first of the encodings that fits, without byte-order marks, or else a NUL."""
    # These files are no prose, so no reading is dropped or preferred for how it looks.
    readings = charset_normalizer.from_bytes(
        content, cp_isolation=list(encodings), threshold=math.inf, preemptive_behaviour=False
    )
    fitting = (r for encoding in encodings for r in readings if encoding in r.could_be_from_charset)
    return str(next(fitting, "\0")).replace("\ufeff", "")  # files that were joined keep their marks
