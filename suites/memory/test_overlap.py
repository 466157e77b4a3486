"""A write that overlaps what it reads is refused, or acts as if everything had been read first."""

from functools import partial

import numpy as np
import torch

from torchstone.judge import Capability, OracleKind, check_equal, check_true, once

WRITES = [Capability.VIEWS, Capability.INPLACE]
IN_PLACE = {"copy_": lambda a, b: b, "add_": np.add, "mul_": np.multiply}


def square(size):
    return np.arange(size * size).reshape(size, size) % 11


def written(device, dtype, name, views, size, *, may_refuse):
    base, values = device.tensor(square(size), dtype), square(size)
    target, source = views(values)
    target[...] = IN_PLACE[name](target.copy(), source.copy())
    write = partial(getattr(torch.Tensor, name), *views(base))
    if not may_refuse:
        write()
    elif device.refuses(write):
        values = square(size)
    yield check_equal("the storage has the result, or after a refusal what it had", base, values)


@once(needs=[*WRITES, Capability.ERROR_CHECKS])
def test_partial_overlap(device, dtype, expect):
    """An in-place call on a shifted or transposed view of its target is refused, or reads before it writes.

    PyTorch looks for overlap only between views without gaps.
    """
    for label, views in {
        "forwards": lambda x: (x[1:], x[:-1]),
        "backwards": lambda x: (x[:-1], x[1:]),
        "transposed": lambda x: (x, x.T),
    }.items():
        for name in IN_PLACE:
            for size in (6, 67):
                check = partial(written, device, dtype, name, views, size, may_refuse=True)
                expect.subcase(check, f"{name.rstrip('_')}/{label}/{size}")


@once(needs=WRITES)
def test_harmless_overlap(device, dtype, expect):
    """Sharing a storage is no reason to refuse, and nor is reading just the element that is written."""
    for label, views in {
        "itself": lambda x: (x, x[:]),
        "adjacent": lambda x: (x[:33], x[33:]),
        "interleaved": lambda x: (x[:, ::2], x[:, 1::2]),
    }.items():
        for name in IN_PLACE:
            check = partial(written, device, dtype, name, views, 66, may_refuse=False)
            expect.subcase(check, f"{name.rstrip('_')}/{label}")


@once(needs=[*WRITES, Capability.ERROR_CHECKS])
def test_internal_overlap(device, dtype, expect):
    """Different values cannot be written to elements that are one place in memory."""

    def check(write):
        if not expect.can_overlap(dtype):
            return
        target = device.tensor(np.zeros(6), dtype).expand(6, 6)
        source, index = device.tensor(square(6), dtype), device.tensor(square(6) % 6, torch.int64)
        write(target.clone(memory_format=torch.contiguous_format), source, index)
        yield check_true("the write is refused", device.refuses(partial(write, target, source, index)))

    for label, write in {
        "copy": lambda x, source, index: x.copy_(source),
        "add": lambda x, source, index: x.add_(source),
        "scatter": lambda x, source, index: x.scatter_(1, index, source),
        "index-add": lambda x, source, index: x.index_add_(0, index[0], source),
        "gather-out": lambda x, source, index: torch.gather(source, 1, index, out=x),
        "index-select-out": lambda x, source, index: torch.index_select(source, 0, index[0], out=x),
        "cat-out": lambda x, source, index: torch.cat([source[:2], source[2:]], out=x),
    }.items():
        needs = [Capability.OUT] if label.endswith("out") else []
        expect.that(label, partial(check, write), OracleKind.INDEPENDENT, using=[torch.int64], needs=needs)
