"""Render the sections of a report as text or HTML."""

from collections.abc import Sequence
from html import escape
from textwrap import fill
from typing import NamedTuple

from skcalib._core.text import printable, printable_lines

_WIDTH = 88
_STYLE = """<style>
.skcalib {font: 15px/1.5 system-ui, sans-serif; max-width: 60em;
  overflow-wrap: anywhere}
.skcalib h1 {font-size: 1.3em; padding: .5em .8em; border-left: .4em solid #c0392b;
  background: #c0392b1a}
.skcalib h1.good {border-color: #1e8449; background: #1e84491a}
.skcalib h2 {font-size: 1.1em; margin: 1.4em 0 .4em}
.skcalib p {margin: .25em 0}
.skcalib li {margin-bottom: .7em}
.skcalib img {max-width: 100%}
.skcalib table {border-collapse: collapse; margin-bottom: .6em}
.skcalib td, .skcalib th {padding: .15em 1.5em .15em 0; text-align: left;
  border-bottom: 1px solid #8884}
</style>"""


class Section(NamedTuple):
    """A heading and its content. Everything is plain text, escaped on output."""

    heading: str
    lines: Sequence[str] = ()
    items: Sequence[tuple[str, list[str]]] = ()
    table: Sequence[list[str]] = ()
    image: str = ""
    # Set for the verdict, which is the title.
    good: bool | None = None


def as_text(sections: list[Section]) -> str:
    """Return wrapped lines for a terminal."""
    blocks = []
    for section in sections:
        table = [list(map(printable, row)) for row in section.table]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [printable(section.heading)]
        for row in table:
            lines.append("  " + "   ".join(map(str.ljust, row, widths)).rstrip())
        for number, (title, details) in enumerate(section.items, 1):
            lines.append(_wrap(f"{number}. {title}", 2))
            lines.extend(_wrap(line, 5) for line in details)
        lines.extend(_wrap(line, 2) for line in section.lines)
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _wrap(text: str, indent: int) -> str:
    return fill(
        printable_lines(text),
        _WIDTH,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + 2),
        break_long_words=False,
        break_on_hyphens=False,
    )


def as_html(sections: list[Section]) -> str:
    """Return a fragment for a notebook."""
    # The two other classes keep a notebook's MathJax away from dollar signs.
    parts = [_STYLE, '<div class="skcalib tex2jax_ignore mathjax_ignore">']
    for section in sections:
        if section.good is None:
            parts.append(_element("h2", section.heading))
        else:
            kind = "good" if section.good else "bad"
            parts.append(f'<h1 class="{kind}">{escape(section.heading)}</h1>')
        if section.table:
            rows = [
                "<tr>"
                + "".join(_element("td" if k else "th", c) for c in row)
                + "</tr>"
                for k, row in enumerate(section.table)
            ]
            parts += ["<table>", *rows, "</table>"]
        if section.items:
            items = [
                f"<li>{_element('strong', title)}{_paragraphs(details)}</li>"
                for title, details in section.items
            ]
            parts += ["<ol>", *items, "</ol>"]
        if section.image:
            source = f"data:image/png;base64,{section.image}"
            parts.append(f'<img alt="Evidence, coverage and ranks" src="{source}">')
        parts.append(_paragraphs(section.lines))
    return "\n".join([*parts, "</div>"])


def as_page(sections: list[Section]) -> str:
    """Return a whole page."""
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<link rel="icon" href="data:,">\n<title>skcalib report</title>\n</head>\n'
        f'<body style="margin: 2em">\n{as_html(sections)}\n</body>\n</html>\n'
    )


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(printable_lines(text))}</{tag}>"


def _paragraphs(lines: Sequence[str]) -> str:
    return "".join(_element("p", line) for line in lines)
