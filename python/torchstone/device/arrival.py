"""Checks that operands reach the device as intended, before an operator is blamed for what it got."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from torchstone.accuracy.compare import compare
from torchstone.accuracy.expected import Expected, exact
from torchstone.core import dtypes
from torchstone.core.arrays import array, bits_of, decode, read
from torchstone.core.errors import describe_exception
from torchstone.core.layouts import PLAIN
from torchstone.core.placement import Placed, same_bytes, storage_of
from torchstone.core.tiling import Tiled
from torchstone.device.device import Device, Upload

UNPLACED, UNREAD = "the operand could not be placed", "the result could not be read"


def misplacement(device: Device, uploads: Iterable[Upload]) -> str | None:
    """Places each operand again, and says what is wrong with the first that does not arrive."""
    for upload in dict.fromkeys(uploads):
        try:
            placed = device.place(upload.operand, upload.layout, noted=False)
            fault = _wrong_metadata(device, placed) or _wrong_values(placed)
            fault = fault or _unwritable(device, placed, upload.is_target)
        except Exception as error:
            fault = f"raises {describe_exception(error)}"
        if fault:
            layout = "" if upload.layout is PLAIN else f" in the layout {upload.layout.name}"
            return f"{UNPLACED}: {dtypes.name_of(upload.operand.dtype)}{layout} {fault}"
    return None


def misreading(device: Device, results: Iterable[Expected]) -> str | None:
    """Says so if even the right results would not come back from the device as they are."""
    for result in results:
        if result.host or result.unspecified is True:
            continue
        right = array(result.values, result.dtype)
        with suppress(Exception):  # a kernel may still be able to make what cannot be uploaded
            placed = device.place(right, PLAIN, noted=False)
            if not _wrong_metadata(device, placed) and (fault := _wrong_values(placed)):
                return f"{UNREAD}: {dtypes.name_of(result.dtype)} {fault}"
    return None


def _wrong_metadata(device: Device, placed: Placed) -> str | None:
    tensor, operand = placed.tensor, placed.operand
    if not device.holds(tensor):
        return f"arrives on {tensor.device}"
    if tensor.dtype != operand.dtype:
        return f"arrives as {dtypes.name_of(tensor.dtype)}"
    if tensor.shape != operand.shape:
        return f"arrives with shape {list(tensor.shape)}, not {list(operand.shape)}"
    return None


def _wrong_values(placed: Placed) -> str | None:
    """A view that is only sizes and strides is right if its storage is. Reading it would judge the copy."""
    operand, tensor, sent = placed.operand, placed.tensor, placed.operand.data
    if isinstance(operand, Tiled):  # too large to decode
        is_view = placed.is_strided_view
        bits = storage_of(operand, placed.layout) if is_view else operand.bits
        return None if same_bytes(bits_of(placed.base if is_view else tensor), bits) else "comes back changed"
    if placed.is_strided_view:
        tensor, sent = placed.base, decode(storage_of(operand, placed.layout), operand.dtype)
    if operand.dtype in dtypes.FLOAT8:
        return None if np.array_equal(read(tensor).data, sent, equal_nan=True) else "comes back changed"
    wrong = compare(read(tensor), exact(sent, operand.dtype))
    return f"comes back changed: {wrong[0].message}" if wrong else None


def _unwritable(device: Device, placed: Placed, is_target: bool) -> str | None:
    if not is_target or placed.layout is PLAIN or placed.is_strided_view:
        return None
    operand = placed.operand
    other = array(operand.data == 0, operand.dtype)
    return None if device.writes_through(placed, other) else "is a view that cannot be written through"
