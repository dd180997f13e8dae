"""The readers of TensorFlow's own formats. Each converts to ONNX, and runs the original in its own runtime."""

from keras_mnbab.graph.from_tensorflow.saved_model import ModuleSource, open_saved_model
from keras_mnbab.graph.from_tensorflow.tflite import open_tflite

__all__ = ["ModuleSource", "open_saved_model", "open_tflite"]
