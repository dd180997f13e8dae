"""The one walk over a Keras model: it follows the wiring, enters containers and custom code, and applies the rules."""

import inspect
from collections.abc import Callable
from typing import Any

import keras
import ml_dtypes
import numpy as np

import keras_mnbab.graph.from_keras.rules  # noqa: F401
from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.from_keras import refusals, wiring
from keras_mnbab.graph.from_keras.isolation import pure
from keras_mnbab.graph.from_keras.registry import constant, is_built_in, rule_for, rule_for_activation, settings
from keras_mnbab.graph.from_keras.rules.axes import tensors_in
from keras_mnbab.graph.tensor import ZERO, Tape, Tensor

CONTAINERS = ("Sequential", "Pipeline", "TimeDistributed", "SpectralNormalization", "Lambda")
"""The layers that the walk enters, which need no rule."""

_READ_INTEGERS = ("Rescaling", "Normalization", "BatchNormalization", "Dense")
_CAST_FIRST = 'Keep the values in floats, and start from an integer input with `keras.ops.cast(x, "float32")`.'


class Walk:
    """One lowering of a model onto `tape`, whose inputs have the given dtypes.

    Afterwards `precision` is the machine epsilon of the coarsest dtype met, and `variables` holds those that
    custom code read. A `training=True` anywhere stays in force, since Keras may hand it on to later layers.
    """

    def __init__(self, tape: Tape, dtypes: list[str]):
        self.tape = tape
        self.precision = _epsilon("float64")
        self.variables: dict[int, keras.Variable] = {}
        self._integers = np.repeat([not _is_float(dtype) for dtype in dtypes], [x.index.size for x in tape.inputs])
        self._training = False
        self._path: list[keras.Operation] = []

    def model(self, model: keras.Layer, inputs: Any) -> Any:
        """The model's outputs. A refusal names the innermost layer or operation that the walk had reached."""
        try:
            return self._call(model, (inputs,), {})
        except ValueError as error:
            *_, last = self._path
            kind = "layer" if isinstance(last, keras.Layer) else "operation"
            name = "/".join(operation.name for operation in self._path[1:]) or last.name
            raise UnsupportedModelError(f"Cannot verify {kind} '{name}' ({type(last).__name__}). {error}") from error

    def _call(self, operation: keras.Operation, args: tuple, kwargs: dict[str, Any], dtype: str | None = None) -> Any:
        """The result of one call. `dtype` is what Keras recorded for its output."""
        self._path.append(operation)
        if isinstance(operation, keras.Layer):
            result = self._layer(operation, args, kwargs)
        else:
            recorded = len(self.tape.nodes)
            result = self._operation(operation, args, kwargs)
            inputs = tensors_in([args, kwargs])
            if dtype and not _is_float(dtype) and (len(self.tape.nodes) > recorded or not self._are_integers(*inputs)):
                raise UnsupportedModelError(f"Its result is {dtype}, which rounds or overflows. {_CAST_FIRST}")
            self._note(dtype)
        self._path.pop()
        return result

    def _operation(self, operation: keras.Operation, args: tuple, kwargs: dict[str, Any]) -> Any:
        if not (is_built_in(operation) and any(tensors_in([args, kwargs]))):
            return self._traced(operation.call, args, kwargs)
        rule = rule_for(operation)
        if rule is None:
            raise refusals.unknown(operation)
        call = inspect.signature(operation.call).bind(*args, **kwargs)
        return rule(*call.args, **call.kwargs, **settings(rule, operation))

    def _layer(self, layer: keras.Layer, args: tuple, kwargs: dict[str, Any]) -> Any:
        kwargs = dict(kwargs)
        asked = kwargs.pop("training", None)
        self._training |= bool(asked)
        training = self._training if asked is None else bool(asked)
        refusals.check_layer(layer, training)
        if any(mask is not None for mask in keras.tree.flatten(kwargs.pop("mask", None))):
            raise UnsupportedModelError("It is given a mask. Multiply by a constant array instead.")

        if ends := wiring.ends(layer):
            (inputs,) = (*args, *kwargs.values())
            return self._between(*ends, _matched(ends[0], inputs))
        if not _is_float(layer.compute_dtype):
            raise UnsupportedModelError(f"It computes in {layer.compute_dtype}. {_CAST_FIRST}")
        self._note(layer.compute_dtype)
        if is_built_in(layer) and not isinstance(layer, keras.layers.Lambda) and any(tensors_in([args, kwargs])):
            (inputs,) = (*args, *kwargs.values())
            return self._built_in(layer, inputs)
        if "training" in (call := inspect.signature(layer.call)).parameters:
            kwargs.update({} if "training" in call.bind_partial(*args).arguments else {"training": training})
        return self._traced(layer.call, args, kwargs)

    def _built_in(self, layer: keras.Layer, x: Any) -> Any:
        if isinstance(layer, keras.Sequential | keras.layers.Pipeline):
            for inner in layer.layers:
                x = self._call(inner, (x,), {})
            return x
        if isinstance(layer, keras.layers.SpectralNormalization):
            return self._call(layer.layer, (x,), {})
        if isinstance(layer, keras.layers.TimeDistributed):
            steps = self._call(layer.layer, (x.reshape((-1, *x.shape[2:])),), {})
            return steps.reshape((*x.shape[:2], *steps.shape[1:]))
        rule = rule_for(layer)
        if rule is None:
            raise refusals.unknown(layer)
        recorded = len(self.tape.nodes)
        result = self._activation(getattr(layer, "activation", None), rule(x, **settings(rule, layer)))
        computes = len(self.tape.nodes) > recorded and type(layer).__name__ not in _READ_INTEGERS
        if computes and any(map(self._are_integers, tensors_in(x))):
            raise UnsupportedModelError(f"Its input holds integers, which round or overflow. {_CAST_FIRST}")
        return result

    def _activation(self, function: Callable | None, x: Tensor) -> Tensor:
        if function is None:
            return x
        rule = rule_for_activation(function)
        return rule(x) if rule else self._traced(function, (x,), {})

    def _between(self, inputs: Any, outputs: Any, given: list[Any]) -> Any:
        """The values of the symbolic `outputs`, from those of the symbolic `inputs`."""
        values = dict(zip(map(id, wiring.symbols_in(inputs)), given, strict=True))

        def resolved(structure: Any) -> Any:
            return keras.tree.map_structure(
                lambda leaf: values[id(leaf)] if isinstance(leaf, keras.KerasTensor) else constant(leaf), structure
            )

        for symbol in wiring.symbols_in(inputs):
            self._note(symbol.dtype)
        for call in wiring.calls_between(inputs, outputs):
            args, kwargs = resolved(call.arguments)
            result = self._call(call.operation, args, kwargs, call.outputs[0].dtype)
            values.update(zip(map(id, call.outputs), keras.tree.flatten(result), strict=True))
        return resolved(outputs)

    def _traced(self, function: Callable, args: tuple, kwargs: dict[str, Any]) -> Any:
        """Calls custom code on symbolic tensors, and then walks the calls that it made."""
        given = list(tensors_in([args, kwargs]))
        specs = [(x.shape, "int32" if self._are_integers(x) else "float32") for x in given]
        with wiring.scratch_symbols(specs) as symbols:
            supply = iter(symbols)
            args, kwargs = keras.tree.map_structure(
                lambda leaf: next(supply) if isinstance(leaf, Tensor) else leaf, (args, kwargs)
            )
            with pure(self.variables):
                try:
                    outputs = function(*args, **kwargs)
                except Exception as error:
                    raise UnsupportedModelError(
                        "Its code does not run on symbolic tensors. Write it with `keras.ops` and built-in layers."
                    ) from error
            return self._between(symbols, outputs, given)

    def _are_integers(self, *tensors: Tensor) -> bool:
        """Whether each tensor holds entries of an integer input, which have only been moved so far."""
        return all(x.value == 0 and self._integers[x.index[x.index != ZERO]].any() for x in tensors)

    def _note(self, dtype: str | None) -> None:
        if dtype and _is_float(dtype):
            self.precision = max(self.precision, _epsilon(dtype))


def _epsilon(dtype: str) -> float:
    """For the dtype that Keras really computes in. On JAX, unless it is told otherwise, float64 means float32."""
    return float(ml_dtypes.finfo(keras.backend.result_type(dtype) if dtype == "float64" else dtype).eps)


def _is_float(dtype: str) -> bool:
    """The 8-bit floats count as quantised: the rounding margins know nothing of their narrow range."""
    return dtype in ("bfloat16", "float16", "float32", "float64")


def _matched(symbols: Any, inputs: Any) -> list[Any]:
    """A model's inputs in the order and ranks of its symbolic ones. Keras takes them by name, and mends a last axis."""
    expected = wiring.symbols_in(symbols)
    if isinstance(inputs, dict):
        inputs = (
            {key: inputs[key] for key in symbols} if isinstance(symbols, dict) else [inputs[s.name] for s in expected]
        )
    return [
        x.reshape((*x.shape, 1)[: symbol.ndim]) for x, symbol in zip(keras.tree.flatten(inputs), expected, strict=True)
    ]
