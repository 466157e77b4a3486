"""Judges all that a run left behind: its results, their metadata, and the memory of its operands."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.compare import compare, nearest_to_bound, repeated_extent, scalar_extent
from torchstone.accuracy.expected import Expected, Mismatch, Reference, Satisfies, Unverifiable
from torchstone.accuracy.tiled_results import compare_tiled
from torchstone.catalogue.calls import Form
from torchstone.core import layouts
from torchstone.core.arrays import Array, array, bits_of, decode, leaves, map_leaves, on_host, read
from torchstone.core.dtypes import Data
from torchstone.core.extent import Extent
from torchstone.core.placement import Placed, has_storage, shares_storage
from torchstone.core.vocabulary import Capability, Symptom
from torchstone.device.device import Device, Run
from torchstone.profile.model import MOST_FACTOR

#: Repeated rows are searched for differences in pieces of this many bytes.
_CHUNK = 2**20
#: Variants of a call mostly give the same bytes, which up to this size are judged only once.
_REMEMBERED = 2**20


class SuiteError(Exception):
    """An oracle's own code failed. The backend is not to blame."""


def distinct_blocks(tensor: torch.Tensor, repeats: int) -> Iterator[tuple[int, Array]]:
    """The first row and the values of each of so many blocks of rows whose bytes are new."""
    rows = tensor.shape[0] // repeats
    blocks = bits_of(tensor).reshape(repeats, rows, *tensor.shape[1:])
    first = np.frombuffer(blocks[0].tobytes(), np.uint8)
    step, seen = max(1, _CHUNK // first.size), set()
    alike = first.tobytes() * min(step, repeats)
    for start in range(0, repeats, step):
        # A result in another layout is copied piece by piece, since it may not fit in memory twice.
        piece = np.ascontiguousarray(blocks[start : start + step])
        raw = piece.reshape(len(piece), -1).view(np.uint8)
        if start and alike.startswith(raw.data):  # a memcmp, several times as fast as NumPy
            continue
        for index in (0, *np.flatnonzero((raw != first).any(axis=1))):
            if (key := hash(raw[index].tobytes())) not in seen:
                seen.add(key)
                yield int(start + index) * rows, Array(decode(piece[index], tensor.dtype), tensor.dtype)


class Inspection:
    def __init__(
        self, device: Device, run: Run, disclaimed: frozenset[Capability] = frozenset(), measure: bool = False
    ) -> None:
        self._device, self._run, self._call, self._disclaimed = device, run, run.call, disclaimed
        #: How many results were read back and compared.
        self.checks = 0
        #: With `measure`, each right result's error and bound in ULP.
        self.errors: list[tuple[float, float]] = []
        self._measure = measure
        #: The results that each property was checked on.
        self.satisfied: dict[Satisfies, Any] = {}
        self._downloaded: dict[int, torch.Tensor] = {}

    def downloader(self, reference: Reference) -> Callable[[], None]:
        """What copies to the host all that `mismatches` will read, which then leaves the device to others."""
        run, downloaded = self._run, self._downloaded
        written, held = self._written(reference), [*run.operands.values(), *run.outs]

        def download() -> None:
            if self._call.repeats > 1:  # the host may not have room for all of it at once
                return
            for x in (*leaves(run.result), *[x.tensor for x in written], *[x.base for x in held]):
                is_readable = isinstance(x, torch.Tensor) and x.layout is torch.strided and not x.is_meta
                if is_readable and id(x) not in downloaded:
                    downloaded[id(x)] = on_host(x)

        return download

    def _written(self, reference: Reference) -> list[Placed]:
        return [*self._run.targets, *map(self._run.operands.__getitem__, reference.updates)]

    def _bits(self, tensor: torch.Tensor) -> Data:
        if (copy := self._downloaded.get(id(tensor))) is not None:
            return bits_of(copy)
        with self._device.turn:
            return bits_of(tensor)

    def _read_back(self, result: Any) -> Any:
        def values(x: Any) -> Any:
            return Array(decode(self._bits(x), x.dtype), x.dtype) if isinstance(x, torch.Tensor) else x

        return map_leaves(values, result)

    def mismatches(self, reference: Reference) -> list[Mismatch]:
        run = self._run
        found: list[Mismatch] = []
        result, written = run.result, run.targets
        if written:
            targets = [target.tensor for target in written]
            if result is not None and list(map(id, leaves(result))) != list(map(id, targets)):
                found.append(
                    Mismatch(Symptom.ALIASING, "the call did not return the tensor that it wrote to")
                )
            result = targets if reference.has_several_results else targets[0]
        if isinstance(reference.result, Unverifiable):
            self._read_back(result)
            return found
        found += self._tree(result, reference.result, "")
        for operand, expected in reference.updates.items():
            where = f"operand {self._call.operands.index(operand)} afterwards: "
            found += self._tree(run.operands[operand].tensor, expected, where, is_operand=True)
        if self._call.repeats == 1:
            found += self._memory(reference)
        return found

    def _tree(self, got: Any, want: Any, where: str, *, is_operand: bool = False) -> list[Mismatch]:
        if isinstance(want, Satisfies):
            return self._tree(got, want.template, where, is_operand=is_operand) or self._property(got, want)
        if isinstance(want, Expected):
            if not isinstance(got, torch.Tensor):
                return [Mismatch(Symptom.STRUCTURE, f"{where}got {type(got).__name__}, expected a tensor")]
            found = [*self.placement(got, want, is_operand), *self._values(got, want)]
            return found and [mismatch.at(where) for mismatch in found]
        if isinstance(want, list | tuple):
            if not isinstance(got, list | tuple) or len(got) != len(want):
                count = len(got) if isinstance(got, list | tuple) else type(got).__name__
                return [Mismatch(Symptom.STRUCTURE, f"{where}got {count}, expected {len(want)} results")]
            pairs = enumerate(zip(got, want, strict=True))
            return [found for index, pair in pairs for found in self._tree(*pair, f"{where}result {index}: ")]
        self.checks += 1
        if type(got) is not type(want):
            return [Mismatch(Symptom.STRUCTURE, f"{where}got {type(got).__name__}, expected {want!r}")]
        # The text of a number tells the zeros apart, and is the same for every NaN.
        same = repr(got) == repr(want) if isinstance(want, float | complex) else got == want
        if same:
            return []
        return [
            Mismatch(Symptom.VALUE, f"{where}got {got!r}, expected {want!r}", extent=scalar_extent(got, want))
        ]

    def _property(self, got: Any, want: Satisfies) -> list[Mismatch]:
        if self._call.repeats > 1:
            raise SuiteError("a batched call needs an oracle with unique results")
        results = self.satisfied[want] = self._read_back(got)
        arguments = results if isinstance(results, list | tuple) else [results]
        try:
            with np.errstate(all="ignore"):
                return [mismatch for mismatch in want.check(*arguments) if mismatch]
        except Exception as error:
            raise SuiteError("the check of a property failed") from error

    def placement(self, got: torch.Tensor, want: Expected, is_operand: bool) -> Iterator[Mismatch]:
        if not (got.device.type == "cpu" if want.host else self._device.holds(got)):
            wanted = "cpu" if want.host else self._device.torch
            yield Mismatch(Symptom.DEVICE, f"the result is on {got.device}, not on {wanted}")
        if is_operand or self._call.form is not Form.FUNCTION or Capability.VIEWS in self._disclaimed:
            return
        operands = self._run.operands
        shared = [x for x, placed in operands.items() if shares_storage(got, placed.base)]
        if (
            not shared
            and not has_storage(got)
            and want.aliasing is None
            and got.numel()
            and self._call.repeats == 1
        ):
            shared = [x for x, placed in operands.items() if self._sees_writes(got, placed)]
        # An empty view shares nothing, unless it is the operand itself, which `resize_` would change.
        if shared and want.aliasing is None and any(got.numel() or got is operands[x].tensor for x in shared):
            yield Mismatch(Symptom.ALIASING, "the result shares memory with an operand")
        if isinstance(want.aliasing, Array) and not shared and not self._acts_as_view(got):
            yield Mismatch(Symptom.ALIASING, "the result is a copy, not a view")
        strides = self.documented_strides(want)
        if isinstance(want.aliasing, Array) and not has_storage(got) and type(got) is torch.Tensor:
            return  # a view's strides say where it lies in a storage
        if strides is not None and got.shape == want.shape and got.numel():
            dims = zip(got.shape, got.stride(), strides, strict=True)
            if any(size > 1 and stride != documented for size, stride, documented in dims):
                yield Mismatch(Symptom.STRIDES, f"got strides {list(got.stride())}, expected {list(strides)}")

    def _acts_as_view(self, got: torch.Tensor) -> bool:
        """A tensor may have no storage to share, and still see what is written to its base."""
        if not got.numel():
            return not has_storage(got)
        return any(self._sees_writes(got, placed) for placed in self._run.operands.values())

    def _sees_writes(self, got: torch.Tensor, operand: Placed) -> bool:
        if operand.operand.host:
            return False
        device, base = self._device, operand.base
        with device.turn:
            before, saved = bits_of(got).tobytes(), read(base)
            base.copy_(device.place(array(saved.data == 0, base.dtype), layouts.PLAIN, noted=False).tensor)
            device.barrier()
            changed = bits_of(got).tobytes() != before
            base.copy_(device.place(saved, layouts.PLAIN, noted=False).tensor)
            device.barrier()
        return changed

    def documented_strides(self, want: Expected) -> tuple[int, ...] | None:
        call = self._call
        if Capability.MEMORY_FORMAT in self._disclaimed:
            return None
        if call.derived_from and not (call.op.traits.gradient_keeps_format and call.is_first_backward):
            return None
        if not call.layouts:
            return want.strides
        if not call.op.traits.keeps_format:
            return None
        alike = [x for x in call.operands if x.ndim == want.values.ndim]
        is_last = all(call.layout_of(x) is layouts.CHANNELS_LAST for x in alike)
        if not (is_last and alike and all(min(x.shape, default=0) > 1 for x in alike)):
            return None
        # A broadcast operand that has an order of its own may decide that of the result.
        is_ordered = any(sum(size > 1 for size in x.shape) > 1 for x in call.operands if x not in alike)
        return None if is_ordered else layouts.CHANNELS_LAST.strides(want.shape)

    def _values(self, got: torch.Tensor, want: Expected) -> list[Mismatch]:
        if got.layout is not torch.strided or (not self._device.holds(got) and got.device.type == "meta"):
            return [Mismatch(Symptom.STRUCTURE, "the result is not a dense tensor with values")]
        self.checks += 1
        if self._call.repeats > 1:
            with self._device.turn:
                return self._repeated_values(got, want)
        bits = self._bits(got)
        if want.whole:
            return compare_tiled(bits, got.dtype, want)
        content = (got.dtype, bits.shape, bits.tobytes()) if bits.nbytes <= _REMEMBERED else None
        if content in want.accepted:
            return []
        values = Array(decode(bits, got.dtype), got.dtype)
        found = compare(values, want, self._call.operands)
        if self._measure and not found and (error := nearest_to_bound(values, want)):
            self.errors.append(error)
        if content and not found:
            want.accepted.append(content)
        return found

    def _repeated_values(self, got: torch.Tensor, want: Expected) -> list[Mismatch]:
        """Compare the first block of rows with the oracle, and then only blocks whose bytes are new."""
        repeats = self._call.repeats
        shape = (want.shape[0] * repeats, *want.shape[1:])
        if got.shape != shape:
            return [Mismatch(Symptom.SHAPE, f"got shape {list(got.shape)}, expected {list(shape)}")]
        worst: list[Mismatch] = []
        for row, block in distinct_blocks(got, repeats):
            found = [mismatch.at(f"in the block from row {row:,}: ") for mismatch in compare(block, want)]
            if any((mismatch.excess or np.inf) > MOST_FACTOR for mismatch in found):
                worst = found
                break
            # A tolerance may admit this block, and must not thereby admit those after it.
            worst = sorted([*worst, *found], key=lambda mismatch: -(mismatch.excess or 0))[:1]
        extent = repeated_extent(got, want) if worst and got.dtype == want.dtype else None
        return [replace(mismatch, extent=extent) for mismatch in worst]

    def _memory(self, reference: Reference) -> Iterator[Mismatch]:
        run = self._run
        writable = set(self._written(reference))
        for kind, group in (("operand", run.operands.values()), ("output", run.outs)):
            for position, placed in enumerate(group):
                inside, outside = (
                    (0, placed.changes_outside(self._bits))
                    if placed in writable
                    else placed.changes(self._bits)
                )
                if inside:
                    message = f"{inside} elements of {kind} {position} changed"
                    yield Mismatch(Symptom.INPUT_CHANGED, message, extent=Extent(inside))
                if outside:
                    message = f"{outside} elements changed in the storage around {kind} {position}"
                    yield Mismatch(Symptom.OUTSIDE_VIEW, message, extent=Extent(outside))
