"""The list of overloads with an accelerator's kernel is current, and its reasons are about something."""

from fnmatch import fnmatchcase

import accelerator_kernels

from torchstone.catalogue.accelerator_kernels import REASONS, accelerator_overloads, reason_for
from torchstone.operators import catalogue


def test_the_list_is_current():
    assert accelerator_kernels.LIST.read_text(encoding="utf-8") == accelerator_kernels.overloads()
    assert {"add.Tensor", "add_.Tensor", "add.out", "_int_mm"} < set(accelerator_overloads())
    assert "broadcast_to" not in accelerator_overloads()


def test_each_pattern_matches_an_overload():
    names, globs = accelerator_overloads(), " ".join(REASONS.values()).split()
    assert [glob for glob in globs if not any(fnmatchcase(name, glob) for name in names)] == []


def test_no_overload_that_is_an_operator_has_a_reason_to_be_left_out():
    called = [x for op in catalogue().values() if op.aten for x in op.aten.overloads.values()]
    assert called
    assert [x.name() for x in called if reason_for(x.name().removeprefix("aten::"))] == []
