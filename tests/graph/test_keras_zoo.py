"""The Keras files of the shared model zoo, against their recorded outputs."""

import sys
from pathlib import Path

import numpy as np
import pytest

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.from_keras import open_keras

ZOO = Path(__file__).resolve().parents[3] / "shared" / "zoo"
FILES = sorted(path.name for path in ZOO.glob("*") if path.suffix in (".keras", ".h5") and "refuse" not in path.name)

pytestmark = pytest.mark.skipif(not ZOO.is_dir(), reason="the zoo is not beside the checkout")


def read(name, **options):
    source = open_keras(ZOO / name, **options)
    return source.read(list(source.input_shapes.values()))


@pytest.mark.parametrize("name", FILES)
def test_matches_the_reference(name):
    if name == "lambda_scale.keras" and sys.version_info[:2] != (3, 11):
        pytest.skip("its bytecode is for Python 3.11")
    model = read(name, trusted=name == "lambda_scale.keras")
    with np.load(ZOO / "reference.npz") as reference:
        x, y = (
            np.hstack([reference[f"{name}/{side}{i}"].reshape(4, -1) for i in range(len(layout.ports))])
            for side, layout in (("x", model.inputs), ("y", model.outputs))
        )
    half = name == "mixed_float16.keras"
    assert model.precision == np.finfo(np.float16 if half else np.float32).eps
    np.testing.assert_allclose(model.graph(x), y, atol=1e-3 if half else 1e-5)
    np.testing.assert_allclose(model.run(x), y, atol=1e-3 if half else 1e-5)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("refuse_lstm.keras", r"\(LSTM\).*recurrent"),
        ("refuse_attention.keras", "Attention|LayerNormalization"),
        ("refuse_mc_dropout.keras", r"\(Dropout\).*training=True"),
        ("lambda_scale.keras", "trusted=True.*--trusted"),
    ],
)
def test_refuses(name, message):
    with pytest.raises(UnsupportedModelError, match=message):
        read(name)
