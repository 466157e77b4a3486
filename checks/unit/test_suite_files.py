"""A suite file imports only `judge` and `support` from Torchstone, and each test states its contract."""

import ast

import pytest

from torchstone.core.discovery import SUITES

each_file = pytest.mark.parametrize(
    "path", sorted(SUITES.rglob("*.py")), ids=lambda path: path.relative_to(SUITES).as_posix()
)


def is_allowed(module):
    package, *rest = module.split(".")
    return package != "torchstone" or rest == ["judge"] or rest[:1] == ["support"]


def forbidden_imports(source):
    """Those that reach elsewhere in Torchstone, are relative, or rename something of Torchstone's."""
    found = []
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        for alias in node.names:
            module = alias.name if isinstance(node, ast.Import) else "." * node.level + (node.module or "")
            renamed = alias.asname and module.startswith("torchstone")
            if renamed or module.startswith(".") or not is_allowed(module):
                found.append(ast.unparse(node))
                break
    return found


def undocumented_tests(source):
    functions = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    return [x.name for x in functions if x.name.startswith("test_") and not ast.get_docstring(x)]


@each_file
def test_it_imports_only_judge_and_support(path):
    assert forbidden_imports(path.read_text(encoding="utf-8")) == []


@each_file
def test_each_test_has_a_docstring(path):
    assert undocumented_tests(path.read_text(encoding="utf-8")) == []


@pytest.mark.parametrize(
    "statement",
    [
        "import torchstone",
        "import torchstone.core.ids",
        "from torchstone import operators",
        "from torchstone.judge.expect import Expect",
        "from torchstone.operators.shape import copy_calls",
        "from torchstone.support.collectives import operations as collectives",
        "from . import test_results",
    ],
)
def test_another_import_is_found_even_inside_a_function(statement):
    assert forbidden_imports(f"def f():\n    {statement}") == [statement]


def test_a_missing_docstring_is_found():
    assert undocumented_tests("def test_a(): pass\ndef test_b(): 'True.'\ndef helper(): pass") == ["test_a"]
