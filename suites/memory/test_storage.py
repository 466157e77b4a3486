"""Tensors that share a storage go on sharing it, and a storage that grows keeps what it held."""

import numpy as np
import torch

from torchstone.judge import Capability, check_equal, check_true, once

VALUES = np.arange(24)


@once(needs=[Capability.VIEWS, Capability.INPLACE])
def test_storage(device, dtype, expect):
    """Views see each other's writes, and `resize_` and `set_` keep the elements and the sharing."""

    @expect.subcase
    def views_see_writes():
        base = device.tensor(VALUES, dtype)
        column, row = base.view(4, 6)[:, 1], base.view(4, 6)[2]
        column.fill_(50)
        values = np.where(VALUES % 6 == 1, 50, VALUES)
        yield check_equal("the base sees a write to a view", base, values)
        yield check_equal("so does another view", row, values[12:18])

    @expect.subcase
    def resize():
        base = device.tensor(VALUES, dtype)
        view = base[8:]
        base.resize_(4099)
        yield check_equal("a tensor that grows keeps its elements", base[:24], VALUES)
        base.fill_(5)
        yield check_equal("its views follow it to the new memory", view, 5)

    @expect.subcase
    def set_storage():
        base, other = device.tensor(VALUES, dtype), torch.empty(0, dtype=dtype, device=device.torch)
        other.set_(base.untyped_storage(), 3, (2, 4), (10, 2))
        yield check_equal("`set_` takes the offset and strides", other, [[3, 5, 7, 9], [13, 15, 17, 19]])
        base.zero_()
        yield check_equal("and shares the memory", other, 0)

    @expect.subcase
    def set_whole():
        base = device.tensor(VALUES, dtype)
        first, second = (torch.empty(0, dtype=dtype, device=device.torch) for _ in range(2))
        first.set_(base.untyped_storage())
        second.set_(base[4:9])
        base.fill_(7)
        yield check_equal("`set_` takes a whole storage", first[:24], 7)
        yield check_equal("or a tensor's part of one", second, np.full(5, 7))
        yield check_true("without arguments it lets go", first.set_().shape == (0,))
        yield check_equal("and leaves the storage alone", base, 7)

    @expect.subcase
    def resize_storage():
        base = device.tensor(VALUES, dtype)
        base.untyped_storage().resize_(4096)
        yield check_true("a storage takes the size asked for", base.untyped_storage().nbytes() == 4096)
        yield check_equal("and keeps its bytes", base, VALUES)
