"""A results file on disk. Whole lines are only ever added, so an interruption can tear the last line and no other."""

import json
import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_mnbab.evaluation import lines
from keras_mnbab.evaluation.tasks import Attempt
from keras_mnbab.graph.model import Model
from keras_mnbab.results import Report
from keras_mnbab.robustness import Neighbourhoods
from keras_mnbab.search.options import Options

_OPENING = lines.encode({"format": lines.FORMAT}).removesuffix(b"}\n")
_DAMAGED = (ValueError, KeyError, TypeError, OverflowError, RecursionError)


class _Contents(NamedTuple):
    digests: dict[str, str]
    latest: dict[int, Attempt]
    correct: dict[int, bool]
    damaged: int  # how many records were left out
    size: int  # the bytes in whole lines


def resume(path: Path, model: Model, near: Neighbourhoods, options: Options) -> list[Attempt]:
    """The attempts saved by earlier runs. Leaves the file ready for `append`, or refuses it and leaves it untouched."""
    header = lines.header(model, near, options)
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise ValueError(f"Results are read back to resume, so {path} must be a regular file. Choose another path.")
    try:
        contents = _read(path) if path.exists() else None
    except ValueError as error:
        raise ValueError(f"{error} It is never overwritten, so choose another path.") from None
    if contents is None:
        path.write_bytes(lines.encode(header))
        return []
    if changed := [name for name, value in header["digests"].items() if contents.digests.get(name) != value]:
        hint = " The samples must come in the same order, so do not shuffle them." * ("data set" in changed)
        raise ValueError(f"{path} holds results for another {' and '.join(changed)}. Choose another path.{hint}")
    os.truncate(path, contents.size)
    return list(contents.latest.values())


def append(path: Path, attempts: Iterable[Attempt], correct: Sequence[bool]) -> None:
    """Returns once the attempts are on the disk. If the file has gone, that is an error: it would have no header."""
    text = b"".join(lines.encode(lines.record(attempt, correct[attempt.position])) for attempt in attempts)
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags & ~os.O_CREAT)) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def load_report(path: str | os.PathLike[str]) -> Report:
    """The report in a file that `evaluate` wrote, or is writing. It leaves out samples with no result yet."""
    contents = _read(Path(path))
    if contents is None:
        raise ValueError(f"{path} holds no results yet.")
    if contents.damaged:
        warnings.warn(f"Damaged records in {path} were left out: {contents.damaged}.", stacklevel=2)
    indices = tuple(sorted(contents.latest))
    results, correct = (contents.latest[i].result for i in indices), (contents.correct[i] for i in indices)
    return Report(tuple(results), tuple(correct), indices)


def _read(path: Path) -> _Contents | None:
    """None if the file ends within its header. A damaged record is left out, so its sample is verified again."""
    with path.open("rb") as file:
        first = file.read(len(_OPENING))
        if not _OPENING.startswith(first):
            raise ValueError(f"{path} is not a results file.")
        if not (first := first + file.readline()).endswith(b"\n"):
            return None
        try:
            header = json.loads(first)
            if (version := header["version"]) == lines.VERSION:
                digests, inputs, samples = dict(header["digests"]), lines.inputs_of(header), range(header["samples"])
        except _DAMAGED:
            raise ValueError(f"The first line of {path} is damaged.") from None
        if version != lines.VERSION:
            raise ValueError(f"{path} is in version {version!r} of the format, and this release reads {lines.VERSION}.")
        latest, correct, damaged, size = {}, {}, 0, len(first)
        for line in filter(lambda line: line.endswith(b"\n"), file):
            size += len(line)
            if _OPENING in line:
                if json.dumps(digests).encode() not in line:
                    raise ValueError(f"{path} joins the results for two questions.")
                continue
            try:
                attempt = lines.attempt_of(record := json.loads(line), inputs, samples)
                latest[attempt.position], correct[attempt.position] = attempt, record["correct"]
            except _DAMAGED:
                damaged += not line.isspace()
    return _Contents(digests, latest, correct, damaged, size)
