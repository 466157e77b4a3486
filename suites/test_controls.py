"""Negative controls. Every run has them, and fails if the harness lets one of these wrong things pass.

Each first has the device compute a result, reads it back and finds it right. Only then does it go wrong
on purpose, so a failure cannot come from a device that does nothing.
"""

import numpy as np
import torch

from torchstone.judge import (
    Call,
    Capability,
    OracleKind,
    Reference,
    Symptom,
    array,
    catalogue,
    check_true,
    dtypes,
    exact,
    layouts,
    once,
    within_ulp,
)

LEFT, RIGHT = np.arange(67) % 5 + 2, np.arange(67) % 3 + 1

# One broken or missing operator must not take the controls with it.
CANDIDATES = {
    "add": ((LEFT, RIGHT), LEFT + RIGHT),
    "mul": ((LEFT, RIGHT), LEFT * RIGHT),
    "neg": ((LEFT,), -LEFT),
    "clone": ((LEFT,), LEFT),
}


def symptoms(expect, call, expected):
    """What the harness reports of this call, and how many results it read back for that."""
    trial = expect.trial()
    trial(call).matches(Reference(expected))
    return {failure.symptom for failure in trial.findings.failures}, trial.findings.checks


def control(expect, dtype, symptom, spoil):
    """`spoil` turns a call and its true values into a call and an expectation that show `symptom`."""

    def check():
        for name, (operands, values) in CANDIDATES.items():
            call = catalogue()[name].bind(Call(name, *(array(operand, dtype) for operand in operands)))
            if symptoms(expect, call, exact(values, dtype)) == (set(), 1):
                found, checks = symptoms(expect, *spoil(call, dtypes.convert(values, dtype)))
                yield check_true(
                    f"a deliberate error is reported as {symptom}", symptom in found and checks == 1
                )
                return
        yield check_true(f"the device gets one of {', '.join(CANDIDATES)} right", False)

    expect.that(symptom, check, OracleKind.INDEPENDENT)


def last_changed(values, value):
    return np.append(values[:-1], value)


def followed_by(call, mischief):
    def function(*tensors):
        return mischief(call.function(*tensors), tensors[0])

    return call.variant("spoiled", function=function)


@once()
def test_wrong_value(expect, dtype):
    """One wrong element, the last, is noticed."""
    control(expect, dtype, Symptom.VALUE, lambda call, values: (call, exact(last_changed(values, 0), dtype)))


@once()
def test_exceeded_budget(expect, dtype):
    """An error of four times the budget is noticed, as is a NaN that should have been there."""
    if not dtypes.is_inexact(dtype):
        control(expect, dtype, Symptom.VALUE, lambda call, values: (call, exact(values == 0, dtype)))
        return
    changes = {
        Symptom.VALUE: lambda last: last + 4 * dtypes.ulp(last, dtype),
        Symptom.FINITE: lambda _: np.nan,
    }
    for symptom, change in changes.items():

        def spoil(call, values, change=change):
            return call, within_ulp(last_changed(values, change(values[-1])), dtype, 1, "control")

        control(expect, dtype, symptom, spoil)


@once()
def test_wrong_metadata(expect, dtype):
    """Right values in the wrong shape or dtype are noticed."""
    control(expect, dtype, Symptom.SHAPE, lambda call, values: (call, exact(values[None], dtype)))
    other = torch.int8 if dtype == torch.uint8 else torch.uint8

    def spoil(call, values):
        return followed_by(call, lambda result, _: torch.zeros(67, dtype=other)), exact(values, dtype)

    control(expect, dtype, Symptom.DTYPE, spoil)


@once()
def test_wrong_device(expect, dtype, device):
    """A result that is not on the requested device is noticed."""

    def spoil(call, values):
        elsewhere = "meta" if device.is_cpu else "cpu"
        both = followed_by(
            call, lambda result, _: (result, result.to(elsewhere)) if device.is_cpu else result.cpu()
        )
        return both, (exact(values, dtype),) * 2 if device.is_cpu else exact(values, dtype)

    control(expect, dtype, Symptom.DEVICE, spoil)


@once()
def test_changed_memory(expect, dtype, device):
    """A write to an input, or to the storage around a view, is noticed."""

    def overwrite(result, tensor):
        base = tensor if tensor._base is None else tensor._base
        base.copy_(device.upload(array(np.zeros(base.shape), dtype)))
        return result

    def spoil(call, values):
        return followed_by(call, overwrite), exact(values, dtype)

    def spoil_view(call, values):
        return spoil(call.variant("view", layouts={call.operands[0]: layouts.DENSE}), values)

    control(expect, dtype, Symptom.INPUT_CHANGED, spoil)
    if Capability.VIEWS not in expect.claims.disclaimed:
        control(expect, dtype, Symptom.OUTSIDE_VIEW, spoil_view)
