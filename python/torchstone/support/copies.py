"""The calls and oracles of copies and casts, for the suites `ops` and `memory`."""

from torchstone.operators.shape import copy_calls, copy_oracles
from torchstone.operators.shape.cast_calls import critical_values
from torchstone.operators.shape.cast_oracles import cast

__all__ = ["cast", "copy_calls", "copy_oracles", "critical_values"]
