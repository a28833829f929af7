"""Combining the results of independent slices, which run here or on the workers of a Dask client."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, reduce
from itertools import pairwise
from typing import Any, TypeVar

from pgm_engine.engines.junction.blas import one_blas_thread
from pgm_engine.engines.junction.slicing import WideLayout
from pgm_engine.resources import format_time, in_waves
from pgm_engine.status import working

R = TypeVar("R")

_BATCHES = 1024


def fold(job: Callable[[int], R], merge: Callable[[R, R], R], layout: WideLayout) -> R:
    """The `job` of each slice, merged in an order that is the same wherever they run."""
    run, count = partial(_fold_batch, job, merge), layout.count
    if count == 1:
        return run(range(1))
    parts = min(count, _BATCHES)
    batches = [range(*ends) for ends in pairwise(count * k // parts for k in range(parts + 1))]
    client = _client()
    results = _on_workers(client, run, batches) if client else in_waves(run, batches, layout.wave)
    begun = time.monotonic()
    with working(f"Running {count:,} slices") as say, one_blas_thread():  # so no batch restores it

        def reported() -> Iterator[R]:
            for batch, result in zip(batches, results, strict=True):
                left = format_time(1e9 * (time.monotonic() - begun) * (count / batch.stop - 1))
                say(f"Slice {batch.stop:,} of {count:,}, about {left} to go")
                yield result

        return reduce(merge, reported())


def _fold_batch(job: Callable[[int], R], merge: Callable[[R, R], R], batch: range) -> R:
    with one_blas_thread():
        return reduce(merge, map(job, batch))


def _client() -> Any:
    """The current client, if any. A worker keeps its slices, as it could wait for ever for the others."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            distributed.get_worker()
            return None
        with suppress(ValueError):
            return distributed.default_client()
    return None


def _on_workers(client: Any, run: Callable[[range], R], batches: list[range]) -> Iterator[R]:
    shared = client.submit(partial, run, pure=False)  # so the plan and the tables travel once
    futures = client.map(_call, batches, run=shared, pure=False)[::-1]
    try:
        while futures:
            yield futures.pop().result()
    finally:
        client.cancel(futures)


def _call(batch: range, run: Callable[[range], R]) -> R:
    return run(batch)
