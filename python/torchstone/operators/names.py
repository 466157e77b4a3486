"""The names by which a user can ask for an operator."""

from functools import cache
from typing import Any

import torch

from torchstone.catalogue.operator import Operator
from torchstone.core.errors import unknown
from torchstone.operators.families import catalogue


@cache
def _spellings() -> dict[str, list[Operator]]:
    found: dict[str, list[Operator]] = {}
    for op in (op for op in catalogue().values() if not op.aten):
        for name in {op.name, op.full_name}:
            found.setdefault(name, []).append(op)
    for op in catalogue().values():
        for alias in op.info.aliases or ():
            found.setdefault(alias.name, found[op.name])
    for name, operators in sorted(found.items(), reverse=True):
        found.setdefault(name.lower(), operators)
    return found


@cache
def _kernels() -> dict[str, list[Operator]]:
    """The operators that OpInfo lacks, by each of their overloads, with and without its own name."""
    found: dict[str, list[Operator]] = {}
    for op in catalogue().values():
        names = [x.name().removeprefix("aten::") for x in op.aten.overloads.values()] if op.aten else []
        names += [op.name.removeprefix("aten.")] if op.aten else []
        for name in {*names, *(x.partition(".")[0] for x in names)}:
            found.setdefault(name.lower(), []).append(op)
    return found


@cache
def _serving() -> dict[str, list[Operator]]:
    """The same, by the public operators that they serve."""
    found: dict[str, list[Operator]] = {}
    for op in catalogue().values():
        for name in op.aten.of if op.aten else ():
            found.setdefault(name, []).append(op)
    return found


def resolve(name: str) -> list[Operator]:
    """The operators that `div`, `div.floor_rounding`, `torch.div`, `aten::div` or `div.Tensor` means.

    The ATen kernels that serve them follow: `gelu` also means `aten.gelu_backward`.
    """
    if found := known(name):
        return found
    raise unknown("operator", name, {n for op in catalogue().values() for n in (op.name, op.full_name)})


def known(name: str) -> list[Operator]:
    """The same, and empty for an unknown name."""
    text = bare = name.strip()
    for prefix in ("torch.ops.aten.", "aten::", "aten.", "torch.Tensor.", "Tensor.", "torch."):
        if bare.lower().startswith(prefix.lower()):
            bare = bare[len(prefix) :]
            break
    public = _public(text, bare)
    serving = [x for op in public for key in (op.name, op.full_name) for x in _serving().get(key, ())]
    return list(
        dict.fromkeys([*public, *_kernels().get(bare.lower().removesuffix(".default"), ()), *serving])
    )


def _public(text: str, bare: str) -> list[Operator]:
    candidates = [text, bare]
    packet, _, overload = bare.rpartition(".")
    if packet.isidentifier() and overload.lower() in _overloads(packet):
        candidates.append(packet)
    for candidate in candidates:
        for spelling in (candidate, candidate.replace("_", ".", 1), f"nn.functional.{candidate}"):
            if found := _spellings().get(spelling) or _spellings().get(spelling.lower()):
                return found
    return []


def _overloads(packet: str) -> list[str]:
    found: Any = getattr(torch.ops.aten, packet.lower(), None)
    return [name.lower() for name in found.overloads()] if hasattr(found, "overloads") else []
