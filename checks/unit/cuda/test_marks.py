"""Each mark that the installed torch's OpInfo puts on CUDA alone has an account in cuda_marks.toml."""

import subprocess
import sys
import unittest

import pytest

from torchstone.core import dtypes, ids
from torchstone.core.discovery import PACKAGE
from torchstone.operators.families import catalogue
from torchstone.profile import reader
from torchstone.profile.marks import cuda_marks, marked
from torchstone.runner import plan

#: PyTorch's classes that test values, layouts or dtypes in eager mode. Some releases add a suffix.
CLASSES = (
    "TestCommon", "TestMathBits", "TestUnaryUfuncs", "TestBinaryUfuncs", "TestReductions", "TestForeach",
    "TestBwdGradients", "TestFwdGradients",
)  # fmt: skip
#: Their tests of fake tensors, errors and warnings, and those that are marked only for unsupported dtypes.
OTHER_TESTS = (
    "fake_", "errors", "out_warning", "autodiff", "unary_op_tensors_on_different_devices",
    "foreach_reduce_large_input", "binary_op_with_scalar_self_support",
)  # fmt: skip
#: `test_dtypes` is skipped below compute capability 5.3, and so also where there is no GPU.
ON_OLD_GPUS = {"__rmatmul__", "addbmm", "bmm", "matmul", "nn.functional.bilinear"}
#: Not in every release.
NEW_OPERATORS = {"linalg.polar"}


def action_of(decorator):
    """What it does to a test, and the dtypes to which it limits itself."""
    if type(decorator).__name__ in ("toleranceOverride", "precisionOverride"):
        return "tolerance", set(decorator.d)
    if decorator is unittest.expectedFailure:
        return "xfail", None
    return "skip" if getattr(decorator, "__qualname__", "").partition(".")[0] == "skip" else None, None


def marks_on(op, device_type):
    for info in (x for x in op.info.decorators if hasattr(x, "test_name")):
        named = info.device_type or ()
        if device_type not in ([named] if isinstance(named, str) else named) or not info.active_if:
            continue
        test = (info.test_name or "*").removeprefix("test_")
        if not (info.cls_name or CLASSES[0]).startswith(CLASSES) or test.startswith(OTHER_TESTS):
            continue
        for action, limited in map(action_of, info.decorators):
            for dtype in op.dtypes("cuda"):
                if action and dtype in (info.dtypes or [dtype]) and dtype in (limited or [dtype]):
                    yield op.full_name, test, action, dtypes.name_of(dtype)


def test_every_mark_has_an_account():
    ops = [op for op in catalogue().values() if not op.aten and not op.exclusion_reason("cuda")]
    found = {mark for op in ops for mark in set(marks_on(op, "cuda")) - set(marks_on(op, "cpu"))}
    assert {action for _, _, action, _ in found} == {"skip", "xfail", "tolerance"}
    missing = [
        (name, test, action, dtype)
        for name, test, action, dtype in sorted(found)
        if not (test == "dtypes" and name in ON_OLD_GPUS)
        and not any(x.covers(name, dtype) and test in x.tests and x.action == action for x in cuda_marks())
    ]
    assert missing == []


def test_the_names_exist():
    assert {name for x in cuda_marks() for name in x.operators} - set(catalogue()) <= NEW_OPERATORS
    assert {name for x in cuda_marks() for name in x.dtypes or ()} <= set(map(dtypes.name_of, dtypes.ALL))


def test_a_waived_mark_names_a_waived_case_of_each_operator():
    profile = reader.shipped("cuda")
    waivers = [*profile.waivers, *reader.inherited(profile).waivers]
    patterns = ids.Patterns(pattern for x in waivers for text in x.ids for pattern in ids.parse(text))
    cases = {case.id: case for case in plan.all_cases("cuda")}
    for mark in cuda_marks():
        assert [x for x in mark.cases if x not in cases or not patterns.about(x)] == []
        covered = {cases[x].op_name for x in mark.cases if mark.covers(cases[x].op_name, cases[x].dtype_name)}
        assert covered == set(mark.operators if mark.account == "waived" else ())


@pytest.mark.parametrize(
    ("name", "dtype", "expected"),
    [
        ("cos", "complex128", True),
        ("cos", "float32", False),
        ("cos", None, True),
        ("bitwise_and", "int8", True),
        ("round.decimals_3", "bfloat16", True),
        ("round", "bfloat16", False),
        ("matmul", None, False),
    ],
)
def test_marked(name, dtype, expected):
    assert marked(name, dtype) is expected


def test_marked_does_not_import_torch():
    code = "import sys, torchstone.profile.marks as m; m.marked('cos', None); exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=PACKAGE.parent)
