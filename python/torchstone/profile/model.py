"""The fields of a profile. docs/profiles.md describes each."""

import math
import re
from typing import Any, Literal

import msgspec

from torchstone.core.errors import UsageError
from torchstone.core.extent import Extent
from torchstone.core.numerics import Numerics
from torchstone.core.vocabulary import Capability, Symptom

#: The most that a tolerance can widen a bound. A greater error is a defect, and takes a waiver.
MOST_FACTOR = 16

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def parse_size(size: int | str) -> int:
    """The bytes in `2 GiB`, `500MB` or a plain number."""
    found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?)\s*([kmgt]i?)?b?", str(size).strip().lower())
    count = round(float(found[1]) * _UNITS[found[2] or ""]) if found else 0
    if count <= 0:
        raise UsageError(f'{size!r} is not a size; write for instance "2 GiB"')
    return count


def release_of(version: str) -> tuple[int, ...] | None:
    """The release that a version of torch is, or leads up to: (2, 17, 0) for `2.17.0.dev20270101+cpu`."""
    found = re.match(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", version)
    return tuple(map(int, found.groups())) if found else None


class Waiver(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Says that these subcases fail in these ways."""

    ids: tuple[str, ...]
    symptoms: tuple[Symptom, ...]
    reason: str
    link: str | None = None
    #: It covers only wrong elements whose first operand has a magnitude in this range.
    magnitudes: tuple[float, float] | None = None
    #: It covers the symptom `value` only up to this multiple of the bound.
    max_excess: float | None = None
    #: Names of the profile's environments in which it was recorded; by default, all.
    environments: tuple[str, ...] | None = None
    #: Patterns for the versions of torch in which alone it holds; by default, in all.
    torch: tuple[str, ...] | None = None
    #: Nobody has seen the failure yet, so its subcases may also pass.
    unconfirmed: bool = False
    #: By pattern, how far each symptom of a subcase may go. A subcase that none matches is not covered.
    extents: dict[str, Extent] | None = None
    #: The failure may leave the device unusable. With `fatal_index_checks`, its cases run alone.
    fatal: bool = False

    @property
    def text(self) -> str:
        return f"unconfirmed: {self.reason}" if self.unconfirmed else self.reason


class Exclusion(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Leaves out the cases that meet all of its keys."""

    reason: str
    suite: str | None = None
    #: A class of PyTorch's own tests, in the place of a suite.
    test_class: str | None = msgspec.field(default=None, name="class")
    tests: tuple[str, ...] | None = None
    operators: tuple[str, ...] | None = None
    dtypes: tuple[str, ...] | None = None

    @property
    def text(self) -> str:
        return f"excluded: {self.reason}"


class Tolerance(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Admits errors of up to `factor` times the bound."""

    operators: tuple[str, ...]
    factor: float
    reason: str
    dtypes: tuple[str, ...] | None = None

    def covers(self, operator: str | None, dtype: str | None) -> bool:
        return operator in self.operators and (self.dtypes is None or dtype in self.dtypes)

    @property
    def text(self) -> str:
        return f"{self.factor:g} times the bound for {', '.join(self.operators)}: {self.reason}"


class Upstream(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """For `torchstone upstream` alone."""

    bypass_device_restrictions: tuple[str, ...] = ()


class Profile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a backend declares about itself."""

    format: Literal[1] = 1
    dtypes: tuple[str, ...] | None = None
    operators: tuple[str, ...] | None = None
    memory_limit: int | str | None = None
    start_method: Literal["fork", "spawn"] | None = None
    capabilities: dict[Capability, bool] = msgspec.field(default_factory=dict)
    numerics: Numerics = Numerics()
    environments: dict[str, dict[str, str]] = msgspec.field(default_factory=dict)
    waivers: tuple[Waiver, ...] = ()
    #: For a backend that runs some of PyTorch's CPU kernels or formulas, and so has some of their defects.
    inherit_waivers: Literal["cpu"] | None = None
    device: str | None = None
    #: Each is `module`, or `module:function` for one to call as well.
    imports: tuple[str, ...] = ()
    exclusions: tuple[Exclusion, ...] = ()
    tolerances: tuple[Tolerance, ...] = ()
    cpu_fallback: Literal["allow", "forbid"] = "allow"
    #: A refused index may leave the device unusable for the rest of the process, as on CUDA.
    fatal_index_checks: bool = False
    #: The `backend` of `torch.compile` that is the device's own: a registered name, or `module:function`.
    compiler: str | None = None
    test_directories: tuple[str, ...] = ()
    upstream: Upstream = Upstream()
    #: If not, a waived subcase may pass in any environment, as suits a profile for many kinds of GPU.
    strict_waivers: bool = True
    #: The newest release of torch that the waivers account for.
    newest_torch: str | None = None
    #: `module:function`, to call after each call and each optimizer's step: a lazy device then computes.
    barrier: str | None = None
    #: `module:function`, to call with a seed, for a device that `torch.manual_seed` does not reach.
    seed: str | None = None
    #: How operands get their layouts; by default with `as_strided`, unless only slices can be written to.
    views_from: Literal["as_strided", "slices"] | None = None
    #: Operators in which a row's results have the same bits in any batch. Only these get such cases.
    batch_invariant: tuple[str, ...] = ()
    #: `module:function`, which takes an `ExportedProgram` and returns a callable. It stands for `compiler`.
    export_compiler: str | None = None
    #: The backend is a compiler for CPU tensors, so PyTorch's own eager kernels are not judged.
    compiler_only: bool = False

    def is_hosted_compiler(self, backend: str) -> bool:
        """Whether it names a compiler that has no device of its own."""
        return bool(self.compiler or self.export_compiler) and backend.partition(":")[0] == "cpu"


def from_json(table: dict[str, Any]) -> Profile:
    """The profile that results hold. JSON has `null` where it had an infinity."""
    if isinstance(waivers := table.get("waivers"), list | tuple):
        table = table | {"waivers": [_with_infinities(x) if isinstance(x, dict) else x for x in waivers]}
    return msgspec.convert(table, Profile)


def _with_infinities(waiver: dict[str, Any]) -> Any:
    match waiver.get("magnitudes"):
        case [low, high]:
            ends = -math.inf if low is None else low, math.inf if high is None else high
            waiver = waiver | {"magnitudes": ends}
    if isinstance(extents := waiver.get("extents"), dict):
        waiver = waiver | {
            "extents": {key: _unlimited(x, "error", "ulp", "excess") for key, x in extents.items()}
        }
    return _unlimited(waiver, "max_excess")


def _unlimited(table: Any, *keys: str) -> Any:
    """A limit that was not set is not written at all."""
    return (
        table | {key: math.inf for key in keys if table.get(key, 0) is None}
        if isinstance(table, dict)
        else table
    )
