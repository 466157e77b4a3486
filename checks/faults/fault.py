"""What a fault is, and how it gets into the simulated device or the CPU backend."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from faults.kernel import Kernel, is_composite

_library = torch.library.Library("aten", "IMPL")


class DeviceError(RuntimeError):
    """An error that a fault raises on purpose."""


@dataclass(frozen=True)
class Fault:
    """A wrong behaviour of the device or, if it is `legal`, a right one that differs from the CPU's."""

    name: str
    #: A class of real bugs, or a generic mechanism.
    kind: str
    #: The run that is to find it: `--op` for each of `ops`, and `--suite` for each word of `suite`.
    #: An operator with a `*` is a pattern, for one that OpInfo lacks and the catalogue may not have.
    ops: tuple[str, ...] = ()
    suite: str | None = None
    #: `--suite` together with the `--op`s, so that only their cases in this suite run.
    within: str | None = None
    level: str = "standard"
    #: If any, `--dtype` for each.
    dtypes: tuple[str, ...] = ()
    #: `cpu` for what the simulated device lacks.
    device: str = "sim"
    #: On the CPU, the dispatch key of the kernels. With `PrivateUse1`, a fault of the simulated device
    #: sees the device's own tensors, and not their aliases on the host.
    key: str = "CPU"
    #: In these ATen overloads, `effect` takes the kernel's place wherever `when` holds.
    overloads: tuple[str, ...] = ()
    effect: Callable | None = None
    when: Callable = lambda k: True
    #: For a fault of the runtime: breaks it.
    spoil: Callable | None = None
    #: Gives something else with the fault than without.
    witness: Callable | None = None
    #: The address of the public report that it replays.
    report: str | None = None
    #: Why no case looks for it, though it was reported as a bug.
    tolerated: str | None = None
    legal: bool = False
    #: The key of a profile's numerics that makes it legal.
    declaration: str | None = None
    #: Parts of the ids of the cases to try first. The order only saves time.
    hints: tuple[str, ...] = ()


class Planted:
    """A fault in this process. Until it is armed, calls take the same way but come to no harm."""

    def __init__(self, fault):
        self.fault, self.armed = fault, False
        #: The dtype of each call in which it acted.
        self.acted = []
        if fault.device == "sim" and fault.key != "PrivateUse1":
            intercept(fault.overloads, self._run)
        else:
            for name in fault.overloads:
                _wrap(name, fault.key, self._run)

    def arm(self):
        self.armed = True
        if self.fault.spoil:
            self.fault.spoil()

    def _run(self, k):
        return attempt(self.fault, k, self.acted) if self.armed else k.run()


def attempt(fault, k, acted):
    """An accident in a fault's own code must not pass for its symptom, so the true kernel answers then."""
    try:
        if fault.when(k):
            acted.append(k.type)
            return fault.effect(k)
    except DeviceError:
        raise
    except Exception:
        if k.results:
            return k.results[-1]
    return k.run()


def intercept(overloads, handle):
    import torchstone.sim

    def kernel(name, /, *args, **kwargs):
        return handle(Kernel(name, args, kwargs))

    for name in overloads:
        if is_composite(name):
            # The second key is the one that is reached in inference mode.
            for key in ("AutogradPrivateUse1", "PrivateUse1"):
                _library.impl(name, partial(kernel, name), key)
        else:
            torchstone.sim.substitute(name, partial(kernel, name))


def _wrap(name, key, handle):
    """The true kernel is replaced, so calls that `handle` itself makes are passed on to it."""
    original, handling = torch.library.get_kernel(f"aten::{name}", key), []

    def kernel(keys, /, *args, **kwargs):
        if handling:
            return original.call_boxed(keys, *args, **kwargs)
        handling.append(name)
        try:
            return handle(Kernel(name, args, kwargs))
        finally:
            handling.pop()

    _library.impl(name, kernel, key, with_keyset=True)
