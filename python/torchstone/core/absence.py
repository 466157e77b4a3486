"""Tells a backend's "not implemented" from its bugs, by the type and the words of what it raised."""

import re
from functools import lru_cache

from torchstone.core.results import THEN, Failure, Missing, Record
from torchstone.core.vocabulary import Symptom

#: The reason in `Record.unverified` for an overload that no public operator has to end in.
NO_KERNEL = "the backend has no kernel for this overload, and need not have one"

_DTYPE = (
    r"\b(b?float\d+(_\w+)?|u?int\d+|(bf|fp?)(16|32|64)|complex(\d+|half|float|double)?"
    r"|half|double|float|long|bool|d(ata ?)?types?|scalar ?types?)\b"
)
_TYPES = re.compile(
    r"NotImplemented|Unimplemented|Unsupported(?!Operation$)|NotSupported|Op(erator)?NotFound"
)
_WORDS = re.compile(
    r"(not|n't) (yet |currently |been )*(implement|support)|no support|unimplemented"
    r"|unsupported(?! operation:)|Could not run '|not linked with support|has not registered"
    r"|(should|please) register|is not a DeviceAllocator|when none is available"
    r"|missing kernel|no (kernel|implementation|lowering) (\w+ ){0,2}for\b"
    rf"|only supports? {_DTYPE}|\bonly {_DTYPE}.{{0,40}} (is|are) supported",
    re.I,
)
#: Python raises these for a slip in a kernel, often with such words: "unsupported operand type(s)".
_SLIPS = re.compile(
    r"(Type|Attribute|Key|Index|Name|UnboundLocal|Import|OS|Permission|\w*NotFound)Error|UFunc|UnsupportedOp"
)
#: With such words PyTorch, NumPy or a driver refuses what a kernel has done. No new kernel would help.
_MISUSES = re.compile(
    r"out of meta tensor|cannot be called on meta tensors|negative strides are not"
    r"|operator, (with .* )?is not"
    r"|on a bool tensor is not|\.numpy\(\) is not supported|ufunc '|unsupported operand|can't convert np\."
    r"|not supported between instances|object does not support|\b(CUDA|HIP) error:"
)
#: MPS refuses a whole dtype with a `TypeError`, and so does `Tensor.numpy`.
_NO_DTYPE = re.compile(rf"(?=.*{_DTYPE}).*((not|n't) support|unsupported)", re.I)
#: A function that is missing from the device's module.
_NO_FUNCTION = re.compile(
    r"AttributeError: (module '[\w.]+'|(type object )?'\w*Module'( object)?) has no attr"
)
_OVERLOAD = re.compile(r"aten::\w+(\.\w+)?|\b\w+_overrideable\b")
_NO_ENTRY = re.compile(r"Could not run '(\w+::[\w.]+)' with arguments from the '(\w+)' backend")
#: These dispatch keys have kernels of their own, under the same names as those for dense tensors.
_OTHER_LAYOUT = re.compile(r"Sparse|Quantized|Nested|Mkldnn")
_UNPLACED_DTYPE = re.compile(r"[^:]*: (\w+) raises (.*)")


@lru_cache(maxsize=4096)
def says_absent(message: str) -> bool:
    """Whether an exception, as `describe_exception` gives it, says that the backend lacks something."""
    kind, _, text = message.partition(": ")
    if _MISUSES.search(text):
        return False
    if kind == "TypeError":
        return bool(_NO_DTYPE.match(text))
    return bool(_TYPES.search(kind) or (_WORDS.search(text) and not _SLIPS.search(kind)))


def is_absent(failure: Failure) -> bool:
    """Whether the backend said that it does not have something."""
    return failure.symptom is Symptom.RAISED and says_absent(failure.own_message)


#: A refused dtype is absent like anything else.
refuses_dtype = is_absent


def lacks_function(failure: Failure) -> bool:
    return failure.symptom is Symptom.RAISED and bool(_NO_FUNCTION.match(failure.own_message))


def names_a_kernel(failure: Failure) -> bool:
    return is_absent(failure) and bool(_OVERLOAD.search(failure.own_message))


def is_only_missing(record: Record) -> bool:
    """Whether the case failed, and for no other reason than that the backend lacks something."""
    return bool(record.failures) and all(map(is_absent, record.failures))


def is_from_dispatcher(message: str) -> bool:
    """Whether these are PyTorch's words for an overload that nothing is registered for."""
    return bool(_NO_ENTRY.search(message)) or "_overrideable" in message


def other_layout(message: str) -> tuple[str, str] | None:
    """The overload and the dispatch key that lacks it, if that is not the one for dense tensors."""
    found = _NO_ENTRY.search(message)
    return (found[1], found[2]) if found and _OTHER_LAYOUT.match(found[2]) else None


def overload_in(message: str) -> str | None:
    """The overload for dense tensors that an exception names."""
    if found := _NO_ENTRY.search(message):
        return None if other_layout(message) else found[1]
    found = _OVERLOAD.search(message)
    return f"aten::{found[0].removeprefix('aten::').removesuffix('.default')}" if found else None


def named_by(failure: Failure) -> Missing | None:
    """What the failure's own words say is missing."""
    if not is_absent(failure):
        return None
    if overload := overload_in(failure.own_message):
        return Missing(overload)
    found = _UNPLACED_DTYPE.match(failure.message.partition(THEN)[0]) if failure.unplaced else None
    return Missing("", found[1]) if found and says_absent(found[2]) else None


def missing_kernels(record: Record) -> list[Missing]:
    """All that the case needs and the backend lacks; in older results, what its errors name."""
    return record.missing or sorted({found for found in map(named_by, record.failures) if found})
