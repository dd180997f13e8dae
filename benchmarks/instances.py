"""The benchmark sets, as lists of instances that a `Verifier` can be asked."""

from __future__ import annotations

import csv
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_mnbab import Result, vnnlib

if TYPE_CHECKING:
    from keras_mnbab import Verifier

DEFAULT_DATA = Path(__file__).resolve().parents[2] / "shared" / "benchmarks"

NETWORKS = {
    "resnet6a": ("cifar10_100.npz", 1 / 255),
    "resnet6b": ("cifar10_100.npz", 1 / 255),
    "cifar10_convsmall": ("cifar10_100.npz", 2 / 255),
    "mnist_convsmall": ("mnist_1000.npz", 0.12),
}
CATEGORIES = ("acasxu", "cifar10_resnet", "eran", "mnistfc", "oval21", "test", "verivital")
SETS = (*NETWORKS, *CATEGORIES, "quick")


@dataclass(frozen=True, eq=False)
class Image:
    """Robustness around one test image."""

    name: str
    network: Path
    x: np.ndarray
    label: int
    epsilon: float

    def call(self, verifier: Verifier) -> Callable[..., Result]:
        """The call to time. It takes `timeout=`."""
        return partial(verifier.verify, self.x, self.label, self.epsilon, clip=(0, 1))


@dataclass(frozen=True)
class PropertyFile:
    """One VNN-LIB file."""

    name: str
    network: Path
    path: Path

    def call(self, verifier: Verifier) -> Callable[..., Result]:
        """The call to time. The file is read beforehand, as it was for the recorded peer."""
        return partial(verifier.verify_vnnlib, vnnlib.read(self.path))


Instance = Image | PropertyFile


def load(name: str, data: Path = DEFAULT_DATA, images: Sequence[int] | None = None) -> list[Instance]:
    """The instances of one of `SETS`. `images` selects among a paper network's test images."""
    if name in NETWORKS:
        return _images(name, data / "mnbab", images)
    if name == "quick":
        rows = read_csv(data / "quick.csv")
        return [PropertyFile(row["instance"], data / row["onnx"], data / row["vnnlib"]) for row in rows]
    folder = data / "vnncomp2021" / name
    rows = read_csv(folder / "instances.csv", ("onnx", "vnnlib", "timeout"))
    pairs = [(folder / row["onnx"], folder / row["vnnlib"]) for row in rows]
    return [PropertyFile(f"{name}/{net.stem}/{Path(path.stem).stem}", net, path) for net, path in pairs]


def _images(name: str, folder: Path, images: Sequence[int] | None) -> list[Instance]:
    file, epsilon = NETWORKS[name]
    with np.load(folder / "data" / file) as arrays:
        x, y = np.moveaxis(arrays["x"], -1, 1) / 255, arrays["y"]
    indices = range(len(x)) if images is None else images
    if max(indices, default=0) >= len(x):
        raise ValueError(f"{name} has images 0 to {len(x) - 1}. Received: {max(indices)}.")
    return [Image(f"mnbab/{name}/{i}", folder / f"{name}.onnx", x[i], int(y[i]), epsilon) for i in indices]


def image_list(text: str) -> list[int]:
    """`0-2,12` as `[0, 1, 2, 12]`."""
    spans = [part.split("-", 1) for part in text.split(",")]
    return [index for span in spans for index in range(int(span[0]), int(span[-1]) + 1)]


def read_csv(path: Path, columns: Sequence[str] | None = None) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, columns))
