"""Answers as text, and as HTML for notebooks. Cells are escaped, and a bound is rounded so that it stays true."""

from collections.abc import Iterable, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from html import escape

COLOURS = {"verified": "#2a9d8f", "unknown": "#c9ccd1", "falsified": "#e76f51"}


def at_least(bound: float) -> str:
    return _rounded(bound, ROUND_FLOOR)


def at_most(bound: float) -> str:
    return _rounded(bound, ROUND_CEILING)


def _rounded(bound: float, rounding: str) -> str:
    return f"{float(Context(4, rounding).create_decimal(str(bound))):.4g}"


def fields(rows: Iterable[tuple[str, object]]) -> str:
    """A table with a name and a value in each row."""
    return _table(_cell("th", name) + _cell("td", value) for name, value in rows)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    body = ("".join(_cell("td", value) for value in row) for row in rows)
    return _table(["".join(_cell("th", name) for name in header), *body])


def _table(rows: Iterable[str]) -> str:
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def _cell(tag: str, value: object) -> str:
    """A verdict gets its colour. The classes stop MathJax from reading text between dollar signs as a formula."""
    text = str(value)
    mark = f'<span style="color:{COLOURS[text]}">&#9632;</span> ' if text in COLOURS else ""
    plain = ' class="tex2jax_ignore mathjax_ignore"' if "$" in text or "\\" in text else ""
    return f'<{tag} style="text-align:left"{plain}>{mark}{escape(text)}</{tag}>'
