"""PyTorch's own samples of operators and modules, with their dimensions enlarged and other layouts.

They are taken straight from PyTorch, so that nothing in the catalogue bears on them.
"""

import math
import random
from functools import cache, partial

import torch

from faults.conjunction.models import backward
from faults.conjunction.setting import MOST_ELEMENTS
from faults.kernel import tensors_in
from torchstone.catalogue import opinfo
from torchstone.core.arrays import map_leaves

#: Batches, heads, channels, image sides, sequence lengths, widths and vocabularies of published models.
_SIZES = (
    *(
        1,
        2,
        3,
        4,
        7,
        8,
        12,
        14,
        16,
        24,
        28,
        32,
        40,
        49,
        56,
        64,
        77,
        80,
        96,
        100,
        112,
        128,
        160,
        197,
        224,
        256,
    ),
    *(320, 384, 512, 577, 640, 768, 1000, 1024, 1280, 1500, 2048, 3072, 4096, 11008, 32000, 50257),
)
#: The product of a call's sizes, with those that operands share counted once. It stands for its work.
_MOST_WORK = 2**25


@cache
def infos():
    return {f"{info.name}.{info.variant_test_name}".rstrip("."): info for info in opinfo.database()}


@cache
def modules_of(op):
    from torch.testing._internal.common_modules import module_db

    short = op.rpartition(".")[2].replace("_", "")
    names = {f"nn.{short}{ending}" for ending in ("", "1d", "2d", "3d", "loss")}
    return [info for info in module_db if info.name.lower() in names]


def dtypes_of(op):
    return infos()[op].supported_dtypes("cpu")


def _reseed(seed):
    torch.manual_seed(seed)
    random.seed(seed)


@cache
def samples_of(op, dtype):
    _reseed(0)
    info = infos()[op]
    found = [((x.input, *x.args), x.kwargs) for x in info.sample_inputs_func(info, "cpu", dtype, False)]
    return [call for call in found if all(x.numel() for x in tensors_in(call))]


@cache
def _module_samples(info, dtype):
    _reseed(0)
    return info.module_inputs_func(info, device="cpu", dtype=dtype, requires_grad=False, training=True)


def _larger_sizes(rng, tensors, kept=()):
    """Equal sizes stay equal, and none shrinks, so that most calls stay valid."""
    sizes = {size: size for x in tensors for size in x.shape}
    powers = {size: max(x.shape.count(size) for x in tensors) for size in sizes}
    for old in rng.sample(sorted(sizes), len(sizes)):

        def fits(new, old=old):
            tried = sizes | {old: new}
            largest = max(math.prod(map(tried.get, x.shape)) for x in tensors)
            work = math.prod(tried[size] ** power for size, power in powers.items())
            return largest <= MOST_ELEMENTS and work <= _MOST_WORK

        if old > 1 and old not in kept and rng.random() < 0.8:
            sizes[old] = rng.choice([new for new in _SIZES if new >= old and fits(new)] or [old])
    return sizes


def _resized(x, sizes):
    """Its own values, drawn again, so that they stay in the operator's domain."""
    shape = [sizes[size] for size in x.shape]
    return x if list(x.shape) == shape else x.flatten()[torch.randint(x.numel(), shape)]


def _permuted(x, order):
    return x.permute(order).contiguous().permute([order.index(dim) for dim in range(x.ndim)])


def _sliced(x, dim, before, after, step=1):
    shape = list(x.shape)
    shape[dim] = before + step * x.size(dim) + after
    view = x.new_zeros(shape).movedim(dim, 0)[before : shape[dim] - after : step].movedim(0, dim)
    return view.copy_(x)


def laid_out(rng, x, *, written=False):
    """Half the time as it is, and otherwise as one of the views that models make."""
    if not x.ndim or rng.random() < 0.5:
        return x
    dims, dim = list(range(x.ndim)), rng.randrange(x.ndim)
    views = [
        lambda: _sliced(x, dim, x.size(dim), 0),  # a chunk
        lambda: _sliced(x, dim, 0, rng.randint(1, x.size(dim))),  # the filled part of a cache
        lambda: _sliced(x, dim, 1, 0),  # shifted by one token
        lambda: _sliced(x, -1, rng.randrange(2), 0, 2),  # interleaved pairs
    ]
    if not written:
        views.append(lambda: x.narrow(dim, 0, 1).expand(x.shape))
    if x.ndim >= 2:
        views.append(lambda: _permuted(x, [*dims[:-2], dims[-1], dims[-2]]))
    if x.ndim >= 3:
        views.append(lambda: _permuted(x, [*dims[:-3], dims[-2], dims[-3], dims[-1]]))  # heads
    if x.ndim in (4, 5):
        views += [lambda: _permuted(x, [0, *dims[2:], 1])] * 2  # channels-last
    return rng.choice(views)()


def _on_device(rng, call, sizes, *, inplace=False, special=False):
    tensors = tensors_in(call)
    inexact = [x for x in tensors if x.is_floating_point()]
    spoiled = rng.choice(inexact) if special and inexact else None

    def place(x):
        if not isinstance(x, torch.Tensor):
            return x
        y = _resized(x.detach(), sizes).to("sim").contiguous()
        if x is spoiled:
            y.view(-1)[rng.randrange(y.numel())] = rng.choice((math.nan, math.inf, -math.inf))
        return laid_out(rng, y, written=inplace)

    return map_leaves(place, call)


def _with_shapes(args, tensors, sizes):
    """An argument that repeats an operand's last sizes, as `normalized_shape` does, grows with them."""
    shapes = {tuple(x.shape[start:]) for x in tensors for start in range(x.ndim)}

    def is_shape(x):
        return isinstance(x, tuple | list) and all(type(size) is int for size in x) and tuple(x) in shapes

    return [[sizes[size] for size in x] if is_shape(x) else x for x in args]


def _differentiate(rng, function, args, kwargs):
    for x in tensors_in((args, kwargs)):
        if x.is_floating_point() or x.is_complex():
            x.requires_grad_(x is args[0] or rng.random() < 0.8)
    backward(function(*args, **kwargs), partial(laid_out, rng))


def call_operator(rng, op, dtype, with_backward, *, enlarge=True):
    info = infos()[op]
    args, kwargs = call = rng.choice(samples_of(op, dtype))
    tensors = tensors_in(call)
    filter_sizes = args[1].shape[2:] if ".conv" in op else ()
    sizes = (
        _larger_sizes(rng, tensors, filter_sizes)
        if enlarge
        else {size: size for x in tensors for size in x.shape}
    )
    forms = ["function"] * 4 + ["inplace"] * bool(info.inplace_variant) + ["out"] * bool(info.supports_out)
    form = "function" if with_backward else rng.choice(forms)
    special = not with_backward and rng.random() < 0.15
    call = (_with_shapes(args, tensors, sizes), kwargs)
    args, kwargs = _on_device(rng, call, sizes, inplace=form == "inplace", special=special)
    function = info.inplace_variant if form == "inplace" else info.op
    if with_backward:
        _differentiate(rng, function, args, kwargs)
        return
    result = function(*args, **kwargs)
    if form == "out":
        outs = [laid_out(rng, torch.zeros_like(x).contiguous(), written=True) for x in tensors_in(result)]
        function(*args, **kwargs, out=outs[0] if len(outs) == 1 else tuple(outs))


def call_module(rng, op, dtype, with_backward):
    info = rng.choice(modules_of(op))
    sample = rng.choice(_module_samples(info, dtype))
    made, call = sample.constructor_input, (sample.forward_input.args, sample.forward_input.kwargs)
    sizes = _larger_sizes(rng, tensors_in(call))
    # The first argument of a module with parameters is the number of its features or channels.
    first = map_leaves(lambda x: sizes.get(x, x) if type(x) is int else x, made.args[:1])
    module = info.module_cls(*made.args, **made.kwargs)
    if list(module.parameters()):
        module = info.module_cls(*first, *made.args[1:], **made.kwargs)
    module.to("sim", dtype).train(with_backward or rng.random() < 0.5)
    args, kwargs = _on_device(rng, call, sizes)
    if with_backward:
        _differentiate(rng, module, args, kwargs)
    else:
        module(*args, **kwargs)
