"""The format of the UAI inference competitions, and its evidence files.

It has no names: variables and their states are `0`, `1`, ... in order.
"""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pgm_engine.arrays import Floats
from pgm_engine.documents.nesting import MAX_PARENTS
from pgm_engine.errors import DataError, ModelError, TooLargeError
from pgm_engine.formats.draft import Draft
from pgm_engine.formats.export import Format, Printer, directed
from pgm_engine.formats.files import read_bytes
from pgm_engine.formats.source import WORD, Source
from pgm_engine.formats.tokens import Syntax, Tokens
from pgm_engine.model import MarkovNetwork, Model

MAX_IDLE_STATES = 1_000_000
"""By how many a file's states may outnumber its numbers, as they do when variables are in no table."""

_SYNTAX = Syntax("#", "#.*")


class _Numbers(Source):
    """The numbers of a file from some offset on, taken in turn. A place, `at`, is a number's position."""

    def __init__(self, tokens: Tokens, start: int) -> None:
        super().__init__(tokens.file)
        self.tokens, self.start, self.at = tokens, start, 0
        self.values = tokens.numbers(tokens.text[start:], start, "the file")

    def where(self, at: int) -> str:
        words = WORD.finditer(self.tokens.text, self.start)
        word = next(islice(words, max(0, min(at, self.values.size - 1)), None), None)
        return self.tokens.where(word.start() if word else self.start)

    def take(self, count: int, what: str) -> Floats:
        if self.at + count > self.values.size:
            self.refuse(self.values.size, f"the file ends before {what} is complete")
        self.at += count
        return self.values[self.at - count : self.at]

    def whole(self, count: int, what: str, least: int = 0, most: int = 2**53) -> list[int]:
        numbers: list[int] = []
        for number in self.take(count, what).tolist():
            if not (least <= number <= most and number.is_integer()):
                bounds = f"from {least} to {most}" if most < 2**53 else f"of {least} or more"
                at = self.at - count + len(numbers)
                self.refuse(at, f"{what} needs a whole number {bounds}, not {number:.15g}")
            numbers.append(int(number))
        return numbers

    def finish(self, what: str) -> None:
        if self.at < self.values.size:
            self.refuse(self.at, f"{self.values.size - self.at} more numbers follow {what}")


def read(content: bytes, file: str) -> Model:
    tokens = Tokens(content, file, _SYNTAX)
    header = WORD.search(tokens.text)
    if not header or header[0].upper() not in ("BAYES", "MARKOV"):
        first_word = tokens.show(header[0]) if header else "nothing"
        tokens.refuse(header.start() if header else 0, f"expected BAYES or MARKOV, found {first_word}")
    numbers = _Numbers(tokens, header.end())
    draft = Draft(numbers)
    [count] = numbers.whole(1, "the number of variables", least=1)
    sizes = numbers.whole(count, "the list of state counts", least=1)
    if sum(sizes) > (limit := numbers.values.size + MAX_IDLE_STATES):
        message = f"the variables have {sum(sizes):,} states in all, and the limit for this file is {limit:,}"
        raise TooLargeError(f"{numbers.where(1)}: {message}")
    labels = tuple(map(str, range(max(sizes))))
    for variable, size in enumerate(sizes):
        draft.declare(str(variable), labels[:size], 1 + variable)

    scopes = []
    for i in range(numbers.whole(1, "the number of tables")[0]):
        at, what = numbers.at, f"the scope of table {i}"
        scopes.append((at, numbers.whole(numbers.whole(1, what)[0], what, most=count - 1)))
    factors = []
    for i, (at, scope) in enumerate(scopes):
        if len(scope) > MAX_PARENTS:
            draft.check_size(f"table {i}", 2 ** len(scope), at)
        shape, start = [sizes[variable] for variable in scope], numbers.at
        [size] = numbers.whole(1, f"the size of table {i}")
        if size != math.prod(shape):
            numbers.refuse(
                start, f"table {i} declares {size} numbers, and its scope needs {math.prod(shape)}"
            )
        table = numbers.take(size, f"table {i}").reshape(shape)
        factors.append(_Factor(list(map(str, scope)), table, at, start))
    numbers.finish("the last table")
    return (_bayes if header[0].upper() == "BAYES" else _markov)(draft, factors)


class _Factor(NamedTuple):
    scope: list[str]
    table: Floats
    scope_at: int
    table_at: int


def _bayes(draft: Draft, factors: list[_Factor]) -> Model:
    for scope, numbers, scope_at, table_at in factors:
        if not scope:
            draft.source.refuse(scope_at, "a table of a BAYES file needs a variable")
        *parents, name = scope
        axes = draft.axes(name, parents, scope_at)
        draft.define(name, parents, draft.table(name, parents, numbers, table_at, axes=axes), scope_at)
    try:
        draft.check_rows()
    except ModelError as error:
        raise ModelError(error, ". A table in a BAYES file gives its last variable's distribution") from None
    for name in draft.undefined():  # the format has no way to leave one out, so the scopes are at fault
        draft.source.refuse(1 + int(name), f"node {name!r} has no table")
    return draft.finish()


def _markov(draft: Draft, factors: list[_Factor]) -> Model:
    nodes = {name: {"states": states} for name, states in draft.states.items()}
    try:
        return MarkovNetwork(nodes, [{"scope": factor.scope, "table": factor.table} for factor in factors])
    except ModelError as error:
        assert error.place
        factor = factors[int(error.place[1])]
        draft.source.refuse(factor.scope_at if "scope" in error.place else factor.table_at, error)


def read_evidence(path: str | os.PathLike[str]) -> dict[str, str]:
    """The findings of a UAI evidence file, as variable to state.

    The file has a count and then that many pairs. Some put the number of samples first, which must be 1.
    """
    try:
        numbers = _Numbers(Tokens(read_bytes(Path(path)), str(path), _SYNTAX), 0)
        if not numbers.values.size:
            return {}
        if numbers.values.size % 2 == 0 and numbers.values[0] == 1:
            numbers.at = 1
        [count] = numbers.whole(1, "the count of findings")
        if (given := numbers.values.size - numbers.at) != 2 * count:
            expected = "one sample: a count, then that many variables with their states"
            numbers.refuse(0, f"expected {expected}; the count is {count}, and {given} numbers follow")
        evidence: dict[str, str] = {}
        for _ in range(count):
            variable, state = map(str, numbers.whole(2, "a finding"))
            if evidence.setdefault(variable, state) != state:
                numbers.refuse(numbers.at - 1, f"variable {variable} is given two different states")
    except ModelError as error:
        raise DataError(error) from None
    return evidence


def write(model: Model) -> str:
    factors: Sequence[tuple[Sequence[str], Floats]]
    if isinstance(model, MarkovNetwork):
        kind, factors = "MARKOV", model.factors
    else:
        network = directed(model, Format("UAI", ()))
        kind, factors = "BAYES", [((*network.parents[n], n), cpd.table) for n, cpd in network.cpds.items()]
    number = {name: str(i) for i, name in enumerate(model.nodes)}
    sizes = " ".join(str(len(states)) for states in model.states.values())
    lines = [kind, str(len(number)), sizes, str(len(factors))]
    lines += [" ".join([str(len(scope)), *map(number.__getitem__, scope)]) for scope, _ in factors]
    printer = Printer()
    for _, table in factors:
        lines += ["", str(table.size), printer.table(table, lambda rows, _: "\n".join(rows))]
    return "\n".join(lines) + "\n"
