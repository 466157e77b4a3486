"""The generic mechanisms of generated faults.

A generated fault is `mechanism/overload/dtype/site`, where the site is an argument's name or a number.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from faults import effects, provocations
from faults.fault import Fault
from torchstone.core import dtypes, ids

_THRESHOLDS = (1024, 4096, 65536)
_VECTOR = 8
#: These say where a result lives, and not what it is.
_NOT_KEYWORDS = {"device", "layout", "pin_memory", "generator", "memory_format", "output_mask"}


@dataclass(frozen=True)
class Mechanism:
    #: The sites at which it would act in this call.
    sites: Callable
    effect: Callable
    #: Turns one of OpInfo's samples into calls that may show it.
    provoke: Callable
    hints: tuple[str, ...]
    dtypes: tuple = dtypes.ALL
    #: A witness must be off by more than so many roundings of the result's largest element.
    roundings: int = 0


def _operands(condition):
    def sites(k):
        return [
            n for n in k.signature.read if any(x.numel() and condition(k, x) for x in effects.operands(k, n))
        ]

    return sites


def _read_only(condition):
    return _operands(lambda k, x: not k.is_written(x) and condition(x))


def _target(condition):
    return lambda k: ["target"] if k.written and k.written[0].numel() and condition(k.written[0]) else []


def _is_random(k):
    return torch.Tag.nondeterministic_seeded in k.signature.op.tags


def _wrong_tail(k):
    result = k.run()
    y = k.outputs(result)[0]
    if y.numel() > 4 * _VECTOR and y.numel() % _VECTOR:
        y.copy_(effects.zeroed(y, -(y.numel() % _VECTOR)))
    return result


def _threshold(k):
    return [_THRESHOLDS[ids.seed(k.signature.name) % len(_THRESHOLDS)]]


def _wrong_beyond(count):
    """Elements past the threshold are not written or, where the result is smaller, not read."""

    def effect(k):
        large = [x for x in k.inputs if x.numel() > count and x.dtype == k.type and not k.is_written(x)]
        result = k.run()
        y = k.outputs(result)[0]
        if y.numel() > count:
            y.copy_(effects.zeroed(y, count))
        elif large and not k.written:
            return k.run([(large[0], effects.zeroed(large[0], count))])
        return result

    return effect


def _keywords(k):
    def differs(value, neutral):
        return value is not None if neutral is None else value != neutral

    arguments = [a for a in k.signature.arguments if a.name not in _NOT_KEYWORDS]
    return [a.name for a in arguments if any(differs(k.given[a.name], x) for x in effects.neutral(a))]


def _has_sum(k, x):
    return x.dtype == k.type and x.is_floating_point() and max(x.shape, default=0) >= 16 and x.numel() < 2**15


MECHANISMS = {
    "ignored-offset": Mechanism(
        _read_only(lambda x: x.storage_offset()),
        lambda site: effects.reads(site, effects.from_start),
        provocations.offset,
        ("layouts", "forms"),
    ),
    "ignored-strides": Mechanism(
        _read_only(lambda x: not x.is_contiguous()),
        lambda site: effects.reads(site, effects.as_dense),
        provocations.strided,
        ("layouts", "forms"),
    ),
    "dense-write": Mechanism(
        _target(lambda x: not x.is_contiguous()),
        lambda site: effects.writes_densely,
        provocations.into_views,
        ("forms",),
    ),
    "write-past-view": Mechanism(
        _target(lambda x: effects.after(x).numel()),
        lambda site: effects.writes_past,
        provocations.into_views,
        ("forms",),
    ),
    "dropped-nan": Mechanism(
        _operands(lambda k, x: effects.is_inexact(x) and x.isnan().any()),
        lambda site: effects.reads(site, effects.without_nan),
        provocations.with_nan,
        ("values",),
        dtypes.INEXACT,
    ),
    "wrong-tail": Mechanism(lambda k: [_VECTOR], lambda site: _wrong_tail, provocations.odd, ("typical",)),
    "wrong-beyond": Mechanism(_threshold, _wrong_beyond, provocations.large, ("many-rows", "sizes")),
    "narrow-accumulator": Mechanism(
        lambda k: [] if _is_random(k) else _operands(_has_sum)(k),
        effects.accumulates_narrowly,
        provocations.long_sums,
        ("typical", "values", "sizes"),
        dtypes.FLOATS,
        roundings=3,
    ),
    "through-float": Mechanism(
        _operands(lambda k, x: x.dtype in (torch.int32, torch.int64) and (x.abs() > 2**24).any()),
        lambda site: effects.reads(site, effects.through(torch.float32)),
        provocations.large_integers,
        ("values",),
        (torch.int32, torch.int64),
    ),
    "ulp-error": Mechanism(
        lambda k: [] if _is_random(k) else [48],
        lambda ulps: effects.changes(lambda y, k: effects.stepped(y, ulps) if effects.is_inexact(y) else y),
        provocations.as_given,
        ("typical", "values"),
        dtypes.INEXACT,
        roundings=16,
    ),
    "ignored-keyword": Mechanism(_keywords, effects.ignores, provocations.as_given, ("typical", "samples")),
    "stale-scalar": Mechanism(
        lambda k: [name for name, value in k.given.items() if isinstance(value, float)],
        effects.remembers,
        provocations.again,
        ("state", "arguments"),
    ),
    "clobbered-input": Mechanism(
        _read_only(lambda x: True), effects.clobbers, provocations.as_given, ("typical", "backward")
    ),
}


def generated(name, ops=(), hints=()):
    kind, overload, dtype_name, site = name.split("/")
    mechanism, dtype = MECHANISMS[kind], dtypes.parse(dtype_name)
    site = int(site) if site.isdecimal() else site
    return Fault(
        name,
        kind,
        tuple(ops),
        overloads=(overload,),
        effect=mechanism.effect(site),
        when=lambda k: k.type == dtype and site in mechanism.sites(k),
        hints=(*hints, *mechanism.hints),
    )
