"""SavedModel, tf.Module and TFLite models, against TensorFlow and the zoo's references."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.sources import load, open_source

IMAGE = (None, 6, 5, 4)


def weights(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def traced(function, *shapes):
    return tf.function(function, input_signature=[tf.TensorSpec(shape) for shape in shapes], autograph=False)


def as_tflite(function, folder, **settings):
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()], tf.Module())
    vars(converter).update(settings)
    (folder / "model.tflite").write_bytes(converter.convert())
    return folder / "model.tflite"


class Linear(tf.Module):
    def __init__(self):
        self.kernel = tf.Variable(weights(3, 2))

    @tf.function(input_signature=[tf.TensorSpec((None, 3))], autograph=False)
    def __call__(self, x):
        return x @ self.kernel


@pytest.mark.parametrize(
    "name",
    ["cnn_keras2_savedmodel", "resnet_export", "grouped_export", "subclassed_export", "tf_module", "cnn_float.tflite"],
)
def test_zoo_models_match_their_references(name, shared):
    model = load(open_source(shared / "zoo" / name))
    with np.load(shared / "zoo" / "reference.npz") as reference:
        x, y = reference[f"{name}/x0"], reference[f"{name}/y0"]
    assert (model.inputs.ports[0].shape, model.outputs.ports[0].shape) == (x.shape[1:], y.shape[1:])
    for evaluate in (model.graph, model.run):
        np.testing.assert_allclose(evaluate(x.reshape(4, -1)), y.reshape(4, -1), atol=1e-5)


def activations(x):
    functions = tf.nn.silu, tf.nn.relu6, tf.nn.leaky_relu, tf.nn.elu, tf.sigmoid, tf.tanh, tf.abs
    others = (
        tf.nn.gelu(x, approximate=True),
        x * tf.nn.relu6(x + 3) / 6,
        tf.clip_by_value(x, -1, 1),
        tf.clip_by_value(x, 0, 1),
    )
    return tf.concat([*(function(x) for function in functions), *others, tf.nn.softmax(x)], -1)


def erf_gelu(x):
    return 0.5 * x * (1 + tf.math.erf(x / np.sqrt(2)))


def convolutions(x):
    x = tf.nn.conv2d(x, weights(2, 2, 4, 4), 1, "SAME", dilations=2)
    x = tf.nn.depthwise_conv2d(x, weights(3, 3, 4, 2), [1, 2, 2, 1], "SAME")
    x = tf.nn.conv2d_transpose(x, weights(3, 3, 2, 8), [tf.shape(x)[0], 6, 6, 2], 2, "SAME")
    x = tf.nn.max_pool2d(x, 3, 2, "SAME") + tf.nn.avg_pool2d(x, 3, 2, "SAME")
    return tf.image.resize(tf.pad(x, [(0, 0), (1, 0), (0, 1), (0, 0)], "REFLECT"), (6, 5))


@pytest.mark.parametrize("function", [activations, erf_gelu, convolutions])
@pytest.mark.parametrize("tflite", [False, True])
def test_functions_match_tensorflow(function, tflite, tmp_path):
    function, x = traced(function, IMAGE), 2 * weights(3, *IMAGE[1:])
    model = load(open_source(as_tflite(function, tmp_path) if tflite else function))
    np.testing.assert_allclose(model.graph(x.reshape(3, -1)), function(x).numpy().reshape(3, -1), atol=1e-3)


def test_gelu_through_erfc():
    x = weights(1, 5)
    np.testing.assert_allclose(load(open_source(traced(tf.nn.gelu, (None, 5)))).graph(x), tf.nn.gelu(x), atol=1e-6)


def test_grouped_3d_convolution():
    function = traced(lambda x: tf.nn.conv3d(x, weights(2, 2, 2, 2, 4), [1] * 5, "SAME"), (None, 3, 3, 3, 4))
    x = weights(1, 3, 3, 3, 4)
    compiled = tf.function(function, input_signature=function.input_signature, jit_compile=True)
    np.testing.assert_allclose(load(open_source(compiled)).graph(x.reshape(1, -1))[0], np.ravel(compiled(x)), atol=1e-4)


@pytest.mark.parametrize("tflite", [False, True])
def test_several_inputs_and_outputs_keep_their_names(tflite, tmp_path):
    module = tf.Module()
    module.serve = traced(lambda b, a: {"sum": a + 2 * b[:, :2], "rest": b[:, 2:]}, (None, 3), (None, 2))
    tf.saved_model.save(module, tmp_path, signatures=module.serve)
    (tmp_path / "model.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert())
    model = load(open_source(tmp_path / "model.tflite" if tflite else tmp_path))
    x = np.concatenate(model.inputs.unpack({"a": [1, 2], "b": [3, 4, 5]}))
    y = model.outputs.pack(model.outputs.split(model.graph(x[None])[0]))
    assert {name: value.tolist() for name, value in y.items()} == {"sum": [7, 10], "rest": [5]}


def test_a_live_module_is_read_with_its_present_weights():
    module = Linear()
    source = open_source(module)
    before = source.version()
    assert source.version() == before
    module.kernel.assign(np.ones((3, 2)))
    assert source.version() != before
    assert load(source).graph(np.array([[1, 2, 3]])).tolist() == [[6, 6]]


def test_an_open_size_comes_from_the_caller():
    source = open_source(traced(lambda x: tf.reduce_max(x, 1), (None, None, 2)))
    assert load(source, [(3, 2)]).graph(np.arange(6.0)[None]).tolist() == [[4, 5]]


def test_side_effects_are_refused_and_never_run(tmp_path):
    def serve(x):
        tf.io.write_file(str(tmp_path / "written"), "text")
        return x + 1

    tf.saved_model.save(tf.Module(), tmp_path / "model", signatures=traced(serve, (None, 2)))
    with pytest.raises(UnsupportedModelError, match="WriteFile"):
        open_source(tmp_path / "model")
    assert not (tmp_path / "written").exists()


def test_resources_are_refused_before_their_initialisers_run(tmp_path):
    module = Linear()
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [2]), 0)
    tf.saved_model.save(module, tmp_path)
    with pytest.raises(UnsupportedModelError, match="lookup table"):
        open_source(tmp_path)


def test_mixing_samples_is_refused():
    with pytest.raises(UnsupportedModelError, match="mixes the samples"):
        load(open_source(traced(lambda x: x - tf.reduce_mean(x, 0), (None, 2))))


def test_a_module_without_a_signature_says_how_to_add_one():
    with pytest.raises(ValueError, match="input_signature"):
        open_source(tf.Module())


def test_tflite_weights_may_be_half_precision_but_not_quantised(tmp_path):
    function = traced(lambda x: x @ weights(64, 32), (None, 64))
    settings = {"optimizations": [tf.lite.Optimize.DEFAULT]}
    with pytest.raises(UnsupportedModelError, match="Quantised"):
        open_source(as_tflite(function, tmp_path, **settings))
    half = as_tflite(function, tmp_path, **settings, target_spec=tf.lite.TargetSpec(supported_types=[tf.float16]))
    np.testing.assert_array_equal(load(open_source(half)).graph(np.eye(64)), weights(64, 32).astype(np.float16))


def test_a_random_export_is_refused(shared):
    with pytest.raises(UnsupportedModelError, match="random at inference"):
        open_source(shared / "zoo" / "refuse_random_export")


@pytest.mark.parametrize(
    "file", ["cnn_float.tflite", "tf_module/saved_model.pb", "tf_module/variables/variables.data-00000-of-00001"]
)
@pytest.mark.parametrize("share", [0, 0.5])
def test_truncated_files_get_one_line(file, share, tmp_path, shared):
    shutil.copytree(shared / "zoo" / "tf_module", tmp_path / "tf_module", copy_function=shutil.copyfile)
    content = (shared / "zoo" / file).read_bytes()
    (tmp_path / file).write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match=r"\A.*not a readable.*\Z"):
        open_source(tmp_path / Path(file).parts[0])


def test_bfloat16_inside_sets_the_precision():
    function = traced(lambda x: tf.cast(tf.cast(x, tf.bfloat16), tf.float32), (None, 2))
    assert load(open_source(function)).precision == 2**-7


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: tf.nn.conv2d(x, weights(2, 2, 2, 3), 1, "VALID", "NCHW"),
        lambda x: tf.nn.conv2d_transpose(x, weights(2, 2, 3, 2), (1, 3, 5, 5), 1, "VALID", "NCHW"),
        lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID", "NCHW"),
    ],
    ids=["convolution", "transposed", "pooling"],
)
def test_channels_first_as_a_gpu_exports_it_replays_on_any_cpu(operation, tmp_path):
    module = tf.Module()
    module.scale = tf.Variable(2.0)
    module.__call__ = traced(lambda x: operation(module.scale * x), (1, 2, 4, 4))
    tf.saved_model.save(module, str(tmp_path), signatures=module.__call__)
    model, x = load(open_source(tmp_path)), weights(3, 32).astype(float)
    np.testing.assert_allclose(model.run(x), model.graph(x), atol=1e-4)
