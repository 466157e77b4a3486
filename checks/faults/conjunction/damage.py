"""Local wrong results. Each has a name, such as `zeroed:tile:37:0`, from which it can be made again.

A position is a percentage of the way through a tensor, so that a fault acts in a result of any size.
"""

import re

import torch

from faults import effects
from torchstone.core.arrays import leaves

_TILE, _TERMS = 16, 8


def _block(size, percent, width=1):
    start = size * percent // 100 // width * width
    return slice(start, start + width)


def _tail(size, width):
    return slice(-(size % width or width), None)


def _mark_tail(mask, width):
    mask.view(-1)[_tail(mask.numel(), width)] = True


def _mark_row_tails(mask, width):
    mask[..., _tail(mask.size(-1), width)] = True


def _mark_tile(mask, percent):
    planes = mask.view(-1, *mask.shape[-2:])
    count, rows, columns = planes.shape
    planes[_block(count, percent), _block(rows, percent, _TILE), _block(columns, percent, _TILE)] = True


def _mark_row(mask, percent):
    rows = mask.view(-1, mask.size(-1))
    rows[_block(len(rows), percent)] = True


def _mark_batch(mask, percent):
    mask[_block(len(mask), percent)] = True


_REGIONS = {
    "tail": (_mark_tail, "the last vector of {}"),
    "row-tails": (_mark_row_tails, "each row's last vector of {}"),
    "tile": (_mark_tile, "the tile {}% of the way"),
    "row": (_mark_row, "the row {}% of the way"),
    "batch": (_mark_batch, "the batch {}% of the way"),
}
_WRONG = {
    "zeroed": (torch.zeros_like, "is zero"),
    "shifted": (lambda y: y.roll(1), "is off by one element"),
}


def _spoiled(y, wrong, region, number):
    if y is None or not y.numel():
        return y
    mask = torch.zeros(y.shape, dtype=torch.bool)
    _REGIONS[region][0](torch.atleast_2d(mask), int(number))
    return torch.where(mask.to(y.device), _WRONG[wrong][0](y), y)


def _in_result(position, *how):
    def effect(k):
        result = k.run()
        outputs = k.written if result is None else list(leaves(result))
        y = outputs[min(position, len(outputs) - 1)].data
        y.copy_(_spoiled(y, *how))
        return result

    return effect


def _in_gradient(operand, *how):
    """The fused backward kernel that a backend pairs with its kernel for a composite."""

    def effect(k):
        if not (x := k.given[operand]).requires_grad:
            return k.run()
        x = x.view_as(x)
        x.register_hook(lambda gradient: _spoiled(gradient, *how))
        return k.run(**{operand: x})

    return effect


def _unread(dim, percent, operand):
    def without_terms(x):
        x = x.clone()
        terms = torch.atleast_1d(x).movedim(dim % max(x.ndim, 1), 0)
        terms[_block(len(terms), percent, _TERMS)] = 0
        return x

    return effects.reads(operand, without_terms)


def effect_named(name):
    match name.split(":"):
        case ["dropped", argument]:
            return effects.ignores(argument)
        case ["unread", dim, percent, operand]:
            return _unread(int(dim), int(percent), operand)
        case [*how, position] if position.isdecimal():
            return _in_result(int(position), *how)
        case [*how, operand]:
            return _in_gradient(operand, *how)


def described(name):
    match name.split(":"):
        case ["dropped", argument]:
            return f"{argument} is ignored"
        case ["unread", dim, percent, operand]:
            return f"{_TERMS} terms of {operand} are left out, {percent}% of the way along dimension {dim}"
        case [wrong, region, number, site]:
            where = f"result {site}" if site.isdecimal() else f"the gradient of {site}"
            return f"in {where}, {_REGIONS[region][1].format(number)} {_WRONG[wrong][1]}"


def local(rng, sites):
    """Damage to one of these results, or to the gradient of one of these operands."""
    region = rng.choice(list(_REGIONS))
    number = rng.choice((4, 8, 32)) if "tail" in region else rng.randrange(100)
    return f"{rng.choice(list(_WRONG))}:{region}:{number}:{rng.choice(sites)}"


def _omissions(rng, k, facts):
    """Terms and arguments that could be left out of this call.

    An argument is dropped only if the facts name it, since its being there would be one more condition.
    """
    named = set(re.findall(r"\w+", " ".join(facts)))
    for argument in k.signature.arguments:
        name, value = argument.name, k.given[argument.name]
        is_tensor, is_optional = isinstance(value, torch.Tensor), bool(effects.neutral(argument))
        if is_optional and name in named and (is_tensor or isinstance(value, bool | float | str)):
            yield f"dropped:{name}"
        if is_tensor and not is_optional and value.dtype == k.type and value.ndim and not k.is_written(value):
            dim = rng.choice((0, -1) if value.ndim < 3 else (0, 1, -2, -1))
            yield f"unread:{dim}:{rng.randrange(100)}:{name}"


def drawn(rng, k, facts, sites):
    omissions = list(_omissions(rng, k, facts))
    for kind, share in (("dropped", 0.4), ("unread", 0.25)):
        if (names := [name for name in omissions if name.startswith(kind)]) and rng.random() < share:
            return rng.choice(names)
    return local(rng, sites)
