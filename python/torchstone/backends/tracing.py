"""The public path of `aten_overloads`, which `examples/young.py` uses."""

from torchstone.device.tracer import aten_overloads

__all__ = ["aten_overloads"]
