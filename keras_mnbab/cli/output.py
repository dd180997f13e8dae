"""Output files: refused before the work starts if they cannot be written, and never an input."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

_INPUT_SUFFIXES = {".keras", ".h5", ".onnx", ".tflite", ".pb", ".npz", ".npy", ".vnnlib", ".gz"}


def check(path: Path, inputs: Iterable[Path]) -> None:
    for source in filter(Path.exists, inputs):
        if (path.exists() and path.samefile(source)) or source.resolve() in path.resolve().parents:
            raise ValueError(f"The output {path} would overwrite the input {source}. Choose another path.")
    if path.suffix.lower() in _INPUT_SUFFIXES:
        raise ValueError(f"The output {path} is named like an input. Choose another path.")
    if path.exists():
        path.open("a").close()
    else:
        path.touch()
        path.resolve().unlink()


def write(path: Path, text: str) -> None:
    """Writes `text`. If `path` has become unwritable, the error names a temporary file that holds it."""
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=path.suffix, delete=False) as spare:
            spare.write(text)
        raise OSError(f"Cannot write {path}: {error.strerror}. The results are in {spare.name}") from None
