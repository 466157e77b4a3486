"""Backward uses the noise that forward drew."""

from functools import partial

from torchstone.judge import Capability, Draw, OracleKind, compare, layouts, operators, read
from torchstone.support.sampling import MASKED, RandomCall, gradient_of, parameter_sets

INCOMING = (layouts.PLAIN, layouts.TRANSPOSED, layouts.STRIDED, layouts.MISALIGNED)


@operators(where=lambda op, dtype: op.full_name in MASKED, needs=[Capability.RANDOM, Capability.BACKWARD])
def test_backward(op, dtype, device, expect):
    """The gradient is the incoming one times the slope that each element's result shows."""

    def check(call, layout):
        source = RandomCall(device, call)
        incoming = Draw(call.label).ordinary(call.args[0].shape, dtype).laid_out(layout)
        result, gradient = source.with_gradient(device.upload(incoming))
        yield from compare(read(gradient), gradient_of(source.law.slope(result), incoming)) or [None]

    for call in parameter_sets(op, dtype, (9, 131)):
        for layout in INCOMING:
            needs = call.needs if layout is layouts.PLAIN else {*call.needs, Capability.VIEWS}
            name = f"{call.label}@{layout.name}"
            expect.that(name, partial(check, call, layout), OracleKind.RELATION, needs=needs)
