"""Declares the written faults and the legal deviations, and finds any fault by its name."""

from functools import cache

import torch

from faults.conjunction.mechanism import KIND, conjunction
from faults.fault import Fault
from faults.kernel import is_composite
from faults.mechanisms import generated
from torchstone.core.discovery import import_all

_DECLARED = {}


@cache
def _overloads(kernel):
    """`add.Tensor` is that overload. `add` is all that a backend computes, those of `add_` too."""
    if "." in kernel:
        return (kernel.removesuffix(".default"),)
    packets = [name for name in (kernel, f"{kernel}_") if hasattr(torch.ops.aten, name)]
    names = [
        f"{p}.{o}".removesuffix(".default") for p in packets for o in getattr(torch.ops.aten, p).overloads()
    ]
    names = [name for name in names if torch._C._dispatch_has_kernel(f"aten::{name}")]
    return tuple([name for name in names if not is_composite(name)] or names)


def declare(kind, name, kernels, when, effect, witness, *, ops=None, **rest):
    """`kernels` and `ops` are separated by spaces. By default the first kernel names the operator."""
    overloads = tuple(overload for kernel in kernels.split() for overload in _overloads(kernel))
    if ops is None:
        ops = "" if "suite" in rest else kernels.split()[0].partition(".")[0].removesuffix("_")
    when = when or (lambda k: True)
    name = f"{kind}/{name}"
    if name in _DECLARED:
        raise ValueError(f"two faults are named {name}")
    _DECLARED[name] = Fault(
        name, kind, tuple(ops.split()), overloads=overloads, effect=effect, when=when, witness=witness, **rest
    )


def spoils(kind, suite, name, spoil, witness, *hints):
    """A fault of the runtime, in no kernel."""
    declare(kind, name, "", None, None, witness, suite=suite, spoil=spoil, hints=hints)


def neglects(kind, suite, duty, witness, *hints):
    spoils(kind, suite, duty, lambda: torch.sim.neglect(duty), witness, *hints)


def declared():
    import_all("faults.written")
    import_all("faults.legal")
    return _DECLARED


def named(name):
    if name.startswith(f"{KIND}/"):
        return conjunction(name)
    return generated(name) if name.count("/") == 3 else declared()[name]
