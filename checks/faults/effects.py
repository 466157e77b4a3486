"""What faults do. An effect takes a `Kernel`, and returns what the kernel is to return.

Where one takes an operand, that is the name of an argument: a tensor, or a list of them.
"""

import os

import torch

from faults.fault import DeviceError
from faults.kernel import tensors_in

NARROWER = {torch.float64: torch.float32, torch.float32: torch.float16}


def operands(k, which):
    return tensors_in(k.given[which])


def is_inexact(x):
    return x.is_floating_point() or x.is_complex()


def reads(which, change):
    """The kernel sees `change(operand)`."""

    def effect(k):
        return k.run([(x, change(x).clone() if k.is_written(x) else change(x)) for x in operands(k, which)])

    return effect


def using(**changes):
    """The kernel takes these values, or what these functions make of the call, for its arguments."""
    return lambda k: k.run(**{name: new(k) if callable(new) else new for name, new in changes.items()})


def changes(change, position=0):
    """One result becomes `change(result, kernel)`."""

    def effect(k):
        result = k.run()
        output = k.outputs(result)[position]
        output.copy_(change(output, k))
        return result

    return effect


def gives(compute, position=0):
    """One result is `compute(kernel)`, worked out before anything is written."""

    def effect(k):
        values = compute(k).clone()
        return changes(lambda *_: values, position)(k)

    return effect


def overwrites(change, position=0):
    """As `changes`, but unseen by autograd, which is still recording while a composite's kernel runs."""

    def effect(k):
        result = k.run()
        output = k.outputs(result)[position].data
        with torch.no_grad():
            output.copy_(change(output, k))
        return result

    return effect


def raises(k):
    raise DeviceError("the kernel could not be launched")


def aborts(k):
    os.abort()


def from_start(x):
    return x.as_strided(x.shape, x.stride(), 0)


def memory_of(x, count):
    """The `count` elements of storage from the tensor's first, or as many as there are."""
    room = x.untyped_storage().nbytes() // x.itemsize - x.storage_offset()
    return x.as_strided([min(count, room)], [1])


def as_dense(x):
    """The tensor as a kernel reads it that takes it for contiguous. Past the storage there are zeros."""
    memory = memory_of(x, x.numel())
    return torch.cat([memory, memory.new_zeros(x.numel() - memory.numel())]).view(x.shape)


def writes_densely(k):
    target = k.written[0]
    dense, before = target.contiguous(), target.clone()
    result = k.run([(target, dense)])
    target.copy_(before)
    memory_of(target, target.numel()).copy_(dense.flatten())
    return result


def other_than(x):
    return (x == 0).to(x.dtype)


def after(x):
    """The element of storage that follows the tensor's last, if there is one."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return memory_of(x, span + 1)[span:] if x.numel() else x.new_empty(0)


def writes_past(k):
    result = k.run()
    beyond = after(k.written[0])
    beyond.copy_(other_than(beyond))
    return result


def clobbers(which):
    def effect(k):
        result = k.run()
        x = next(x for x in operands(k, which) if x.numel())
        last = x[(-1,) * x.ndim]
        last.copy_(other_than(last))
        return result

    return effect


def zeroed(x, start, stop=None, dim=None):
    """`x` with zeros in a range of its elements, or of one dimension."""
    x = x.clone(memory_format=torch.contiguous_format)
    (x.view(-1) if dim is None else x.movedim(dim, 0))[start:stop] = 0
    return x


def loses(start, stop=None, *, dim=None, position=0):
    return changes(lambda y, k: zeroed(y, start, stop, dim), position)


def through(dtype):
    return lambda x: x.to(dtype).to(x.dtype)


def without_nan(x):
    return torch.where(x.isnan(), 0, x)


def flushed(x):
    if x.is_complex():
        return torch.view_as_complex(flushed(torch.view_as_real(x.resolve_conj())))
    return torch.where(x.abs() < torch.finfo(x.dtype).tiny, x * 0, x)


def stepped(x, ulps):
    """`x` moved outwards by so many units in the last place, where it is finite and not zero."""
    if x.is_complex():
        return torch.complex(stepped(x.real, ulps), stepped(x.imag, ulps))
    bits = {2: torch.int16, 4: torch.int32, 8: torch.int64}[x.itemsize]
    moved = (x.resolve_neg().view(bits) + ulps).view(x.dtype)
    return torch.where(
        x.isfinite() & moved.isfinite() & (x != 0) & (moved.signbit() == x.signbit()), moved, x
    )


def off_by(ulps, position=0):
    return changes(lambda y, k: stepped(y, ulps), position)


def neutral(argument):
    """The value that stands for an argument's not being there, in a list of one if there is such a value."""
    if argument.has_default_value():
        return [argument.default_value]
    return {"bool": [False]}.get(str(argument.type), [None] if "Optional" in argument.type.kind() else [])


def ignores(name):
    def effect(k):
        (argument,) = (a for a in k.signature.arguments if a.name == name)
        return k.run(**{name: neutral(argument)[0]})

    return effect


def remembers(name, key=lambda value: None):
    """The argument is compiled into a kernel, which is cached by shapes, dtypes and `key(argument)`."""
    cached = {}

    def effect(k):
        value = k.given[name]
        signature = (k.signature.name, key(value), *((x.shape, x.dtype) for x in k.inputs))
        return k.run(**{name: cached.setdefault(signature, value)})

    return effect


def in_parts(k, which, parts, dim=None):
    """What each part of an operand adds to the first result, after what an operand of zeros gives."""
    x = operands(k, which)[0]
    dim = max(range(x.ndim), key=x.size) if dim is None else dim

    def result(seen):
        swapped = [(old, old.clone()) for old in k.written if old is not x] + [(x, seen)]
        found = k.compute(swapped)
        y = (tensors_in(found) or [swapped[0][1]])[0]
        return y.to(torch.complex128 if y.is_complex() else torch.float64, copy=True)

    yield (base := result(torch.zeros_like(x)))
    seen, parts = torch.zeros_like(x), min(parts, x.size(dim))
    for target, source in zip(seen.tensor_split(parts, dim), x.tensor_split(parts, dim), strict=True):
        target.copy_(source)
        yield result(seen.clone() if k.is_written(x) else seen) - base
        target.zero_()


def accumulates_narrowly(which, accumulator=None, dim=None):
    """The terms that an operand contributes are added up one by one, in a narrow type.

    Nothing happens unless the result really is a sum of such terms.
    """

    def effect(k):
        base, front, back = in_parts(k, which, 2, dim)
        if not ((front != 0) & (back != 0)).any():
            return k.run()
        whole = sum(in_parts(k, which, 1, dim))
        slack = 8 * torch.finfo(k.type).eps * (whole.abs() + front.abs() + back.abs()).max()
        if not ((whole - base - front - back).abs() <= slack).all():
            return k.run()
        narrow, total = accumulator or NARROWER.get(k.type, k.type), 0
        for term in in_parts(k, which, 256, dim):
            total = (total + term).to(narrow)
        return changes(lambda *_: total)(k)

    return effect
