"""Certificates through the public calls and the command line."""

import keras
import numpy as np
import pytest

from keras_mnbab import CertificateError, Verifier
from keras_mnbab.cli import main


@pytest.fixture
def digit(repository):
    data = np.load(repository / "saved_models/digits.npz")
    return {"x": data["x"][0], "label": data["y"][0], "clip": (0, 1)}


@pytest.fixture
def model(repository):
    return keras.saving.load_model(repository / "saved_models/digits.keras")


@pytest.mark.parametrize(("epsilon", "verdict"), [(0.05, "verified"), (0.3, "falsified")])
def test_a_certificate_is_tied_to_its_property_and_weights(model, digit, tmp_path, epsilon, verdict):
    verifier = Verifier(model)
    result, plain = (verifier.verify(**digit, epsilon=epsilon, certificate=wanted) for wanted in (True, False))
    assert plain.certificate is None and (plain.lower_bound, plain.status) == (result.lower_bound, verdict)
    result.certificate.save(tmp_path / "proof")
    assert verifier.check(result.certificate) == verifier.check(tmp_path / "proof", **digit, epsilon=epsilon) == verdict
    with pytest.raises(CertificateError, match="another property"):
        verifier.check(result.certificate, **digit, epsilon=1.001 * epsilon)
    *others, bias = model.get_weights()
    model.set_weights([*others, np.nextafter(bias, 1)])
    with pytest.raises(CertificateError, match="other weights"):
        verifier.check(result.certificate)


def test_conditions_on_probabilities_and_open_shapes():
    layers = keras.layers.GlobalAveragePooling1D(), keras.layers.Softmax()
    verifier = Verifier(keras.Sequential([keras.Input((None, 2)), *layers]))
    box = {"lower": np.tile([1.0, 0], (3, 1)), "upper": np.tile([2, 0.5], (3, 1))}
    for condition in (lambda p: p[0] > p[1], lambda p: p[0] > 0.6, lambda p: p >= 0, lambda p: p[0] > 0.7):
        result = verifier.prove(**box, condition=condition, certificate=True)
        assert verifier.check(result.certificate, **box, condition=condition) == result.status != "unknown"
        assert verifier.check(result.certificate) == result.status
    with pytest.raises(CertificateError, match="other inputs"):
        Verifier(keras.Sequential([keras.Input((6,)), keras.layers.ReLU()])).check(result.certificate)


def test_mistakes_get_a_clear_error(model, digit):
    verifier = Verifier(model)
    undecided = verifier.verify(**digit, epsilon=0.1, timeout=0, certificate=True)
    with pytest.raises(ValueError, match="certificate=True"):
        verifier.check(undecided.certificate)
    with pytest.raises(ValueError, match="True or False"):
        verifier.verify(**digit, epsilon=0.1, certificate="proof")
    with pytest.raises(TypeError, match="epsilon"):
        verifier.check(verifier.verify(**digit, epsilon=0, certificate=True).certificate, **digit)


def test_the_command_line(repository, tmp_path, monkeypatch, capfd):
    def run(command):
        return main(command.format(tmp_path).split()), *capfd.readouterr()

    monkeypatch.chdir(repository / "saved_models")
    (tmp_path / "other.vnnlib").write_text(
        f"{(repository / 'saved_models/digits.vnnlib').read_text()}(assert (> Y_0 0))"
    )
    assert run("verify digits.vnnlib --network digits.keras --certificate {}/proof") == (0, "unsat\n", "")
    valid = run("check {}/proof --network digits.keras --property digits.vnnlib")
    assert valid == (0, "valid: unsat for digits.vnnlib\n", "")
    assert "the property stored in it" in run("check {}/proof --network digits.keras")[1]
    for arguments, cause in [
        ("{}/proof --network digits_robust.keras", "other weights"),
        ("{0}/proof --network digits.keras --property {0}/other.vnnlib", "another property"),
        ("digits.npz --network digits.keras", "other kind of file"),
    ]:
        code, out, error = run(f"check {arguments}")
        assert (code, out, error.count("\n")) == (4, "", 1) and cause in error
    assert run("verify digits.vnnlib --network digits.keras --certificate {0}/a --output {0}/a")[0] == 2


@pytest.mark.parametrize("verdict", ["verified", "falsified"])
def test_files_of_format_1_still_check(repository, model, verdict):
    assert Verifier(model).check(repository / f"tests/engine/format_1/digit_{verdict}.cert") == verdict
