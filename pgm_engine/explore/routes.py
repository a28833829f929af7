"""The JSON routes and the page's files. Answers are worked out on threads, and stop if their asker leaves."""

from __future__ import annotations

import asyncio
import inspect
import json
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from anyio import CapacityLimiter, to_thread
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from pgm_engine.errors import ImpossibleEvidenceError, PGMError, unknown
from pgm_engine.explore.answers import answers
from pgm_engine.explore.case import Case, UnfitError, read_arguments
from pgm_engine.explore.reasons import next_observations, policies, why
from pgm_engine.explore.source import Source
from pgm_engine.explore.tables import case_csv, tables_of
from pgm_engine.explore.version import Json
from pgm_engine.interrupts import STOPS

MAX_REQUEST_BYTES = 1_000_000
_AT_ONCE = 2
"""How many answers each queue works on. Each may use the whole memory limit."""
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_ABANDONED = 499


def _picture(case: Case, around: str | None = None, size: int | None = None) -> Json:
    return case.version.picture(case.steps, around, size)


_ROUTES: dict[str, tuple[Callable[..., Json], str]] = {
    "query": (answers, "bars"),
    "explain": (why, "panel"),
    "value-of-information": (next_observations, "panel"),
    "policies": (policies, "panel"),
    "picture": (_picture, "model"),
    "table": (tables_of, "model"),
    "case": (case_csv, "model"),
}
"""Each one's function and its queue. The bars have their own, so that slower answers never hold them up."""


def routes(source: Source, memory_limit: float | None) -> Starlette:
    queues = {name: CapacityLimiter(_AT_ONCE) for _, name in _ROUTES.values()}

    def status(_: Request) -> Response:
        return _json({"version": source.current().id, "error": source.error})

    def answer(function: Callable[..., Json], body: bytes) -> Response:
        version = source.current()
        try:
            arguments = read_arguments(body)
            evidence, do = arguments.pop("evidence", {}), arguments.pop("do", {})
            case = Case(version, memory_limit, evidence, do, version.steps(arguments.pop("steps", None)))
            valid = ["evidence", "do", "steps", *list(inspect.signature(function).parameters)[1:]]
            for name in arguments.keys() - valid:
                raise PGMError(unknown("argument", name, valid))
            return _json({"version": version.id, **function(case, **arguments)})
        except PGMError as error:
            return _json({"version": version.id, **_refusal(error)}, 422)

    async def endpoint(function: Callable[..., Json], queue: str, request: Request) -> Response:
        body = bytearray()
        try:
            async for chunk in request.stream():
                if len(body := body + chunk) > MAX_REQUEST_BYTES:
                    return _json({"error": f"a request may hold at most {MAX_REQUEST_BYTES:,} bytes"}, 413)
        except ClientDisconnect:
            return Response(status_code=_ABANDONED)
        return await _on_a_thread(partial(answer, function, bytes(body)), queues[queue], request)

    posts = [Route(f"/api/{k}", partial(endpoint, *v), methods=["POST"]) for k, v in _ROUTES.items()]
    files = [path for path in Path(__file__).with_name("static").iterdir() if path.suffix in _TYPES]
    return Starlette(routes=[*posts, Route("/api/status", status), *map(_file, files)])


def _file(path: Path) -> Route:
    """The page's files are read once, so no request leads to a path."""
    content, kind = path.read_bytes(), _TYPES[path.suffix]

    async def endpoint(_: Request) -> Response:
        return Response(content, media_type=kind)

    return Route("/" + path.name.removesuffix("index.html"), endpoint)


async def _on_a_thread(work: Callable[[], Response], queue: CapacityLimiter, request: Request) -> Response:
    """When the client hangs up, the work is stopped as Ctrl-C would stop it."""
    stop = np.zeros(1, dtype=bool)

    def run() -> Response:
        STOPS.set((stop,))
        try:
            return Response(status_code=_ABANDONED) if stop[0] else work()
        except KeyboardInterrupt:
            return Response(status_code=_ABANDONED)
        except Exception:
            logging.getLogger(__package__).exception("%s failed", request.url.path)
            return _json({"error": "the server failed to answer, and its log says why"}, 500)

    hanging_up = asyncio.ensure_future(request.receive())
    hanging_up.add_done_callback(lambda _: stop.fill(True))
    try:
        return await to_thread.run_sync(run, limiter=queue)
    finally:
        hanging_up.cancel()


def _refusal(error: PGMError) -> Json:
    if isinstance(error, UnfitError):
        return {"error": str(error), "unfit": error.reasons}
    if isinstance(error, ImpossibleEvidenceError):
        return {"error": str(error), "impossible": error.findings or ()}
    return {"error": str(error)}


def _json(content: Json, status: int = 200) -> Response:
    text = json.dumps(content, separators=(",", ":"), allow_nan=False)
    return Response(text, status, media_type="application/json")
