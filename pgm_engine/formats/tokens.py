"""The tokenizer of the C-like formats: BIF, DSC, Hugin NET, Netica DNE and UAI.

One pass drops comments and puts a short token in the place of each quoted string. After that every
brace and semicolon is syntax, so a table of a million numbers is found and cut out with a few string
calls, and never passes through Python one token at a time.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pgm_engine.arrays import Floats
from pgm_engine.documents.text import decode
from pgm_engine.formats.files import MODEL_ENCODINGS, NOT_UTF8
from pgm_engine.formats.source import Source, number_rows

ESCAPED_STRING = r'"(?P<string>(?:[^"\\]++|\\(?s:.))*+)(?:"|(?P<open_string>))'
C_COMMENT = r"//.*|/\*(?:(?s:.*?)\*/|(?P<open_comment>))"

_HEAD = re.compile(r"\s*+([^{};]*+)(.?)")
_STRING_TOKEN = re.compile(r'"\d+"')


class Syntax(NamedTuple):
    """How a format writes comments and strings."""

    marks: str
    """The characters that can start one."""
    pattern: str
    """Matches a comment, or a string with its content as the group `string`. Any other group marks
    one that is never closed."""
    unescape: Callable[[str], str] = str


class Statement(NamedTuple):
    """`head;` or `head { body }`, with the offsets of the head and of the body's two ends."""

    head: str
    at: int
    body: tuple[int, int] | None


class Tokens(Source):
    """A text without comments or strings. A place in it, `at`, is an offset."""

    def __init__(self, content: bytes, file: str, syntax: Syntax) -> None:
        super().__init__(file)
        text = decode(content, MODEL_ENCODINGS)
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        self.text = text
        if "\0" in text:
            self.refuse(text.find("\0"), NOT_UTF8)
        tokens: dict[str, str] = {}

        def mask(match: re.Match[str]) -> str:
            if match.lastgroup not in (None, "string"):
                self.refuse(match.start(), f"this {match.lastgroup.removeprefix('open_')} is never closed")
            token = tokens.setdefault(match["string"], f'"{len(tokens)}"') if match.lastgroup else ""
            return f" {token} " + "\n" * match[0].count("\n")

        if any(mark in text for mark in syntax.marks):
            self.text = re.sub(syntax.pattern, mask, text)
        self.strings = {token: syntax.unescape(string) for string, token in tokens.items()}

    def where(self, at: int) -> str:
        return super().where(self.text.count("\n", 0, at) + 1)

    def ahead(self, at: int, text: str, offset: int) -> int:
        return at + offset

    def show(self, text: str) -> str:
        return super().show(_STRING_TOKEN.sub(lambda m: f'"{self.strings.get(m[0], "")}"', text[:1000]))

    def words(self, text: str) -> list[str]:
        """The words and strings in a text, which white space or commas separate."""
        words = text.replace(",", " ").split()
        return [self.strings.get(word, word) for word in words] if '"' in text else words

    def family(self, text: str, at: int, keyword: str) -> tuple[str, list[str]]:
        """The node and the parents of `(node | parents)`, where the bar and commas may be left out."""
        before, bar, after = text[1:-1].partition("|")
        names = self.words(before)
        if not names or text[0] + text[-1] != "()" or (bar and len(names) > 1):
            self.refuse(at, f"expected '{keyword} (node | parents)', found {self.show(text)}")
        return names[0], names[1:] + self.words(after)

    def statements(self, span: tuple[int, int] | None = None) -> Iterator[Statement]:
        """The statements of a body, or of the whole text. The last needs no semicolon."""
        at, end = span or (0, len(self.text))
        text = self.text
        while at < end and (match := _HEAD.match(text, at, end)):
            (head, mark), (at, stop), body = match.groups(), match.span(1), None
            if mark == "{":
                closing = text.find("}", stop)
                if closing < 0 or text.find("{", stop + 1, closing) > 0:
                    closing = self._closing(stop, head)
                body, stop = (stop + 1, closing), closing
            elif mark == "}":
                self.refuse(stop, "this '}' closes nothing")
            if head or body:
                yield Statement(head.rstrip(), at, body)
            at = stop + 1

    def _closing(self, opening: int, head: str) -> int:
        at, depth = opening, 1
        while depth:
            start, at = at + 1, self.text.find("}", at + 1)
            if at < 0:
                self.refuse(opening, f"the '{{' after {self.show(head)} is never closed")
            depth -= 1
            while start := self.text.find("{", start, at) + 1:
                depth += 1
        return at


class Fields:
    """The `key = value;` statements of a block, and the blocks inside it."""

    def __init__(self, tokens: Tokens, block: Statement) -> None:
        self.tokens = tokens
        self.blocks: list[Statement] = []
        self._values: dict[str, list[tuple[str, int]]] = {}
        assert block.body
        at, end = block.body
        statements: Iterable[tuple[str, int, tuple[int, int] | None]]
        if "{" in (text := tokens.text[at:end]):
            statements = tokens.statements(block.body)
        else:  # as most blocks are, which is twice as quick
            statements = [
                (head, (at := at + len(head) + 1) - len(head) - 1, None) for head in text.split(";")
            ]
        for head, at, body in statements:
            key, equals, value = head.partition("=")
            if body and (not equals or "(" in key):
                self.blocks.append(Statement(head, at, body))
            elif equals or key.strip():
                # A missing semicolon would let one statement hide the next.
                before, again, _ = value.partition("=")
                hiding = (again and before.count("(") <= before.count(")")) or (
                    body and len(value.split()) > 1
                )
                if hiding or not equals or len(words := key.split()) != 1:
                    at += len(head) - len(head.lstrip())
                    tokens.refuse(at, f"expected 'key = value;', found {tokens.show(head)}")
                self._values.setdefault(words[0], []).append((value, at + len(key) + 1))

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def at(self, key: str) -> int:
        return self._values[key][0][1]

    def words(self, key: str) -> list[str]:
        """The words and strings of a value, without its brackets. A key that is absent has none."""
        return self.tokens.words(self.value(key).replace("(", " ").replace(")", " "))

    def text(self, key: str) -> str:
        return " ".join(self.words(key)) if key in self._values else ""

    def numbers(self, key: str, subject: str) -> Floats:
        """The numbers of a value, whatever its brackets."""
        return self.tokens.numbers(self.value(key).replace("(", " ").replace(")", " "), self.at(key), subject)

    def rows(self, key: str, subject: str, width: int) -> Floats:
        """The numbers of a value, as (innermost brackets, numbers). Each holds whole rows of `width`."""
        text = self.value(key).replace("(", " ")
        groups = [group for piece in text.split(")") if (group := piece.strip(", \t\n"))]
        rows = number_rows(groups)
        if rows is None or rows.shape[1] % width:
            self.numbers(key, subject)
            counts = sorted({len(self.tokens.words(group)) for group in groups} or {0})
            sizes = " or ".join(map(str, counts[:5]))
            self.tokens.refuse(self.at(key), f"{subject}: rows of {sizes} numbers do not fit its states")
        return rows

    def value(self, key: str) -> str:
        values = self._values.get(key, [("", 0)])
        if len(values) > 1:
            self.tokens.refuse(values[1][1], f"{key!r} is given twice")
        return values[0][0]
