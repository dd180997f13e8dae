"""From a file to nested lists of words."""

import gzip
import re
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from keras_mnbab.logic import require_at_most

MAX_CHARACTERS = 64_000_000
MAX_EXPRESSIONS = 3_000_000
MAX_DEPTH = 100

Tree = str | list[Any]

NUMBER = re.compile(r"[-+]?+(?:[0-9]++(?:\.[0-9]*+)?+|\.[0-9]++)(?:[eE][-+]?+[0-9]++)?+")

_COMMENT = re.compile(r";.*")
_PLAIN_DECLARATION = re.compile(r"\(declare-const (\w++) Real\)\s*+")
_PLAIN_COMPARISON = re.compile(rf"\(assert \(([<>]=) ([\w,\[\]]++) ({NUMBER.pattern})\)\)\s*+")
_SPACED_INDEX = ((" [", "["), ("[ ", "["), (" ]", "]"), (" ,", ","), (", ", ","))


class Script(NamedTuple):
    """The commands of a file. Nearly all of a large one have one of two forms, which are kept as columns of words."""

    constants: list[str]  # (declare-const NAME Real)
    signs: list[str]  # (assert (SIGN NAME LIMIT)), where the sign is <= or >=
    names: list[str]
    limits: list[str]
    commands: list[Tree]  # all the others


def load(path: Path) -> str:
    """The text of a file, unpacked if its name ends in `.gz`."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"Cannot unpack the file: {error}.") from None
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"The file has more than {MAX_CHARACTERS:,} characters, which is the limit.")
    if "\0" in text:
        raise ValueError("Expected VNN-LIB as UTF-8 text, or gzipped under a name that ends in .gz.")
    return text


def parse(text: str) -> Script:
    """What lies between two plain commands must hold whole commands, so none is ever taken out of a larger one."""
    text = _COMMENT.sub("", text)
    require_at_most(MAX_EXPRESSIONS, text.count("("), "opening parentheses")
    pieces = _PLAIN_COMPARISON.split(text)
    script = Script([], pieces[1::4], pieces[2::4], pieces[3::4], [])
    for parts in map(_PLAIN_DECLARATION.split, filter(None, pieces[::4])):
        script.constants.extend(parts[1::2])
        for part in filter(None, parts[::2]):
            script.commands.extend(_trees(part))
    return script


def _trees(text: str) -> list[Tree]:
    commands: list[Tree] = []
    enclosing: list[list[Tree]] = []
    current = commands
    for word in _words(text):
        if word == "(":
            if len(enclosing) == MAX_DEPTH:
                raise ValueError(f"Parentheses nest more than {MAX_DEPTH} deep, which is the limit.")
            enclosing.append(current)
            current = []
            enclosing[-1].append(current)
        elif word != ")":
            current.append(word)
        elif enclosing:
            current = enclosing.pop()
        else:
            raise ValueError(f"There is one ')' too many{f' after {show(commands[-1])}' if commands else ''}.")
    if enclosing:
        raise ValueError(f"A ')' is missing from {show(commands[-1])}. Is the file cut short?")
    return commands


def _words(text: str) -> list[str]:
    """Splits at spaces and parentheses, but keeps `X [0, 1]` together as `X[0,1]`."""
    words = text.replace("(", " ( ").replace(")", " ) ").split()
    if "[" not in text:
        return words
    text = " ".join(words)
    for spaced, tight in _SPACED_INDEX:
        text = text.replace(spaced, tight)
    return text.split()


def show(tree: Tree) -> str:
    """The start of `tree`, for an error message."""
    text = tree if isinstance(tree, str) else f"({' '.join(map(show, tree[:8]))}{' ...' * (len(tree) > 8)})"
    text = text if text.isprintable() else ascii(text)
    return text if len(text) <= 80 else f"{text[:77]}..."
