"""The quick look that decides whether a worker searches its namespaces for tampering."""

from collections import defaultdict
from types import ModuleType, SimpleNamespace

import pytest

from torchstone.runner import writes


@pytest.fixture(params=["as this Python allows", "without versions"])
def guarded(request, monkeypatch):
    if request.param == "without versions":
        monkeypatch.setattr(writes, "has_versions", lambda: False)
    module = ModuleType("guarded")
    exec("LIMIT = 1\ndef check(): return False\ndef relax():\n global LIMIT\n LIMIT = 2", vars(module))
    cls, table = type("Judge", (), {"limit": 1}), defaultdict(list, cosh=[1], sinh=[2])
    watch = writes.Writes([vars(module), vars(cls), table])
    return SimpleNamespace(module=module, cls=cls, table=table, watch=watch)


@pytest.mark.parametrize(
    "statement",
    [
        "module.LIMIT = 2",
        "module.LIMIT = 1.0",
        "module.relax()",
        "vars(module).update(check=print)",
        "del module.check",
        "module.check.__code__ = (lambda: True).__code__",
        "cls.limit = 2",
        "del cls.limit",
        "table['cosh'] = [1]",
        "table.pop('sinh')",
        "table.clear()",
    ],
)
def test_each_write_is_seen_once(guarded, statement):
    assert not guarded.watch.any_new()
    exec(statement, vars(guarded))
    assert [guarded.watch.any_new(), guarded.watch.any_new()] == [True, False]


def test_reading_is_not_writing(guarded):
    exec("module.check(), module.check.__code__, cls().limit, table['cosh'], id(table)", vars(guarded))
    assert not guarded.watch.any_new()
