"""The programs that are one step simpler than a given one."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from torchstone.core import float_errors, layouts
from torchstone.core.arrays import Array, read
from torchstone.support.compile.programs.interpreter import Interpreter
from torchstone.support.compile.programs.steps import Program, Step


def pruned(program: Program) -> Program:
    """Without the steps and the inputs that nothing uses."""
    needed, kept = set(program.outputs), list[Step]()
    for step in reversed(program.steps):
        if step.writes or needed.intersection(step.targets):
            kept.insert(0, step)
            needed.update(step.reads)
    inputs = {name: x for name, x in program.inputs.items() if name in needed}
    outside = sum(step in kept for step in program.steps[: program.outside])
    outputs = tuple(name for name in program.outputs if name not in inputs)
    return Program(program.op, inputs, tuple(kept), outputs, outside)


def _as_input(tensor: torch.Tensor) -> Array:
    """With its order of dimensions."""
    x = read(tensor)
    return x if tensor.is_contiguous() else x.laid_out(layouts.explicit(tensor.clone().stride()))


def simpler(program: Program) -> Iterator[Program]:
    """A step is left out, is replaced by its results or by its operand; or one result is not returned."""
    for position, step in reversed(list(enumerate(program.steps))):
        before, after = program.steps[:position], program.steps[position + 1 :]
        with float_errors.ignoring():
            tensors = Interpreter.of(program, position + 1).tensors
        made = [x for other in before[program.outside :] for x in other.targets]
        outputs = tuple(dict.fromkeys((*program.outputs, *(x for x in step.reads if x in made))))
        inputs = {**program.inputs, **{name: _as_input(tensors[name]) for name in step.targets}}
        outside = program.outside - (position < program.outside)
        yield pruned(Program(program.op, inputs, before + after, outputs, outside))
        if (
            step.name
            and len(step.targets) == 1
            and step.reads
            and not step.writes
            and outside == program.outside
        ):
            first, result = tensors[step.reads[0]], tensors[step.targets[0]]
            if (first.shape, first.dtype) == (result.shape, result.dtype):
                renamed = Step("", (f"result = {step.reads[0]}",), targets=step.targets)
                yield pruned(replace(program, steps=(*before, renamed, *after)))
    for name in program.outputs if len(program.outputs) > 1 else ():
        yield pruned(replace(program, outputs=tuple(x for x in program.outputs if x != name)))
