"""The ONNX reader, against ONNX Runtime. Models are written in ONNX's text format."""

import gzip
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import pytest

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.nodes import Activation
from keras_mnbab.graph.sources import load, open_source

SHAPES = {"w": (6, 2, 3, 2), "wt": (4, 3, 3, 2), "b": (6,), "c": (4,), "m": (5, 3), "row": (5,), "grid": (1, 3, 3, 2)}
SCALARS = {"half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "zero": 0, "root2": 2**0.5, "k": 0.044715}


@pytest.fixture
def write(tmp_path):
    """Saves a graph's body. Random weights and common scalars are there by name, and keywords add constants."""

    def save(body, opset=19, inputs="float[1,4,6,5] x", outputs=("y",), **constants):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g ({inputs}) => () {{{body}}}')
        model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, outputs))
        rng = np.random.default_rng(0)
        floats = {name: rng.normal(size=shape) for name, shape in SHAPES.items()} | SCALARS
        arrays = {name: np.float32(value) for name, value in floats.items()} | constants
        model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in arrays.items())
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


def matching(path):
    model = load(open_source(path))
    x = (np.random.default_rng(1).normal(size=(4, model.inputs.size)) * 2).astype(model.inputs.ports[0].dtype)
    np.testing.assert_allclose(model.graph(x), model.run(x), rtol=1e-4, atol=1e-4)
    return model


def case(body, **options):
    return pytest.param(body, options, id=body[:70])


PLAIN = ["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "Exp", "Mish", "HardSwish", "Abs", "Neg", "Selu"]
PLAIN += ["Identity", "Dropout", "HardSigmoid", "LeakyRelu", "GlobalMaxPool", "GlobalAveragePool", "Flatten"]
REDUCTIONS = ["Sum", "Mean", "Max", "Min", "L1", "SumSquare", "LogSumExp"]
POOLING = [
    "kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,1], ceil_mode=1",
    "kernel_shape=[2,2], strides=[3,3], ceil_mode=1",
    'kernel_shape=[2,3], strides=[1,2], auto_pad="SAME_LOWER"',
    "kernel_shape=[2,2], dilations=[2,1], pads=[1,1,0,0]",
]
TRANSPOSED = [
    "pads=[1,0,0,1], output_padding=[1,1], group=2",
    'auto_pad="SAME_UPPER"',
    'auto_pad="SAME_LOWER"',
    "output_shape=[12,10]",
    "dilations=[2,1]",
]
RESIZING = [
    'mode="nearest"',
    'mode="linear"',
    'mode="linear", antialias=1',
    'mode="cubic", coordinate_transformation_mode="align_corners"',
]
CASES = [
    *(case(f"y = {op}(x)") for op in PLAIN),
    *(case(f"y = Reduce{op}<keepdims=0>(x, axes)", axes=[1, -1]) for op in REDUCTIONS),
    *(case(f"y = {op}<{settings}>(x)") for op in ("MaxPool", "AveragePool") for settings in POOLING),
    *(case(f"y = AveragePool<{settings}, count_include_pad=1>(x)") for settings in POOLING),
    *(case(f"y = ConvTranspose<strides=[2,2], {settings}>(x, wt)") for settings in TRANSPOSED),
    *(case(f"y = Resize<{settings}>(x, , , sizes)", sizes=[1, 4, 4, 8]) for settings in RESIZING),
    *(case(f"y = {op}<axis=1>(x)", opset=opset) for op in ("Softmax", "LogSoftmax") for opset in (11, 13)),
    *(case(f"t = Neg(x) y = {op}(row, x, t)") for op in ("Max", "Min")),
    *(case(f"y = {op}(row, x)") for op in ("Add", "Sub", "Mul")),
    *(case(f"y = {op}(x, x, x)") for op in ("Sum", "Mean")),
    *(
        case(f'y = Pad<mode="{mode}">(x, pads, two, axes)', pads=[1, -1, 2, 1], axes=[2, 3])
        for mode in ("constant", "reflect", "edge")
    ),
    case("y = Pad<pads=[0,0,1,0,0,0,0,2], value=1.5>(x)", opset=9),
    case("y = Conv<group=2, strides=[2,1], dilations=[1,2], pads=[1,0,2,1]>(x, w, b)"),
    case('y = Conv<group=2, strides=[2,2], auto_pad="SAME_LOWER">(x, w)'),
    case("y = LpPool<p=1, kernel_shape=[2,2]>(x)"),
    case("y = GlobalLpPool<p=1>(x)"),
    case("v = Abs(c) y = BatchNormalization(x, c, c, c, v)"),
    case("y = ReduceMean<axes=[2]>(x)", opset=11),
    case("y = ReduceSum<noop_with_empty_axes=1>(x)"),
    case("y = Gemm<alpha=2.0, beta=0.5, transA=1, transB=1>(m, x, two)", inputs="float[2,5] x"),
    case("y = MatMul(x, m)"),
    case("y = MatMul(row, x)", inputs="float[5] x"),
    case('y = Einsum<equation="ij,bchi->bjc">(m, x)'),
    case("y = CumSum<reverse=1, exclusive=1>(x, axis)", axis=2),
    case("y = GridSample(x, grid)"),
    case("y = Col2Im(x, image, block)", inputs="float[1,4,4] x", image=[3, 3], block=[2, 2]),
    case("y = Upsample(x, scales)", opset=9, scales=np.float32([1, 1, 2, 2])),
    case("y = Div(x, row)"),
    case("y = Pow(x, two)"),
    case("y = PRelu(x, row)"),
    case("y = Elu<alpha=0.3>(x)"),
    case("y = Celu<alpha=2.0>(x)"),
    case('y = Gelu<approximate="tanh">(x)', opset=20),
    case("y = Swish<alpha=2.0>(x)", opset=24),
    case("y = Shrink<bias=0.5>(x)"),
    case("y = Clip(x, , one)"),
    case("y = Clip(x, two, one)"),
    case("y = Clip<min=-1.0, max=3.4028235e38>(x)", opset=6),
    case("t = Relu(x) y = Concat<axis=1>(t, x)"),
    case("p, y = Split<axis=3, num_outputs=2>(x)"),
    case("y = Slice(x, start, end, axes, step)", start=[-1], end=[-100], axes=[2], step=[-2]),
    case("y = Gather<axis=2>(x, at)", at=[[0, -1], [2, 2]]),
    case("y = Where(mask, x, two)", mask=[True, False, True, True, False]),
    case("y = ScatterND(row, at, x)", inputs="float[2] x", at=[[3], [0]]),
    case("t = DepthToSpace<blocksize=2>(x) u = Trilu(t) y = Transpose<perm=[0,3,1,2]>(u)"),
    case("s = Shape<end=2>(x) rest = Constant<value_ints=[-1]>() t = Concat<axis=0>(s, rest) y = Reshape(x, t)"),
    case("t = Cast<to=1>(x) u = CastLike(n, t) y = Div(t, u)", inputs="uint8[N,3] x", n=255),
    case("y = If(yes) <then_branch = a () => (p) {p = Relu(x)}, else_branch = b () => (q) {q = Neg(x)}>", yes=True),
]


@pytest.mark.parametrize(("body", "options"), CASES)
def test_operators_match_onnx_runtime(write, body, options):
    matching(write(body, **options))


@pytest.mark.parametrize(
    ("function", "body"),
    [
        ("silu", "s = Sigmoid(x) y = Mul(s, x)"),
        ("silu", "t = Mul(x, two) s = Sigmoid(t) y = Mul(x, s)"),
        ("gelu", "t = Div(x, root2) e = Erf(t) p = Add(e, one) q = Mul(x, p) y = Mul(q, half)"),
        (
            "gelu_tanh",
            "t = Pow(x, three) u = Mul(k, t) v = Add(x, u) s = Mul(v, slope) h = Tanh(s) p = Add(one, h) "
            "q = Mul(half, x) y = Mul(q, p)",
        ),
        ("mish", "s = Softplus(x) t = Tanh(s) y = Mul(x, t)"),
        ("hard_silu", "t = Add(x, three) u = Clip(t, zero, six) v = Mul(x, u) y = Div(v, six)"),
        ("hard_silu", "t = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, t)"),
        ("softsign", "t = Abs(x) u = Add(t, one) y = Div(x, u)"),
        ("square", "y = Mul(x, x)"),
    ],
)
def test_spelt_out_activations_become_one_node(write, function, body):
    graph = matching(write(body, slope=np.float32(np.sqrt(2 / np.pi)))).graph
    assert [node.function for node in graph.nodes if isinstance(node, Activation)] == [function]


@pytest.mark.parametrize(
    ("message", "body"),
    [
        ("Mul node.*both depend on the input", "t = Tanh(x) y = Mul(x, t)"),
        ("Erf node", "e = Erf(x) p = Add(e, one) y = Mul(x, p)"),
        ("Mul node", "t = Min(x, six) s = Sigmoid(t) y = Mul(x, s)"),
        ("Recurrence", "y = LSTM(x, w, w)"),
        ("random at inference", "r = RandomNormalLike(row) y = Add(x, r)"),
        ("random at inference", "y = Dropout(x, half, yes)"),
        ("Quantised", "y = QuantizeLinear(x, one)"),
        ("inference mode", "y = BatchNormalization<training_mode=1>(x, c, c, c, c)"),
        ("jumps", "y = ThresholdedRelu(x)"),
        ("rounds to int64", "y = Cast<to=7>(x)"),
        ("first output", "p, y = MaxPool<kernel_shape=[2,2]>(x)"),
        ("domain 'custom'", "y = custom.Relu(x)"),
        ("limit of", "t = ConstantOfShape(huge) y = Add(x, t)"),
        ("mixes the samples", "t = ReduceMean(x) y = Sub(x, t)"),
        ("mixes the samples", "y = ReduceMax(x)"),
    ],
)
def test_refusals_say_why(write, message, body):
    with pytest.raises(UnsupportedModelError, match=message):
        load(open_source(write(body, inputs="float[N,4,6,5] x", yes=True, huge=[10**6, 10**6])))


def test_ports_have_no_batch_axis(write):
    path = write("y = Add(x, v) z = Flatten(x)", inputs="float[N,2,5] x, float[5] v", outputs=("z", "y"))
    model = matching(path)
    assert [port[:2] for port in model.inputs.ports] == [("x", (2, 5)), ("v", (5,))]
    assert [port[:2] for port in model.outputs.ports] == [("z", (10,)), ("y", (2, 5))]


def test_an_open_batch_axis_may_be_fixed_inside(write):
    assert matching(write("y = Reshape(x, to)", inputs="float[N,2,3] x", to=[1, 6])).outputs.size == 6


def test_open_sizes_are_asked_for_and_checked(write):
    source = open_source(write("y = Relu(x)", inputs="float[N,H,2] x"))
    assert load(source, [(3, 2)]).inputs.size == 6
    with pytest.raises(ValueError, match="leaves the shape of input 'x' open"):
        load(source)
    with pytest.raises(ValueError, match=r"Received: \(3, 3\)"):
        load(source, [(3, 3)])


def test_half_precision_inside_sets_the_precision(write):
    path = write("h = Cast<to=10>(x) t = MatMul(h, n) y = Cast<to=1>(t)", n=np.full((5, 2), 0.1, np.float16))
    assert load(open_source(path)).precision == 2**-10


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_weights_must_be_finite(write, bad):
    with pytest.raises(ValueError, match="NaN or infinite weights"):
        load(open_source(write("y = Mul(x, bad)", bad=np.float32(bad))))


def test_damaged_files_get_one_line(write, tmp_path):
    content = write("y = Relu(x)").read_bytes()
    files = {"a.onnx": content[:99], "b.onnx": b"", "c.onnx.gz": content, "d.onnx.gz": gzip.compress(content)[:99]}
    files["e.onnx"] = content.replace(b"Relu", b"Rel\xff")
    for name, damaged in files.items():
        (tmp_path / name).write_bytes(damaged)
        with pytest.raises(ValueError, match=r"\A.*not a readable ONNX model.*\Z"):
            open_source(tmp_path / name)
    with pytest.raises(ValueError, match="Cannot read the MatMul node"):
        load(open_source(write("y = MatMul(x, c)")))
    with pytest.raises(FileNotFoundError):
        open_source(tmp_path / "absent.onnx")


def test_external_data_stays_inside_the_folder(write, tmp_path):
    path = write("y = MatMul(x, m)")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights", size_threshold=0)
    matching(path)
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        next(entry for entry in tensor.external_data if entry.key == "location").value = "../weights"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="not a readable ONNX model"):
        open_source(tmp_path / "inner" / "model.onnx")


def test_a_gzipped_file_loads_silently_and_without_tensorflow(write, tmp_path):
    (tmp_path / "model.onnx.gz").write_bytes(gzip.compress(write("y = Relu(x)").read_bytes()))
    script = (
        "import sys; from keras_mnbab.graph.sources import load, open_source; load(open_source(sys.argv[1]));"
        "print({'tensorflow', 'keras'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "model.onnx.gz"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("set()\n", "")


def test_every_benchmark_network_matches(shared):
    assert [matching(path) for path in (shared / "benchmarks").rglob("*.onnx")]
