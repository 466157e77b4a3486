"""The package keeps the shape that docs/architecture.md describes. `checks/run layers` holds its imports."""

import ast
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from torchstone.catalogue import family, traits
from torchstone.core.errors import TorchstoneError
from torchstone.judge import expect
from torchstone.operators import Family, Traits, describe, extra_calls
from torchstone.runner import integrity

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "python" / "torchstone"


def test_no_file_name_occurs_twice():
    names = Counter(path.name for path in PACKAGE.rglob("*.py") if path.name != "__init__.py")
    assert [name for name, count in names.items() if count > 1] == []


def test_a_family_imports_only_from_operators():
    files = [path for path in PACKAGE.glob("operators/*/*.py") if path.parent.name != "gradients"]
    imported = {
        (path.name, node.module)
        for path in files
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("torchstone")
    }
    assert imported
    assert {pair for pair in imported if not pair[1].startswith("torchstone.operators")} == set()


def test_modules_that_load_late_declare_nothing_that_the_catalogue_holds():
    """`list` and the plan never load spaces and oracles, and so would not see it."""
    late = [*PACKAGE.glob("operators/*/*_spaces.py"), *PACKAGE.glob("operators/*/*_oracles.py")]
    used = {
        (path.name, node.id)
        for path in late
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Name) and node.id in ("leave_out", "describe", "extra_calls")
    }
    assert late
    assert used == set()


def test_each_operator_is_declared_in_one_directory():
    command = [sys.executable, ROOT / "checks" / "declarations.py"]
    declared = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": PACKAGE.parent}))
    directories = {name: {x.partition(".")[0] for x in modules} for name, modules in declared.items()}
    assert directories["softmax"] == {"reductions"}
    assert {name: found for name, found in directories.items() if len(found) != 1} == {}


def test_an_operator_has_one_family(monkeypatch):
    monkeypatch.setattr(family, "FAMILIES", {})
    Family().register("new")
    with pytest.raises(ValueError, match="new has two families"):
        Family().register("other", "new")


def test_only_one_module_adds_to_an_axis(monkeypatch):
    monkeypatch.setattr(family, "EXTRA_CALLS", family.defaultdict(list))
    extra_calls("values", "new")(json.loads)
    extra_calls("values", "new")(json.dumps)
    extra_calls("sizes", "new")(ast.parse)
    with pytest.raises(ValueError, match="two modules add to the axis values of new"):
        extra_calls("values", "new")(ast.parse)


def test_a_trait_is_not_overwritten(monkeypatch):
    monkeypatch.setattr(traits, "TRAITS", traits.defaultdict(Traits))
    describe(Traits(dtypes_of="mm"), "new")
    describe(Traits(normwise=True), "new")
    assert traits.TRAITS["new"] == Traits(dtypes_of="mm", normwise=True)
    with pytest.raises(ValueError, match="new has the trait dtypes_of already"):
        describe(Traits(dtypes_of="bmm"), "new")
    with pytest.raises(ValueError, match="sets no trait"):
        describe(Traits(normwise=False), "new")


@pytest.mark.parametrize("path", ["arrays", "core.array", "runner.expect"])
def test_a_guarded_path_that_matches_nothing_is_an_error(monkeypatch, path):
    assert expect.__name__ in integrity.guarded_modules()
    monkeypatch.setattr(integrity, "_GUARDED", (*integrity._GUARDED, path))
    with pytest.raises(TorchstoneError, match=f"cannot guard {path} "):
        integrity.guarded_modules()
