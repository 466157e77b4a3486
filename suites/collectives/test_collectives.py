"""Collectives move and combine device memory exactly, through the device's own `torch.distributed` backend.

The operands are whole numbers with as many bits as an exact result leaves room for. So every order of
combining gives the same result, and a narrower type on the way does not.
"""

import sys
from functools import partial

import numpy as np
import torch

from torchstone.judge import Capability, Draw, OracleKind, array, compare, dtypes, exact, once
from torchstone.support.collectives import operations
from torchstone.support.collectives.ranks import RankProcesses, unavailable_reason

DTYPES = (*dtypes.FLOATS, torch.uint8, torch.int8, torch.int32, torch.int64)
#: Elements for each rank. Libraries change their protocol, and cut messages up, as these grow.
LENGTH, FLOAT32_LENGTHS = 67, (1, 4099, 2**18 + 3)


def summed_inside(x, rank):
    return np.concatenate([x[rank, :1], x.sum(0)[1:-1], x[rank, -1:]])


def share(values, x, rank):
    return np.split(values, len(x), axis=-1)[rank]


#: What each rank does, and what it must get, given the operands of all ranks as rows.
COLLECTIVES = {
    "all_reduce": (operations.all_reduce, lambda x, rank: x.sum(0)),
    "all_reduce-min": (partial(operations.all_reduce, op="MIN"), lambda x, rank: x.min(0)),
    "all_reduce-max": (partial(operations.all_reduce, op="MAX"), lambda x, rank: x.max(0)),
    "all_reduce-product": (partial(operations.all_reduce, op="PRODUCT"), lambda x, rank: x.prod(0)),
    "all_reduce-async": (operations.all_reduce_async, lambda x, rank: x.sum(0)),
    "all_reduce-view": (operations.all_reduce_view, summed_inside),
    "reduce": (operations.reduce, lambda x, rank: x.sum(0)),
    "broadcast": (operations.broadcast, lambda x, rank: x[-1]),
    "all_gather": (operations.all_gather, lambda x, rank: x),
    "all_gather_into_tensor": (operations.all_gather_into_tensor, lambda x, rank: x),
    "gather": (operations.gather, lambda x, rank: x),
    "scatter": (operations.scatter, lambda x, rank: share(x[-1], x, rank)),
    "reduce_scatter_tensor": (operations.reduce_scatter_tensor, lambda x, rank: share(x.sum(0), x, rank)),
    "all_to_all_single": (operations.all_to_all_single, lambda x, rank: share(x, x, rank).ravel()),
    "send-recv": (operations.ring, lambda x, rank: x[rank - 1]),
}


def operands(name, dtype, count, length):
    draw, shape = Draw(f"collectives/{name}/{dtypes.name_of(dtype)}"), (count, count * length)
    if name.endswith("product"):  # two ranks have a factor for each element
        chosen = (np.arange(shape[1]) - np.arange(count)[:, None]) % count < 2
        return np.where(chosen, draw.integers(shape, torch.int64, 2, 11).data, 1)
    most = 2 ** dtypes.format_of(dtype).digits if dtype.is_floating_point else dtypes.range_of(dtype)[1]
    least = -(most // count) if dtype.is_signed else 0
    return draw.integers(shape, torch.int64, least, most // count).data


def each_rank_gets_its_result(ranks, name, dtype, length):
    collective, result = COLLECTIVES[name]
    x = operands(name, dtype, ranks.count, length)
    for rank, got in enumerate(ranks.run(collective, [array(row, dtype) for row in x])):
        if got is not None:
            mismatches = compare(got, exact(result(x, rank), dtype, signed_zeros=False))
            yield mismatches[0].at(f"rank {rank}: ") if mismatches else None


def dtypes_and_lengths(name):
    for dtype in DTYPES:
        yield dtype, LENGTH
    for length in FLOAT32_LENGTHS:
        if length > 2 or name != "all_reduce-view":
            yield torch.float32, length


def expect_collectives(devices, expect):
    if reason := unavailable_reason(devices[0]):
        expect.unverified(reason)
        return
    fork = devices[0].type == "cpu" and sys.platform == "linux"
    with RankProcesses(devices, fork=fork and expect.claims.profile.start_method != "spawn") as ranks:
        for name in COLLECTIVES:
            if name == "send-recv" and ranks.count == 1:
                continue
            needs = [Capability.VIEWS] if name == "all_reduce-view" else []
            for dtype, length in dtypes_and_lengths(name):
                check = partial(each_rank_gets_its_result, ranks, name, dtype, length)
                label = f"{name}/{dtypes.name_of(dtype)}/{length}"
                expect.that(label, check, OracleKind.INDEPENDENT, using=[dtype], needs=needs)


@once(needs=[Capability.COLLECTIVES], timeout_factor=5)
def test_one_rank(device, expect):
    """In a group of one rank, each collective gives that rank its exact result."""
    expect_collectives([device.torch], expect)


@once(needs=[Capability.COLLECTIVES, Capability.SEVERAL_DEVICES], timeout_factor=5)
def test_all_devices(device, expect):
    """With one rank on each device, each collective gives every rank its exact result.

    The CPU has two ranks.
    """
    if device.is_cpu:
        expect_collectives([device.torch] * 2, expect)
    elif (count := getattr(device.module, "device_count", lambda: 1)()) > 1:
        expect_collectives([torch.device(device.torch.type, index) for index in range(count)], expect)
    else:
        expect.unverified("there is only one device")
