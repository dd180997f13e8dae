"""Rules for linear operators with many conventions. Their weights are read off the operator's own responses."""

import numpy as np
from scipy.sparse import csr_array, vstack

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.from_onnx.movement import move
from keras_mnbab.graph.from_onnx.rules import Call, Value, rule
from keras_mnbab.graph.from_onnx.runtime import start_node
from keras_mnbab.graph.tensor import Tensor


@rule("CumSum", "Col2Im", "GridSample")
def _linear(call: Call) -> Value:
    return _probe(call, call.x, place=0)


@rule("Einsum")
def _einsum(call: Call) -> Value:
    place = [isinstance(value, Tensor) for value in call.inputs].index(True)
    call.require_constants(except_at=[place])
    return _probe(call, call.inputs[place], place)


def _probe(call: Call, x: Tensor, place: int) -> Tensor:
    """The operator as a linear map of its input at `place`, from its response to each entry alone."""
    impulse = np.zeros(x.shape, call.dtype)
    run = start_node(call, {place: impulse})
    (silence,) = run([impulse])
    call.tape.require_room(impulse.size * silence.size)
    responses = []
    for entry in range(impulse.size):
        impulse.flat[entry] = 1
        responses.append(csr_array(run([impulse])[0].reshape(1, -1).astype(np.float64)))
        impulse.flat[entry] = 0
    return x.reshape(-1).mixed(csr_array(vstack(responses).T)).reshape(silence.shape)


@rule("Resize", "Upsample")
def _resize(call: Call) -> Value | list[Value]:
    """Interpolation acts on each axis in turn and keeps constants, so one probe for each slice is enough."""
    x = call.x
    if call.get("coordinate_transformation_mode") == "tf_crop_and_resize" and call.get("extrapolation_value"):
        raise UnsupportedModelError("It extrapolates with a value other than zero.")
    if call.get("mode", "nearest") == "nearest":
        return move(call)
    shape = x.shape
    run = start_node(call, {0: np.zeros(shape, np.float32)})
    (flat,) = run([np.ones(shape, np.float32)])
    inside = np.unravel_index(flat.argmax(), flat.shape)
    for axis, coordinates in enumerate(np.indices(shape, sparse=True)):
        line: tuple = (*inside[:axis], slice(None), *inside[axis + 1 :])
        slices = (np.broadcast_to(coordinates == i, shape).astype(np.float32) for i in range(shape[axis]))
        weights = np.stack([run([ones])[0][line].copy() for ones in slices], axis=1)
        if weights.shape != (shape[axis],) * 2 or not np.allclose(weights, np.eye(shape[axis]), rtol=1e-6, atol=0):
            order = [*range(x.ndim)]
            order[axis], order[-1] = order[-1], order[axis]
            x = x.transpose(order).mixed(csr_array(weights)).transpose(order)
    return x
