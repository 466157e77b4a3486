"""Each reproducer in docs/inductor-defects.md gives something else compiled than eagerly."""

import re
from pathlib import Path

import pytest
import torch

from torchstone.core.arrays import leaves
from torchstone.device import scratch
from torchstone.support.compile import compilers, custom_operators

PAGE = Path(__file__).parents[2] / "docs" / "inductor-defects.md"
ROWS = re.findall(r"^\| ([^|]+) \| `([^`]+)` \| `([^`]+)` \|$", PAGE.read_text(), re.M)


def seen(function, operand):
    x = eval(operand, {"torch": torch})
    results = [*leaves(function(x)), x]
    shared = [[(torch._C._is_alias_of(a, b), a is b) for a in results] for b in results]
    return [(y.shape, y.stride(), str(y.tolist())) for y in results], shared


def test_the_page_has_reproducers():
    assert len(ROWS) > 10


@pytest.mark.release
@pytest.mark.parametrize(("what", "body", "operand"), ROWS, ids=[str(n) for n in range(len(ROWS))])
def test_it_reproduces(what, body, operand, tmp_path_factory):
    scratch.assigned.set(tmp_path_factory.getbasetemp() / "inductor")
    custom_operators.register()
    names = {"torch": torch, "F": torch.nn.functional}
    exec(f"def f(x): {body}", names)
    eager = seen(names["f"], operand)
    with compilers.isolated():
        compiled = torch.compile(names["f"], fullgraph=True)
        try:
            found = seen(compiled, operand)
        except Exception as error:
            found = error
    assert found != eager
    assert isinstance(found, Exception) == ("raises" in what)
