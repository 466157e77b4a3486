"""`torch.accelerator` knows the device, and work goes where its tensors are."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import accelerator

from torchstone.judge import Capability, backward, check_equal, check_true, dtypes, once, operators, reference
from torchstone.support.cases import is_claimed

VALUES = np.arange(67) % 11


@once(needs=[Capability.ACCELERATOR_API], accelerators_only=True)
def test_accelerator(device, dtype, expect):
    """The device is the current accelerator, and a tensor without an index goes to the current device."""

    @expect.subcase
    def registration():
        yield check_true(
            "it is the current accelerator", accelerator.current_accelerator().type == device.torch.type
        )
        yield check_true("it is available", accelerator.is_available())
        yield check_true("the count includes it", accelerator.device_count() > (device.torch.index or 0))

    @expect.subcase
    def default_index():
        with accelerator.device_index(device.torch.index):
            made = torch.zeros(3, dtype=dtype, device=device.torch.type)
        yield check_true("a tensor made without an index is on the current device", device.holds(made))


def guard(other):
    before = accelerator.current_device_index()
    with accelerator.device_index(other.index):
        yield check_true("a guard sets the device", accelerator.current_device_index() == other.index)
        yield check_true("new tensors follow it", torch.empty(1, device=other.type).device == other)
    yield check_true("a guard restores the device", accelerator.current_device_index() == before)


def not_current(device, dtype, other):
    x = device.tensor(VALUES, dtype)
    with accelerator.device_index(other.index):
        results = x + x, x.clone(), torch.cat([x, x])[:67], torch.empty_like(x).copy_(x), x.abs().flip(0)
        yield check_true(
            "operators leave the current device", accelerator.current_device_index() == other.index
        )
    yield check_true("results are where their operands are", all(map(device.holds, results)))
    yield check_equal("the result is right", results[0], 2 * VALUES)


def copies(device, dtype, other):
    there = device.tensor(VALUES, dtype).to(other)
    yield check_true("a copy is on the other device", there.device == other)
    yield check_equal("it computes there, and comes back", (there + there).to(device.torch), 2 * VALUES)


def mixed(device, dtype, other):
    x = device.tensor(VALUES, dtype)
    for function in (torch.add, torch.dot, lambda *pair: torch.cat(pair)):
        yield check_true(
            "operands on two devices are refused", device.refuses(partial(function, x, x.to(other)))
        )


@once(needs=[Capability.ACCELERATOR_API, Capability.SEVERAL_DEVICES], accelerators_only=True)
def test_several_devices(device, dtype, expect):
    """Guards set and restore the device, work follows its operands, and mixed devices are refused.

    With only one device there is nothing to verify.
    """
    if (count := accelerator.device_count()) > 1:
        other = torch.device(device.torch.type, ((device.torch.index or 0) + 1) % count)
        expect.subcase(partial(guard, other), "guard")
        expect.subcase(partial(not_current, device, dtype, other), "not-current")
        expect.subcase(partial(copies, device, dtype, other), "copies")
        expect.subcase(partial(mixed, device, dtype, other), "mixed", needs=[Capability.ERROR_CHECKS])
    else:
        expect.unverified("there is only one device")


@operators(
    prefer=(torch.float32, *dtypes.ALL),
    needs=[Capability.ACCELERATOR_API, Capability.SEVERAL_DEVICES],
    accelerators_only=True,
)
def test_second_device(op, dtype, device, expect):
    """An operator works on the next device too, beside operands on the host, and so does its gradient."""
    if device.other is None:
        expect.unverified("there is only one device")
        return
    calls = list(op.calls("typical", dtype))
    if (
        op.has_derivatives(dtype)
        and dtype == torch.float32
        and is_claimed(expect, needs=[Capability.BACKWARD])
    ):
        derived = [x.variant("backward") for call in calls[:1] for x in backward(call)]
        # The others have no values to compare with, as where PyTorch's own formula is wrong.
        calls += [x for x in derived if isinstance(reference(x).result, tuple)]
    calls += [x.variant("host") for x in op.calls("arguments", dtype) if any(y.host for y in x.operands)]
    with device.moved_to(device.other):
        for call in calls:
            expect(call).matches(reference(call))


@once(needs=[Capability.THREADS])
def test_threads(device, dtype, expect):
    """Several threads that compute at once, each on tensors of its own, get their own results."""

    def count_from(start):
        x, one = device.tensor(np.full(4099, start), dtype), device.tensor(np.ones(4099), dtype)
        for _ in range(50):
            x = x + one
        return x.cpu()

    @expect.subcase
    def four_at_once():
        with ThreadPoolExecutor(4) as pool:
            for start, result in enumerate(pool.map(count_from, range(8))):
                yield check_equal("each thread gets its own result", result, start + 50)
