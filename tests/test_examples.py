"""The notebooks, and the Python in the README and the docs, run as written."""

import ast
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHOWN_OUTPUT = r"print\(.*\)  # (.*)"
# The other pages are marked `slow`.
QUICK = ("README", "estimating", "bias", "files", "model", "solving")


def cases(paths):
    return [
        pytest.param(p, id=p.name, marks=[] if p.stem in QUICK else pytest.mark.slow) for p in paths
    ]


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_statements(code, capsys):
    """Run `code`, and compare each `print(...)  # text` with that statement's own output."""
    lines = code.splitlines()
    namespace = {"__name__": "example"}
    checked_count = 0
    for statement in ast.parse(code).body:
        exec(compile(ast.Module([statement], []), "example.py", "exec"), namespace)
        output = capsys.readouterr().out
        source = "\n".join(lines[statement.lineno - 1 : statement.end_lineno])
        for expected in re.findall(SHOWN_OUTPUT, source):
            assert expected in output, f"{source} printed {output}"
            checked_count += 1
    assert checked_count == len(re.findall(SHOWN_OUTPUT, code))


def test_an_output_of_another_statement_does_not_count(capsys):
    run_statements("print(1)  # 1\nprint(2)  # 2", capsys)
    with pytest.raises(AssertionError, match="printed 2"):
        run_statements("print(1)\nprint(2)  # 1", capsys)


@pytest.mark.parametrize("page", cases(page for page in PAGES if "```python" in page.read_text()))
def test_docs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    run_statements(
        "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), capsys
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if "\n$ quantal" in p.read_text()], ids=lambda p: p.name
)
def test_commands_print_the_lines_shown(page):
    # As for a user, the programs are optimised; an audit takes several times as long otherwise.
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    for command, shown in re.findall(r"^\$ quantal (.*)\n([^`$]*)", page.read_text(), re.MULTILINE):
        arguments = [sys.executable, "-m", "quantal", *shlex.split(command)]
        assert shown in subprocess.check_output(arguments, env=environment, encoding="utf-8")


@pytest.mark.parametrize("path", cases(sorted(ROOT.glob("notebooks/*.ipynb"))))
def test_notebooks(path, tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("QUANTAL_QUICK", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, 4)
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


def test_the_api_reference_is_up_to_date():
    assert (
        runpy.run_path(str(ROOT / "docs/make_api.py"))["reference"]()
        == (ROOT / "docs/api.md").read_text()
    )
