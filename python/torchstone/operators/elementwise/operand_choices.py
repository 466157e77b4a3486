"""What each operand of an elementwise call is: a tensor of some shape and dtype, or a Python number."""

from collections.abc import Sequence
from functools import cache
from random import Random
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Draw, Operator, Pick, Shape, dtypes, result_type
from torchstone.operators.binary.binary_family import Binary, Mask
from torchstone.operators.elementwise.elementwise_family import Elementwise, Operand
from torchstone.operators.elementwise.periodic import repeating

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


def _broadcasting(rank: int, needed: set[int], rng: Random) -> str:
    """It keeps the `needed` dimensions. Half are as in models: a bias, a scale for each row or channel."""
    kept = {dim for dim in range(rank) if rng.random() < 1 / 2}
    if rng.random() < 1 / 2:
        kept = ({rank - 1}, set(range(rank - 1)), {rank - 1}, {1}, set(range(1, rank)))[int(5 * rng.random())]
    if kept >= set(range(rank)):
        kept.remove(int(rank * rng.random()))
    signs = "".join("n" if dim in kept | needed else "1" for dim in range(rank))
    return (signs.lstrip("1") or "1") if rng.random() < 1 / 2 else signs


def pick_role(pick: Pick, factor: str, rank: int, offered: Sequence[str], needed: set[int]) -> str:
    """`offered` are the roles besides `SAME` and broadcasting."""
    scalars = [role for role in offered if role in (ZERO_DIM, CPU)]
    classes = {SAME: True, "broadcast": rank, "scalar": scalars, NUMBER: NUMBER in offered}

    def invent(name: str, rng: Random) -> str:
        if name == "broadcast":
            return _broadcasting(rank, needed, rng)
        if name == "scalar":
            return scalars[int(len(scalars) * rng.random())]
        return FIRST if name == SAME and FIRST in offered and rng.random() < 1 / 8 else name

    def is_valid(text: str) -> bool:
        return text in offered or (0 < len(text) <= rank and not text.strip("1n"))

    return pick.invented(factor, tuple(filter(classes.get, classes)), SAME, invent, is_valid)


def pick_roles(pick: Pick, operands: Sequence[Operand], rank: int) -> tuple[str, ...]:
    """Together they span the call's shape. At most one is on the host, which is all that a device takes."""
    roles: list[str] = []
    for position, operand in enumerate(operands):
        must_span = position == len(operands) - 1 and SAME not in roles
        held = {
            dim for role in roles for dim, size in enumerate(shape_of(role, (2,) * rank)[::-1]) if size > 1
        }
        if must_span and all(role in (ZERO_DIM, CPU, NUMBER) for role in roles):
            roles.append(SAME)
            continue
        is_alone = not {CPU, NUMBER} & set(roles)
        offered = {
            FIRST: roles[:1] == [SAME] and operand == operands[0],
            ZERO_DIM: rank and not must_span,
            CPU: operand.cpu_scalar and is_alone and not must_span,
            NUMBER: operand.number and is_alone and not must_span,
        }
        needed = {rank - 1 - dim for dim in range(rank) if must_span and dim not in held}
        roles.append(pick_role(pick, f"operand{position}", rank, list(filter(offered.get, offered)), needed))
    return tuple(roles)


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
    return operands, result_type(*(operands[n] for n in promoting))
