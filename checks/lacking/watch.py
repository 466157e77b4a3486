"""Stands between Python and the simulated device, and applies the rules of the capabilities that it lacks.

It sees the calls that Python makes. What an operator is built from is the backend's own business.
"""

import sys
import threading
import traceback
from dataclasses import dataclass
from functools import wraps

import torch
from torch.overrides import TorchFunctionMode

from torchstone.core.arrays import leaves

#: What the device lacks at this moment.
lacks = set()
#: Each capability that was refused, and for what, even if the caller went on.
refused = {}
#: If False, a refusal is only noted, so that one does not hide the next.
raises = True
#: The capabilities that have a rule.
modelled = set()
_REFUSALS, _DEGRADATIONS, _OVERSIGHTS = {}, {}, {}


def tensors_in(tree):
    return [x for x in leaves(tree) if isinstance(x, torch.Tensor)]


def is_device(x):
    return isinstance(x, str | torch.device) and str(x).partition(":")[0] == "sim"


@dataclass
class Seen:
    """A call that has an operand on the device, or names the device."""

    name: str
    args: tuple
    kwargs: dict
    operands: list
    result: object = None

    @property
    def tensors(self):
        return [*self.operands, *tensors_in(self.result)]


def _rule(table):
    def of(capability):
        def register(function):
            table[capability] = function
            modelled.add(capability)
            return function

        return register

    return of


#: `rule(call)` says whether the call needs the capability. It is asked before the call, and with its result.
refuses = _rule(_REFUSALS)
#: `rule(call, tensor)` gives what a backend without the capability has in the place of this result.
degrades = _rule(_DEGRADATIONS)
#: `rule(error)` says whether a backend without the capability would not have raised this.
overlooks = _rule(_OVERSIGHTS)


def need(capability, what):
    if capability in lacks:
        refused.setdefault(capability, what)
        if raises:
            raise NotImplementedError(f"the device lacks {capability}, which {what} needs")


def _is_incidental():
    """The device's module may use any of its parts. Dynamo notes the stream, if there is one."""
    modules = (frame.f_globals["__name__"] for frame, _ in traceback.walk_stack(sys._getframe()))
    caller = next(name for name in modules if not name.startswith((__name__, "torch.accelerator")))
    return caller.startswith(("torchstone.sim", "torch._dynamo"))


def guard(capability, owner, *names, when=lambda *args, **kwargs: True):
    """These functions of a module or class, which no torch function mode sees, need the capability."""

    def guarded(name, function):
        @wraps(function)
        def call(*args, **kwargs):
            if capability in lacks and when(*args, **kwargs) and not _is_incidental():
                need(capability, name)
            return function(*args, **kwargs)

        return call

    modelled.add(capability)
    for name in names:
        setattr(owner, name, guarded(name, getattr(owner, name)))


def _name(function):
    name = getattr(function, "__name__", "")
    return f".{function.__self__.__name__}" if name in ("__get__", "__set__") else name.partition(".")[0]


def _check(call):
    for capability, rule in _REFUSALS.items():
        if capability in lacks and rule(call):
            need(capability, call.name)


def _degraded(call, result):
    if type(result) in (list, tuple):
        return type(result)(_degraded(call, x) for x in result)
    if type(result) is torch.Tensor and is_device(result.device) and result.layout is torch.strided:
        for capability, rule in _DEGRADATIONS.items():
            if capability in lacks and not any(result is x for x in call.operands):
                result = rule(call, result)
    return result


class Watch(TorchFunctionMode):
    def __init__(self, *, in_backward=False):
        super().__init__()
        self._in_backward = in_backward

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        # In a backward pass, ATen's overloads come from a dispatch mode that passes on autograd's own calls.
        if torch.compiler.is_compiling() or (
            self._in_backward and isinstance(function, torch._ops.OpOverload)
        ):
            return function(*args, **kwargs)
        given = list(leaves((args, kwargs)))
        operands = [x for x in given if isinstance(x, torch.Tensor) and is_device(x.device)]
        if not operands and not any(map(is_device, given)):
            return function(*args, **kwargs)
        call = Seen(_name(function), args, kwargs, operands)
        _check(call)
        try:
            call.result = function(*args, **kwargs)
        except (RuntimeError, IndexError, ValueError, TypeError, AssertionError) as error:
            if isinstance(error, NotImplementedError):
                raise
            if any(capability in lacks and rule(error) for capability, rule in _OVERSIGHTS.items()):
                return None
            raise
        _check(call)
        return _degraded(call, call.result)


def _watched(function, **options):
    @wraps(function)
    def call(*args, **kwargs):
        with Watch(**options):
            return function(*args, **kwargs)

    return call


# A mode holds in one thread, and is off during the call that it handles. Hooks run inside such a call.
threading.Thread.run = _watched(threading.Thread.run)
torch.autograd._engine_run_backward = _watched(torch.autograd._engine_run_backward, in_backward=True)
