"""Rewrites the tables of models.md from the readers' registries: `python docs/generate_models.py`."""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from keras_mnbab.graph.from_keras import refusals, registry, walk
from keras_mnbab.graph.from_onnx import OPERATORS

PAGE = Path(__file__).with_name("models.md")
MARK = "<!-- Everything below is written by docs/generate_models.py. -->"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(title: str, header: str, rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join([f"## {title}\n", header, "| --- | --- |", *(f"| {left} | {right} |" for left, right in rows)])


def _index(title: str, names: Iterable[str]) -> str:
    groups = groupby(sorted(names, key=str.lower), lambda name: name[0].upper())
    return _table(title, "| | Supported |", ((letter, _listed(group)) for letter, group in groups))


def page() -> str:
    """The page as it should be."""
    refused = ((_listed(names), reason) for names, reason in refusals.REFUSED.items())
    sections = [
        PAGE.read_text().partition(MARK)[0] + MARK,
        _index("`keras.layers`", [*registry.layers, *walk.CONTAINERS]),
        _index("`keras.activations`", registry.activations),
        _index("`keras.ops`", registry.operations),
        _table("Refused layers", "| Layers, and their subclasses | Why, and what to do |", refused),
        _index("ONNX operators", OPERATORS),
    ]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
