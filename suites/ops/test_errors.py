"""What must raise does, and the operator works afterwards."""

from functools import partial
from itertools import islice

import torch

from torchstone.judge import Capability, Mismatch, Symptom, dtypes, operators, reference, variants
from torchstone.support.cases import is_claimed
from torchstone.support.error_samples import error_samples

ANY_DTYPE = (torch.float32, torch.int64, *dtypes.ALL)
#: One of each kind.
OTHER_DTYPES = (torch.bool, torch.uint8, torch.int64, torch.float16, torch.float64, torch.complex64)


def still_works(op, dtype, expect):
    for call in islice(op.calls("typical", dtype), 1):
        expect(call.variant("afterwards")).matches(reference(call))


@operators(having="errors", prefer=ANY_DTYPE, needs=[Capability.ERROR_CHECKS])
def test_errors(op, dtype, expect):
    """Invalid shapes, dimensions, dtypes and options are refused."""
    for call in op.calls("errors", dtype):
        expect(call).raises()
    still_works(op, dtype, expect)


@operators(having="bounds", prefer=ANY_DTYPE, needs=[Capability.INDEX_CHECKS])
def test_bounds(op, dtype, expect):
    """Indices and other values just outside their range are refused."""
    for call in op.calls("bounds", dtype):
        expect(call).raises()
    still_works(op, dtype, expect)


def lacking(op):
    return [dtype for dtype in OTHER_DTYPES if dtype not in op.dtypes("cpu")]


@operators(
    where=lambda op, dtype: bool(lacking(op)) and not op.aten,
    prefer=ANY_DTYPE,
    needs=[Capability.ERROR_CHECKS],
)
def test_other_dtypes(op, dtype, expect):
    """A call in a dtype that the operator does not take may be refused or answered, but must not crash."""
    for call in islice(op.calls("typical", dtype), 2):
        for other in lacking(op):
            for variant in variants.in_dtype(call, dtype, other):
                expect(variant).raises_or_returns()
    still_works(op, dtype, expect)


def refuses_error_inputs(op, device, expect):
    for sample in error_samples(op, device.torch):
        if not is_claimed(expect, using=sample.dtypes, needs=sample.needs):
            continue
        if not sample.overlaps or expect.can_overlap(sample.dtypes[0]):
            returned = not sample.is_refused(device)
            yield Mismatch(Symptom.NOT_RAISED, f"error input {sample.name} returned") if returned else None


@operators(
    where=lambda op, dtype: op.info.error_inputs_func is not None,
    prefer=ANY_DTYPE,
    needs=[Capability.ERROR_CHECKS],
)
def test_error_samples(op, dtype, device, expect):
    """The error inputs of PyTorch's own tests are refused."""
    expect.subcase(partial(refuses_error_inputs, op, device, expect), "all", needs=[Capability.VIEWS])
    still_works(op, dtype, expect)
