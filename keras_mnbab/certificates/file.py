"""The certificate file: gzip, around a line that names the format, a line of JSON, and the arrays that it lists."""

import gzip
import json
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_mnbab.backend import free_memory
from keras_mnbab.bounds.backsubstitution import Duals
from keras_mnbab.errors import CertificateError
from keras_mnbab.search import steps

NAME, VERSION = b"keras-mnbab certificate ", 1
MAX_HEADER = 2**26


class Witness(NamedTuple):
    x: np.ndarray


class Property(NamedTuple):
    """One query, with its cases' rows stacked. The steps of its proof follow it."""

    logits: Any
    lower: np.ndarray
    upper: np.ndarray
    counts: np.ndarray
    rows: Any
    offsets: Any
    strict: Any


class Contents(NamedTuple):
    model: str
    shapes: tuple[tuple[int, ...], ...]
    records: list[Any]


_DTYPES = {"b": ["|b1"], "i": ["<i8"], "f": ["<f8"], "e": ["|i1", "<f4", "<f8"]}
_EVIDENCE = " e2" * len(Duals._fields)
_FIELDS: dict[Any, str] = {
    Witness: "f1",
    Property: "b0 f1 f1 i1 f2 f1 b1",
    steps.Sweep: "b0",
    steps.Refinement: "i0 b0 i1" + _EVIDENCE,
    steps.Condensing: "b0",
    steps.Rows: "i1" + _EVIDENCE,
    steps.Root: "i0",
    steps.Tightening: "b0 i1 i1" + _EVIDENCE,
    steps.Octahedra: "i2" + _EVIDENCE,
    steps.Constraining: "i1 f2",
    steps.Splitting: "i1 i1 f1",
    steps.Closing: "i1" + _EVIDENCE,
    steps.Narrowing: "i1",
    steps.Halving: "i1 i1",
    steps.Handover: "i0 i0",
}
"""Each field's kind of number and count of axes. Only evidence may be absent."""
_KINDS = {kind.__name__: kind for kind in _FIELDS}


def write(path: Path, contents: Contents) -> None:
    records = [(type(record).__name__, list(_flat(record))) for record in contents.records]
    listed = [[name, *(None if x is None else [x.dtype.str, *x.shape] for x in arrays)] for name, arrays in records]
    header = json.dumps(contents._replace(records=listed)._asdict(), separators=(",", ":")).encode()
    if len(header) >= MAX_HEADER:
        raise ValueError(
            f"The certificate's list of {len(records):,} records is past the limit of {MAX_HEADER:,} bytes."
        )
    with gzip.open(path, "wb", compresslevel=1) as stream:
        stream.write(b"%s%d\n%s\n" % (NAME, VERSION, header))
        stream.writelines(x.tobytes() for _, arrays in records for x in arrays if x is not None)


def _flat(record: Any) -> Iterator[np.ndarray | None]:
    values = (*record[:-1], *record.evidence) if "evidence" in record._fields else record
    for value, field in zip(values, _FIELDS[type(record)].split(), strict=True):
        if value is not None:
            value = np.asarray(value, value.dtype.newbyteorder("<") if field[0] == "e" else _DTYPES[field[0]][0])
        yield value


def read(path: Path) -> Contents:
    """Raises `CertificateError`, with the cause as a phrase."""
    try:
        with gzip.open(path) as stream:
            name, _, version = stream.readline(64).rstrip(b"\n").rpartition(b" ")
            if name + b" " != NAME or not version.isdigit():
                raise CertificateError("it is some other kind of file")
            if int(version) != VERSION:
                raise CertificateError(f"it has format {int(version)}, and this release reads format {VERSION}")
            model, shapes, listed = _header(stream.readline(MAX_HEADER))
            if sum(_bytes(spec) for _, *specs in listed for spec in specs if spec) > free_memory() // 2:
                raise CertificateError("its arrays would take over half of the free memory")
            records = [
                _record(_KINDS[name], [spec and _array(stream, spec) for spec in specs]) for name, *specs in listed
            ]
            if stream.read(1):
                raise CertificateError("it goes on past its last array")
    except EOFError:
        raise CertificateError("it is cut short") from None
    except (gzip.BadGzipFile, zlib.error):
        raise CertificateError("it is damaged, or is some other kind of file") from None
    return Contents(model, shapes, records)


def _header(line: bytes) -> Contents:
    if not line.endswith(b"\n"):
        raise CertificateError(f"its list of records is cut short, or past the limit of {MAX_HEADER:,} bytes")
    try:
        header = json.loads(line)
    except (ValueError, RecursionError):
        header = None
    match header:
        case {"model": str(model), "shapes": list(shapes), "records": list(listed)}:
            if all(map(_is_shape, shapes)) and all(map(_is_record, listed)):
                return Contents(model, tuple(map(tuple, shapes)), listed)
    raise CertificateError("its list of records is malformed")


def _is_shape(shape: Any) -> bool:
    return isinstance(shape, list) and all(type(size) is int and 0 <= size < 2**29 for size in shape)


def _is_record(listed: Any) -> bool:
    match listed:
        case [str(name), *specs] if name in _KINDS and len(specs) == len(fields := _FIELDS[_KINDS[name]].split()):
            return all(_is_array(spec, field[0], int(field[1])) for spec, field in zip(specs, fields, strict=True))
    return False


def _is_array(spec: Any, kind: str, axes: int) -> bool:
    match spec:
        case [dtype, *shape]:
            return dtype in _DTYPES[kind] and len(shape) == axes and _is_shape(shape)
    return spec is None and kind == "e"


def _bytes(spec: list[Any]) -> int:
    return np.dtype(spec[0]).itemsize * math.prod(spec[1:])


def _array(stream: gzip.GzipFile, spec: list[Any]) -> np.ndarray:
    if len(data := stream.read(_bytes(spec))) < _bytes(spec):
        raise EOFError
    array = np.frombuffer(data, np.uint8) != 0 if spec[0] == "|b1" else np.frombuffer(data, spec[0])
    return array.reshape(spec[1:])


def _record(kind: Any, arrays: list[Any]) -> Any:
    if "evidence" in kind._fields:
        return kind(*arrays[: -len(Duals._fields)], Duals(*arrays[-len(Duals._fields) :]))
    return kind(*arrays)
