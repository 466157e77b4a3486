"""Finds what a `Kernel` names, and lists its cases."""

import importlib
import os
import sys
from functools import reduce
from typing import Any

import torch

from torchstone.catalogue.operator import Operator
from torchstone.core import dtypes
from torchstone.core.errors import UsageError, describe_exception, unknown
from torchstone.core.kernel import Kernel
from torchstone.kernels.axes import AXES, BACKWARD, default_dtypes
from torchstone.kernels.like_operator import LikeOperator
from torchstone.kernels.like_reference import LikeReference, stand_in
from torchstone.kernels.subject import Subject
from torchstone.operators.families import catalogue, load_oracles
from torchstone.operators.names import resolve


def is_interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


def operator_named(name: str) -> str:
    """The full name of the one operator that `--like` means."""
    if name in catalogue():
        return name
    found = resolve(name)
    last = name.removeprefix("aten::").rpartition(".")[2].lower()
    return min(
        found, key=lambda op: (op.full_name.rpartition(".")[2].lower() != last, bool(op.aten))
    ).full_name


def operator_of(kernel: Kernel) -> Operator:
    return catalogue()[kernel.like] if kernel.like else stand_in(kernel)


def cases_of(kernel: Kernel, device_type: str) -> list[tuple[torch.dtype, str]]:
    """The dtype and the axis of each."""
    op, domain = operator_of(kernel), kernel.domain
    supported = list(dtypes.ALL)
    if kernel.like:
        if op.traits.excluded:
            raise UsageError(f"{op} has no calls here: {op.traits.excluded}; use --reference")
        supported = [*op.dtypes(device_type), *op.dtypes("cpu"), *op.dtypes("cuda")]
    elif domain.fixed:
        raise UsageError("`fixed` goes with --like; a reference takes the example's arguments")
    chosen = list(dict.fromkeys(map(dtypes.parse, domain.dtypes)))
    if lacking := [dtypes.name_of(dtype) for dtype in chosen if dtype not in supported]:
        raise UsageError(f"{op} is not defined for {', '.join(lacking)}")

    def has_backward(dtype: torch.dtype) -> bool:
        is_possible = op.has_derivatives(dtype) if kernel.like else dtype.is_floating_point
        return is_possible and not domain.no_backward

    return [
        (dtype, axis)
        for dtype in chosen or default_dtypes(supported, interpreted=kernel.interpreted)
        for axis in AXES
        if axis != BACKWARD or has_backward(dtype)
    ]


def imported(path: str) -> Any:
    """What `MODULE:FUNCTION` names. The current directory is searched too."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    name, _, attributes = path.partition(":")
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot import {name!r}: {describe_exception(error)}") from error
    try:
        found: Any = reduce(getattr, attributes.split("."), module)
    except AttributeError:
        known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise unknown(f"function in {name}", attributes, known) from None
    return found


def subject_of(kernel: Kernel, function: Any, reference: Any = None, example: Any = None) -> Subject:
    if not callable(function):
        raise UsageError(f"{kernel.function} is not callable: it is of type {type(function).__name__}")
    if type(function).__module__.startswith("triton."):
        raise UsageError(f"{kernel.function} needs a grid; check the Python function that launches it")
    if kernel.like:
        load_oracles()
        return LikeOperator(function, kernel, operator_of(kernel))
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            arguments = example() if callable(example) else example
    except Exception as error:
        raise UsageError(f"the example gives {describe_exception(error)}") from error
    return LikeReference(function, kernel, reference, arguments)
