"""What each operand of an elementwise call is: a tensor of some shape and dtype, or a Python number."""

from collections.abc import Sequence
from functools import cache, partial
from random import Random
from typing import Any, TypeVar

import numpy as np
import torch

from torchstone.operators import Array, Draw, Operator, Pick, Shape, dtypes, result_type
from torchstone.operators.binary.binary_family import Binary, Mask
from torchstone.operators.elementwise.elementwise_family import Elementwise, Operand
from torchstone.operators.elementwise.periodic import repeating

_T = TypeVar("_T")

#: An operand has the call's shape, is the first operand again, or is a scalar. Any other role spells how it
#: broadcasts: `n1` has the last but one size, and then a size of 1.
SAME, FIRST, ZERO_DIM, CPU, NUMBER = "same", "first", "0d", "cpu", "number"
#: Numbers beyond this, or below its reciprocal, are left to the `values` axis.
_MODEST = 40


def ordinary(operand: Operand, draw: Draw, shape: Shape, dtype: torch.dtype) -> Array:
    return repeating(shape, lambda period: operand.ordinary(draw, period, dtype))


def shape_of(role: str, shape: Shape) -> Shape:
    if role in (SAME, FIRST):
        return shape
    if role in (ZERO_DIM, CPU, NUMBER):
        return ()
    return tuple(1 if sign == "1" else size for sign, size in zip(role, shape[-len(role) :], strict=True))


def _any_of(options: Sequence[_T], rng: Random) -> _T:
    return options[int(len(options) * rng.random())]


def _broadcasting(rank: int, rng: Random, beside: str | None = None) -> str:
    """Half are as in models: a bias, or a scale for each row or channel. It has what `beside` lacks."""
    every = set(range(rank))
    kept = {dim for dim in range(rank) if rng.random() < 1 / 2}
    if rng.random() < 1 / 2:
        kept = _any_of(({rank - 1}, {rank - 1}, every - {rank - 1}, {1}, every - {0}), rng)
    if kept >= every:
        kept.remove(int(rank * rng.random()))
    if beside:
        kept |= {dim for dim, sign in enumerate(beside.rjust(rank, "1")) if sign == "1"}
    signs = "".join("n" if dim in kept else "1" for dim in range(rank))
    return (signs.lstrip("1") or "1") if rng.random() < 1 / 2 else signs


def _scalar_roles(operand: Operand) -> list[str]:
    return [ZERO_DIM, *[CPU] * operand.cpu_scalar, *[NUMBER] * operand.number]


def _invent_roles(operands: Sequence[Operand], rank: int, name: str, rng: Random) -> str:
    """One operand decides the class. At times another broadcasts as well, or is the first again."""
    roles, later = [SAME] * len(operands), range(1, len(operands))
    place = _any_of([n for n in later if name != NUMBER or operands[n].number], rng)
    if name == SAME and operands[place] == operands[0] and rng.random() < 1 / 8:
        roles[place] = FIRST
    elif name == "leading":
        place, is_scalar = 0, not rank or rng.random() < 1 / 2
        roles[0] = _any_of(_scalar_roles(operands[0]), rng) if is_scalar else _broadcasting(rank, rng)
    elif name == "broadcast":
        roles[place] = _broadcasting(rank, rng)
    elif name == "scalar":
        roles[place] = CPU if operands[place].cpu_scalar and rng.random() < 1 / 2 else ZERO_DIM
    elif name == NUMBER:
        roles[place] = NUMBER
    other = _any_of([n for n in range(len(operands)) if n != place], rng)
    if name != SAME and rank and rng.random() < 1 / 3:
        if len(operands) > 2:
            roles[other] = _any_of([_broadcasting(rank, rng), ZERO_DIM], rng)
        elif not roles[place].strip("1n"):
            roles[other] = _broadcasting(rank, rng, beside=roles[place])
    return ".".join(roles)


def pick_roles(pick: Pick, operands: Sequence[Operand], rank: int) -> list[str]:
    """At most one is on the host, which is all that a device takes."""
    has_number = any(operand.number for operand in operands[1:])
    classes = (SAME, *["broadcast"] * (rank > 0), "scalar", *[NUMBER] * has_number, "leading")

    def suits(role: str, operand: Operand) -> bool:
        return role in (SAME, *_scalar_roles(operand)) or (0 < len(role) <= rank and not role.strip("1n"))

    def is_valid(text: str) -> bool:
        roles = text.split(".")
        if len(roles) != len(operands) or roles.count(CPU) + roles.count(NUMBER) > 1 or roles[0] == FIRST:
            return False
        pairs = zip(roles, operands, strict=True)
        return all(
            roles[0] == SAME and x == operands[0] if role == FIRST else suits(role, x) for role, x in pairs
        )

    plain = ".".join([SAME] * len(operands))
    return pick.invented("operands", classes, plain, partial(_invent_roles, operands, rank), is_valid).split(
        "."
    )


def _stand_in(role: str, dtype: torch.dtype, rank: int) -> Array:
    """It promotes as the operand will."""
    return Array(np.zeros(shape_of(role, (1,) * rank)), dtype)


@cache
def _kernels(op: Operator, dtype: torch.dtype) -> frozenset[torch.dtype]:
    return frozenset({dtype, *op.dtypes("cpu")})


@cache
def _mixes(
    op: Operator, dtype: torch.dtype, partners: Any, tensors: tuple[tuple[int, str], ...]
) -> dict[str, dict[str, dict[int, torch.dtype]]]:
    """The dtypes that one of these tensors may have instead, by class and name."""
    classes: dict[str, dict[str, dict[int, torch.dtype]]] = {SAME: {SAME: {}}}
    for position, _ in tensors if len(tensors) > 1 else ():
        for partner in partners(dtype):
            if partner != dtype and (position or dtype in partners(partner)):
                stand_ins = (_stand_in(role, partner if n == position else dtype, 1) for n, role in tensors)
                if result_type(*stand_ins) in _kernels(op, dtype):
                    members = classes.setdefault("inexact" if dtypes.is_inexact(partner) else "whole", {})
                    members[f"{position}-{dtypes.name_of(partner)}"] = {position: partner}
    return classes


def _pick_number(
    op: Operator, dtype: torch.dtype, pick: Pick, family: Binary, others: Sequence[Array]
) -> complex:
    def is_valid(number: Any) -> bool:
        common = result_type(*others, number)
        is_modest = not number or 1 / _MODEST <= abs(number) <= _MODEST
        return is_modest and common in _kernels(op, dtype) and family.accepts(number, common)

    numbers = {repr(x): x for x in (3, 1.3, *family.numbers, False) if is_valid(x)}
    return pick.detail("number", numbers)


def pick_operands(
    op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw, family: Elementwise, shape: Shape
) -> tuple[list[Any], torch.dtype]:
    """The family's operands, which broadcast to `shape`, and their common dtype."""
    if len(family.operands) == 1:
        return [ordinary(family.operands[0], draw, shape, dtype)], dtype
    roles = pick_roles(pick, family.operands, len(shape))
    promoting = [n for n, operand in enumerate(family.operands) if not isinstance(operand, Mask)]
    tensors = tuple(
        (n, SAME if shape_of(roles[n], shape) else ZERO_DIM) for n in promoting if roles[n] != NUMBER
    )
    mixes = _mixes(op, dtype, family.partners, () if {FIRST, NUMBER} & set(roles) else tensors)
    partners = pick.among("partner", mixes)
    operands: list[Any] = []
    for position, (operand, role) in enumerate(zip(family.operands, roles, strict=True)):
        x = ordinary(operand, draw, shape_of(role, shape), partners.get(position, dtype))
        operands.append(operands[0] if role == FIRST else x.on_host() if role == CPU else x)
    if NUMBER in roles:
        place, others = roles.index(NUMBER), [operands[n] for n, _ in tensors]
        if isinstance(family, Binary):
            operands[place] = _pick_number(op, dtype, pick, family, others)
        else:
            operands[place] = operands[place].data.item()
    common = result_type(*(operands[n] for n in promoting))
    for n, role in tensors if partners and common.is_floating_point else ():
        if role == ZERO_DIM:  # its rounding could make a tie that the reference of a gradient does not see
            operands[n] = operands[n].with_values(dtypes.convert(operands[n].data, common))
    return operands, common
