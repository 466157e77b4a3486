"""Source for checks that the failing run does not meet, and that any right one does."""

import cmath
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.compare import wrong_elements
from torchstone.accuracy.expected import Expected, Satisfies, Unverifiable, within
from torchstone.accuracy.tiled_results import pieces
from torchstone.core import dtypes, numerics
from torchstone.core.arrays import Array, bits_of, leaves, map_leaves, read
from torchstone.core.dtypes import Data
from torchstone.core.layouts import PLAIN
from torchstone.core.vocabulary import Capability, Symptom
from torchstone.device.device import Device, Run
from torchstone.device.modes import without_modes
from torchstone.explain import source
from torchstone.explain.trials import Witness, observe
from torchstone.judge.inspection import Inspection, distinct_blocks
from torchstone.kernels.kernel_device import KernelDevice
from torchstone.profile.claims import Claims

_MOST_ELEMENTS, _MOST_LINES = 3, 12


def _admitted(want: Expected, index: tuple[int, ...]) -> Iterator[tuple[Any, Any]]:
    """The values that an element may have, each with the error that is allowed around it."""

    def at(values: Any) -> Any:
        return np.broadcast_to(values, want.shape)[index]

    exact, bound = at(want.values), float(at(want.bound))
    if not dtypes.is_inexact(want.dtype):
        yield (exact.item() if want.is_exact else float(exact)), bound
    else:
        value = complex(exact) if want.dtype.is_complex else float(exact)
        form = dtypes.format_of(want.dtype)
        # The oracle may have more digits than a float.
        yield (
            value,
            bound + float(abs(exact - value)) if cmath.isfinite(value) and math.isfinite(bound) else 0.0,
        )
        if at(want.may_overflow):
            yield from ((x, 0.0) for x in (math.inf, -math.inf, math.nan))
        elif isinstance(value, float) and math.isfinite(value) and abs(value) + bound > form.max:
            yield math.copysign(math.inf, value), 0.0
        if numerics.declared.get().flush_to_zero and abs(exact) - bound <= form.tiny:
            yield 0.0, 0.0
    for other in want.alternatives:
        yield from _admitted(other, index)


def _elements(
    name: str, got: Array, want: Expected, first_row: int = 0, taken_at: tuple[Data, ...] = ()
) -> Iterator[str]:
    """`got` begins at a row of the result, or is a list of its elements that were `taken_at` some indices."""
    places = np.argwhere(wrong_elements(got, want))
    for chosen in (
        np.unique(np.linspace(0, len(places) - 1, _MOST_ELEMENTS, dtype=int)) if len(places) else ()
    ):
        index = tuple(map(int, places[chosen]))
        where = (index[0] + first_row, *index[1:]) if index else ()
        where = tuple(int(along[index]) for along in taken_at) or where
        admitted = list(_admitted(want, index))
        value, found = admitted[0][0], got.data[index].item()
        element = f"element({name}, {where})"
        beside_nan = want.is_exact and isinstance(value, complex) and cmath.isnan(value)
        if value == found or beside_nan:  # `check` sees neither the sign of a zero, nor a part beside a NaN
            yield f"assert repr(found := {element}) == {repr(value)!r}, found"
        elif isinstance(value, complex) and not cmath.isfinite(value) and not want.is_exact:
            yield f"assert not abs(found := {element}) < inf, found"
        else:
            yield f"check({element}, {', '.join(map(source.Names().of, admitted))})"


class Assertions:
    """`variables` has the name in the script of each operand and `out=` tensor, by id of its `Placed`."""

    def __init__(self, device: Device, claims: Claims, witness: Witness, variables: dict[int, str]) -> None:
        assert witness.run is not None
        self._device, self._claims, self._witness, self._variables = device, claims, witness, variables
        self._run: Run = witness.run
        self._is_kernel = isinstance(device, KernelDevice)
        free = {Capability.MEMORY_FORMAT} if self._is_kernel else set()
        self._inspection = Inspection(device, self._run, claims.disclaimed | free)

    def lines(self, *, compare_with_cpu: bool = True) -> list[str]:
        run, expected = self._run, self._witness.reference
        found, result = [], run.result
        if run.targets:
            names = [self._variables[id(target)] for target in run.targets]
            if result is not None and list(map(id, leaves(result))) != [id(x.tensor) for x in run.targets]:
                found.append(f"assert result{'[0]' * isinstance(result, list | tuple)} is {names[0]}")
            several = expected.has_several_results
            found.append(f"result = {'[' * several}{', '.join(names)}{']' * several}")
            result = [x.tensor for x in run.targets] if several else run.targets[0].tensor
        before = len(found) - 1 if run.targets else 0
        checks = (
            []
            if isinstance(expected.result, Unverifiable)
            else list(self._tree("result", result, expected.result))
        )
        for operand, want in expected.updates.items():
            placed = run.operands[operand]
            checks += self._tree(self._variables[id(placed)], placed.tensor, want, is_operand=True)
        checks += self._memory() if run.call.repeats == 1 else ()
        if compare_with_cpu and not checks and not before and not (self._is_kernel and run.call.derived_from):
            checks = list(self._as_on_the_cpu(result))
        return found + checks[:_MOST_LINES]

    def _tree(self, name: str, got: Any, want: Any, *, is_operand: bool = False) -> Iterator[str]:
        if isinstance(want, Satisfies):
            yield from self._tree(name, got, want.template, is_operand=is_operand)
        elif isinstance(want, Expected):
            yield from self._tensor(name, got, want, is_operand)
        elif not isinstance(want, list | tuple):
            if repr(got) != repr(want):
                yield f"assert repr({name}) == {repr(want)!r}, {name}"
        elif not isinstance(got, list | tuple) or len(got) != len(want):
            yield f"assert isinstance({name}, (list, tuple)) and len({name}) == {len(want)}, {name}"
        else:
            for index, pair in enumerate(zip(got, want, strict=True)):
                yield from self._tree(f"{name}[{index}]", *pair)

    def _tensor(self, name: str, got: Any, want: Expected, is_operand: bool) -> Iterator[str]:
        if not isinstance(got, torch.Tensor):
            yield f"assert isinstance({name}, torch.Tensor), {name}"
            return
        if want.may_be_empty and not got.numel() and got.dtype == want.dtype:
            return
        repeats = self._run.call.repeats
        shape = (want.shape[0] * repeats, *want.shape[1:]) if repeats > 1 else want.whole or want.shape
        for attribute, wanted in (("dtype", want.dtype), ("shape", shape)):
            if getattr(got, attribute) != wanted:
                yield f"assert {name}.{attribute} == {wanted}, {name}.{attribute}"
                return
        for mismatch in self._inspection.placement(got, want, is_operand):
            yield self._placement(name, want, mismatch.symptom)
        if want.whole:
            each = (
                list(_elements(name, x.got, x.want, taken_at=x.places)) for x in pieces(bits_of(got), want)
            )
            yield from next(filter(None, each), ())
            return
        for row, block in distinct_blocks(got, repeats) if repeats > 1 else [(0, read(got))]:
            if lines := list(_elements(name, block, want, row)):
                yield from lines
                return

    def _placement(self, name: str, want: Expected, symptom: Symptom) -> str:
        if symptom is Symptom.DEVICE:
            place = "torch.device('cpu')" if want.host else "torch.empty(0, device=device).device"
            return f"assert {name}.device == {place}, {name}.device"
        if symptom is Symptom.STRIDES:
            dims = zip(want.shape, self._inspection.documented_strides(want) or (), strict=True)
            equal = [
                f"{name}.stride({dim}) == {stride}" for dim, (size, stride) in enumerate(dims) if size > 1
            ]
            return f"assert {' and '.join(equal)}, {name}.stride()"
        operands = ", ".join(self._variables[id(placed)] for placed in self._run.operands.values())
        shared = f"any(torch._C._is_alias_of({name}, x) for x in [{operands}])"
        return f"assert not {shared}, 'a view'" if want.aliasing is None else f"assert {shared}, 'a copy'"

    def _memory(self) -> Iterator[str]:
        run = self._run
        writable = [*run.targets, *(run.operands[x] for x in self._witness.reference.updates)]
        for placed in (*run.operands.values(), *run.outs):
            name, layout = self._variables[id(placed)], placed.layout
            if placed in writable and layout is PLAIN:
                continue
            inside, outside = placed.changes()
            if outside and placed in writable:
                view = f"{placed.operand.shape}, {layout.strides(placed.operand.shape)}, {layout.offset}"
                yield f"unchanged({name}_storage, {name}_host, but=({view}))"
            elif outside or (inside and placed not in writable):
                yield f"unchanged({name}{'_storage' * (layout is not PLAIN)}, {name}_host)"

    def _as_on_the_cpu(self, result: Any) -> Iterator[str]:
        """A property takes more than torch to check, so the CPU's answer stands for all that have it."""
        call, expected = self._witness.call, self._witness.reference
        with without_modes():
            run, mismatches = observe(Device("cpu"), self._claims, call, expected)
        if run is None or mismatches or call.op.traits.random:
            return

        def near(x: Any) -> Any:
            if not isinstance(x, torch.Tensor):
                return x
            data = read(x).data
            if not dtypes.is_inexact(x.dtype):
                return Expected(data, x.dtype, is_exact=True).maybe_viewing()
            error = 8 * dtypes.format_of(x.dtype).eps * np.abs(data[np.isfinite(data)]).max(initial=0)
            return within(data, x.dtype, error, "").maybe_viewing()

        if run.result is not None and (
            lines := list(self._tree("result", result, map_leaves(near, run.result)))
        ):
            yield "# The result is not unique. These values are the CPU's, which have the property."
            yield from lines
