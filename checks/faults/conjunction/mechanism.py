"""A conjunction fault's name is all there is to it: `conjunction/overload/fact&fact/damage`."""

from functools import cache, partial

import torch

from faults.conjunction import damage, facts
from faults.fault import Fault
from faults.kernel import is_composite, signature_of

KIND = "conjunction"


def _inputs(overload):
    return [(a.name, str(a.type)) for a in signature_of(overload).arguments if not a.is_out]


@cache
def forms_of(overload):
    """The functional, in-place and `out=` overloads that one kernel serves."""
    base = overload.partition(".")[0].removesuffix("_")
    packets = [packet for packet in (base, f"{base}_") if hasattr(torch.ops.aten, packet)]
    names = [
        f"{p}.{o}".removesuffix(".default") for p in packets for o in getattr(torch.ops.aten, p).overloads()
    ]
    names = [name for name in names if torch._C._dispatch_has_kernel(f"aten::{name}")]
    return tuple(
        name
        for name in names
        if _inputs(name) == _inputs(overload) and (name == overload or not is_composite(name))
    )


def name_of(overload, trigger, harm):
    return f"{KIND}/{overload}/{'&'.join(trigger)}/{harm}"


def parts_of(name):
    _, overload, trigger, harm = name.split("/")
    return overload, trigger.split("&"), harm


def description(name):
    overload, trigger, harm = parts_of(name)
    conditions = " and ".join(f"not {text[1:]}" if text.startswith("!") else text for text in trigger)
    return f"In {overload}, when {conditions}: {damage.described(harm)}"


def conjunction(name, **run):
    overload, trigger, harm = parts_of(name)
    when, effect = partial(facts.all_hold, trigger), damage.effect_named(harm)
    return Fault(name, KIND, overloads=forms_of(overload), when=when, effect=effect, **run)
