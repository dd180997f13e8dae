"""VNN-LIB 1 and 2: properties in, answers and witnesses out."""

from keras_mnbab.vnnlib.answer import verdict, witness
from keras_mnbab.vnnlib.reader import Property, read
from keras_mnbab.vnnlib.shapes import check_outputs, input_shapes

__all__ = ["Property", "check_outputs", "input_shapes", "read", "verdict", "witness"]
