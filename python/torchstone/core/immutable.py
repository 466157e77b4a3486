"""Dataclasses for values of which a run makes tens of millions."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

_T = TypeVar("_T")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def immutable(cls: type[_T]) -> type[_T]:
    """Compared by identity, and frozen for mypy only: `frozen=True` makes one four times as slow to build."""
    return dataclass(eq=False)(cls)


@cache
def _field_values(cls: type) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter(*(each.name for each in fields(cls)))


def altered(value: _T, **changes: Any) -> _T:
    """A quicker `dataclasses.replace`, for an `immutable` with several fields and no `__post_init__`."""
    cls: Any = type(value)
    copy: _T = cls(*_field_values(cls)(value))
    for name, new in changes.items():
        getattr(copy, name)  # raises for a misspelt name
        setattr(copy, name, new)
    return copy


class cached(cached_property[_T]):
    """For an `immutable`. Python 3.11's `cached_property` takes a lock, which costs more than most values."""

    def __get__(self, instance: Any, owner: Any = None) -> _T:  # type: ignore[override]
        if instance is None:
            return self  # type: ignore[return-value]
        value = self.func(instance)
        setattr(instance, self.func.__name__, value)
        return value
