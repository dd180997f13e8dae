"""The notebooks run from top to bottom, and the saved models are what their script builds."""

import runpy
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest

from keras_mnbab import Verifier

NOTEBOOKS = sorted((Path(__file__).parents[1] / "tutorials").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs(notebook):
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


def kinds(notebook):
    return [{kind for output in cell for kind in output.get("data", ["text"])} for cell in outputs(notebook)]


def printed(notebook):
    return "".join(output.get("text", "") for cell in outputs(notebook) for output in cell)


@each_notebook
def test_a_notebook_runs_and_gives_the_kinds_of_output_that_are_stored(path):
    fresh, stored = runpy.run_path(str(path.parent / "run.py"))["executed"](path), nbformat.read(path, as_version=4)
    assert kinds(fresh) == kinds(stored)
    # A shell command that fails does not stop a notebook, so look for its summary.
    assert ("samples in" in printed(fresh)) == ("samples in" in printed(stored))


@each_notebook
def test_stored_outputs_hold_no_paths_or_logs(path):
    text = printed(nbformat.read(path, as_version=4))
    assert not any(noise in text for noise in (" /", ".py", ".cc", "WARNING", "\x1b"))


@pytest.mark.parametrize("name", ["digits", "digits_robust", "diabetes"])
def test_both_forms_of_a_saved_model_agree(repository, name):
    folder = repository / "saved_models"
    x = np.load(folder / f"{name.removesuffix('_robust')}.npz")["x"][0]
    bounds = [Verifier(folder / form).output_bounds(x, x) for form in (name, f"{name}.keras")]
    np.testing.assert_allclose(*bounds, rtol=1e-4, atol=1e-6)


def test_the_script_rebuilds_the_saved_models(repository, tmp_path):
    """Weights depend on the processor's rounding, so the models are compared by what they are for."""
    stored = repository / "saved_models"
    subprocess.run([sys.executable, stored / "build.py", tmp_path], check=True, capture_output=True)
    assert {path.name for path in tmp_path.iterdir()} >= {path.name for path in stored.glob("di*")}
    assert (tmp_path / "digits.vnnlib").read_text() == (stored / "digits.vnnlib").read_text()
    data = np.load(tmp_path / "digits.npz")
    plain, robust = (
        Verifier(tmp_path / name).evaluate(data["x"], data["y"], 0.1, (0, 1)) for name in ("digits", "digits_robust")
    )
    assert plain.accuracy > 0.9
    assert robust.verified_accuracy > plain.adversarial_accuracy
