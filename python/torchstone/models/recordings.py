"""Reads and writes recordings. A recording may come from anyone: all of it is checked, and none evaluated."""

import json
import math
import os
import re
from pathlib import Path
from typing import Any

import msgspec

from torchstone.core.errors import UsageError, suggestion
from torchstone.models.format import (
    CONSTANTS,
    DTYPES,
    FORMAT,
    INDEX_DTYPES,
    MOST_BYTES,
    MOST_CALLS,
    MOST_CHARACTERS,
    MOST_ELEMENTS,
    NAME,
    OVERLOAD,
    Complex,
    Constant,
    RecordedCall,
    Recording,
    Tensor,
    leaves,
)

SHIPPED = Path(__file__).with_name("shipped")

_MOST_SHOWN = 300


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.json"))


def load(file_or_name: str) -> Recording:
    """A shipped model's name always means that model; `./NAME` is a file."""
    names = shipped_names()
    path = SHIPPED / f"{file_or_name}.json" if file_or_name in names else Path(file_or_name)
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except FileNotFoundError:
        advice = suggestion(file_or_name, names) or f"; the shipped models are {', '.join(names)}"
        raise UsageError(f"{file_or_name!r} is neither a file nor a shipped model{advice}") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    return decode(content, file_or_name)


def decode(content: bytes, source: str) -> Recording:
    if len(content) > MOST_BYTES:
        raise UsageError(f"{source}: a recording can have at most {MOST_BYTES // 2**20} MiB")
    try:
        document = json.loads(content, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source} is not valid JSON: {error}") from None
    if not isinstance(document, dict) or "format" not in document or "calls" not in document:
        raise UsageError(f"{source} is not a recording; `torchstone record` makes one")
    if type(version := document["format"]) is int and version != FORMAT:
        advice = "; upgrade Torchstone, or record it again" if version > FORMAT else ""
        raise UsageError(f"{source} has format {version}, and this release reads format {FORMAT}{advice}")
    if isinstance(calls := document["calls"], list) and len(calls) <= MOST_CALLS:
        document["calls"] = [_read_call(call, number, source) for number, call in enumerate(calls, 1)]
    try:
        recording = msgspec.convert(document, Recording)
    except ValueError as error:
        raise UsageError(f"{source}: {str(error)[:_MOST_SHOWN]}") from None
    if problem := _name_problem(recording.name):
        raise UsageError(f"{source}: {problem}")
    for field in ("description", "torch", "device"):
        if not getattr(recording, field).isprintable():
            raise UsageError(f"{source}: `{field}` must be one line of printable text")
    return recording


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key[:MOST_CHARACTERS]!r} occurs twice in one object")
        found[key] = value
    return found


def _read_call(given: object, number: int, source: str) -> RecordedCall:
    try:
        call = msgspec.convert(given, RecordedCall)
        problem = call_problem(call)
    except ValueError as error:
        problem = str(error)[:_MOST_SHOWN]
    if problem:
        op = given.get("op") if isinstance(given, dict) else None
        named = f" ({op[:_MOST_SHOWN]})" if isinstance(op, str) else ""
        raise UsageError(f"{source}: call {number}{named}: {problem}")
    return call


def _name_problem(name: str) -> str | None:
    if re.fullmatch(NAME, name) and len(name) <= MOST_CHARACTERS:
        return None
    return (
        f"the name {name!r} becomes part of ids, so it must start with a letter or digit, and have at most "
        f"{MOST_CHARACTERS} of those and of `_.+-`"
    )


def call_problem(call: RecordedCall) -> str | None:
    """What is wrong with a call, beyond what the types of the format say."""
    if not re.fullmatch(OVERLOAD, call.op):
        return "an operator is written aten::NAME or aten::NAME.OVERLOAD"
    for keyword in call.kwargs:
        if not (keyword.isascii() and keyword.isidentifier() and len(keyword) <= MOST_CHARACTERS):
            return f"{keyword[:MOST_CHARACTERS]!r} is not the name of an argument"
    tensors: list[Tensor] = []
    for leaf in leaves(call):
        if isinstance(leaf, Tensor):
            if problem := _tensor_problem(leaf) or _relation_problem(leaf, tensors, call):
                return f"tensor {len(tensors)}: {problem}"
            tensors.append(leaf)
        elif problem := _scalar_problem(leaf):
            return problem
    if call.backward and not any(tensor.requires_grad for tensor in tensors):
        return "it has `backward`, and no tensor with `requires_grad`"
    return None


def _scalar_problem(leaf: object) -> str | None:
    match leaf:
        case Constant(name) if name not in CONSTANTS:
            return f"unknown constant {name[:MOST_CHARACTERS]!r}{suggestion(name[:100], CONSTANTS)}"
        case int() if not -(2**63) <= leaf < 2**64:
            return "an integer does not fit in 64 bits"
        case float() if not math.isfinite(leaf):
            return "a number is not finite; the constants `inf`, `-inf` and `nan` stand for those"
        case Complex(real, imag) if not (math.isfinite(real) and math.isfinite(imag)):
            return "a complex number is not finite"
        case str() if not (leaf.isascii() and leaf.isprintable()):
            return f"the string {leaf!r} is not printable ASCII"
    return None


def _tensor_problem(tensor: Tensor) -> str | None:
    shape, strides = tensor.shape, tensor.strides
    if tensor.dtype not in DTYPES:
        return f"unknown dtype {tensor.dtype[:MOST_CHARACTERS]!r}{suggestion(tensor.dtype[:100], DTYPES)}"
    if math.prod(max(size, 1) for size in shape) > MOST_ELEMENTS:
        return f"the shape {list(shape)} has more than {MOST_ELEMENTS:,} elements"
    if strides is not None:
        if len(strides) != len(shape):
            return f"{len(strides)} strides for {len(shape)} dimensions"
        if sum(max(size - 1, 0) * step for size, step in zip(shape, strides, strict=True)) >= MOST_ELEMENTS:
            return f"the strides {list(strides)} span more than {MOST_ELEMENTS:,} elements"
    if tensor.range is not None:
        if tensor.dtype not in INDEX_DTYPES:
            return f"only indices have a range, and it is {tensor.dtype}"
        bound = 2**31 if tensor.dtype == "int32" else 2**63
        if not -bound <= tensor.range[0] <= tensor.range[1] < bound:
            return f"its range is not a least and a greatest {tensor.dtype}"
    return None


def _relation_problem(tensor: Tensor, earlier: list[Tensor], call: RecordedCall) -> str | None:
    is_inexact = tensor.dtype.startswith(("float", "bfloat", "complex"))
    if tensor.requires_grad and not (call.backward and is_inexact):
        return "`requires_grad` is for floating-point and complex tensors, in a call with `backward`"
    if tensor.same_as is None:
        return None
    if not 0 <= tensor.same_as < len(earlier):
        return "`same_as` is not the position of an earlier tensor"
    if earlier[tensor.same_as] != msgspec.structs.replace(tensor, same_as=None):
        return f"`same_as` must name its first occurrence, and tensor {tensor.same_as} differs from it"
    return None


def encode(recording: Recording) -> bytes:
    """One call on each line, so that two recordings can be compared with `diff`."""
    head = msgspec.structs.asdict(recording)
    calls = b",\n".join(map(msgspec.json.encode, head.pop("calls")))
    fields = b"".join(b'"%s": %s,\n' % (key.encode(), json.dumps(x).encode()) for key, x in head.items())
    return b'{\n%s"calls": [\n%s\n]\n}\n' % (fields, calls)


def write(recording: Recording, path: str | os.PathLike[str]) -> None:
    """Writes only what `load` accepts, and leaves an earlier file as it is unless all is written."""
    content = encode(recording)
    decode(content, f"cannot write {path}")
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        try:
            draft.write_bytes(content)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
