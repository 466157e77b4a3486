"""Tells an exception by which a kernel declines a call from one that is an accident."""

import dis
import re
from types import TracebackType

#: What Python's conventions reserve for arguments that a function is not for.
_DELIBERATE = (ValueError, AssertionError, NotImplementedError)
#: A static assertion, or a block that is too large for Triton or for the device.
_TRITONS = re.compile("AssertionFailure|exceeds triton maximum|OutOfResources")
_RAISE = dis.opmap["RAISE_VARARGS"]


def _steps(error: BaseException) -> list[TracebackType]:
    steps, step = [], error.__traceback__
    while step:
        steps.append(step)
        step = step.tb_next
    return steps


def is_stated(error: BaseException) -> bool:
    """Whether a `raise` or `assert` in the kernel's own code threw it."""
    last = _steps(error)[-1]
    is_tritons = last.tb_frame.f_globals.get("__name__", "").startswith("triton.")
    return not is_tritons and last.tb_frame.f_code.co_code[last.tb_lasti] == _RAISE


def is_refusal(error: BaseException) -> bool:
    """A RuntimeError is how `TORCH_CHECK` refuses, unless one of PyTorch's own kernels threw it."""
    if type(error).__module__.startswith("triton."):
        return isinstance(error.__cause__, AssertionError) or bool(_TRITONS.search(repr(error)))
    if isinstance(error, _DELIBERATE) or is_stated(error):
        return True
    frames = [x.tb_frame for x in _steps(error) if x.tb_frame.f_code.co_name == "__torch_dispatch__"]
    is_atens = bool(frames) and getattr(frames[-1].f_locals.get("func"), "namespace", "") == "aten"
    return type(error) is RuntimeError and not is_atens
