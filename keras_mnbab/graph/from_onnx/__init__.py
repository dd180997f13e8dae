"""The ONNX reader. Importing the modules of rules fills `OPERATORS`."""

from keras_mnbab.graph.from_onnx import activations, arithmetic, movement, probed, windows  # noqa: F401
from keras_mnbab.graph.from_onnx.rules import OPERATORS
from keras_mnbab.graph.from_onnx.source import open_onnx

__all__ = ["OPERATORS", "open_onnx"]
