"""Departures from IEEE arithmetic that a profile may declare."""

from contextvars import ContextVar

import msgspec


class Numerics(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    #: Subnormal operands and results may be taken as zero.
    flush_to_zero: bool = False
    #: Matrix products and convolutions may round float32 operands to 10 fraction bits.
    tf32: bool = False


#: What the profile of the running case declares.
declared: ContextVar[Numerics] = ContextVar("numerics", default=Numerics())  # noqa: B039 (it is frozen)
