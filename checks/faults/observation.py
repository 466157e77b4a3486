"""What a user can see of a call on a device, and whether two such sights differ."""

import numpy as np
import torch

from faults.kernel import tensors_in
from torchstone.accuracy.expected import anything
from torchstone.catalogue.calls import Form
from torchstone.core import dtypes, layouts
from torchstone.core.arrays import Array, array, leaves, read

#: A call whose result is larger than this is not pursued.
_MOST_ELEMENTS = 2**20
#: Ends the name of a call whose incoming gradients are to hold a NaN.
NAN_INCOMING = "incoming-nan"


def snapshot(tree):
    return [read(x) if isinstance(x, torch.Tensor) else x for x in leaves(tree)]


def observe(device, call, backward, *, memory=True):
    """The results, any gradients, and afterwards all the memory that the call was given."""
    device.seed(0)
    outputs = []
    if call.form is Form.OUT:
        result = device.execute(device.prepare(call.variant("", form=Form.FUNCTION)))
        outputs = [anything(x.shape, x.dtype) for x in tensors_in(result)]
        call = call.variant("", several_outs=not isinstance(result, torch.Tensor))
    run = device.prepare(call, outputs)
    held = [*run.operands.values(), *run.outs]
    tracked = [x for x in run.operands.values() if backward and dtypes.is_inexact(x.operand.dtype)]
    for placed in tracked:
        placed.tensor = placed.tensor.detach().requires_grad_()
    result = device.execute(run)
    if sum(x.numel() for x in tensors_in(result)) > _MOST_ELEMENTS:
        raise MemoryError
    gradients = _gradients(device, call, result, [placed.tensor for placed in tracked]) if backward else []
    return snapshot([result, gradients, [placed.base for placed in held if memory]])


def _gradients(device, call, result, inputs):
    """The incoming gradients take the layout that the operands have."""
    layout = next(iter(call.layouts.values()), layouts.PLAIN)
    outputs = [x for x in tensors_in(result) if x.requires_grad]
    seeds = [array(1 + np.arange(x.numel()).reshape(x.shape) % 7 / 4, x.dtype) for x in outputs]
    for seed in seeds if call.label.endswith(NAN_INCOMING) else ():
        seed.data.flat[seed.size // 2 : seed.size // 2 + 1] = np.nan
    incoming = [device.upload(x.laid_out(layout) if layout.suits(x.shape, x.dtype) else x) for x in seeds]
    with torch.autograd.set_multithreading_enabled(False):
        return [torch.autograd.grad(outputs, inputs, incoming, allow_unused=True), incoming]


def differ(first, second, roundings=0):
    """Whether two snapshots differ, in inexact values by more than so many roundings of the largest."""
    pairs = zip(first, second, strict=False)
    return len(first) != len(second) or any(_differs(a, b, roundings) for a, b in pairs)


def _differs(a, b, roundings):
    if not isinstance(a, Array) or not isinstance(b, Array):
        return repr(a) != repr(b)
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return True
    if not dtypes.is_inexact(a.dtype):
        return a.bits.tobytes() != b.bits.tobytes()
    if not roundings:  # a NaN's payload is free
        known = ~(np.isnan(a.data) & np.isnan(b.data))
        return a.data[known].tobytes() != b.data[known].tobytes()
    finite = np.isfinite(a.data) & np.isfinite(b.data)
    allowed = roundings * dtypes.format_of(a.dtype).eps * np.abs(a.data[finite]).max(initial=0)
    return bool((np.abs(a.data[finite] - b.data[finite]) > allowed).any())
