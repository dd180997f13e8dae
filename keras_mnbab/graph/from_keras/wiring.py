"""The calls that Keras records between symbolic tensors. All use of its private records is here."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import keras

from keras_mnbab.errors import UnsupportedModelError


class Call(NamedTuple):
    """One use of a layer or operation. `arguments` is `(args, kwargs)`; `outputs` is flat."""

    operation: keras.Operation
    arguments: tuple[tuple, dict[str, Any]]
    outputs: list[keras.KerasTensor]


def symbols_in(structure: Any) -> list[keras.KerasTensor]:
    return [leaf for leaf in keras.tree.flatten(structure) if isinstance(leaf, keras.KerasTensor)]


def ends(model: keras.Layer) -> tuple[Any, Any] | None:
    """The symbolic inputs and outputs of a model that is nothing but the calls between them."""
    if "call" in vars(model):
        return None
    if type(model).call is keras.Sequential.call and model._functional is not None:
        return ends(model._functional)
    if isinstance(model, keras.Function) and type(model).call.__module__.startswith("keras."):
        return model._inputs_struct, model._outputs_struct
    return None


def layers_in(model: keras.Layer) -> list[keras.Layer]:
    """The model and its layers, at every depth."""
    return model._flatten_layers()


def attach_weights(model: keras.Layer, borrowed: Iterable[keras.Variable]) -> None:
    """While JAX runs `fit`, the weights' values are held outside the model, and a read would give fresh random ones."""
    if hasattr(model, "state_sync"):
        model.state_sync()
    if any(variable._value is None for variable in (*model.weights, *borrowed)):
        raise ValueError(
            f"The weights of '{model.name}' are held by a running `fit`. "
            "Call `state_sync()` on the model that is being trained, and then verify."
        )


def producer(value: Any) -> Any:
    """The layer or operation that made a symbolic tensor, or `None`."""
    return value._keras_history.operation if hasattr(value, "_keras_history") else None


def calls_between(inputs: Any, outputs: Any) -> Iterator[Call]:
    """The calls that the outputs need, each after those that feed it."""
    known = {id(symbol) for symbol in symbols_in(inputs)}
    pending = symbols_in(outputs)
    while pending:
        if id(pending[-1]) in known:
            pending.pop()
            continue
        operation, index, _ = pending[-1]._keras_history
        node = operation._inbound_nodes[index]
        missing = [symbol for symbol in node.input_tensors if id(symbol) not in known]
        if any(symbol is pending[-1] for symbol in missing):
            raise UnsupportedModelError(f"Keras records '{operation.name}' as its own input. Remove that layer.")
        pending.extend(reversed(missing))
        if not missing:
            known.update(map(id, node.outputs))
            yield Call(operation, (node.arguments.args, node.arguments.kwargs), node.outputs)


@contextmanager
def scratch_symbols(specs: Sequence[tuple[tuple[int, ...], str]]) -> Iterator[list[keras.KerasTensor]]:
    """Symbolic tensors of the given shapes and dtypes. Afterwards, no layer has a record of being called on them."""
    symbols = [keras.Input(batch_shape=shape, dtype=dtype, name="scratch") for shape, dtype in specs]
    try:
        yield symbols
    finally:
        _forget_calls_on(symbols)


def _forget_calls_on(symbols: Sequence[keras.KerasTensor]) -> None:
    pending = [(producer(symbol), symbol) for symbol in symbols]
    while pending:
        operation, symbol = pending.pop()
        for node in [n for n in operation._outbound_nodes if any(x is symbol for x in n.input_tensors)]:
            operation._outbound_nodes.remove(node)
            if node in node.operation._inbound_nodes:
                node.operation._inbound_nodes.remove(node)
                pending.extend((node.operation, output) for output in node.outputs)
