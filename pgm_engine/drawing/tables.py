"""Small HTML tables for notebooks. Every plain `str` is escaped, and only `Html` is markup."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence

from pgm_engine.drawing.style import BLUE, one_line, percent

MAX_ROWS = 60
_CELL = "text-align:left;padding:2px 10px;vertical-align:middle"


class Html(str):
    """Text that is markup already."""

    __slots__ = ()


def escaped(content: object) -> str:
    if isinstance(content, Html):
        return content
    # Jupyter would typeset what lies between two dollar signs, though not across elements.
    text = html.escape(one_line(content, 200))
    return text.replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def bar(p: float, colour: str = BLUE, full: float = 1.0, words: str | None = None, width: int = 120) -> Html:
    """A bar of length `p` out of `full`, and beside it the words, or `p` as a percentage."""
    box = "display:inline-block;height:10px;vertical-align:middle"
    share = min(p / full, 1) if full else 0
    return Html(
        f'<span style="white-space:nowrap"><span style="{box};width:{width}px;background:#8883">'
        f'<span style="display:block;height:10px;width:{share:.1%};background:{colour}"></span></span> '
        f'<span style="display:inline-block;min-width:3.6em">{escaped(words or percent(p))}</span></span>'
    )


def table(
    caption: str, header: Sequence[object], rows: Iterable[Sequence[object]], left_out: str = ""
) -> str:
    """`left_out` says what does not fit."""

    def row(cells: Sequence[object], tag: str) -> str:
        return "<tr>" + "".join(f'<{tag} style="{_CELL}">{escaped(c)}</{tag}>' for c in cells) + "</tr>"

    body = "".join(row(cells, "td") for cells in rows)
    head = f"<thead>{row(header, 'th')}</thead>" if header else ""
    foot = f"<p><i>{escaped('and ' + left_out)}</i></p>" if left_out else ""
    return f"<div><p>{escaped(caption)}</p><table>{head}<tbody>{body}</tbody></table>{foot}</div>"


def more(total: int, shown: int, what: str) -> str:
    return f"{total - shown:,} more {what}" if total > shown else ""
