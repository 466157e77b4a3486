"""DLPack hands over the tensor's own memory, rightly described."""

import ctypes
import gc
from functools import partial

import numpy as np
import torch
from torch import accelerator
from torch.utils import dlpack

from torchstone.judge import (
    Capability,
    OracleKind,
    array,
    check_equal,
    check_tensor,
    check_true,
    dtypes,
    exact,
    layouts,
    once,
)

VALUES = np.arange(24).reshape(4, 6) % 7
#: The codes of dlpack.h.
KINDS = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
CPU, CUDA, ROCM = 1, 2, 10


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def describes(capsule, x):
    """What another library would read in the capsule."""
    opener = ctypes.PYFUNCTYPE(ctypes.POINTER(DLTensor), ctypes.py_object, ctypes.c_char_p)
    told = opener(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor").contents
    kind = KINDS[dtypes.name_of(x.dtype).rstrip("0123456789")]
    yield check_true("it names the dtype", (told.code, told.bits, told.lanes) == (kind, 8 * x.itemsize, 1))
    known = {"cpu": [CPU], "cuda": [CUDA, ROCM]}.get(x.device.type)
    named = told.device_type in known if known else told.device_type != CPU
    yield check_true("it names the device", named and told.device_id == (x.device.index or 0))
    yield check_true("it has the shape", told.shape[: told.ndim] == list(x.shape))
    if x.numel():
        strides = tuple(told.strides[: told.ndim]) if told.strides else layouts.dense_strides(tuple(x.shape))
        yield check_true("it has the strides", strides == x.stride())
        yield check_true("it points at the first element", told.data + told.byte_offset == x.data_ptr())


def round_trip(device, operand):
    x = device.upload(operand)
    capsule = dlpack.to_dlpack(x)
    yield from describes(capsule, x)
    back = dlpack.from_dlpack(capsule)
    yield from check_tensor(device, "the imported tensor", back, exact(operand.data, operand.dtype))
    if not operand.layout.overlaps:
        other = operand.with_values(operand.data == 0)
        back.copy_(device.tensor(other.data, other.dtype))
        yield check_equal("the exporter sees a write to it", x, other.data)


def outlives_the_exporter(device, dtype):
    capsule = dlpack.to_dlpack(device.tensor(VALUES, dtype))
    gc.collect()
    others = [device.tensor(VALUES + 1, dtype) for _ in range(8)]
    yield check_equal("the capsule keeps the memory", dlpack.from_dlpack(capsule), VALUES)
    yield check_equal("which nothing else is given", others[0], VALUES + 1)


def protocol(device, dtype):
    x = device.tensor(VALUES, dtype)
    view, copy = torch.from_dlpack(x), torch.from_dlpack(x, copy=True)
    x.zero_()
    yield from check_tensor(device, "the shared tensor", view, exact(0 * VALUES, dtype))
    yield from check_tensor(device, "the copy", copy, exact(VALUES, dtype))


def given_back(device, dtype):
    gc.collect()
    before = accelerator.memory_allocated(device.torch.index)
    for consume in (dlpack.from_dlpack, lambda capsule: None):
        consume(dlpack.to_dlpack(device.tensor(VALUES, dtype)))
        accelerator.synchronize(device.torch.index)
        yield check_true("the memory is freed", accelerator.memory_allocated(device.torch.index) <= before)


def other_device(device, dtype):
    if (count := accelerator.device_count()) > 1:
        x = device.tensor(VALUES, dtype).to(f"{device.torch.type}:{(device.torch.index + 1) % count}")
        yield from describes(dlpack.to_dlpack(x), x)
        yield check_true("it is imported there", dlpack.from_dlpack(dlpack.to_dlpack(x)).device == x.device)


def operands(dtype):
    found = {dtypes.name_of(each): array(VALUES, each) for each in dtypes.COMMON}
    found |= {"empty": array(np.zeros((0, 3)), dtype), "0-dim": array(5, dtype)}
    for layout in (layouts.OFFSET, layouts.MISALIGNED, layouts.TRANSPOSED, layouts.STRIDED, layouts.SLICED):
        found[layout.name] = array(VALUES, dtype).laid_out(layout)
    found["broadcast"] = array(VALUES[[0, 0, 0]], dtype).laid_out(layouts.BROADCAST)
    return found


def lacks_protocol(device, dtype):
    return device.torch.type == torch._C._get_privateuse1_backend_name() and device.refuses(
        lambda: torch.empty(0, dtype=dtype, device=device.torch).__dlpack_device__()
    )


@once(needs=[Capability.DLPACK])
def test_dlpack(device, dtype, expect):
    """A capsule describes its tensor, and an imported tensor shares the memory, keeps it and frees it."""
    for label, operand in operands(dtype).items():
        needs = [Capability.INPLACE]
        if operand.layout is not layouts.PLAIN:
            needs.append(Capability.VIEWS)
        check = partial(round_trip, device, operand)
        expect.that(label, check, OracleKind.INDEPENDENT, using=[operand.dtype], needs=needs)
    expect.subcase(partial(outlives_the_exporter, device, dtype), "outlives-the-exporter")
    if lacks_protocol(device, dtype):
        expect.unverified("PyTorch's own `__dlpack_device__` knows no renamed device")
    else:
        expect.subcase(partial(protocol, device, dtype), "protocol", needs=[Capability.INPLACE])
    if not device.is_cpu:
        needs = [Capability.ACCELERATOR_API, Capability.MEMORY_STATS]
        expect.subcase(partial(given_back, device, dtype), "given-back", needs=needs)
        needs = [Capability.ACCELERATOR_API, Capability.SEVERAL_DEVICES]
        expect.subcase(partial(other_device, device, dtype), "other-device", needs=needs)
