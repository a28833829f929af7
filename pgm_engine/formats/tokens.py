"""The tokenizer of the C-like formats: BIF, Hugin NET, Netica DNE and UAI.

One pass drops comments and puts a short token in the place of each quoted string. After that every
brace and semicolon is syntax, so a table of a million numbers is found and cut out with a few string
calls, and never passes through Python one token at a time.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pgm_engine.formats.files import NOT_UTF8
from pgm_engine.formats.source import Source

_PUNCTUATION = re.compile(r"[{};]")
_STRING_TOKEN = re.compile(r'"\d+"')


class Syntax(NamedTuple):
    """How a format writes comments and strings."""

    marks: str
    """The characters that can start one."""
    pattern: str
    """Matches a comment, or a string with its content as group 1."""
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
        # Old tools wrote comments in a local code page. Only a name that it spoils is refused, later.
        text = content.decode("utf-8-sig", "replace")
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        tokens: dict[str, str] = {}

        def mask(match: re.Match[str]) -> str:
            token = tokens.setdefault(match[1], f'"{len(tokens)}"') if match.lastindex else ""
            return f" {token} " + "\n" * match[0].count("\n")

        if any(mark in text for mark in syntax.marks):
            text = re.sub(syntax.pattern, mask, text)
        self.text = text
        if "\0" in text:
            self.refuse(text.find("\0"), NOT_UTF8)
        self.strings = {token: syntax.unescape(string) for string, token in tokens.items()}

    def where(self, at: int) -> str:
        return super().where(self.text.count("\n", 0, at) + 1)

    def show(self, text: str) -> str:
        return super().show(_STRING_TOKEN.sub(lambda m: f'"{self.strings.get(m[0], "")}"', text[:1000]))

    def words(self, text: str) -> list[str]:
        """The words and strings in a text, which white space or commas separate."""
        words = text.replace(",", " ").split()
        return [self.strings.get(word, word) for word in words] if '"' in text else words

    def statements(self, span: tuple[int, int] | None = None) -> Iterator[Statement]:
        """The statements of a body, or of the whole text. The last needs no semicolon."""
        at, end = span or (0, len(self.text))
        while at < end:
            mark = _PUNCTUATION.search(self.text, at, end)
            stop = mark.start() if mark else end
            head = self.text[at:stop].lstrip()
            at, body = stop - len(head), None
            if mark and mark[0] == "}":
                self.refuse(stop, "this '}' closes nothing")
            if mark and mark[0] == "{":
                body = stop + 1, (stop := self._closing(stop, head))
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
