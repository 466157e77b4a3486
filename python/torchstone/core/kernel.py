"""The kernel that `torchstone check` judges and the domain that it declares, as results.json has them."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import msgspec

from torchstone.core.errors import UsageError, unknown

#: The suite of its cases.
KERNEL = "kernel"
#: How a reason in `Record.unclaimed` begins if the kernel raised.
REFUSED = "the kernel refused: "
#: The fact of the environment that names the ATen kernels which imports have overridden.
OVERRIDES = "overrides"

_Size = Annotated[int, msgspec.Meta(ge=1, le=2**31)]
_BY_DIMENSION = ("multiple_of", "min_size", "max_size", "sizes")
_LISTS = ("dtypes", "ranks", "constants", "power_of_two")


class Domain(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The calls that a kernel is for. docs/kernels.md describes each key."""

    dtypes: tuple[str, ...] = ()
    ranks: tuple[Annotated[int, msgspec.Meta(ge=0, le=8)], ...] = ()
    contiguous: bool = False
    contiguous_rows: bool = False
    aligned: bool = False
    #: These five are by dimension, which is counted from the end if it is negative.
    multiple_of: dict[int, _Size] = {}
    min_size: dict[int, _Size] = {}
    max_size: dict[int, _Size] = {}
    sizes: dict[int, Annotated[tuple[_Size, ...], msgspec.Meta(min_length=1)]] = {}
    power_of_two: tuple[int, ...] = ()
    same_shape: bool = False
    same_width: bool = False
    finite: bool = False
    in_place: bool = False
    no_backward: bool = False
    constants: tuple[str, ...] = ()
    #: The operator's arguments that the kernel has built in.
    fixed: dict[str, bool | int | float | str | None] = {}
    #: These widen the domain.
    broadcasts: bool = False
    mixed_dtypes: bool = False
    empty: bool = False
    huge_offsets: bool = False

    def words(self) -> list[str]:
        """What `parse_domain` reads."""
        return [word for key in self.__struct_fields__ for word in _words(key, getattr(self, key))]

    def admits(self, size: int, dim: int, rank: int) -> bool:
        """Whether a tensor of this rank may have this size in this dimension."""
        return all(
            size % self.multiple_of.get(key, 1) == 0
            and self.min_size.get(key, 0) <= size <= self.max_size.get(key, size)
            and size in self.sizes.get(key, (size,))
            and (key not in self.power_of_two or size.bit_count() == 1)
            for key in (dim, dim - rank)
        )


def _words(key: str, value: Any) -> Iterator[str]:
    if value is True:
        yield key
    elif key == "fixed":
        yield from (f"fixed={name}:{item!r}" for name, item in value.items())
    elif key in _BY_DIMENSION:
        for dim, item in value.items():
            text = ",".join(map(str, item)) if key == "sizes" else item
            yield f"{key}={text}" + ("" if dim == -1 else f"@{dim}")
    elif value:
        yield f"{key}={','.join(map(str, value))}"


def domain_of(declared: Mapping[str, Any]) -> Domain:
    """From Python's values. A size that names no dimension is of the last, and one item stands for a list."""
    table = dict(declared)
    for key, value in declared.items():
        if key not in Domain.__struct_fields__:
            raise unknown("key of a domain", key, Domain.__struct_fields__)
        if key in _BY_DIMENSION and not isinstance(value, Mapping):
            table[key] = {-1: value}
        elif key == "power_of_two" and isinstance(value, bool):
            table[key] = [-1] if value else []
        elif key in _LISTS:
            items = value if isinstance(value, list | tuple | set | range) else [value]
            table[key] = [str(x).removeprefix("torch.") for x in items] if key == "dtypes" else list(items)
    try:
        return msgspec.convert(table, Domain, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"bad domain: {error}") from None


def parse_domain(texts: Sequence[str]) -> Domain:
    """From words such as `contiguous`, `ranks=2,3`, `multiple_of=16@-2,-1` and `fixed=is_causal:True`."""
    table: dict[str, Any] = {}
    for word in re.sub(r"\s*([,=@:])\s*", r"\1", " ".join(texts)).split():
        key, equals, value = word.partition("=")
        key = key.lower().replace("-", "_")
        if key == "fixed":
            name, colon, text = value.partition(":")
            if not (name and colon and text):
                raise UsageError(f"bad domain: {word!r} is not of the form fixed=is_causal:True")
            table.setdefault(key, {})[name] = _value_of(text)
        elif key in _BY_DIMENSION:
            text, _, dims = value.partition("@")
            if not re.fullmatch(r"(-?[0-9](,-?[0-9])*)?", dims):
                raise UsageError(f"bad domain: {word!r} is not of the form {key}=16 or {key}=16@-2,-1")
            for dim in (dims or "-1").split(","):
                table.setdefault(key, {})[int(dim)] = text.split(",") if key == "sizes" else text
        elif key in _LISTS:
            items = value.split(",") if equals or key != "power_of_two" else ["-1"]
            table[key] = [*table.get(key, ()), *items]
        else:
            table[key] = value if equals else True
    return domain_of(table)


def _value_of(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
    except (ValueError, SyntaxError):
        return text


class Kernel(msgspec.Struct, frozen=True, omit_defaults=True):
    function: str
    #: The operator that it is judged as; or else the next two.
    like: str | None = None
    reference: str | None = None
    example: str | None = None
    domain: Domain = Domain()
    fail_on_refusal: bool = False
    #: Triton's interpreter was on, so the calls were fewer and smaller.
    interpreted: bool = False

    def lines(self) -> list[str]:
        """What stands beside the verdict."""
        by = f"the oracle of {self.like}" if self.like else f"your {self.reference} in double precision"
        lines = [f"Kernel: {self.function}, judged by {by}"]
        if self.interpreted:
            lines[0] += ", in Triton's interpreter"
        return [*lines, f"Domain: {' '.join(self.domain.words()) or 'the default'}"]

    def arguments(self) -> list[str]:
        """Those that follow `torchstone check`."""
        options = {
            "--like": self.like,
            "--reference": self.reference,
            "--example": self.example,
            "--domain": " ".join(self.domain.words()),
        }
        words = [word for option, value in options.items() if value for word in (option, value)]
        return [self.function, *words, *(["--fail-on-refusal"] if self.fail_on_refusal else [])]
