"""The README and the user's pages run as written."""

import re
import shlex
import shutil

import pytest

from keras_mnbab.cli import main


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def beside_the_saved_models(repository, tmp_path, monkeypatch):
    shutil.copytree(repository / "saved_models", tmp_path / "saved_models")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/api.md", "docs/certificates.md", "docs/large-runs.md", "docs/training.md", "docs/plots.md"],
)
def test_python_examples_pass_their_own_assertions(repository, page):
    code = "\n".join(blocks(repository / page, "python"))
    assert "assert " in code
    exec(compile(code, page, "exec"), {})


@pytest.mark.parametrize("page", ["README.md", "docs/command-line.md", "docs/certificates.md"])
def test_shell_examples_finish(repository, page):
    commands = re.findall(r"keras-mnbab (.*)", "".join(blocks(repository / page, "sh")))
    assert commands
    for command in commands:
        with pytest.raises(SystemExit) as stop:
            raise SystemExit(main(shlex.split(command)))
        assert stop.value.code == 0, command
