"""Every operator of the installed torch, with the calls that there are for it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import torch

from torchstone import dtypes, ids
from torchstone.cases import opinfo
from torchstone.cases.calls import Call
from torchstone.cases.draw import Draw
from torchstone.cases.registry import SOURCES, TRAITS, Axis, Source, Traits
from torchstone.discovery import import_all
from torchstone.errors import unknown

#: How many of OpInfo's samples stand in for the typical calls of an operator that has no family.
_STAND_INS = 4
#: The device types for which OpInfo has dtypes of their own.
_LISTED = ("cuda", "xpu", "mps", "hpu")


class Operator:
    def __init__(self, info: opinfo.OpInfo) -> None:
        self.info = info
        self.name: str = info.name
        variant = info.variant_test_name
        self.full_name: str = f"{self.name}.{variant}" if variant else self.name
        self._names = tuple(dict.fromkeys((self.name, self.full_name)))
        self.traits = Traits(**{k: v for name in self._names for k, v in TRAITS.get(name, {}).items()})
        self.function: Callable[..., Any] = self.traits.function or info.op or info.method_variant

    def __repr__(self) -> str:
        return self.full_name

    def dtypes(self, device_type: str) -> list[torch.dtype]:
        """The dtypes that OpInfo lists for this device type, or else for the CPU."""
        listed = self.info.dtypesIf.get(device_type) if device_type in _LISTED else None
        supported = self.info.supported_dtypes("cpu") if listed is None else listed
        model = self.traits.dtypes_of
        candidates = catalogue()[model].dtypes(device_type) if model else dtypes.ALL
        return [dtype for dtype in candidates if dtype in supported]

    def backward_dtypes(self, device_type: str) -> list[torch.dtype]:
        """Its `dtypes`, less those in which OpInfo says that this device type has no backward."""
        if device_type not in _LISTED:
            return self.dtypes(device_type)
        listed = self.info.supported_backward_dtypes(device_type)
        return [dtype for dtype in self.dtypes(device_type) if dtype in listed]

    def absence(self, device_type: str) -> str | None:
        """Why there are no cases for this operator on such a device."""
        if self.traits.excluded:
            return self.traits.excluded
        if self.traits.devices and device_type not in self.traits.devices:
            return f"it exists only on {', '.join(self.traits.devices)}"
        if self.name.endswith("_for_cpu") and device_type != "cpu":
            return "it exists only on cpu"
        return None if self.dtypes(device_type) else f"OpInfo lists no dtype for it on {device_type}"

    def has_derivatives(self, dtype: torch.dtype, *kinds: str) -> bool:
        """Whether OpInfo lists backward in this dtype, and these kinds (`gradgrad`, `forward_ad`) too."""
        supported = all(getattr(self.info, f"supports_{kind}") for kind in ("autograd", *kinds))
        return supported and not self.traits.random and dtype in self.info.backward_dtypes

    @cached_property
    def forms(self) -> dict[str, Callable[..., Any]]:
        """The other ways to call the operator."""
        known = {
            "method": self.info.method_variant,
            "inplace": self.traits.inplace or self.info.inplace_variant,
            "out": self.function if self.info.supports_out else None,
        }
        return {form: call for form, call in known.items() if call and form not in self.traits.without}

    def _sources(self, axis: str, dtype: torch.dtype) -> list[Source]:
        found = ((name, s) for name in self._names for s in SOURCES.get((name, axis), ()))
        return [s for name, s in found if s.covers(dtype) and (s.variants or name == self.full_name)]

    @cached_property
    def has_family(self) -> bool:
        """False of an operator that is new in this torch."""
        return any(name in TRAITS or (name, "typical") in SOURCES for name in self._names)

    def has(self, axis: Axis, dtype: torch.dtype) -> bool:
        """Whether the operator's family supplies calls for this axis."""
        return bool(self._sources(axis, dtype))

    def calls(self, axis: Axis, dtype: torch.dtype, salt: str = "") -> Iterator[Call]:
        """The family's calls. Another `salt` gives the same calls on other data."""
        sources = self._sources(axis, dtype)
        if axis == "typical" and not sources:
            samples = self.samples(dtype, salt)
            samples.sort(key=lambda call: -sum(operand.size for operand in call.operands))
            yield from samples[:_STAND_INS]
        draw = Draw(f"{self.full_name}/{dtypes.name_of(dtype)}/{axis}/{salt}")
        for source in sources:
            yield from map(self.bind, source.generate(self, dtype, draw))

    def samples(self, dtype: torch.dtype, salt: str = "") -> list[Call]:
        """OpInfo's `sample_inputs`."""
        return self._from_opinfo(self.info.sample_inputs_func, dtype, salt)

    def reference_samples(self, dtype: torch.dtype) -> list[Call]:
        """OpInfo's `reference_inputs`."""
        return self._from_opinfo(self.info.reference_inputs_func, dtype, "reference")

    def _from_opinfo(self, generate: Callable[..., Any], dtype: torch.dtype, salt: str) -> list[Call]:
        found: Iterable[Call | None] = opinfo.samples(
            self.info, generate, dtype, ids.seed(self.full_name, dtype, salt)
        )
        if adapt := self.traits.adapt_sample:
            found = [adapt(call) for call in found if call]
        return [self.bind(call) for call in found if call]

    def follow(self, replacements: Mapping[int, Any]) -> None:
        """Call these functions instead of those with these ids."""
        self.forms = {form: replacements.get(id(call), call) for form, call in self.forms.items()}
        self.function = replacements.get(id(self.function), self.function)

    def bind(self, call: Call) -> Call:
        call.op, call.function = self, self.function
        return call


@cache
def catalogue() -> dict[str, Operator]:
    """The operators by full name, in that order."""
    infos = opinfo.database()
    import_all("torchstone.cases.families")
    return {op.full_name: op for op in sorted(map(Operator, infos), key=lambda op: op.full_name)}


def _look_up(path: str) -> Any:
    found: Any = torch
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


@cache
def pytorch_functions() -> dict[str, Any]:
    """The operators' Python functions and methods by path, as they are before any backend loads."""
    names = {op.name for op in catalogue().values()}
    paths = [f"{owner}{name}{suffix}" for name in names for owner in ("", "Tensor.") for suffix in ("", "_")]
    return {path: found for path in paths if callable(found := _look_up(path))}


@contextmanager
def following_patches() -> Iterator[None]:
    """Some backends replace PyTorch's Python functions as they load. Users call those, and so must cases."""
    before = pytorch_functions()
    yield
    if replacements := {id(old): new for path, old in before.items() if (new := _look_up(path)) is not old}:
        for op in catalogue().values():
            op.follow(replacements)


@cache
def _spellings() -> dict[str, list[Operator]]:
    found: dict[str, list[Operator]] = {}
    for op in catalogue().values():
        for name in {op.name, op.full_name}:
            found.setdefault(name, []).append(op)
    for op in catalogue().values():
        for alias in op.info.aliases or ():
            found.setdefault(alias.name, found[op.name])
    for name, operators in sorted(found.items(), reverse=True):
        found.setdefault(name.lower(), operators)
    return found


def resolve(name: str) -> list[Operator]:
    """The operators that `div`, `div.floor_rounding`, `torch.div`, `aten::div` or `div.Tensor` means."""
    text = bare = name.strip()
    for prefix in ("torch.ops.aten.", "aten::", "aten.", "torch.Tensor.", "Tensor.", "torch."):
        if bare.lower().startswith(prefix.lower()):
            bare = bare[len(prefix) :]
            break
    candidates = [text, bare]
    packet, _, overload = bare.rpartition(".")
    if packet.isidentifier() and overload.lower() in _overloads(packet):
        candidates.append(packet)
    for candidate in candidates:
        for spelling in (candidate, candidate.replace("_", ".", 1), f"nn.functional.{candidate}"):
            if found := _spellings().get(spelling) or _spellings().get(spelling.lower()):
                return found
    raise unknown("operator", name, {n for op in catalogue().values() for n in (op.name, op.full_name)})


def _overloads(packet: str) -> list[str]:
    found: Any = getattr(torch.ops.aten, packet.lower(), None)
    return [name.lower() for name in found.overloads()] if hasattr(found, "overloads") else []
