"""Rewrites the architecture stored in a Keras 2 `.h5` file into one that Keras 3 can build."""

from typing import Any

from keras_mnbab.errors import UnsupportedModelError

Config = dict[str, Any]

_MODELS = ("Functional", "Model")
_UNUSED_KERNEL = ("groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint")
_DROPPED = {
    **dict.fromkeys(("DepthwiseConv1D", "DepthwiseConv2D", "SeparableConv1D", "SeparableConv2D"), _UNUSED_KERNEL),
    **dict.fromkeys(("Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose"), ("groups",)),
    **dict.fromkeys(("SimpleRNN", "GRU", "LSTM"), ("time_major",)),
}
"""Arguments that Keras 2 stored and Keras 3 rejects."""

_OPERATIONS = {
    "__operators__.add": "numpy.Add",
    "math.add": "numpy.Add",
    "math.subtract": "numpy.Subtract",
    "math.multiply": "numpy.Multiply",
    "math.truediv": "numpy.TrueDivide",
    "math.divide": "numpy.TrueDivide",
    "math.negative": "numpy.Negative",
    "math.maximum": "numpy.Maximum",
    "math.minimum": "numpy.Minimum",
    "math.abs": "numpy.Abs",
    "math.tanh": "numpy.Tanh",
    "math.sigmoid": "nn.Sigmoid",
    "nn.relu": "nn.Relu",
    "nn.relu6": "nn.Relu6",
}
"""The Keras 3 operation for each function that a `TFOpLambda` layer may name."""


def upgrade(layer: Config) -> Config:
    """The configuration of a model or layer, for Keras 3."""
    kind = layer["class_name"]
    config = {key: value for key, value in layer["config"].items() if key not in _DROPPED.get(kind, ())}
    if "layer" in config:
        config["layer"] = upgrade(config["layer"])
    if "layers" in config:
        nested = {inner["config"]["name"] for inner in config["layers"] if _counts_own_node(inner)}
        functional = {inner["config"]["name"] for inner in config["layers"] if inner["class_name"] in _MODELS}
        config["layers"] = [upgrade(_rewired(inner, nested)) for inner in config["layers"]]
        if kind in _MODELS:
            config["output_layers"] = _renumbered(config["output_layers"], nested - functional)
    if kind in ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer"):
        return _operation(layer)
    return {**layer, "config": config}


def _counts_own_node(layer: Config) -> bool:
    """Keras 2 counts building a nested model as its call number 0."""
    if layer["class_name"] == "Sequential":
        first = layer["config"]["layers"][0]
        return first["class_name"] == "InputLayer" or "batch_input_shape" in first["config"]
    return layer["class_name"] in _MODELS


def _rewired(layer: Config, nested: set[str]) -> Config:
    return {key: _renumbered(value, nested) if key == "inbound_nodes" else value for key, value in layer.items()}


def _is_reference(value: Any) -> bool:
    """Whether a value is `[layer, call, output, ...]`."""
    return isinstance(value, list) and len(value) >= 3 and isinstance(value[0], str) and isinstance(value[1], int)


def _renumbered(value: Any, nested: set[str]) -> Any:
    if _is_reference(value) and value[0] in nested:
        value = [value[0], max(value[1] - 1, 0), *value[2:]]
    if isinstance(value, dict):
        return {key: _renumbered(item, nested) for key, item in value.items()}
    return [_renumbered(item, nested) for item in value] if isinstance(value, list) else value


def _operation(layer: Config) -> Config:
    function = layer["config"].get("function")
    if function not in _OPERATIONS:
        raise UnsupportedModelError(
            f"Keras 3 cannot load layer '{layer['name']}' ({layer['class_name']}). "
            "Save the model from Keras 2 as a SavedModel instead."
        )
    module, name = _OPERATIONS[function].split(".")
    return {
        "module": f"keras.src.ops.{module}",
        "class_name": name,
        "name": layer["name"],
        "config": {"name": layer["name"].replace("/", "_")},
        "inbound_nodes": [_call(*(node if _is_reference(node) else node[0])) for node in layer["inbound_nodes"]],
    }


def _call(name: str, call: int, output: Any, keywords: Config) -> Config:
    """The first operand is a reference or a marked constant, and the second is among the keywords."""
    first = output if name == "_CONSTANT_VALUE" else [name, call, output]
    operands = [first, *(value for key, value in keywords.items() if key != "name")]
    return {"args": [_operand(value) for value in operands], "kwargs": {}}


def _operand(value: Any) -> Any:
    if _is_reference(value):
        return {"class_name": "__keras_tensor__", "config": {"shape": [], "dtype": "float32", "keras_history": value}}
    if isinstance(value, list):
        return {"class_name": "__numpy__", "config": {"value": value, "dtype": "float32"}}
    return value
