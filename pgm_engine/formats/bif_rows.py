"""The probability blocks of BIF and DSC: a `table`, or labelled rows and a `default` for the rest."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, product
from typing import NamedTuple, NoReturn

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.errors import ModelError, unknown
from pgm_engine.formats.draft import Draft, row_name
from pgm_engine.formats.source import Axes, number_rows
from pgm_engine.formats.tokens import C_COMMENT, Syntax, Tokens

SYNTAX = Syntax('"/', rf'"(?P<string>[^"\n]*)"|{C_COMMENT}')
# A property that lacks its semicolon ends before a line that starts another statement.
_PROPERTY = re.compile(
    r"(?m)(?:^|(?<=;))[^\S\n]*+property\b(?![^\S\n]*+[,)}])"
    r"((?:[^;\n]++|\n(?![^\S\n]*+(?:\(|(?:property|type|table|default)\b)))*+);?"
)
_TABLE = re.compile(r"\s*table\s([^;]*);\s*")
_UNLABELLED = re.compile(r"(?i)(?:table|default)\b")


def without_properties(body: str) -> tuple[str, list[str]]:
    """A body with blanks in the place of its properties, and those properties."""
    if "property" not in body:
        return body, []
    return _PROPERTY.sub(lambda match: " " * len(match[0]), body), _PROPERTY.findall(body)


def between_commas(tokens: Tokens, text: str) -> list[str]:
    """Names that may have spaces in them and no quotes, so that only commas tell them apart."""
    words = list(map(str.strip, text.split(",")))
    return [tokens.strings.get(word, word) for word in words] if '"' in text else words


def read_family(draft: Draft, tokens: Tokens, title: str, at: int) -> tuple[str, list[str]]:
    """The node and the parents in the head of a probability block."""
    names = between_commas(tokens, title[1:-1].replace("|", ","))
    if title[:1] + title[-1:] == "()" and all(map(draft.states.__contains__, names)):
        return names[0], names[1:]
    return tokens.family(title, at, "probability")


class Block(NamedTuple):
    """A probability block whose head is at the offset `at`, and its `body` at `start`."""

    name: str
    parents: Sequence[str]
    axes: Axes
    """The labels by which its rows go. A block with no numbers needs none."""
    body: str
    at: int
    start: int


def define_tables(draft: Draft, tokens: Tokens, blocks: Sequence[Block]) -> None:
    """Give each block's node its parents and its table."""
    tables = _regular_tables(draft, tokens, blocks)
    for block in blocks:
        name, parents, axes, body, at, _ = block
        if (table := tables.get((body, axes))) is None and body.strip():
            table = draft.parsed(name, parents, body, at, _Entries(tokens, block).numbers)
        draft.define(name, parents, table, at)


def _regular_tables(draft: Draft, tokens: Tokens, blocks: Sequence[Block]) -> dict[tuple[str, Axes], Floats]:
    """The checked table for each body and axes, where the body has each row once and nothing else.

    All rows of one length are parsed and checked together, as NumPy's overhead would outweigh the work.
    If one has a fault, their blocks are left to be read one entry at a time, which finds its line.
    """
    orders: dict[tuple[str, Axes], list[int]] = {}
    by_width: dict[int, dict[tuple[str, Axes], list[str]]] = defaultdict(dict)
    for body, axes in dict.fromkeys([(block.body, block.axes) for block in blocks]):
        if axes and (texts := _regular_rows(tokens, body, axes[:-1], orders)):
            by_width[len(axes[-1])][body, axes] = texts
    tables = {}
    for width, alike in by_width.items():
        rows, end = number_rows(list(chain.from_iterable(alike.values()))), 0
        if rows is None or rows.shape[1] != width:
            continue
        with suppress(ModelError):
            rows = draft.rows(rows, 0, str)
            for key, texts in alike.items():
                tables[key] = rows[end : (end := end + len(texts))].reshape([*map(len, key[1])])
    return tables


def _regular_rows(
    tokens: Tokens, body: str, given: Axes, orders: dict[tuple[str, Axes], list[int]]
) -> list[str] | None:
    """The text of each row's numbers, row-major. `orders` keeps the places of rows with the same labels."""
    if not given:
        return [match[1]] if (match := _TABLE.fullmatch(body)) else None
    count, pieces = math.prod(map(len, given)), body.replace(")", ";").split(";")
    if len(pieces) != 2 * count + 1 or pieces.pop().strip():
        return None
    keys = " ".join(pieces[::2])
    if not (order := orders.get((keys, given))):
        words, width = tokens.words(keys.replace("(", "( ")), len(given) + 1
        if len(words) != count * width:
            return None
        place = dict(zip(zip(*[iter(words)] * width, strict=True), range(1, len(pieces), 2), strict=True))
        try:
            order = orders[keys, given] = [place[key] for key in product("(", *given)]
        except KeyError:
            return None
    return [pieces[i] for i in order]


class _Entries:
    """Any block, read one entry at a time."""

    def __init__(self, tokens: Tokens, block: Block) -> None:
        self.tokens, self.block, self.subject = tokens, block, f"node {block.name!r}"
        self.parents, self.axes = block.parents, block.axes
        self.positions = [{label: i for i, label in enumerate(labels)} for labels in block.axes[:-1]]

    def numbers(self) -> Floats:
        """The table's numbers, row-major."""
        count, width = math.prod(map(len, self.axes[:-1])), len(self.axes[-1])
        (body, properties), start = without_properties(self.block.body), self.block.start
        rows = self._entries(body, start)
        if "table" in rows:
            text, at = rows["table"]
            if len(rows) > 1:
                self._refuse(at, "a 'table' cannot be mixed with rows or a 'default'")
            numbers = self.tokens.numbers(text, at, self.subject)
            # Here alone the node's own states vary slowest.
            return numbers.reshape(width, count).T if numbers.size == width * count else numbers
        labelled = [key for key in rows if isinstance(key, int)]
        if len(labelled) < count:
            if any(text.split()[:1] == ["function"] for text in properties):
                self._refuse(
                    start, "rows that a 'property function' stands for cannot be read; list every row"
                )
            if "default" not in rows:
                self._refuse(
                    start, f"{self._name(next(i for i in range(count) if i not in rows))} is missing"
                )
        given = number_rows([text for text, _ in rows.values()])
        if given is None or given.shape[1] != width:
            given = np.array([self._row(key, text, at) for key, (text, at) in rows.items()])
        table = np.empty((count, width))
        if "default" in rows:
            table[:] = given[default := list(rows).index("default")]
            given = np.delete(given, default, axis=0)
        table[labelled] = given
        return table

    def _entries(self, body: str, start: int) -> dict[int | str, tuple[str, int]]:
        """The text of the numbers and its offset, under `table`, `default` or a row's position."""
        rows: dict[int | str, tuple[str, int]] = {}
        end = start - 1
        for entry in body.split(";"):
            end += len(entry) + 1
            if not (entry := entry.lstrip()):
                continue
            key: int | str
            at = end - len(entry)
            labels, bracket, text = entry[1:].partition(")")
            if entry[0] == "(" and bracket:
                key = self._position(labels, at)
            elif word := _UNLABELLED.match(entry):
                key, text = word[0].lower(), entry[word.end() :]
            else:
                self._refuse(at, f"expected a row, 'table' or 'default', found {self.tokens.show(entry)}")
            if key in rows and self.tokens.words(rows[key][0]) != self.tokens.words(text):
                self._refuse(at, f"{self._name(key)} is given twice, differently")
            rows[key] = text, end - len(text)
        return rows

    def _position(self, text: str, at: int) -> int:
        labels = self.tokens.words(text)
        if len(labels) != len(self.parents):
            labels = between_commas(self.tokens, text)
        if len(labels) != len(self.parents):
            needed = f"one label for each of its {len(self.parents)} parents"
            self._refuse(at, f"the row {self.tokens.show(f'({text})')} needs {needed}")
        row = 0
        for parent, position, label in zip(self.parents, self.positions, labels, strict=True):
            if label not in position:
                self._refuse(at, unknown(f"state of {parent!r}:", label, position))
            row = row * len(position) + position[label]
        return row

    def _row(self, key: int | str, text: str, at: int) -> Floats:
        numbers = self.tokens.numbers(text, at, self.subject)
        if numbers.size != len(self.axes[-1]):
            self._refuse(at, f"{self._name(key)} has {numbers.size} numbers for {len(self.axes[-1])} states")
        return numbers

    def _name(self, key: int | str) -> str:
        return repr(key) if isinstance(key, str) else row_name(self.parents, self.axes, key)

    def _refuse(self, at: int, message: str) -> NoReturn:
        self.tokens.refuse(at, f"{self.subject}: {message}")
