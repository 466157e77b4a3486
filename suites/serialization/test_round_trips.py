"""Saving, pickling and copying keep values, dtypes, layouts, devices and shared storage."""

import copy
import io
import pickle
from functools import partial

import numpy as np
import torch

from torchstone.judge import (
    Capability,
    OracleKind,
    array,
    check_equal,
    check_true,
    dtypes,
    layouts,
    once,
    tensor_of,
)

VALUES = np.arange(24).reshape(4, 6) % 7


def saved_and_loaded(thing, **options):
    file = io.BytesIO()
    torch.save(thing, file)
    file.seek(0)
    return torch.load(file, **options)


#: Those that keep storage shared come first. `pickle` by itself does not promise to.
WAYS = {
    "weights-only": partial(saved_and_loaded, weights_only=True),
    "save": partial(saved_and_loaded, weights_only=False),
    "deepcopy": copy.deepcopy,
    "pickle": lambda thing: pickle.loads(pickle.dumps(thing)),
}


def comes_back(way, device, operand):
    original = device.upload(operand)
    back = way(original)
    yield check_true("it is on the device", device.holds(back))
    yield check_true("it has its dtype and shape", (back.dtype, back.shape) == (operand.dtype, operand.shape))
    yield check_equal("it has its values", back, operand.data)
    original.copy_(device.tensor(0 * operand.data, operand.dtype))
    yield check_equal("in memory of its own", back, operand.data)


@once(needs=[Capability.SERIALIZATION])
def test_tensors(device, dtype, expect):
    """A tensor or view comes back on the device with its dtype, shape and values, in memory of its own."""
    operands = {dtypes.name_of(each): array(VALUES, each) for each in dtypes.COMMON}
    operands |= {"empty": array(np.zeros((0, 3)), dtype), "0-dim": array(5, dtype)}
    for layout in (layouts.OFFSET, layouts.TRANSPOSED, layouts.SLICED, layouts.NEG, layouts.CONJ):
        operand = array(VALUES * (1 + 2j), torch.complex64) if layout.lazy else array(VALUES, dtype)
        operands[layout.name] = operand.laid_out(layout)
    for name, way in WAYS.items():
        for label, operand in operands.items():
            needs = [] if operand.layout is layouts.PLAIN else [Capability.VIEWS]
            if operand.layout.lazy:
                needs.append(Capability.LAZY_VIEWS)
            check = partial(comes_back, way, device, operand)
            expect.that(f"{name}/{label}", check, OracleKind.INDEPENDENT, using=[operand.dtype], needs=needs)


@once(needs=[Capability.SERIALIZATION, Capability.VIEWS])
def test_shared_storage(device, dtype, expect):
    """A view that is saved or copied with its base keeps its place in it, and shares its memory."""

    def check(way):
        base = device.tensor(VALUES, dtype)
        whole, column = way([base, base[1:, 2]])
        yield check_true("a view keeps its place", (column.stride(), column.storage_offset()) == ((6,), 8))
        whole.copy_(device.tensor(np.full_like(VALUES, 9), dtype))
        yield check_equal("and shares memory with its base", column, 9)

    for name in ("weights-only", "save", "deepcopy"):
        expect.subcase(partial(check, WAYS[name]), name)


@once(needs=[Capability.SERIALIZATION, Capability.VIEWS])
def test_map_location(device, dtype, expect):
    """A tensor is loaded where `map_location` says, be that a device, a dictionary or a function."""

    def host_view():
        return tensor_of(array(VALUES, dtype).bits, dtype)[1:, 2:]

    @expect.subcase
    def to_host():
        back = saved_and_loaded(device.tensor(VALUES, dtype)[1:, 2:], map_location="cpu")
        yield check_true("it is on the host", back.device.type == "cpu")
        yield check_equal("it has its values", back, VALUES[1:, 2:])

    @expect.subcase
    def to_device():
        back = saved_and_loaded(host_view(), map_location=device.torch)
        yield check_true("it is on the device", device.holds(back))
        yield check_equal("it has its values", back, VALUES[1:, 2:])

    @expect.subcase
    def moved_after_loading():
        for view, values in ((host_view(), VALUES[1:, 2:]), (host_view()[1], VALUES[2, 2:])):
            yield check_equal(
                "a view into a larger storage moves whole", saved_and_loaded(view).to(device.torch), values
            )

    @expect.subcase
    def by_name():
        pair = device.tensor(VALUES, dtype), host_view()
        swapped = {str(device.torch): "cpu", "cpu": str(device.torch)}
        first, second = saved_and_loaded(pair, map_location=swapped)
        yield check_true("each goes where its own device is mapped", first.is_cpu and device.holds(second))
        yield check_equal("the first has its values", first, VALUES)
        yield check_equal("and so has the second", second, VALUES[1:, 2:])

    @expect.subcase
    def by_function():
        told = []
        back = saved_and_loaded(device.tensor(VALUES, dtype), map_location=lambda _, tag: told.append(tag))
        yield check_true("the function is told the device", list(map(torch.device, told)) == [device.torch])
        yield check_true("where the tensor goes if it gives no storage", device.holds(back))
        yield check_equal("it has its values", back, VALUES)

    def other_device():
        if (count := torch.accelerator.device_count()) > 1:
            other = torch.device(device.torch.type, (device.torch.index + 1) % count)
            there = saved_and_loaded(device.tensor(VALUES, dtype), map_location=other)
            for back in (there, *(way(there) for way in WAYS.values())):
                yield check_true("it goes to the other device, and stays there", back.device == other)
                yield check_equal("it has its values", back, VALUES)

    if not device.is_cpu:
        expect.subcase(other_device, needs=[Capability.ACCELERATOR_API, Capability.SEVERAL_DEVICES])


@once(needs=[Capability.SERIALIZATION])
def test_modules(device, expect):
    """A module comes back on the device with its parameters and buffers, and its state loads into another."""

    def check(way):
        module = torch.nn.BatchNorm1d(6).to(device.torch)
        module.running_mean = device.tensor(VALUES[1], torch.float32)
        back = way(module)
        yield check_true("all of it is on the device", all(map(device.holds, back.state_dict().values())))
        yield check_true(
            "parameters stay so", isinstance(back.weight, torch.nn.Parameter) and back.weight.requires_grad
        )
        yield check_equal("buffers keep their values", back.running_mean, VALUES[1])

    for name in ("save", "deepcopy", "pickle"):
        using = [torch.float32, torch.int64]
        expect.that(name, partial(check, WAYS[name]), OracleKind.INDEPENDENT, using=using)

    def state_dict():
        module, fresh = (torch.nn.BatchNorm1d(6).to(device.torch) for _ in range(2))
        module.running_mean = device.tensor(VALUES[1], torch.float32)
        module.bias = torch.nn.Parameter(device.tensor(VALUES[2], torch.float32))
        fresh.load_state_dict(WAYS["weights-only"](module.state_dict()))
        yield check_equal("another module takes the buffers", fresh.running_mean, VALUES[1])
        yield check_equal("and the parameters", fresh.bias, VALUES[2])

    expect.that("state-dict", state_dict, OracleKind.INDEPENDENT, using=using, needs=[Capability.INPLACE])
