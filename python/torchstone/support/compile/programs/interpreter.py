"""Runs a program step by step on the CPU, and has an oracle confirm each step that computes.

The eager run says which tensors share memory. Beside each storage lies the error of each of its elements.
"""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.compare import compare
from torchstone.accuracy.expected import Expected, Raises, Reference, Satisfies, Unverifiable, exact
from torchstone.catalogue.calls import Call
from torchstone.core import dtypes, layouts
from torchstone.core.arrays import Array, leaves, map_leaves, read
from torchstone.core.placement import Placed
from torchstone.core.vocabulary import OracleKind
from torchstone.operators.references import reference
from torchstone.support.compile.graph import namespace
from torchstone.support.compile.programs.error_bounds import Trial, results_of
from torchstone.support.compile.programs.steps import Program, Ref, RejectedError, SpoiledError, Step

_MOST_ELEMENTS, _MOST_RESULTS = 2**19, 8
_BOUND = "the oracles' bounds, carried from step to step"
_CPU = torch.device("cpu")


def storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _geometry(tensor: torch.Tensor) -> tuple[Any, Any, Any]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _length(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _places(tensor: torch.Tensor) -> Any:
    return torch.arange(_length(tensor)).as_strided(*_geometry(tensor)).numpy().ravel()


class Interpreter:
    def __init__(self) -> None:
        self.inputs: dict[str, Array] = {}
        self.steps: list[Step] = []
        self.tensors: dict[str, torch.Tensor] = {}
        #: Kept, so that no other storage gets the address of one of theirs.
        self._forgotten: list[torch.Tensor] = []
        self._errors: dict[int, torch.Tensor] = {}
        #: The storages: of inputs, that were written, that must not be, and that are seen as two dtypes.
        self._given, self._written, self._frozen, self._punned = (set[int]() for _ in range(4))
        #: Results that are not unique, with the property that they have until something overwrites them.
        self._properties: list[tuple[Step, Any]] = []

    @classmethod
    def of(cls, program: Program, steps: int | None = None) -> "Interpreter":
        interpreter = cls()
        for name, x in program.inputs.items():
            interpreter.give(name, x)
        for step in program.steps[:steps]:
            interpreter.run(step)
        return interpreter

    def give(self, name: str, x: Array, *, is_frozen: bool = False) -> None:
        tensor = self.tensors[name] = Placed(x, x.layout, _CPU).tensor
        self.inputs[name] = x
        self._given.add(storage(tensor))
        if is_frozen or x.layout.overlaps or x.layout.lazy:
            self._frozen.add(storage(tensor))

    def mark(self) -> tuple[int, int, int]:
        return len(self.inputs), len(self.steps), len(self.tensors)

    def go_back(self, mark: tuple[int, int, int]) -> None:
        """Forget the inputs and the steps since then. A write cannot be taken back."""
        inputs, steps, tensors = mark
        if any(step.writes for step in self.steps[steps:]):
            raise SpoiledError
        self._forgotten += list(self.tensors.values())[tensors:]
        self.inputs, self.tensors = (
            dict(islice(self.inputs.items(), inputs)),
            dict(islice(self.tensors.items(), tensors)),
        )
        del self.steps[steps:]
        self._properties = [pair for pair in self._properties if pair[0] in self.steps]

    def is_frozen(self, name: str) -> bool:
        return storage(self.tensors[name]) in self._frozen

    def is_given(self, name: str) -> bool:
        """Whether its memory is an input's."""
        return storage(self.tensors[name]) in self._given

    def error(self, name: str) -> torch.Tensor | None:
        """None if every element is certain."""
        tensor = self.tensors[name]
        if (errors := self._errors.get(storage(tensor))) is None:
            return None
        return found.clone() if (found := errors.as_strided(*_geometry(tensor))).any() else None

    def run(self, step: Step) -> Step:
        """The step, with its targets."""
        operands = {name: self.tensors[name] for name in step.reads}
        errors = {name: error for name in operands if (error := self.error(name)) is not None}
        self._check_writes(step, operands)
        answer, updated = self._ask(step) if step.op else (None, {})
        trial = Trial(step, operands, errors)
        computed = [x for x in operands if not self.is_given(x) or storage(operands[x]) in self._written]
        if trial.depends_on_signs_of_zeros(computed):
            raise RejectedError
        before = [(_geometry(operands[name]), _length(operands[name])) for name in step.writes]
        names = namespace(_CPU, step.lines) | operands
        try:
            exec("\n".join(step.lines), names)
            step = self._settle(step, names["result"], trial, answer, updated, before)
        except Exception as error:
            raise (SpoiledError if step.writes else RejectedError) from error
        self.steps.append(step)
        return step

    def _check_writes(self, step: Step, operands: dict[str, torch.Tensor]) -> None:
        """PyTorch does not define a write to memory that overlaps itself, or another operand."""
        for name in step.writes:
            target = operands[name]
            if storage(target) in self._frozen or len(np.unique(places := _places(target))) < target.numel():
                raise RejectedError
            for other, x in operands.items():
                is_same = other == name or (x is target and step.op and step.op.traits.elementwise)
                is_near = not is_same and storage(x) == storage(target)
                if is_near and (x.dtype != target.dtype or np.isin(places, _places(x)).any()):
                    raise RejectedError

    def _ask(self, step: Step) -> tuple[Reference, dict[str, Any]]:
        """The oracle's answer, and what it says of the operands that change."""
        assert step.op is not None
        op, arrays = step.op, dict[str, Array]()

        def value(x: Any) -> Any:
            if not isinstance(x, Ref):
                return x
            if x.text not in self.tensors:
                return eval(x.text, {}, self.tensors)
            if x.text not in arrays:
                tensor, given = self.tensors[x.text], self.inputs.get(x.text)
                layout = given.layout if given and op.traits.layout_sensitive else layouts.PLAIN
                arrays[x.text] = replace(read(tensor), layout=layout, host=bool(given and given.host))
            return arrays[x.text]

        args, kwargs = map_leaves(value, step.arguments)
        try:
            answer = reference(op.bind(Call("", *args, **kwargs)))
        except Exception as error:  # the operands are outside what the oracle knows
            raise RejectedError from error
        outputs = [x for x in answer.outputs if isinstance(x, Expected)]
        if isinstance(answer.result, Raises | Unverifiable) or any(
            x.may_be_refused or x.whole or x.host for x in outputs
        ):
            raise RejectedError
        updated = {name: answer.updates[x] for name, x in arrays.items() if x in answer.updates}
        if step.is_in_place:
            updated |= zip(step.writes, outputs, strict=False)
        if set(updated) != set(step.writes):
            raise RejectedError
        return answer, updated

    def _settle(
        self,
        step: Step,
        result: Any,
        trial: Trial,
        answer: Reference | None,
        updated: dict[str, Any],
        before: list[tuple[Any, int]],
    ) -> Step:
        written = [self.tensors[name] for name in step.writes]
        results = results_of(result, written)
        is_sequence = isinstance(result, list | tuple)
        is_flat = not is_sequence or not results or all(isinstance(x, torch.Tensor) for x in result)
        if not is_flat or len(results) > _MOST_RESULTS or not (results or written):
            raise RejectedError
        wanted = [
            *(answer.outputs if answer and results else [None] * len(results)),
            *map(updated.get, step.writes),
        ]
        held = {storage(x): x for x in map(self.tensors.__getitem__, step.reads)}
        self._forgotten += results
        errors = []
        for position, (x, expected) in enumerate(zip([*results, *written], wanted, strict=True)):
            if x.layout is not torch.strided or x.numel() > _MOST_ELEMENTS or x.dtype not in dtypes.ALL:
                raise RejectedError
            if position < len(results) and storage(x) in held:
                self._note_view(x, held[storage(x)])
            elif position < len(results) or _geometry(x) == before[position - len(results)][0]:
                expected = expected.template if isinstance(expected, Satisfies) else expected
                if expected and compare(read(x), expected):
                    raise RejectedError
                errors.append((x, trial.error_of(position, x, expected)))
            elif _length(x) > (length := before[position - len(results)][1]):  # `resize_` has grown it
                errors.append((x.as_strided((_length(x) - length,), (1,), length), torch.tensor(torch.inf)))
        for x, error in errors:
            self._set_error(x, error)
        self._note_writes(written)
        count = sum(len(x.targets) for x in self.steps)
        targets = step.targets or tuple(f"v{count + n}" for n in range(len(results)))
        self.tensors.update(zip(targets, results, strict=True))
        step = replace(step, targets=targets, is_sequence=is_sequence)
        if answer and targets and any(isinstance(x, Satisfies) for x in leaves(answer.result)):
            self._properties.append((step, answer.result))
        return step

    def _note_view(self, view: torch.Tensor, of: torch.Tensor) -> None:
        """Through another dtype, a NaN's payload and a zero's sign would show, and neither is defined."""
        if view.dtype == of.dtype and storage(view) not in self._punned:
            return
        is_untouched = storage(view) in self._given - self._written
        for x in (view, of):
            if dtypes.is_inexact(x.dtype):
                sizes = np.abs(read(x).data)
                is_normal = np.isfinite(sizes) & (sizes >= dtypes.format_of(x.dtype).tiny)
                if not np.all(is_normal | ((sizes == 0) & is_untouched)):
                    raise RejectedError
        if storage(view) in self._errors or torch.bool in (view.dtype, of.dtype):
            raise RejectedError
        self._punned.add(storage(view))

    def _note_writes(self, written: list[torch.Tensor]) -> None:
        changed = set(map(storage, written))
        self._written |= changed
        self._properties = [
            (step, result)
            for step, result in self._properties
            if changed.isdisjoint(storage(self.tensors[name]) for name in step.targets)
        ]
        for x in self.tensors.values():
            if storage(x) in changed & self._punned:
                self._note_view(x, x)

    def _set_error(self, tensor: torch.Tensor, error: torch.Tensor) -> None:
        key = storage(tensor)
        if key not in self._errors and not error.any():
            return
        if key in self._punned:
            raise RejectedError
        known = self._errors.get(key, torch.zeros(0, dtype=torch.float64))
        self._errors[key] = torch.cat([known, known.new_zeros(_length(tensor) - len(known))])
        self._errors[key].as_strided(*_geometry(tensor)).copy_(error)

    def expected(self, name: str) -> Expected:
        values, error = read(self.tensors[name]), self.error(name)
        found = exact(values.data, values.dtype, signed_zeros=False)
        if error is not None and dtypes.is_inexact(values.dtype):
            found = Expected(values.data, values.dtype, error.nan_to_num(posinf=0).numpy(), _BOUND)
        return found if error is None else found.unspecified_where(error.isinf().numpy())

    def conclusion(self, outputs: tuple[str, ...]) -> tuple[str, Reference]:
        """The last statement of a program that returns these, and what is expected of it."""
        texts, results = list(outputs), list[Any](map(self.expected, outputs))
        for step, result in self._properties:
            if set(step.targets) <= set(outputs):
                texts.append(f"({', '.join(step.targets)},)" if step.is_sequence else step.targets[0])
                results.append(result)
        changed = [name for name in self.inputs if storage(self.tensors[name]) in self._written]
        updates: dict[Array, Any] = {self.inputs[name]: self.expected(name) for name in changed}
        return f"result = [{', '.join(texts)}]", Reference(tuple(results), OracleKind.RELATION, updates)
