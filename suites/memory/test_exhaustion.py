"""A request for too much memory is refused, and costs nothing afterwards.

Nothing here fills the device, whose memory may be the host's. A request is either beyond any address space,
or beyond a cap that the allocator was given.
"""

import gc
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import accelerator

from torchstone.judge import Capability, check_equal, check_true, once

BLOCK = 16 * 2**20
ROOM = 4 * BLOCK


def block(device, dtype, size, value):
    return torch.full((size // dtype.itemsize,), value, dtype=dtype, device=device.torch)


def is_all(x, value):
    return bool((x.cpu() == value).all())


@once(needs=[Capability.ERROR_CHECKS])
def test_out_of_memory(device, dtype, expect):
    """A request for more memory than any device has is refused, and leaves the device as it was."""

    def write_the_last():
        vast = torch.empty(2**56, dtype=dtype, device=device.torch)
        return vast[-1:].copy_(device.tensor([1], dtype))

    @expect.subcase
    def recovery():
        kept = device.tensor(np.full(67, 3), dtype)
        yield check_true("more memory than any device has is refused", device.refuses(write_the_last))
        yield check_equal("and the device works as before", kept + kept, 6)

    def within_limit(request):
        limit = expect.claims.memory
        half = (ROOM if limit is None else min(limit, ROOM)) // 2
        kept = block(device, dtype, half, 3)
        for _ in range(3):
            yield check_true("the request is refused", device.refuses(partial(request, kept)))
        yield check_true("the rest of the limit can still be had", is_all(block(device, dtype, half, 4), 4))
        yield check_true("and what was in use is intact", is_all(kept, 3))

    for label, request in {
        "in_an_operator": lambda x: x[:1].expand(2**56) + x[:1],
        "in_a_resize": lambda x: x.untyped_storage().resize_(2**58),
    }.items():
        expect.subcase(partial(within_limit, request), label, needs=[Capability.VIEWS])


@contextmanager
def capped(device, size):
    module, index = device.module, device.torch.index
    before = getattr(module, "get_per_process_memory_fraction", lambda index: 1.0)(index)
    module.set_per_process_memory_fraction(size / module.mem_get_info(index)[1], index)
    try:
        yield
    finally:
        module.set_per_process_memory_fraction(before, index)


def fill(device, dtype):
    """As many blocks as there is room for, and at most three times as many as there should be."""
    blocks = []
    for n in range(3 * ROOM // BLOCK):
        try:
            blocks.append(block(device, dtype, BLOCK, n))
        except RuntimeError:
            return blocks, True
    return blocks, False


def recovers_from_cap(device, dtype, expect):
    index = device.torch.index
    gc.collect()
    accelerator.synchronize(index)
    accelerator.empty_cache()
    used, reserved = accelerator.memory_allocated(index), accelerator.memory_reserved(index)
    if reserved - used > ROOM:
        expect.unverified("the allocator holds so much spare memory that a cap would not be reached")
        return
    with capped(device, reserved + ROOM):
        for _ in range(2):
            blocks, refused = fill(device, dtype)
            yield check_true("memory beyond the cap is refused", refused)
            yield check_true("most of that within it is not", len(blocks) * BLOCK >= ROOM / 2)
            yield check_true("what was in use is intact", all(map(is_all, blocks, range(len(blocks)))))
            del blocks
            accelerator.synchronize(index)
            yield check_true("all of it is given back", accelerator.memory_allocated(index) <= used)
            yield check_true("and serves a larger request", is_all(block(device, dtype, 3 * BLOCK, 5), 5))


@once(needs=[Capability.ACCELERATOR_API, Capability.MEMORY_STATS], accelerators_only=True)
def test_exhaustion(device, dtype, expect):
    """An allocator that runs out refuses, keeps what is in use, and serves again once that is freed.

    That happens when a batch is too large, and the user then tries a smaller one.
    """
    if not all(hasattr(device.module, name) for name in ("set_per_process_memory_fraction", "mem_get_info")):
        expect.unverified("the device's module has no set_per_process_memory_fraction or no mem_get_info")
    elif reason := expect.claims.unclaimed_reason(memory=3 * ROOM):
        expect.unverified(reason)
    else:
        expect.subcase(partial(recovers_from_cap, device, dtype, expect), "recovery")
