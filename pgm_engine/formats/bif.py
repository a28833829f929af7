"""BIF, the Bayesian Interchange Format, as JavaBayes, bnlearn, aGrUM and pgmpy write it."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import product
from typing import NoReturn

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.errors import unknown
from pgm_engine.formats.draft import Draft, row_name
from pgm_engine.formats.export import Spelling, check_spelling, directed, row_texts
from pgm_engine.formats.settings import PROPERTY, write_settings
from pgm_engine.formats.source import number_rows
from pgm_engine.formats.tokens import C_COMMENT, Syntax, Tokens
from pgm_engine.model import Model, Node

_SYNTAX = Syntax('"/', rf'"(?P<string>[^"\n]*)"|{C_COMMENT}')
_KEYWORD = re.compile(r"(?i)(network|variable|probability)\b\s*(.*)", re.DOTALL)
_TYPE = re.compile(r"(?i)\s*type\s+discrete\s*+(?:\[\s*(\d{1,9})\s*\])?\s*\{([^{}]*)\}[\s;]*")
# A property that lacks its semicolon ends before a line that starts another statement.
_PROPERTY = re.compile(
    r"(?m)(?:^|(?<=;))[^\S\n]*+property\b(?![^\S\n]*+[,)}])"
    r"((?:[^;\n]++|\n(?![^\S\n]*+(?:\(|(?:property|type|table|default)\b)))*+);?"
)
_WHOLE = re.compile(r"(?i)\s*(table|default)\b(.*)", re.DOTALL)
_BARE = re.compile(r"(?i)(?!(?:network|variable|probability|property|type|discrete|table|default)\Z)[\w.-]+")
_STRINGS = Spelling(r'[^"\0\n\r\ufffd]+', "has no double quote, line break, null or replacement character")


def read(content: bytes, file: str) -> Model:
    tokens = Tokens(content, file, _SYNTAX)
    draft, families = Draft(tokens), []
    for head, at, span in tokens.statements():
        keyword = _KEYWORD.match(head)
        if not keyword or not span:
            expected = "a network, variable or probability block"
            tokens.refuse(at, f"expected {expected}, found {tokens.show(head)}")
        kind, title, body = keyword[1].lower(), keyword[2], tokens.text[span[0] : span[1]]
        if kind == "network":
            if "{" in (rest := _without_properties(body))[0]:
                tokens.refuse(at, "the network block holds other blocks; close it before the first variable")
            draft.name = tokens.strings.get(title, title)
            draft.annotate(None, _settings_in(tokens, rest[1]), at)
        elif kind == "variable":
            _declare(draft, tokens, tokens.strings.get(title, title), body, at)
        else:
            families.append((title, body, at, span[0]))

    # Large networks repeat a few tables many times over, and each is worked out once.
    tables: dict[object, Floats] = {}
    for title, body, at, start in families:
        names = _between_commas(tokens, title[1:-1].replace("|", ","))
        if title[:1] + title[-1:] == "()" and all(name in draft.states for name in names):
            name, *parents = names
        else:
            name, parents = tokens.family(title, at, "probability")
        axes = draft.axes(name, parents, at)
        if (table := tables.get((body, axes))) is None:
            numbers = _Block(tokens, name, parents, axes, body, start).numbers()
            table = tables[body, axes] = draft.table(name, parents, numbers, at)
        draft.define(name, parents, table, at)
    return draft.finish()


def _between_commas(tokens: Tokens, text: str) -> list[str]:
    """pgmpy writes names with spaces in them unquoted, and only commas tell them apart."""
    return [tokens.strings.get(word, word) for word in map(str.strip, text.split(","))]


def _without_properties(body: str) -> tuple[str, list[str]]:
    """A body with blanks in the place of its properties, and those properties."""
    if "property" not in body:
        return body, []
    return _PROPERTY.sub(lambda match: " " * len(match[0]), body), _PROPERTY.findall(body)


def _settings_in(tokens: Tokens, properties: list[str]) -> str:
    return next((words[2] for words in map(tokens.words, properties) if words[:-1] == [PROPERTY, "="]), "")


def _declare(draft: Draft, tokens: Tokens, name: str, body: str, at: int) -> None:
    declared, properties = _TYPE.fullmatch(body), list[str]()
    if not declared:
        body, properties = _without_properties(body)
        declared = _TYPE.fullmatch(body)
    if not declared:
        expected = "'type discrete [n] { states };'"
        tokens.refuse(at, f"variable {name!r}: expected {expected}, found {tokens.show(body)}")
    states = tokens.words(declared[2])
    if declared[1] and int(declared[1]) != len(states):
        if int(declared[1]) != declared[2].count(",") + 1 or '"' in declared[2]:
            tokens.refuse(at, f"variable {name!r} lists {len(states)} states, and declares {declared[1]}")
        states = _between_commas(tokens, declared[2])
    draft.declare(name, states, at)
    draft.annotate(name, _settings_in(tokens, properties), at)


class _Block:
    """The body of a probability block: a `table`, or labelled rows and a `default` for the rest."""

    def __init__(
        self,
        tokens: Tokens,
        name: str,
        parents: Sequence[str],
        axes: Sequence[Sequence[str]],
        body: str,
        start: int,
    ) -> None:
        self.tokens, self.subject, self.parents, self.axes = tokens, f"node {name!r}", parents, axes
        self.start = start
        self.body, self.properties = _without_properties(body)
        self.entries = [entry.partition(")") for entry in self.body.split(";")]

    def numbers(self) -> Floats:
        """The table's numbers, row-major."""
        count, width = math.prod(map(len, self.axes[:-1])), len(self.axes[-1])
        keys = [key for key, bracket, _ in self.entries if bracket]
        whole = self._whole_entries()
        if "table" in whole:
            if keys or "default" in whole:
                self.refuse(whole["table"][1], "a 'table' cannot be mixed with rows or a 'default'")
            numbers = whole["table"][0]
            return numbers.reshape(width, count).T if numbers.size == width * count else numbers
        table, given = np.empty((count, width)), np.zeros(count, dtype=np.int64)
        if keys:
            index = self._index(keys)
            table[index] = rows = self._rows(width)
            given = np.bincount(index, minlength=count)
            if given.max() > 1 and (differs := (table[index] != rows).any(axis=1) & (given[index] > 1)).any():
                row = int(differs.argmax())
                self.refuse(self._entry(row), f"{self._row_name(index[row])} is given twice, differently")
        if not given.all():
            if any(text.split()[:1] == ["function"] for text in self.properties):
                self.refuse(None, "rows that a 'property function' stands for cannot be read; list every row")
            if "default" not in whole:
                self.refuse(None, f"{self._row_name(given.argmin())} is missing")
            default, entry = whole["default"]
            if default.size != width:
                self.refuse(entry, f"'default' has {default.size} numbers for {width} states")
            table[given == 0] = default
        return table

    def _whole_entries(self) -> dict[str, tuple[Floats, int]]:
        """The numbers after `table` and after `default`, each with the position of its entry."""
        found = {}
        for i in [i for i, entry in enumerate(self.entries) if not entry[1] and entry[0].strip()]:
            match = _WHOLE.match(self.entries[i][0])
            if not match:
                self.refuse(i, f"expected a row, 'table' or 'default', found {self._show(i)}")
            if (word := match[1].lower()) in found:
                self.refuse(i, f"{word!r} is given twice")
            found[word] = self.tokens.numbers(match[2], self._offset(i), self.subject), i
        return found

    def _index(self, keys: list[str]) -> Ints:
        """The row-major position of each labelled row. All keys are split at once, into `( a b ( a c`."""
        step = len(self.parents) + 1
        words = self.tokens.words(" ".join(keys).replace("(", "( "))
        index = np.zeros(len(keys), dtype=np.int64)
        if len(words) == step * len(keys) and words[::step].count("(") == len(keys):
            try:
                for column, labels in enumerate(self.axes[:-1], 1):
                    position = {label: i for i, label in enumerate(labels)}
                    index *= len(labels)
                    index += np.fromiter(map(position.__getitem__, words[column::step]), np.int64, len(keys))
            except KeyError:
                pass
            else:
                return index
        return np.array([self._position(row, key) for row, key in enumerate(keys)])

    def _position(self, row: int, key: str) -> int:
        """As `_index` for one row, whose labels may have spaces or be wrong."""
        before, bracket, inside = key.partition("(")
        words = self.tokens.words(inside)
        if len(words) != len(self.parents):
            words = _between_commas(self.tokens, inside)
        if len(words) != len(self.parents) or before.strip() or not bracket:
            expected = f"a row that starts with one label for each of its {len(self.parents)} parents"
            self.refuse(self._entry(row), f"expected {expected}, found {self._show(self._entry(row))}")
        position = 0
        for parent, labels, label in zip(self.parents, self.axes, words, strict=False):
            if label not in labels:
                self.refuse(self._entry(row), unknown(f"state of {parent!r}:", label, labels))
            position = position * len(labels) + labels.index(label)
        return position

    def _rows(self, width: int) -> Floats:
        """The numbers of the labelled rows, (rows, states)."""
        texts = [text for _, bracket, text in self.entries if bracket]
        rows = number_rows(texts)
        if rows is None or rows.shape[1] != width:
            row = next(i for i, text in enumerate(texts) if np.shape(number_rows([text])) != (1, width))
            entry = self._entry(row)
            size = self.tokens.numbers(texts[row], self._offset(entry), self.subject).size
            self.refuse(entry, f"the row {self._show(entry)} has {size} numbers for {width} states")
        return rows

    def _row_name(self, row: int | np.integer) -> str:
        return row_name(self.parents, self.axes, int(row))

    def _entry(self, row: int) -> int:
        return [i for i, entry in enumerate(self.entries) if entry[1]][row]

    def _show(self, entry: int) -> str:
        return self.tokens.show("".join(self.entries[entry]))

    def _offset(self, entry: int) -> int:
        before = sum(len(key) + len(bracket) + len(text) + 1 for key, bracket, text in self.entries[:entry])
        key = self.entries[entry][0]
        return self.start + before + len(key) - len(key.lstrip())

    def refuse(self, entry: int | None, message: str) -> NoReturn:
        self.tokens.refuse(self.start if entry is None else self._offset(entry), f"{self.subject}: {message}")


def write(model: Model) -> str:
    network = directed(model, "BIF")
    check_spelling(network, "BIF", _STRINGS, _STRINGS, _STRINGS)
    labels = {name: list(map(_word, states)) for name, states in network.states.items()}
    parts = [f'network "{model.name or ""}" {{\n{_property(model)}}}\n']
    for name, node in network.nodes.items():
        states = f"type discrete [ {len(node.states)} ] {{ {', '.join(labels[name])} }};"
        parts.append(f"variable {_word(name)} {{\n  {states}\n{_property(node)}}}\n")
    for name, parents in network.parents.items():
        given = " | " + ", ".join(map(_word, parents)) if parents else ""
        keys = (
            [f"({', '.join(key)})" for key in product(*(labels[p] for p in parents))]
            if parents
            else ["table"]
        )
        rows = zip(keys, row_texts(network.cpds[name].table, ", "), strict=True)
        parts += [
            f"probability ( {_word(name)}{given} ) {{\n",
            *(f"  {key} {row};\n" for key, row in rows),
            "}\n",
        ]
    return "".join(parts)


def _word(name: str) -> str:
    """Quoted only where it must be, since some tools read no quotes."""
    return name if _BARE.fullmatch(name) else f'"{name}"'


def _property(item: Node | Model) -> str:
    return f'  property {PROPERTY} = "{text}";\n' if (text := write_settings(item)) else ""
