"""Runs a function through `torch.compile`, and beside that eagerly."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch

from torchstone.accuracy.compare import check_true
from torchstone.accuracy.expected import Expected
from torchstone.catalogue.operator import Operator
from torchstone.core.arrays import Array, bits_of, leaves, map_leaves
from torchstone.core.placement import Placed
from torchstone.core.used_by_models import MODEL_OPERATORS
from torchstone.core.vocabulary import Capability
from torchstone.device.device import Device
from torchstone.judge.scope import Scope, each
from torchstone.judge.tensors import check_tensor
from torchstone.operators.families import catalogue
from torchstone.support.cases import Checks, DeviceCase
from torchstone.support.compile import compilers
from torchstone.support.compile.frontends import Dynamo


def _argument(placed: dict[Array, Placed], x: Any) -> Any:
    return placed[x].tensor if isinstance(x, Array) else x


class CompiledFunction:
    def __init__(
        self, device: Device, function: Callable[..., Any], backend: str, dynamic: bool | None
    ) -> None:
        self._device, self._eager = device, function
        self._compiled = Dynamo(backend).compile(function, dynamic=dynamic)

    def __call__(self, *args: Any) -> Any:
        return self._compiled(*args)

    def check_call(self, when: str, args: tuple[Any, ...], *expected: Expected) -> Checks:
        """Compiled and eager results are as expected, and both leave the operands' storage alike."""
        memories = []
        for way, function in (("eager", self._eager), ("compiled", self)):
            placed = {x: self._device.place(x, x.layout) for x in leaves(args) if isinstance(x, Array)}
            tensors = map_leaves(partial(_argument, placed), args)
            for n, (result, wanted) in enumerate(zip(leaves(function(*tensors)), expected, strict=True)):
                yield from check_tensor(self._device, f"{when}, {way} result {n}", result, wanted)
            memories.append([bits_of(x.base).tobytes() for x in placed.values()])
        yield check_true(f"{when}, the operands' storage ends as it does eagerly", memories[0] == memories[1])


def each_compiler(
    dtypes: Iterable[torch.dtype] = (torch.float32,), needs: Iterable[Capability] = ()
) -> Scope:
    """One case that only traces, and one for the device's own compiler."""
    return each(
        lambda: ("aot_eager", "own"), tuple(dtypes), needs=[Capability.COMPILE, *needs], timeout_factor=10
    )


def unary_model_operators() -> list[Operator]:
    """The elementwise ones that need no other argument."""
    elementwise = [op for name in sorted(MODEL_OPERATORS) if (op := catalogue()[name]).traits.elementwise]
    calls = [(op, next(op.calls("typical", torch.float32))) for op in elementwise]
    return [
        op
        for op, call in calls
        if len(call.args) == 1 and isinstance(call.args[0], Array) and op.name != "clamp"
    ]


class CompileCase(DeviceCase):
    @property
    def _backend(self) -> str | None:
        return self.expect.claims.profile.compiler if self.subject == "own" else self.subject

    def compile(self, function: Callable[..., Any], dynamic: bool | None = None) -> CompiledFunction:
        return CompiledFunction(self.device, function, self._backend or compilers.INDUCTOR, dynamic)

    def subcase(self, name: str, check: Callable[..., Checks], *args: Any, **options: Any) -> None:
        """Each starts with nothing compiled."""

        def isolated(*args: Any) -> Checks:
            if self.subject == "own" and self.expect.claims.profile.export_compiler:
                self.expect.unverified("it is about torch.compile, and the profile names an export_compiler")
                return
            backend, device = self._backend, self.device.torch
            reason = compilers.unavailable_reason(backend, device.type)
            if reason := reason or compilers.hardware_reason(backend, device, [self.dtype]):
                self.expect.unverified(reason)
                return
            with compilers.isolated():
                yield from check(*args)

        if self.subject == "own":
            options["needs"] = [*options.get("needs", ()), Capability.COMPILER]
        super().subcase(name, isolated, *args, **options)
