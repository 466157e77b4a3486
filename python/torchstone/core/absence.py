"""Tells a backend's "not implemented" from its bugs."""

import re

from torchstone.core.results import Failure, Missing, Record
from torchstone.core.vocabulary import Symptom

_TYPES = re.compile(r"NotImplemented|Un(implemented|supported)|NotSupported|Op(erator)?NotFound")
_WORDS = re.compile(
    r"(not|n't) (yet |currently |been )*(implement|support)|no support|unimplemented"
    r"|unsupported(?! operation:)|Could not run|not linked with support|has not registered"
    r"|(should|please) register|is not a DeviceAllocator|when none is available",
    re.I,
)
#: Python raises these for a slip in a kernel, often with such words: "unsupported operand type(s)".
_SLIPS = re.compile(r"(Type|Attribute|Key|Index|Name|UnboundLocal|\w*NotFound)Error|UFunc")
#: A function that is missing from the device's module.
_NO_FUNCTION = re.compile(
    r"AttributeError: (module '[\w.]+'|(type object )?'\w*Module'( object)?) has no attr"
)
_OVERLOAD = re.compile(r"aten::\w+(\.\w+)?")
_NO_KERNEL = re.compile(r"aten::\w+|\w+_overrideable")


def is_absent(failure: Failure) -> bool:
    """Whether the backend said that it does not have something."""
    if failure.symptom is not Symptom.RAISED:
        return False
    kind, _, text = failure.own_message.partition(": ")
    return bool(_TYPES.search(kind) or (_WORDS.search(text) and not _SLIPS.search(kind)))


def refuses_dtype(failure: Failure) -> bool:
    """As `is_absent`, but some backends, such as MPS, refuse a whole dtype with a `TypeError`."""
    message = failure.own_message
    named = re.search(r"\b(dtype|b?float\d+|u?int\d+|complex\d+)\b", message) and re.search(
        r"\bsupport", message
    )
    return is_absent(failure) or (message.startswith("TypeError") and bool(named))


def lacks_function(failure: Failure) -> bool:
    return failure.symptom is Symptom.RAISED and bool(_NO_FUNCTION.match(failure.own_message))


def names_a_kernel(failure: Failure) -> bool:
    return is_absent(failure) and bool(_NO_KERNEL.search(failure.own_message))


def is_only_missing(record: Record) -> bool:
    """Whether the case failed, and for no other reason than that the backend lacks something."""
    return bool(record.failures) and all(map(is_absent, record.failures))


def missing_kernels(record: Record) -> list[Missing]:
    """All that the case needs and the backend lacks; in older results, what its errors name."""
    if record.missing:
        return record.missing
    named = (_OVERLOAD.search(failure.own_message) for failure in record.failures if is_absent(failure))
    return [Missing(name) for name in sorted({found[0] for found in named if found})]
