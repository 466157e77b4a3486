"""One operator: its OpInfo or its ATen overload, with what its family declares."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import torch

from torchstone.catalogue import opinfo
from torchstone.catalogue.aten import Aten
from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.family import EXTRA_CALLS, FAMILIES, Axis, Generator
from torchstone.catalogue.limitations import LIMITATIONS, Limitation
from torchstone.catalogue.traits import TRAITS, Traits
from torchstone.core import dtypes, ids
from torchstone.core.promotion import category

#: How many of OpInfo's samples stand in for the typical calls of an operator that has no family.
_STAND_INS = 4
#: The device types for which OpInfo has dtypes of their own.
_LISTED = ("cuda", "xpu", "mps", "hpu")


class Operator:
    def __init__(self, info: opinfo.OpInfo, others: Mapping[str, "Operator"]) -> None:
        self.info, self._others = info, others
        #: Set for an operator that OpInfo lacks.
        self.aten = info if isinstance(info, Aten) else None
        self.name: str = info.name
        variant = info.variant_test_name
        self.full_name: str = f"{self.name}.{variant}" if variant else self.name
        self._names = tuple(dict.fromkeys((self.name, self.full_name)))
        shared = FAMILIES.get(self.name)
        #: None for an operator that is new in this torch.
        self.family = FAMILIES.get(self.full_name) or (shared if shared and shared.variants else None)
        self.traits = self.family.traits() if self.family else Traits()
        for name in filter(TRAITS.__contains__, self._names):
            self.traits = self.traits.joined(TRAITS[name], self.full_name)
        self.function: Callable[..., Any] = self.traits.function or info.op or info.method_variant

    def __repr__(self) -> str:
        return self.full_name

    def dtypes(self, device_type: str) -> list[torch.dtype]:
        """The dtypes that OpInfo lists for this device type, or else for the CPU."""
        listed = self.info.dtypesIf.get(device_type) if device_type in _LISTED else None
        supported = self.info.supported_dtypes("cpu") if listed is None else listed
        model = self.traits.dtypes_of
        candidates = self._others[model].dtypes(device_type) if model else dtypes.ALL
        return [dtype for dtype in candidates if dtype in supported]

    def is_defined_in(self, dtype: torch.dtype) -> bool:
        """OpInfo lists, say, an integer `batch_norm` for MPS, whose result nothing documents."""
        return category(dtype) in {category(x) for device in ("cpu", "cuda") for x in self.dtypes(device)}

    def backward_dtypes(self, device_type: str) -> list[torch.dtype]:
        """Its `dtypes`, less those in which OpInfo says that this device type has no backward."""
        if device_type not in _LISTED:
            return self.dtypes(device_type)
        listed = self.info.supported_backward_dtypes(device_type)
        return [dtype for dtype in self.dtypes(device_type) if dtype in listed]

    def exclusion_reason(self, device_type: str) -> str | None:
        """Why there are no cases for this operator on such a device."""
        if self.traits.excluded:
            return self.traits.excluded
        if self.traits.devices and device_type not in self.traits.devices:
            return f"it exists only on {', '.join(self.traits.devices)}"
        if self.name.endswith("_for_cpu") and device_type != "cpu":
            return "it exists only on cpu"
        if self.aten and not (self.dtypes(device_type) and (self.aten.on_cpu or device_type != "cpu")):
            return f"{device_type} has no kernel for it"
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
        return {form: call for form, call in known.items() if call and form not in self._left_out}

    @cached_property
    def limitations(self) -> list[Limitation]:
        own = [limitation for name in self._names for limitation in LIMITATIONS.get(name, ())]
        return [*self.family.limitations(self), *own] if self.family else own

    @cached_property
    def _left_out(self) -> dict[str, list[Limitation]]:
        whole = [limitation for limitation in self.limitations if not limitation.part]
        return {axis: [x for x in whole if axis in x.axes] for each in whole for axis in each.axes}

    def leaves_out(self, what: str, dtype: torch.dtype) -> bool:
        """Whether a limitation removes this axis or suite."""
        return what in self._left_out and any(x.covers(dtype) for x in self._left_out[what])

    def extra_generators(self, axis: Axis) -> list[Generator]:
        """Those that `extra_calls` has added to its family's."""
        names = self._names if self.family is None or self.family.variants else [self.full_name]
        return [generate for name in names for generate in EXTRA_CALLS.get((name, axis), ())]

    def _generators(self, axis: Axis, dtype: torch.dtype) -> list[Generator]:
        if self.leaves_out(axis, dtype):
            return []
        found = self.extra_generators(axis)
        method = getattr(self.family, axis.replace("-", "_"), None)
        if self.family and method and self.family.supplies(axis, self, dtype):
            return [method, *found]
        return found

    def has(self, axis: Axis, dtype: torch.dtype) -> bool:
        """Whether the operator's family supplies calls for this axis."""
        return bool(self._generators(axis, dtype))

    def calls(self, axis: Axis, dtype: torch.dtype, salt: str = "") -> Iterator[Call]:
        """The family's calls. Another `salt` gives the same calls on other data."""
        generators = self._generators(axis, dtype)
        if axis == "typical" and not generators:
            samples = self.samples(dtype, salt)
            samples.sort(key=lambda call: -sum(operand.size for operand in call.operands))
            yield from samples[:_STAND_INS]
        draw = Draw(f"{self.full_name}/{dtypes.name_of(dtype)}/{axis}/{salt}")
        for generate in generators:
            yield from map(self.bind, generate(self, dtype, draw))

    def samples(self, dtype: torch.dtype, salt: str = "") -> list[Call]:
        """OpInfo's `sample_inputs`."""
        return [] if self.aten else self._from_opinfo(self.info.sample_inputs_func, dtype, salt)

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
        call.op, call.function = self, call.spelling.function if call.spelling else self.function
        return call
