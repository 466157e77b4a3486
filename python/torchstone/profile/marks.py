"""The tests that PyTorch's OpInfo skips, expects to fail or loosens on CUDA alone."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec


class Mark(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """It holds for each of these operators and tests."""

    #: Full names, with the variant.
    operators: tuple[str, ...]
    #: Without `test_`. `*` is every test of a class.
    tests: tuple[str, ...]
    action: Literal["skip", "xfail", "tolerance"]
    account: Literal["irrelevant", "bounded", "waived"]
    reason: str
    #: None is all of the operator's.
    dtypes: tuple[str, ...] | None = None
    #: Of a `waived` mark, a case for each operator that a waiver of the shipped CUDA profile names.
    cases: tuple[str, ...] = ()

    def covers(self, op_full_name: str, dtype_name: str | None) -> bool:
        has_dtype = self.dtypes is None or dtype_name is None or dtype_name in self.dtypes
        return has_dtype and op_full_name in self.operators


@cache
def cuda_marks() -> tuple[Mark, ...]:
    text = Path(__file__).with_name("cuda_marks.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text)["marks"], tuple[Mark, ...])


def marked(op_full_name: str, dtype_name: str | None) -> bool:
    """Whether PyTorch marks a test of its values, layouts or dtypes on CUDA; without a dtype, in any."""
    return any(mark.covers(op_full_name, dtype_name) for mark in cuda_marks())
