"""VNN-LIB 1 and 2: properties in, answers and witnesses out."""

from keras_mnbab.vnnlib.answer import verdict, witness
from keras_mnbab.vnnlib.reader import Property, read

__all__ = ["Property", "read", "verdict", "witness"]
