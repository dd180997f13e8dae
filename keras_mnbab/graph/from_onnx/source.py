"""From an ONNX graph and a runtime to a `Model`, and the source that an ONNX file is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.check import mixing_error
from keras_mnbab.graph.from_onnx import files
from keras_mnbab.graph.from_onnx.lower import Lowering
from keras_mnbab.graph.from_onnx.runtime import Runtime, start
from keras_mnbab.graph.model import Layout, Model, Port
from keras_mnbab.graph.tensor import Tape, Tensor


class Input(NamedTuple):
    """An input as its source declares it, with `None` for an open size.

    The first axis is the batch axis if it is open, or if it is 1 and other axes follow.
    """

    name: str
    dims: tuple[int | None, ...]
    dtype: np.dtype

    @property
    def any_batch(self) -> bool:
        return self.dims[:1] == (None,)

    @property
    def batch(self) -> tuple[int, ...]:
        """The batch axis of one sample: `(1,)`, or `()` if there is none."""
        return (1,) if self.any_batch or (len(self.dims) > 1 and self.dims[0] == 1) else ()

    @property
    def shape(self) -> tuple[int | None, ...]:
        return self.dims[len(self.batch) :]


def build_model(
    proto: onnx.ModelProto,
    inputs: Sequence[Input],
    shapes: Sequence[tuple[int, ...]],
    output_names: Sequence[str],
    start_runtime: Callable[[], Runtime],
) -> Model:
    """Lowers a trimmed graph for one sample. The runtime starts only once every node has been accepted."""
    for declared in inputs:
        if declared.dtype.kind not in "fiub":
            raise UnsupportedModelError(f"Input {declared.name!r} is {declared.dtype}. Give the model numeric inputs.")
    tape = Tape([declared.batch + shape for declared, shape in zip(inputs, shapes, strict=True)])
    dtypes = {port.name: declared.dtype for port, declared in zip(proto.graph.input, inputs, strict=True)}
    lowering = Lowering(files.opset(proto), tape, dtypes)
    results = lowering.outputs(proto.graph)
    if not any(isinstance(result, Tensor) and result.index.size for result in results):
        raise ValueError("None of the model's outputs depends on its input.")
    batched = any(declared.batch for declared in inputs)
    ins = _layout([Port(declared.name, shape, declared.dtype) for declared, shape in zip(inputs, shapes, strict=True)])
    outs = _layout(
        [
            Port(name, _without_batch(result.shape) if batched else result.shape, lowering.dtype(port.name))
            for name, result, port in zip(output_names, results, proto.graph.output, strict=True)
        ]
    )
    return Model(tape.finish(results), ins, outs, _runner(start_runtime(), inputs, ins, outs), lowering.precision)


def _without_batch(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[1:] if len(shape) > 1 and shape[0] == 1 else shape


def _layout(ports: Sequence[Port]) -> Layout:
    return Layout(tuple(ports), "array" if len(ports) == 1 else "dict")


def _runner(runtime: Runtime, inputs: Sequence[Input], ins: Layout, outs: Layout) -> Callable[[np.ndarray], np.ndarray]:
    """`Model.run`. Samples go one at a time unless the model takes a batch of any size."""

    def together(x: np.ndarray) -> np.ndarray:
        pieces = [piece.astype(declared.dtype) for piece, declared in zip(ins.split(x), inputs, strict=True)]
        results = runtime([p if declared.batch else p[0, ...] for p, declared in zip(pieces, inputs, strict=True)])
        if len(x) > 1 and sum(result.size for result in results) != len(x) * outs.size:
            raise mixing_error()
        return np.concatenate([result.reshape(len(x), -1) for result in results], axis=1, dtype=np.float64)

    def takes_batches() -> bool:
        """An open batch axis can be a false promise: exporters often leave a 1 in a reshape."""
        try:
            together(np.zeros((2, ins.size)))
        except UnsupportedModelError:
            raise
        except ValueError:
            return False
        return True

    batches = all(declared.any_batch for declared in inputs) and takes_batches()

    def run(x: np.ndarray) -> np.ndarray:
        if batches and len(x):
            return together(x)
        return np.array([together(sample[None])[0] for sample in x]).reshape(len(x), outs.size)

    return run


@dataclass(frozen=True, eq=False)
class FixedSource:
    """A file whose graph is ONNX, or has been converted to it. `start_runtime` starts the file's own runtime."""

    proto: onnx.ModelProto
    inputs: Sequence[Input]
    output_names: Sequence[str]
    start_runtime: Callable[[], Runtime]

    @property
    def input_shapes(self) -> dict[str, tuple[int | None, ...]]:
        return {declared.name: declared.shape for declared in self.inputs}

    def read(self, shapes: Sequence[tuple[int, ...]]) -> Model:
        return build_model(self.proto, self.inputs, shapes, self.output_names, self.start_runtime)

    def version(self) -> object:
        return None


def open_onnx(path: Path) -> FixedSource:
    proto = files.trimmed(files.read(path))
    inputs = [_declared(port) for port in proto.graph.input]
    return FixedSource(proto, inputs, [port.name for port in proto.graph.output], lambda: start(proto))


def _declared(port: onnx.ValueInfoProto) -> Input:
    kind = port.type.tensor_type
    if not kind.HasField("shape") or kind.elem_type not in onnx.helper.get_all_tensor_dtypes():
        raise UnsupportedModelError(f"Input {port.name!r} is not a tensor of known rank. Export it with a shape.")
    dims = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in kind.shape.dim)
    return Input(port.name, dims, onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
