"""A young backend for docs/bring-up.md: the simulated device, with a dozen operators in three dtypes."""

import os
from functools import partial

import torch

import torchstone.sim
from torchstone.backends.tracing import aten_overloads

DTYPES = {torch.float32, torch.int64, torch.bool}
OPERATORS = {"abs", "add", "div", "exp", "maximum", "mm", "mul", "neg", "relu", "sqrt", "sub", "sum"}
PLUMBING = {"_local_scalar_dense", "_reshape_alias", "as_strided", "copy", "empty", "empty_strided", "fill"}
PLUMBING |= {"is_set_to", "record_stream", "resize", "set", "view", "zero"}

#: The backward kernel of `relu`.
OPERATORS |= {"threshold_backward"}
#: Its next release has one more.
OPERATORS |= {"sin"} if os.environ.get("YOUNG_RELEASE") == "2" else set()


def missing(overload, /, *args, **kwargs):
    raise NotImplementedError(f"aten::{overload} is not implemented for this device")


def copy(target, source, non_blocking=False):
    if target.dtype not in DTYPES:
        raise NotImplementedError(f"{target.dtype} is not implemented for this device")
    return target.copy_(source)


def fast_exp(x):
    """Quick, and some units in the last place further off than a GPU's."""
    return x.exp().mul_(1 - 2**-20)


def small_mm(a, b):
    if a.numel() > 2**15:
        raise RuntimeError("the matrix does not fit in the tile memory")
    return a.mm(b)


def maximum(a, b):
    """A real bug: `fmax` drops NaN."""
    return torch.fmax(a, b)


for name in (name.removeprefix("aten::") for name in aten_overloads()):
    has_own_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "CPU")
    if has_own_kernel and name.partition(".")[0].removesuffix("_") not in OPERATORS | PLUMBING:
        torchstone.sim.substitute(name, partial(missing, name))
for name, kernel in {"copy_": copy, "exp": fast_exp, "mm": small_mm, "maximum": maximum}.items():
    torchstone.sim.substitute(name, kernel)
