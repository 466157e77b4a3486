"""A device on which the user's kernel stands in for the operator. No reference is computed here."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch

from torchstone.catalogue.calls import DEVICE, Call
from torchstone.core.arrays import Array, leaves, map_leaves
from torchstone.device import heap
from torchstone.device.device import Device, Run
from torchstone.kernels import procedures
from torchstone.kernels.subject import Subject

#: The devices whose tensors are plain memory, which can be given guard bytes.
_GUARDED = ("cpu", "cuda", "xpu")


class NoBackwardError(Exception):
    """The kernel's results are not connected to its inputs."""


class KernelDevice(Device):
    def __init__(self, device: Device, subject: Subject) -> None:
        """It shares the lock, the watcher and the barrier that `device` has."""
        vars(self).update(vars(device))
        self.subject = subject
        #: How often the kernel has been entered.
        self.calls = 0
        #: Of the latest run: what it wrote where it may not, and whether its forward pass returned.
        self.overrun, self.has_returned = "", False

    @property
    def is_guarded(self) -> bool:
        return self.torch.type in _GUARDED

    def guarded_inputs(self, run: Run) -> list[torch.Tensor]:
        return [placed.tensor for placed in run.operands.values()] if self.is_guarded else []

    def wrappers(self, call: Call) -> list[Callable[[Any], Any]]:
        """From the innermost."""
        sparing = [procedures.sparing_inputs] if self.subject.domain.in_place else []
        return [*sparing, *filter(None, [call.procedure])]

    def arguments(self, run: Run) -> tuple[Sequence[Any], Mapping[str, Any], list[Any], list[Any]]:
        """The kernel's, then the inputs that need a gradient, and the incoming gradients."""

        def argument(x: Any) -> Any:
            return run.operands[x].tensor if isinstance(x, Array) else self.torch if x is DEVICE else x

        call = run.call
        args, kwargs, seeds = call.args if call.derived_from else (call.args, call.kwargs, [])
        inputs = [argument(call.operands[n]) for n in call.differentiated]
        return (
            *self.subject.for_kernel(*map_leaves(argument, (args, kwargs))),
            inputs,
            map_leaves(argument, seeds),
        )

    def _counted(self, *args: Any, **kwargs: Any) -> Any:
        self.calls += 1
        return self.subject.function(*args, **kwargs)

    def execute(self, run: Run) -> Any:
        kernel: Callable[..., Any] = self._counted
        for wrap in self.wrappers(run.call):
            kernel = wrap(kernel)
        args, kwargs, inputs, seeds = self.arguments(run)
        guards = procedures.GuardedAllocations(*self.guarded_inputs(run))
        self.overrun, self.has_returned = "", False
        spoiled: list[str] = []
        for x in inputs:
            x.requires_grad_()
        with self.watcher, heap.poisoned, guards if self.is_guarded else nullcontext():
            run.result = kernel(*args, **kwargs)
            self.has_returned = True
            if inputs:
                run.result = self._gradients(run, inputs, seeds, spoiled)
            self.barrier()
        self.overrun = guards.overrun() or next(iter(spoiled), "")
        return run.result

    def _gradients(
        self, run: Run, inputs: Sequence[torch.Tensor], seeds: Sequence[torch.Tensor], spoiled: list[str]
    ) -> Any:
        results = list(leaves(run.result))
        outputs = [results[n] for n in run.call.seeded]
        if not any(y.requires_grad for y in outputs):
            raise NoBackwardError
        return procedures.gradients_of(outputs, inputs, seeds, self.subject.domain.in_place, spoiled)

    def takes(self, call: Call) -> bool:
        """Whether the kernel returns."""
        try:
            self.execute(self.prepare(call))
        except Exception:
            return False
        return True

    def without_gradient(self, call: Call) -> set[int]:
        """The positions of the tables: operands that get no gradient, nor does any other of their shape."""
        run = self.prepare(call)
        inputs = {
            n: placed.tensor.requires_grad_()
            for n, (x, placed) in enumerate(run.operands.items())
            if x.dtype.is_floating_point
        }
        args, kwargs, _, _ = self.arguments(run)
        with self.watcher, procedures.GuardedAllocations() if self.is_guarded else nullcontext():
            result = procedures.sparing_inputs(self._counted)(*args, **kwargs)
            outputs = [y for y in procedures.floats_in(result) if y.requires_grad]
            seeds = [torch.ones_like(y) for y in outputs]
            found = torch.autograd.grad(outputs, list(inputs.values()), seeds, allow_unused=True)
        missing = {n for n, gradient in zip(inputs, found, strict=True) if gradient is None}
        shapes = {x.shape for n, x in inputs.items() if n not in missing}
        return {n for n in missing if shapes and inputs[n].shape not in shapes}


def source_of(text: str) -> list[str]:
    """The definitions in `procedures` that this source needs."""
    definitions = {
        name: inspect.getsource(value)
        for name, value in vars(procedures).items()
        if getattr(value, "__module__", None) == procedures.__name__
    }
    used = [name for name in definitions if f"{name}(" in text]
    text += "".join(map(definitions.__getitem__, used))
    return [source for name, source in definitions.items() if f"{name}(" in text]
