"""Applies a profile to PyTorch's test machinery, in a worker that has loaded the backend.

What this torch can do itself goes into one call of `set_test_configs`. Each test that is made nonetheless
is held against the profile again, which stands in for the options that this torch lacks or ignores.
"""

import importlib
import os
from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch.testing._comparison import default_tolerances

from torchstone.core import dtypes
from torchstone.core.results import Failure
from torchstone.core.vocabulary import Hardware, Symptom
from torchstone.device.device import Device
from torchstone.judge.findings import Findings
from torchstone.profile.claims import Claims
from torchstone.profile.model import Exclusion
from torchstone.runner.external.messages import SUBCASE, ForeignSetup, Listed

_PREFIX = "PYTORCH_TESTING_DEVICE_"


def _helpers(name: str) -> Any:
    return importlib.import_module(f"torch.testing._internal.{name}")


def _parameters(function: Any) -> dict[str, Any]:
    """PyTorch keeps a generated test's operator and dtype as the default of an argument."""
    while function is not None:
        for default in getattr(function, "__defaults__", None) or ():
            if isinstance(default, dict):
                return default
        function = getattr(function, "__wrapped__", None)
    return {}


class Configuration:
    def __init__(self, setup: ForeignSetup, device: Device) -> None:
        self._setup, self._device, self._profile = setup, device, setup.profile
        self._claims, kind = Claims(setup.profile), device.torch.type
        # Before 2.16 PyTorch knows such a device only as `privateuse1` here, whatever its name.
        custom = kind == torch._C._get_privateuse1_backend_name()
        names = f"{kind},privateuse1" if custom else kind
        os.environ.pop(f"{_PREFIX}EXCEPT_FOR", None)
        os.environ.update({f"{_PREFIX}ONLY_FOR": names, f"{_PREFIX}FOR_CUSTOM": names if custom else ""})
        if device.torch.index:
            torch.accelerator.set_device_index(device.torch.index)

        self._types = _helpers("common_device_type")
        base = getattr(self._types, f"{'PrivateUse1' if custom else kind.upper()}TestBase", None)
        if hasattr(base, "set_test_configs"):
            base.set_test_configs(  # type: ignore[union-attr]
                op_allowlist=self._profile.operators,
                test_exclusions=self._exclusions(),
                op_overrides=self._overrides() or None,
            )
        elif overrides := self._overrides():
            for info in _helpers("common_methods_invocations").op_db:
                info.decorators = (*info.decorators, *overrides.get(info.full_name, ()))

    def _exclusions(self) -> dict[str, Any] | None:
        """Not those of dtypes: for one, 2.13 drops the whole method, and 2.14 keeps `@ops` tests."""
        whole = [x for x in self._profile.exclusions if x.test_class and x.dtypes is None]
        found: dict[str, Any] = {}
        for exclusion in sorted(whole, key=lambda exclusion: exclusion.tests is None):
            name = str(exclusion.test_class)
            found[name] = [*found.get(name, ()), *exclusion.tests] if exclusion.tests else "*"
        return found or None

    def _overrides(self) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        for tolerance in self._profile.tolerances:
            types = list(map(dtypes.parse, tolerance.dtypes)) if tolerance.dtypes else list(dtypes.INEXACT)
            for name in tolerance.operators:
                widen = self._widening(tolerance.factor, types)
                found.setdefault(name, []).append(_helpers("opinfo.core").DecorateInfo(widen))
        return found

    def _widening(self, factor: float, types: list[torch.dtype]) -> Callable[[Any], Any]:
        """`toleranceOverride`, but keeping any wider one that the operator has already."""

        def widen(test: Any) -> Any:
            table = dict(getattr(test, "tolerance_overrides", {}))
            for dtype in types:
                (rtol, atol), had = default_tolerances(dtype), table.get(dtype, self._types.tol(0, 0))
                table[dtype] = self._types.tol(max(had.atol, factor * atol), max(had.rtol, factor * rtol))
            return self._types.toleranceOverride(table)(test)

        return widen

    def describe(self, name: str, item: pytest.Item) -> Listed | None:
        """None for a test of other hardware than was asked for."""
        owner: Any = getattr(item, "cls", None)
        for_device = owner is not None and issubclass(owner, self._types.DeviceTypeTestBase)
        # PyTorch's own filter drops a class that has no classification, without a word.
        stated = getattr(getattr(owner, "hw_classification", None), "name", None)
        if (stated or (Hardware.ACCELERATOR if for_device else Hardware.GENERIC)) not in self._setup.hardware:
            return None
        written = owner and (owner.__bases__[-1] if for_device else owner).__name__
        if written in self._profile.upstream.bypass_device_restrictions:
            owner.bypass_device_restrictions = True

        function = getattr(owner, item.name, None)
        parameters = _parameters(function)
        given = parameters.get("dtype", parameters.get("dtypes"))
        types = [x for x in (given if isinstance(given, tuple | list) else [given]) if x in dtypes.ALL]
        op, full_name = (getattr(parameters.get("op"), key, None) for key in ("name", "full_name"))
        method, type_names = getattr(function, "__name__", item.name), set(map(dtypes.name_of, types))

        def meets(x: Exclusion) -> bool:
            return (
                (x.test_class == written if x.test_class else not (x.suite or x.tests))
                and (x.tests is None or method in x.tests)
                and (x.operators is None or full_name in x.operators)
                and (x.dtypes is None or not type_names.isdisjoint(x.dtypes))
            )

        reason = self._claims.unclaimed_reason(operator=full_name, using=types)
        reason = reason or next((x.text for x in self._profile.exclusions if meets(x)), None)
        return Listed(name, op, full_name, dtypes.name_of(types[0]) if types else None, reason)

    def control(self) -> Findings:
        """PyTorch's comparison accepts what the device holds, and refuses it with one element changed."""
        compare, dtype = _helpers("common_utils").TestCase().assertEqual, self._claims.probe_dtype
        there = self._device.tensor([1, 0, 1], dtype)

        def refuses(values: list[int]) -> bool:
            return self._device.refuses(lambda: compare(there.cpu(), torch.tensor(values, dtype=dtype)))

        held = not refuses([1, 0, 1]) and refuses([1, 0, 0])
        wrong = Failure(SUBCASE, Symptom.PROPERTY, "assertEqual does not tell right values from wrong ones")
        return Findings(ran=[SUBCASE], checks=2, failures=[] if held else [wrong])
