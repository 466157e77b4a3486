"""The allocator counts what is in use, and gets all of it back."""

import gc
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import accelerator

from torchstone.judge import (
    Capability,
    OracleKind,
    check_equal,
    check_true,
    dtypes,
    once,
    operators,
    variants,
)
from torchstone.support.cases import is_claimed

COUNTED = [Capability.ACCELERATOR_API, Capability.MEMORY_STATS]
MEBIBYTE = 2**20
STATUS = Path("/proc/self/status")


def allocated(device):
    accelerator.synchronize(device.torch.index)
    return accelerator.memory_allocated(device.torch.index)


@once(needs=COUNTED, accelerators_only=True)
def test_statistics(device, dtype, expect):
    """Allocated, reserved and peak bytes follow the tensors, and `empty_cache` spares those in use."""
    index = device.torch.index

    def block(value=None):
        size, options = [8 * MEBIBYTE // dtype.itemsize], {"dtype": dtype, "device": device.torch}
        return torch.empty(size, **options) if value is None else torch.full(size, value, **options)

    @expect.subcase
    def allocated_bytes():
        gc.collect()
        before, x = allocated(device), block()
        yield check_true("a tensor's bytes are counted", allocated(device) >= before + x.nbytes)
        yield check_true("as reserved too", accelerator.memory_reserved(index) >= allocated(device))
        del x
        yield check_true("and no longer once it is gone", allocated(device) <= before)

    @expect.subcase
    def peak():
        gc.collect()
        before, size = allocated(device), block().nbytes
        yield check_true(
            "the peak outlasts a tensor", accelerator.max_memory_allocated(index) >= before + size
        )
        allocated(device)
        accelerator.reset_peak_memory_stats(index)
        yield check_true("until it is reset", accelerator.max_memory_allocated(index) < before + size)

    @expect.subcase
    def empty_cache():
        kept = device.tensor(np.full(4099, 3), dtype)
        block(1)
        accelerator.empty_cache()
        block(2)
        yield check_equal("tensors in use are untouched", kept, 3)

    @expect.subcase
    def cache_given_back():
        def reserved():
            allocated(device)
            accelerator.empty_cache()
            return accelerator.memory_reserved(index)

        gc.collect()
        before = reserved()
        block(1)
        yield check_true("`empty_cache` gives back what a dead tensor reserved", reserved() <= before)


def growth(device, call, settle):
    """The least that a round adds, and the call of the last round."""
    marks = []
    for _ in range(4):
        call = next(islice(variants.nearby_scalars(call), 2, None), call)
        device.execute(device.prepare(call))
        settle()
        marks.append(allocated(device))
    return min(np.diff(marks)), call


def stops_growing(device, call):
    grown, call = growth(device, call, lambda: None)
    if grown > 0:  # it may be only garbage, which is slow to collect
        grown, _ = growth(device, call, gc.collect)
    yield check_true(f"the bytes in use stop growing; each call adds {grown} or more", grown <= 0)


@operators(prefer=(torch.float32, *dtypes.ALL), needs=COUNTED, accelerators_only=True)
def test_leaks(op, dtype, device, expect):
    """An operator may keep a workspace, but may not take more with every call or every new scalar."""
    for call in islice(op.calls("typical", dtype), 2):
        using = [operand.dtype for operand in call.operands if not operand.host]
        check = partial(stops_growing, device, call)
        expect.that(call.label, check, OracleKind.RELATION, using=using, needs=call.needs)


def resident():
    return 1024 * int(STATUS.read_text().partition("VmRSS:")[2].split()[0])


def host_stops_growing(device, dtype, function):
    x, marks = device.tensor(np.ones(67), dtype), []
    for scalars in np.split(1 + np.arange(600) / 1024, 3):
        for scalar in scalars:
            function(x, float(scalar)).cpu()
        marks.append(resident())
    growth = min(np.diff(marks)) / MEBIBYTE
    yield check_true(f"200 new scalars take under 64 MiB; they take {growth:.0f}", growth < 64)


@once()
def test_host_leaks(device, dtype, expect):
    """Calls with new scalars do not keep taking host memory.

    A backend that compiles a kernel for each scalar, and keeps them all, fills the host's memory.
    """
    if not STATUS.exists():
        expect.unverified("this system does not tell a process's resident memory")
        return
    for name in ("add", "mul", "clamp", "pow", "full_like"):
        if is_claimed(expect, operator=name):
            expect.that(
                name, partial(host_stops_growing, device, dtype, getattr(torch, name)), OracleKind.RELATION
            )
