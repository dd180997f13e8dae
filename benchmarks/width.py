"""`python -m benchmarks.width [SIZE...]`: the time of each public call, on three untrained models made from seeds.

Calls are timed warm, and the command line cold. A call that searches stops after `TIMEOUT` seconds, so its cell gives
the outcome beside the time.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import keras_mnbab
from benchmarks.scale import start_keras, untrained_cnn
from keras_mnbab.cli.common import silence_libraries
from keras_mnbab.graph.sources import open_source

TIMEOUT = 5.0
SAMPLES = 10
FILES = {".keras": "m.keras", ".h5": "m.h5", "SavedModel": "m", "TFLite": "m.tflite", "ONNX": "m.onnx"}

Row = tuple[str, Callable[[], object]]
"""A name and the work to time. If that returns text, it is the outcome."""


class Subject(NamedTuple):
    """A model, samples with the labels that it gives them, and a radius."""

    model: Any
    x: np.ndarray
    y: np.ndarray
    epsilon: float


def untrained_dense(inputs: int, widths: tuple[int, ...]) -> tuple[Any, np.ndarray]:
    import keras

    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(width, "relu") for width in widths]
    model = keras.Sequential([keras.Input((inputs,)), *hidden, keras.layers.Dense(3)])
    return model, np.random.default_rng(0).random(inputs)


SIZES: dict[str, tuple[Callable[[], tuple[Any, np.ndarray]], float]] = {
    "tiny": (partial(untrained_dense, 10, (32, 32)), 0.05),
    "typical": (partial(untrained_cnn, 28, (8, 16)), 1 / 255),
    "large": (partial(untrained_cnn, 32, (32, 32, 64, 64)), 0.25 / 255),
}


def subject(size: str) -> Subject:
    """The samples are one input, rolled along its first axis."""
    make, epsilon = SIZES[size]
    model, first = make()
    x = np.stack([np.roll(first, shift, 0) for shift in range(SAMPLES)]).astype("float32")
    return Subject(model, x, np.argmax(model(x), 1), epsilon)


def calls(model: Any, x: np.ndarray, y: np.ndarray, epsilon: float) -> Iterator[Row]:
    """The last two rows follow a step of training."""
    verifier, box = keras_mnbab.Verifier(model), (x[0] - epsilon, x[0] + epsilon)
    verifier.verify(x[-1], y[-1], epsilon, timeout=1)
    verifier.output_bounds(x[-1] - epsilon, x[-1] + epsilon)
    floor = np.mean(np.sort(verifier.predict(x[0]))[-2:])
    yield "`Verifier(model)`", lambda: keras_mnbab.Verifier(model)
    yield "`verify`", lambda: verifier.verify(x[0], y[0], epsilon, timeout=TIMEOUT).status
    certificate = verifier.verify(x[0], y[0], epsilon, timeout=TIMEOUT, certificate=True).certificate
    if certificate:
        yield "`check`", lambda: verifier.check(certificate)
    yield "`prove`", lambda: verifier.prove(*box, lambda out: out[y[0]] > floor, TIMEOUT).status
    yield "`output_bounds`", lambda: verifier.output_bounds(*box)
    yield "`radius`", lambda: _bracket(verifier.radius(x[0], y[0], timeout=TIMEOUT, progress=False))
    evaluate = partial(verifier.evaluate, x, y, epsilon, budget=TIMEOUT, progress=False)
    yield f"`evaluate`, {SAMPLES} samples", lambda: _decided(evaluate())

    model.compile("sgd", "mse")
    callback = keras_mnbab.VerificationCallback(x, y, epsilon=epsilon, budget=TIMEOUT)
    targets = np.asarray(model(x)) * 1.01
    model.fit(x, targets, epochs=0, verbose=0, callbacks=[callback])
    model.train_on_batch(x, targets)
    yield "`predict`, after new weights", lambda: verifier.predict(x[0])
    yield f"Callback, {SAMPLES} samples, one epoch", partial(_epoch_end, callback)


def _epoch_end(callback: Any) -> str:
    callback.on_epoch_end(0)
    return _decided(callback.reports[0])


def _bracket(radius: keras_mnbab.Radius) -> str:
    return f"{radius.lower:.3g} to {radius.upper:.3g}"


def _decided(report: keras_mnbab.Report) -> str:
    return f"{sum(result.status != 'unknown' for result in report.results)} decided"


def write_files(folder: Path, model: Any, x: np.ndarray, y: np.ndarray, epsilon: float) -> None:
    """The model in each format, the samples, and the first one's robustness as VNN-LIB."""
    import tensorflow as tf

    model.save(folder / FILES[".keras"])
    model.save(folder / FILES[".h5"])
    model.export(folder / FILES["SavedModel"], verbose=False)
    model.export(folder / FILES["ONNX"], format="onnx", verbose=False)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / FILES["SavedModel"]))
    (folder / FILES["TFLite"]).write_bytes(converter.convert())
    np.savez(folder / "data.npz", x=x, y=y)

    classes = range(model.output_shape[1])
    lines = [f"(declare-const X_{i} Real)" for i in range(x[0].size)] + [f"(declare-const Y_{i} Real)" for i in classes]
    for i, centre in enumerate(x[0].ravel().tolist()):
        lines.append(f"(assert (and (>= X_{i} {centre - epsilon:.9f}) (<= X_{i} {centre + epsilon:.9f})))")
    lines.append(f"(assert (or {' '.join(f'(>= Y_{i} Y_{y[0]})' for i in classes if i != y[0])}))")
    (folder / "property.vnnlib").write_text("\n".join(lines))


def readers(folder: Path) -> Iterator[Row]:
    for kind, name in FILES.items():
        open_source(folder / name)  # imports the reader
        yield f"Reading {kind}", partial(keras_mnbab.Verifier, folder / name)


def cold_starts(folder: Path, epsilon: float) -> Iterator[Row]:
    def python(*arguments: object) -> None:
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)

    yield "Cold `import tensorflow`", partial(python, "-c", "import tensorflow")
    for kind in (".keras", "SavedModel", "ONNX"):
        model, command = folder / FILES[kind], partial(python, "-m", "keras_mnbab")
        yield f"Cold `verify`, {kind}", partial(command, "verify", folder / "property.vnnlib", "--network", model)
        yield f"Cold `evaluate`, {kind}", partial(command, "evaluate", model, folder / "data.npz", "--epsilon", epsilon)


def column(size: str) -> dict[str, str]:
    """The command line is timed on the tiny model alone, where start-up is all there is to it."""
    given = subject(size)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_files(folder, *given)
        parts = calls(*given), readers(folder), cold_starts(folder, given.epsilon) if size == "tiny" else ()
        return {row: _cell(work) for part in parts for row, work in part}


def _cell(work: Callable[[], object]) -> str:
    start = time.perf_counter()
    outcome = work()
    return f"{time.perf_counter() - start:.3f}" + (f" ({outcome})" if isinstance(outcome, str) else "")


def table(columns: dict[str, dict[str, str]]) -> Iterator[str]:
    yield f"| Seconds | {' | '.join(map(str.capitalize, columns))} |"
    yield "| --- " + "| ---: " * len(columns) + "|"
    for row in dict.fromkeys(row for cells in columns.values() for row in cells):
        yield f"| {row} | {' | '.join(cells.get(row, '') for cells in columns.values())} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.width", description=__doc__)
    parser.add_argument("sizes", nargs="*", default=list(SIZES), metavar="SIZE", help=", ".join(SIZES))
    sizes = parser.parse_args().sizes
    if unknown := set(sizes) - set(SIZES):
        parser.error(f"there is no size {unknown.pop()!r}")
    start_keras()
    with silence_libraries():
        print(*table({size: column(size) for size in sizes}), sep="\n")


if __name__ == "__main__":
    main()
