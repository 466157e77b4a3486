"""An output that partly overlaps an input is refused, or gets the result of the input as it was."""

from functools import partial

import numpy as np
import torch

from torchstone.judge import Capability, OracleKind, compare, operators, read, reference


def shifted_output(call, position, device):
    """`out=` starts one element after the argument at `position`, in the same storage."""
    operand = call.args[position]
    storage = device.upload(operand.with_values(np.append(operand.data, operand.data[:1])))
    args = [storage[:-1] if x is operand else device.upload(x) for x in call.args]
    if device.refuses(lambda: call.function(*args, **call.kwargs, out=storage[1:])):
        yield None
    else:
        yield from compare(read(storage[1:]), reference(call).result) or [None]


@operators(
    having="overlap",
    where=lambda op, dtype: "out" in op.forms,
    prefer=(torch.float32, torch.int64),
    needs=[Capability.ERROR_CHECKS, Capability.VIEWS, Capability.OUT],
)
def test_overlap(op, dtype, device, expect):
    """An `out=` that starts one element into an input is refused, or gets the original input's result."""
    for call in op.calls("overlap", dtype):
        for position, operand in enumerate(call.args):
            if operand.dtype == reference(call).result.dtype:
                check = partial(shifted_output, call, position, device)
                name = f"{call.label}/{position}"
                expect.that(name, check, OracleKind.INDEPENDENT, using=[operand.dtype], needs=call.needs)
