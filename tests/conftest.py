import os
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from keras_mnbab.backend import accelerator
from keras_mnbab.bounds import solver

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


class NeedsTensorFlow(pytest.Module):
    def collect(self):
        pytest.skip("TensorFlow is not installed")


def pytest_pycollect_makemodule(module_path, parent):
    """An install for JAX skips the files that import TensorFlow."""
    if not find_spec("tensorflow") and re.search(rb"^(import|from) tensorflow", module_path.read_bytes(), re.MULTILINE):
        return NeedsTensorFlow.from_parent(parent, path=module_path)
    return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """It also skips a test from the point where that opens a SavedModel or a TFLite file."""
    try:
        return (yield)
    except ValueError as error:
        if not find_spec("tensorflow") and "pip install tensorflow" in str(error):
            pytest.skip(str(error))
        raise


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def compiled_path(monkeypatch):
    """Every system goes to TensorFlow or JAX, however small."""
    monkeypatch.setattr(solver, "SMALL", 0)
    monkeypatch.setattr(solver, "device_for", lambda long_work: accelerator())


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def shared(repository):
    """The folder beside the repository that holds the model zoo and the benchmark data."""
    folder = repository.parent / "shared"
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")
    return folder
