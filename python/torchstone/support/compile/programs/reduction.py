"""The programs that are one step simpler than a given one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from torchstone.core import layouts
from torchstone.core.arrays import Array, read
from torchstone.support.compile.programs.interpreter import Interpreter
from torchstone.support.compile.programs.steps import Program, RejectedError, SpoiledError, Step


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


def _as_inputs(program: Program, position: int) -> dict[str, Array]:
    """What a step gives, in its layout if that is one in which no elements overlap."""
    tensors, found = Interpreter.of(program, position + 1).tensors, {}
    for name in program.steps[position].targets:
        x, strides = read(tensors[name]), tensors[name].clone().stride()
        found[name] = x if tensors[name].is_contiguous() else x.laid_out(layouts.explicit(strides))
    return found


def simpler(program: Program) -> Iterator[Program]:
    """A step is left out, is replaced by its results or by its operand; or one result is not returned."""
    for position, step in reversed(list(enumerate(program.steps))):
        before, after = program.steps[:position], program.steps[position + 1 :]
        shorter = replace(
            program, steps=before + after, outside=program.outside - (position < program.outside)
        )
        made = [x for other in before for x in other.targets]
        outputs = tuple(dict.fromkeys((*program.outputs, *(x for x in step.reads if x in made))))
        with suppress(RejectedError, SpoiledError):
            yield pruned(
                replace(shorter, inputs={**program.inputs, **_as_inputs(program, position)}, outputs=outputs)
            )
        if (
            step.name
            and len(step.targets) == 1
            and step.reads
            and not step.writes
            and position >= program.outside
        ):
            renamed = Step("", (f"result = {step.reads[0]}",), targets=step.targets)
            yield pruned(replace(program, steps=(*before, renamed, *after)))
    for name in program.outputs if len(program.outputs) > 1 else ():
        yield pruned(replace(program, outputs=tuple(x for x in program.outputs if x != name)))
