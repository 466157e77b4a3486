"""Names that other families import from here."""

from torchstone.operators import bounds
from torchstone.operators.elementwise.formulas import or_nan

underflow = bounds.underflow

__all__ = ["or_nan", "underflow"]
